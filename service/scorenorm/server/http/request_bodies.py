"""Reads request bodies within their size and time limits.

Starlette's size limit is not used, because it responds in plain text, and takes precedence over a 401.
"""

import asyncio
import email.message
import os
import re
import tempfile
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from pathlib import Path

from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope

from scorenorm import limits
from scorenorm.errors import TooLarge, Unavailable
from scorenorm.formats import files
from scorenorm.formats.sheets import FileLimits
from scorenorm.server.runtime.executors import OperationRunner
from scorenorm.server.runtime.state import AppState
from scorenorm.server.scores.uploads import BodyOptions, Upload

# A larger upload is spooled to a temporary file, and parsed in a job process.
MAX_IN_MEMORY_BODY_BYTES = 64 * limits.KIB
SPOOL_CHUNK_BYTES = 256 * limits.KIB
# This excludes ndjson, because JSON Lines are parsed as a file.
_JSON_SUBTYPE_PATTERN = re.compile(r"(?<!nd)json$")
_JSON_BODY_PATTERN = re.compile(rb'\s*\{\s*"scores"\s*:\s*\[')


def get_header(scope: Scope, name: bytes) -> bytes:
    """Return the first value of the header with the lower-case `name`, or empty bytes if there is none."""
    headers: Iterable[tuple[bytes, bytes]] = scope["headers"]
    for header_name, value in headers:
        if header_name == name:
            return value
    return b""


class BodyReader:
    """Reads a request body.

    It raises `TooLarge` if the declared or received size exceeds `max_bytes`, and `ClientDisconnect` if the
    client disconnects or times out.
    """

    def __init__(self, scope: Scope, receive: Receive, max_bytes: int) -> None:
        self._receive = receive
        self._max_bytes = max_bytes
        self._received_bytes = 0
        self._is_complete = False
        self._check_size(int(get_header(scope, b"content-length") or 0))

    async def _receive_chunk(self) -> bytes:
        is_small = self._max_bytes <= limits.MAX_SMALL_BODY_BYTES
        timeout_seconds = limits.REQUEST_TIMEOUT_SECONDS if is_small else limits.IDLE_TIMEOUT_SECONDS
        try:
            async with asyncio.timeout(timeout_seconds):
                message = await self._receive()
        except TimeoutError:
            raise ClientDisconnect from None
        if message["type"] != "http.request":
            raise ClientDisconnect
        chunk: bytes = message.get("body", b"")
        self._received_bytes += len(chunk)
        self._check_size(self._received_bytes)
        self._is_complete = not message.get("more_body")
        return chunk

    async def read(self, stop_after_bytes: float = float("inf")) -> bytes:
        """Return the rest of the body, or stop as soon as more than `stop_after_bytes` have been read."""
        chunks = []
        stop_offset = self._received_bytes + stop_after_bytes
        while not self._is_complete and self._received_bytes <= stop_offset:
            chunks.append(await self._receive_chunk())
        return b"".join(chunks)

    def reduce_limit(self, max_bytes: int) -> None:
        """Lower the size limit to `max_bytes`, unless it is already lower."""
        self._max_bytes = min(self._max_bytes, max_bytes)

    def _check_size(self, byte_count: int) -> None:
        if byte_count > self._max_bytes:
            raise TooLarge(
                "too-large", f"This call takes a body of at most {self._max_bytes:,} bytes. Send it in parts."
            )


@asynccontextmanager
async def create_temporary_file() -> AsyncIterator[Path]:
    """Yield the path of an empty file that is deleted on exit. An `OSError` becomes `Unavailable`."""
    try:
        descriptor, name = tempfile.mkstemp(prefix="scorenorm-")
        os.close(descriptor)
        try:
            yield Path(name)
        finally:
            # Deleting a large file takes tens of milliseconds.
            await asyncio.to_thread(os.unlink, name)
    except OSError as error:
        raise Unavailable(
            "no-scratch-space", "The service's temporary directory is full or unusable."
        ) from error


@asynccontextmanager
async def receive_upload(
    app_state: AppState, scope: Scope, receive: Receive, options: BodyOptions
) -> AsyncIterator[tuple[Upload, OperationRunner | None]]:
    """Read scores that are sent as JSON or as a file, and yield the upload and an optional runner.

    A small body stays in memory, and has no runner. A body that is large or compressed, or that includes a
    trials file, is spooled to a temporary file. It holds a slot of the upload limiter, and its runner
    executes operations in the process pool.
    """
    file_limits = FileLimits(app_state.settings.max_file_bytes)
    content_type = email.message.Message()
    content_type["content-type"] = get_header(scope, b"content-type").decode("latin-1")
    is_file = options.format or options.trials_bytes
    is_json = _JSON_SUBTYPE_PATTERN.search(content_type.get_content_subtype()) and not is_file
    body_reader = BodyReader(scope, receive, limits.MAX_JSON_BODY_BYTES if is_json else file_limits.max_bytes)
    first_chunk = await body_reader.read(MAX_IN_MEMORY_BODY_BYTES)
    file_options = None
    # JSON is also detected by its content, because curl's default content type is that of a form.
    if is_json or (not is_file and _JSON_BODY_PATTERN.match(first_chunk)):
        body_reader.reduce_limit(limits.MAX_JSON_BODY_BYTES)
    else:
        charset = options.charset or content_type.get_content_charset()
        file_options = options.model_copy(update={"charset": charset})
    is_small = len(first_chunk) <= MAX_IN_MEMORY_BODY_BYTES
    if is_small and not files.is_compressed(first_chunk) and not options.trials_bytes:
        yield Upload(first_chunk, file_options, file_limits), None
        return
    executors = app_state.executors
    with executors.upload_limiter.acquire():
        executors.process_pool.warm_up()
        async with create_temporary_file() as path:
            await _spool_body(first_chunk, body_reader, path)
            yield Upload(path, file_options, file_limits), executors.process_pool.run_without_limit


async def _spool_body(first_chunk: bytes, body_reader: BodyReader, path: Path) -> None:
    """Write the body to `path`. Each chunk is written in a thread while the next one is received."""
    # Use append mode: if opening truncates a file, ext4 flushes it to disk when it is closed.
    with path.open("ab") as file:
        chunk = first_chunk
        while chunk:
            write_future = asyncio.get_running_loop().run_in_executor(None, file.write, chunk)
            try:
                chunk = await body_reader.read(SPOOL_CHUNK_BYTES)
            finally:
                await write_future
