"""The API reference at /docs. Its URLs are relative, so it works behind any path prefix."""

from importlib import resources

from fastapi import APIRouter, HTTPException, Request
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import FileResponse, HTMLResponse, JSONResponse, RedirectResponse

SCRIPT_FILE_NAME = "swagger-ui-bundle.js"
STYLESHEET_FILE_NAME = "swagger-ui.css"
ICON_FILE_NAME = "favicon.png"

router = APIRouter(include_in_schema=False)


@router.get("/docs")
async def get_docs_page() -> HTMLResponse:
    """Return the Swagger UI page."""
    return get_swagger_ui_html(
        openapi_url="docs/openapi.json",
        title="scorenorm's API",
        swagger_js_url=f"docs/{SCRIPT_FILE_NAME}",
        swagger_css_url=f"docs/{STYLESHEET_FILE_NAME}",
        swagger_favicon_url=f"docs/{ICON_FILE_NAME}",
        swagger_ui_parameters={"validatorUrl": None},
    )


@router.get("/docs/")
async def redirect_to_docs() -> RedirectResponse:
    """Redirect to the path without a trailing slash, where the page's relative URLs resolve."""
    return RedirectResponse("../docs")


@router.get("/docs/openapi.json")
async def get_openapi_document(request: Request) -> JSONResponse:
    """Return the OpenAPI document, with a server URL that is relative to it."""
    return JSONResponse(request.app.openapi() | {"servers": [{"url": ".."}]})


@router.get("/docs/{name}")
async def get_docs_asset(name: str) -> FileResponse:
    """Return one of Swagger UI's static files."""
    if name not in (SCRIPT_FILE_NAME, STYLESHEET_FILE_NAME, ICON_FILE_NAME):
        raise HTTPException(404)
    return FileResponse(str(resources.files("fastapi_offline") / "static" / name))
