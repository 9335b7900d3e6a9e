"""What both servers do with a request."""

from __future__ import annotations

from typing import TypeVar

from fastapi import FastAPI, HTTPException, Request
from pydantic import BaseModel, ValidationError
from starlette.requests import ClientDisconnect
from starlette.types import Lifespan

from hushcount.core.wire import NO_TELEMETRY

Body = TypeVar("Body", bound=BaseModel)


def new_app(title: str, lifespan: Lifespan[FastAPI]) -> FastAPI:
    """Without the interactive pages, which load a third party's scripts, or tracing, which records arrival times."""
    return FastAPI(title=title, version="1", docs_url=None, redoc_url=None, lifespan=lifespan, telemetry=NO_TELEMETRY)


def token_of(request: Request) -> str:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token if scheme.lower() == "bearer" else ""


def unauthorised(reason: str) -> HTTPException:
    return HTTPException(401, f"{reason}; send it as `Authorization: Bearer TOKEN`", {"WWW-Authenticate": "Bearer"})


async def read_body(request: Request, model: type[Body], most_bytes: int) -> Body:
    """By hand, so that it is read after the token is checked and no further than its limit."""

    def check_size(size: int) -> None:
        if size > most_bytes:
            raise HTTPException(413, f"a batch is at most {most_bytes:,} bytes; split it", {"Connection": "close"})

    check_size(int(request.headers.get("content-length", 0)))
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            check_size(len(body))
        return model.model_validate_json(body)
    except ClientDisconnect:
        raise HTTPException(408, "the batch did not arrive whole; send it again") from None
    except ValidationError as error:
        mistake = error.errors(include_input=False)[0]
        place = ".".join(map(str, mistake["loc"]))[:100]
        raise HTTPException(422, f"the batch is malformed{f' at {place}' if place else ''}: {mistake['msg']}") from None
