"""The state of one worker process."""

from scorenorm.schemas.keys import Role
from scorenorm.schemas.scores import Registration
from scorenorm.schemas.systems import Kind
from scorenorm.server.auth import service as auth_service
from scorenorm.server.auth.authenticator import ApiKeyAuthenticator, Principal
from scorenorm.server.db.database import Database, make_database_full_error
from scorenorm.server.db.factory import open_database
from scorenorm.server.db.reader import AsyncReader, SqliteReader
from scorenorm.server.db.sqlite import SqliteDatabase
from scorenorm.server.health.traffic_counter import TrafficCounter
from scorenorm.server.runtime.background_tasks import BackgroundTasks
from scorenorm.server.runtime.batcher import RequestBatcher
from scorenorm.server.runtime.executors import Executors
from scorenorm.server.scores.service import RegistrationRequest, register_scores
from scorenorm.server.settings import Settings
from scorenorm.server.verification.service import VerificationService
lazy from scorenorm.server.db.postgres_reader import PostgresReader


class AppState:
    """The connections, executors, caches and tasks of a worker. Create it on the event loop that uses it."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        database = open_database(settings.database_url)
        self._reader = self._create_reader(database)
        self.executors = Executors(database, self._reader, settings.heavy_jobs, settings.waiting_jobs)
        self.authenticator = ApiKeyAuthenticator(
            self._reader,
            lambda key_id, timestamp: self.executors.write_pool(
                auth_service.record_key_use, key_id, timestamp
            ),
        )
        traffic_counter = TrafficCounter(self.executors.write_pool)
        self.verification = VerificationService(self._reader, self.executors.decision_pool, traffic_counter)
        self.background_tasks = BackgroundTasks(self.executors, traffic_counter)
        # Small registrations share a transaction, and so one fsync.
        self.registration_batcher = RequestBatcher(self._register_batch, needs_commit=lambda _: True)

    async def _register_batch(self, matcher: str, requests: list[RegistrationRequest]) -> list[Registration]:
        return await self.executors.write_pool(register_scores, matcher, requests)

    async def authorize(self, authorization: bytes, role: Role, kind: Kind | None, name: str) -> Principal:
        """Return the principal if its key has `role` and, if `kind` is given, can access the system `name`.

        Access is checked before existence (403 before 404), so a limited key cannot discover other systems.
        """
        principal = await self.authenticator.authenticate(authorization)
        principal.require_role(role)
        if principal.matchers is not None and kind:
            matchers = [name] if kind == "matcher" else await self.get_fusion_members(name)
            principal.require_matchers(matchers)
        return principal

    async def get_fusion_members(self, name: str) -> list[str] | None:
        """Return the names of the fusion's matchers, or None if it doesn't exist."""
        lookup = await self._reader.fetch_profiles("fusion", name, ())
        return lookup.system.names if lookup else None

    def require_disk_space(self) -> None:
        """Raise `Unavailable` if the database is full.

        A service that can't store a revocation or an erasure must not keep accepting users.
        """
        if self.executors.is_database_full:
            raise make_database_full_error()

    async def check_ready(self) -> None:
        """Raise `Unavailable` unless the database supports every operation that decisions need."""
        self.require_disk_space()
        if await self._reader.has_any_controls():
            await self.executors.commit_probe.check_commits()

    async def close(self) -> None:
        """Stop the background tasks and executors, and close all connections."""
        await self.background_tasks.close()
        self.executors.close()
        await self._reader.close()

    def _create_reader(self, database: Database) -> AsyncReader:
        if isinstance(database, SqliteDatabase):
            return SqliteReader(database.file)
        return PostgresReader(database.url, self._handle_primary_change)

    def _handle_primary_change(self, address: str) -> None:
        """Switch to the primary at `address`, and clear the model cache.

        A promoted standby may lack the last commits, and so assign their calibration ids again.
        """
        self.verification.batch_scorer.model_cache.clear()
        self.executors.switch_database(open_database(address))
