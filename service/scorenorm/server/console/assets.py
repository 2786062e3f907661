"""Paths of the files that the browser loads."""

from importlib.resources import files
from pathlib import Path

STATIC_DIRECTORY = Path(__file__).parent / "static"


def get_plotly_path() -> Path:
    """Return the path of plotly.min.js in the installed plotly package."""
    return Path(str(files("plotly") / "package_data" / "plotly.min.js"))
