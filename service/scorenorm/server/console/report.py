"""Renders the HTML report that compares the methods, using the console's scripts."""

import base64
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from scorenorm.server.console.assets import STATIC_DIRECTORY, get_plotly_path

PAGE_TEMPLATE = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; script-src 'unsafe-inline' data:; style-src 'unsafe-inline'">
<title>scorenorm report</title>
<style>{style}</style>
</head>
<body>
<main></main>
<script type="application/json" id="comparison">{data}</script>
<script>{plotly}</script>
<script type="importmap">{import_map}</script>
<script type="module">import "scorenorm/report.js";</script>
</body>
</html>
"""


def render_report(comparison: Mapping[str, Any]) -> str:
    """Return an HTML page that embeds `comparison`, the scripts, the style sheet and Plotly."""
    module_urls = {f"scorenorm/{path.name}": _build_data_url(path) for path in STATIC_DIRECTORY.glob("*.js")}
    return PAGE_TEMPLATE.format(
        style=(STATIC_DIRECTORY / "style.css").read_text("utf-8"),
        # Escaping "<" stops a user id from closing the script element.
        data=json.dumps(comparison).replace("<", "\\u003c"),
        plotly=get_plotly_path().read_text("utf-8"),
        import_map=json.dumps({"imports": module_urls}),
    )


def _build_data_url(script_path: Path) -> str:
    return f"data:text/javascript;base64,{base64.b64encode(script_path.read_bytes()).decode()}"
