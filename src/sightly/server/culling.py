"""The culling page's routes. They lie under a secret path, which only their user is told."""

import secrets
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Annotated, Any

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse
from pydantic import BaseModel, Field

from sightly.curate.shoot import STATE, Entry, Shoot
from sightly.errors import SightlyError
from sightly.images.xmp import Flag
from sightly.names import printable
from sightly.pages.previews import Previews, PreviewSize
from sightly.pages.templates import page_parts, template
from sightly.server.access import is_from_own_page
from sightly.server.run import NO_TELEMETRY

_FAILURES_SHOWN = 20


class Change(BaseModel):
    flag: Flag | None = None
    stars: Annotated[int, Field(ge=0, le=5)] | None = None


class Export(BaseModel):
    folder: str = Field(pattern=r"^[^\x00]+$")
    write_stars: bool = False


def create_app(shoot: Shoot, secret: str) -> FastAPI:
    app = FastAPI(openapi_url=None, telemetry=NO_TELEMETRY)
    previews = Previews(shoot.folder / STATE / "thumbnails")
    parts = page_parts(["cull.css"], ["cull-shoot.js", "cull.js"])
    page = template("cull.html").render(
        parts,
        title=printable(shoot.folder.name),
        export_folder=printable(f"{shoot.folder}-picks"),
    )
    headers = {
        "Content-Security-Policy": "default-src 'none'; connect-src 'self'; img-src 'self' data:; "
        f"style-src 'unsafe-inline'; script-src 'sha256-{parts['script_hash']}'; "
        "frame-ancestors 'none'",
        "Cross-Origin-Resource-Policy": "same-origin",
        "Referrer-Policy": "same-origin",
    }

    @app.middleware("http")
    async def guard(request: Request, answer: Callable[[Request], Awaitable[Response]]) -> Response:
        # Not a cookie, which the browser would also hand to any other port of this machine.
        given = request.scope["path"].removeprefix("/").partition("/")[0]
        if not (is_from_own_page(request) and secrets.compare_digest(ascii(given), ascii(secret))):
            return JSONResponse({"detail": "open the address that `sightly cull` printed"}, 403)
        response = await answer(request)
        response.headers.update(headers)
        return response

    @app.exception_handler(SightlyError)
    @app.exception_handler(OSError)
    def explain(request: Request, error: Exception) -> Response:
        cause = getattr(error, "strerror", None) or str(error)
        if not shoot.folder.is_dir():
            cause = "the folder was moved or its drive removed; run `sightly cull` on it again"
        return JSONResponse({"detail": printable(cause)}, 409)

    def entry_of(number: int) -> Entry:
        if not 0 <= number < len(shoot.entries):
            raise HTTPException(404, "no such picture")
        return shoot.entries[number]

    @app.get(f"/{secret}/")
    def show_page() -> HTMLResponse:
        return HTMLResponse(page)

    @app.get(f"/{secret}/changes")
    def changes(since: int = 0) -> JSONResponse:
        return JSONResponse(shoot.changes(since))

    @app.get(f"/{secret}/{{size}}/{{number}}")
    def preview(size: PreviewSize, number: int) -> Response:
        entry = entry_of(number)
        pixels = entry.encoded.size if entry.encoded else (0, 0)
        kept = "private, max-age=86400" if size == "small" else "no-store"
        content = previews.jpeg(entry.shot, size, pixels)
        return Response(content, headers={"Cache-Control": kept}, media_type="image/jpeg")

    @app.post(f"/{secret}/frames/{{number}}")
    def decide(number: int, change: Change) -> dict[str, Any]:
        """Answers, once the change is on the disk, with the one that would undo it."""
        return shoot.decide(entry_of(number), change.flag, change.stars)._asdict()

    @app.post(f"/{secret}/learn")
    def learn() -> dict[str, str]:
        return {"message": shoot.learn()}

    @app.post(f"/{secret}/export")
    def export(asked: Export) -> dict[str, str]:
        folder = shoot.folder.parent / Path(asked.folder.strip()).expanduser()
        copied, failures = shoot.export(folder, asked.write_stars)
        done = f"Copied {copied:,} of {copied + len(failures):,} picks to {printable(str(folder))}."
        if failures:
            causes = (f"{name}: {cause}" for name, cause in failures[:_FAILURES_SHOWN])
            raise SightlyError(f"{done} Not copied: {'; '.join(causes)}")
        return {"message": done}

    return app
