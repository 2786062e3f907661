FROM python:3.15-slim

WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY migrations migrations
COPY service service
RUN pip install --no-cache-dir --constraint constraints.txt . \
    && useradd --uid 10001 scorenorm \
    && install -d -o scorenorm -m 700 /data

USER 10001
WORKDIR /data
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=20s \
    CMD ["python", "-c", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/readyz', timeout=4)"]
ENTRYPOINT ["scorenorm"]
CMD ["serve", "--host", "0.0.0.0"]
