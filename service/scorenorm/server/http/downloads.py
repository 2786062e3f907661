"""Streams a temporary file that a job has written."""

from pathlib import Path

from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from scorenorm import limits

CHUNK_BYTES = 256 * limits.KIB


class CsvDownload(StreamingResponse):
    """A response that sends the file at `path` as an attachment named `file_name`.

    The constructor opens the file, so the caller can delete it immediately, and no copy stays on disk.
    """

    def __init__(self, path: Path, file_name: str) -> None:
        self._file = file = path.open("rb")
        headers = {
            "Content-Length": str(path.stat().st_size),
            "Content-Disposition": f'attachment; filename="{file_name}"',
        }
        super().__init__(iter(lambda: file.read(CHUNK_BYTES), b""), headers=headers, media_type="text/csv")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._file:
            await super().__call__(scope, receive, send)
