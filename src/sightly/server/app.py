"""The routes."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing

from fastapi import Depends, FastAPI, Request
from fastapi.responses import HTMLResponse, JSONResponse
from fastapi.security import HTTPBearer
from fastapi_offline import FastAPIOffline
from starlette.datastructures import UploadFile

from sightly import __version__
from sightly.errors import ImageError
from sightly.pages.templates import page_parts, template
from sightly.scoring.scorer import Named, Scorer
from sightly.server.access import check_caller
from sightly.server.batching import Batcher
from sightly.server.run import NO_TELEMETRY
from sightly.server.schema import Health, Scores, refusals, upload_body
from sightly.server.uploads import Intake, Limits

_OWN_HOST_ONLY = "default-src 'self' 'unsafe-inline' blob: data:; frame-ancestors 'none'"


def create_app(scorer: Scorer, limits: Limits, token: str | None = None) -> FastAPI:
    intake = Intake(limits)
    batcher = Batcher(scorer)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        with closing(batcher):
            yield

    app = FastAPIOffline(
        title="Sightly",
        summary="Predicts how people would rate a picture.",
        version=__version__,
        redoc_url=None,
        lifespan=lifespan,
        telemetry=NO_TELEMETRY,
    )

    @app.post(
        "/v1/score",
        response_model=Scores,
        responses=refusals(limits),
        openapi_extra=upload_body(limits),
        dependencies=[Depends(HTTPBearer(auto_error=False))] if token else [],
    )
    async def score(request: Request) -> JSONResponse:
        """Score uploaded pictures. A file that cannot be read fails its own row alone."""
        check_caller(request, token)
        async with intake.uploads(request) as parts:
            futures = [asyncio.wrap_future(batcher.submit(_named(part))) for part in parts]
            results = await asyncio.gather(*futures)
            return JSONResponse({"results": [result.row() for result in results]})

    @app.get("/health")
    async def health() -> Health:
        """Answers once the model is loaded, however full the queue is. Needs no token."""
        return Health(
            status="ok",
            fingerprint=scorer.model.fingerprint,
            precision=scorer.precision,
            bins=list(scorer.bins),
            queued=intake.requests,
        )

    page = template("drop.html").render(
        page_parts(),
        bins=list(scorer.bins),
        outputs=scorer.further_outputs,
        needs_token=token is not None,
    )

    @app.get("/", include_in_schema=False)
    async def drop_page() -> HTMLResponse:
        return HTMLResponse(page, headers={"Content-Security-Policy": _OWN_HOST_ONLY})

    return app


def _named(part: UploadFile | str) -> Named:
    if isinstance(part, UploadFile):
        return Named(part.filename or "", part.file.read)
    return Named(part[:200], ImageError("not an upload: paths and URLs are not read"))
