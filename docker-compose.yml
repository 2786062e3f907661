services:
  scorenorm:
    build: .
    environment:
      SCORENORM_ADMIN_KEY: ${SCORENORM_ADMIN_KEY:?make one with openssl rand -hex 24}
      SCORENORM_DATABASE_URL: postgresql://scorenorm@database/scorenorm
      # Apart from the URL, so that any character may be in it.
      PGPASSWORD: ${POSTGRES_PASSWORD:?make one with openssl rand -hex 24}
    ports:
      - 127.0.0.1:8000:8000
    depends_on:
      database:
        condition: service_healthy
    init: true
    restart: unless-stopped
    stop_grace_period: 1m

  database:
    image: postgres:17
    environment:
      POSTGRES_USER: scorenorm
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?make one with openssl rand -hex 24}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      # Over TCP: during its first start, PostgreSQL answers on its socket before it is ready.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=scorenorm]
      interval: 2s
      retries: 30
    restart: unless-stopped

volumes:
  database:
