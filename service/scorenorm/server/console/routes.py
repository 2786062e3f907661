"""Serves the console's static files. Its pages get all of their data from the public API."""

import base64
import functools
import hashlib
import re

from fastapi import APIRouter, HTTPException
from fastapi.responses import FileResponse, HTMLResponse, RedirectResponse

from scorenorm.server.console.assets import STATIC_DIRECTORY, get_plotly_path

# The scripts import each other by name, so that the report can embed them in one file.
IMPORT_MAP = '{"imports": {"scorenorm/": "./console/"}}'


def _format_hash_source(inline_content: str) -> str:
    """Return the Content-Security-Policy source that allows an inline element with this content."""
    digest = hashlib.sha256(inline_content.encode()).digest()
    return f"'sha256-{base64.b64encode(digest).decode()}'"


# Plotly adds its rules to an empty style element.
CONTENT_SECURITY_POLICY = (
    f"default-src 'none'; script-src 'self' {_format_hash_source(IMPORT_MAP)}; "
    f"style-src 'self' {_format_hash_source('')}; "
    "img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
SECURITY_HEADERS = {"Content-Security-Policy": CONTENT_SECURITY_POLICY, "Referrer-Policy": "no-referrer"}

router = APIRouter(include_in_schema=False)


@functools.cache
def _render_page() -> str:
    """Return index.html with the import map, and a placeholder for each style element that Plotly injects.

    The Content-Security-Policy forbids Plotly's styles for maps. Plotly skips a style if its id exists.
    """
    style_ids = re.findall(r'getElementById\("([0-9a-f]{64})"\)', get_plotly_path().read_text("utf-8"))
    style_placeholders = "".join(f'<template id="{style_id}"></template>' for style_id in style_ids)
    template = (STATIC_DIRECTORY / "index.html").read_text("utf-8")
    return template.format(import_map=IMPORT_MAP, style_placeholders=style_placeholders)


@router.get("/")
async def redirect_to_console() -> RedirectResponse:
    """Redirect the root path to the console."""
    return RedirectResponse("console")


@router.get("/console")
def get_console_page() -> HTMLResponse:
    """Return the console's HTML page."""
    return HTMLResponse(_render_page(), headers=SECURITY_HEADERS)


@router.get("/console/")
async def redirect_trailing_slash() -> RedirectResponse:
    """Redirect to the path without the slash, which the page's relative URLs depend on."""
    return RedirectResponse("../console")


@router.get("/console/{name}")
async def get_asset(name: str) -> FileResponse:
    """Return a static file or Plotly. Only listed names are served, so `name` cannot reach other files."""
    asset_paths = {path.name: path for path in (*STATIC_DIRECTORY.iterdir(), get_plotly_path())}
    if name not in asset_paths:
        raise HTTPException(404)
    return FileResponse(asset_paths[name], headers=SECURITY_HEADERS)
