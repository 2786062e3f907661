"""Runs the migrations in the transaction that `scorenorm.server.db.migration` opens and locks."""

from alembic import context

context.configure(**context.config.attributes)
context.run_migrations()
