"""Recommendations over HTTP. A request holds data only: no field is ever taken for a path."""

import asyncio
import json
from collections.abc import AsyncIterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from typing import Any, Literal

from fastapi import FastAPI, HTTPException, Response
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from pydantic import BaseModel, ConfigDict, Field, create_model
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from recbole_coupledcf.errors import UserError
from recbole_coupledcf.serving.live import Live
from recbole_coupledcf.serving.recommender import Recommender
from recbole_coupledcf.serving.request import MOST_LISTS, Http, Request, mark_of
from recbole_coupledcf.version import __version__

MOST_BYTES = 1 << 20
MOST_ROWS = 20_000
MOST_EXPLAINED = 100
_LOOK_EVERY = 0.5  # seconds


def _body_model() -> Any:
    """The model of a request's body: the fields of ``Request``, in their types for HTTP."""
    fields: dict[str, Any] = {}
    for name, field in Request.model_fields.items():
        mark = mark_of(field, Http) or Http(field.rebuild_annotation())
        if mark.type is not None:
            default = field.default if mark.default is None else mark.default
            annotation = mark.type | None if default is None else mark.type
            fields[name] = (annotation, Field(default, description=field.description))
    config = ConfigDict(extra="forbid", strict=True, json_schema_extra={"examples": [{"history": ["A", "B"], "k": 5}]})
    return create_model("Request", __config__=config, __doc__="The options of `recommend`.", **fields)


Body = _body_model()


class Row(BaseModel):
    user_id: str | None = None
    similar_to: str | None = None
    item_id: str
    rank: int
    score: float
    title: str | None = None
    source: Literal["model", "popular"] | None = None
    why: str | None = None


class Reply(BaseModel):
    items: list[Row]
    ignored: dict[str, int] = Field(description="How many ids or values of each kind could not be used")


class _Limited:
    """Refuses a large body by its declared length, or as soon as that much of it has come."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        declared = int(dict(scope.get("headers", ())).get(b"content-length", 0))
        received = 0

        async def counted() -> Message:
            nonlocal received
            if declared <= MOST_BYTES:
                received += len((message := await receive()).get("body", b""))
                if received <= MOST_BYTES:
                    return message
            raise HTTPException(413, f"A request may have at most {MOST_BYTES:,} bytes.")

        await self.app(scope, counted, send)


def _json(content: Any, status: int = 200) -> Response:
    return Response(json.dumps(content), status, media_type="application/json")


def _answer(recommender: Recommender, body: BaseModel) -> Response:
    asked = Request.of(**dict(body))
    if not asked.has_subject:
        raise UserError("Give a user, users, a history, events, attributes or similar_to.")
    answer = recommender.answer(asked)
    lists = len(answer.asked.names)
    most = MOST_EXPLAINED if asked.why else MOST_ROWS
    if lists > (10 if asked.why else MOST_LISTS) or lists * asked.k > most:
        raise HTTPException(
            413,
            f"A request may ask for at most {MOST_LISTS:,} lists and {MOST_ROWS:,} rows, or with why for 10 lists and "
            f"{MOST_EXPLAINED} rows. `recommend --output=FILE` has no limit.",
        )
    rows = [
        dict(zip(block, row, strict=True))
        for block in answer.blocks()
        for row in zip(*(column.tolist() for column in block.values()), strict=True)
    ]
    return _json({"items": rows, "ignored": answer.ignored})


def make_app(live: Live, hosts: Sequence[str]) -> FastAPI:
    scoring = ThreadPoolExecutor(1)  # a scorer is not made for two requests at once

    async def watch() -> None:
        while True:
            await asyncio.sleep(_LOOK_EVERY)
            await asyncio.to_thread(live.refresh)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        watching = asyncio.create_task(watch())
        with scoring:
            yield
            watching.cancel()

    app = FastAPI(title="recbole-coupledcf", version=__version__, lifespan=lifespan, redoc_url=None)
    app.add_middleware(_Limited)
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=hosts)  # or a web page could reach a local server

    @app.exception_handler(UserError)
    async def refuse(request: Any, error: UserError) -> Response:
        return _json({"detail": str(error)}, 422)

    @app.exception_handler(RequestValidationError)
    async def refuse_form(request: Any, error: RequestValidationError) -> Response:
        faults = [f"{'.'.join(map(str, each['loc'][1:2])) or 'body'}: {each['msg']}." for each in error.errors()]
        return _json({"detail": " ".join(list(dict.fromkeys(faults))[:5])}, 422)

    @app.get("/health")
    async def health() -> dict[str, Any]:
        """`loads` grows with each swap. `newest_refused` says that the files on disk could not be loaded."""
        recommender = live.recommender
        return {
            "status": "ok",
            "model": recommender.model.spec.name,
            "users": int(recommender.model.servable.sum()),
            "items": int(recommender.catalogue.offered.sum()),
            "loaded_at": datetime.fromtimestamp(live.loaded_at, UTC).isoformat(timespec="seconds"),
            "loads": live.loads,
            "newest_refused": live.refused,
        }

    @app.post("/recommend", response_model=Reply)
    async def recommend(body: Body) -> Response:  # type: ignore[valid-type]
        """Lists for users, for a history, for a new user's attributes, or of similar items."""
        return await asyncio.get_running_loop().run_in_executor(scoring, _answer, live.recommender, body)

    return app
