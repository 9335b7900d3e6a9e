"""What both servers do with a request, and how they tell their operator of trouble."""

from __future__ import annotations

import asyncio
import math
import time
from contextlib import suppress
from typing import TypeVar

from fastapi import FastAPI, HTTPException, Request
from pydantic import BaseModel, ValidationError
from starlette.requests import ClientDisconnect
from starlette.types import Lifespan

from hushcount.base.database import NotStored
from hushcount.base.notices import notice
from hushcount.core.wire import NO_TELEMETRY
from hushcount.study.servers.store import Store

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


LOG_SECONDS = 2  # between emptyings of the write-ahead log
_WAIT_SECONDS = 0.1  # for readers; no request is served meanwhile
_RETRY_SECONDS = 0.2
_LATE_SECONDS = 5
_QUIET_SECONDS = 60


class Alarm:
    """Speaks at most once a minute: a line for each request would be a record of arrival times."""

    def __init__(self) -> None:
        self._last = -math.inf

    def sound(self, message: str) -> None:
        if time.monotonic() - self._last > _QUIET_SECONDS:
            self._last = time.monotonic()
            with suppress(OSError):  # Standard error may go to the same full disk.
                notice(f"hushcount: {message}")


async def keep_log_empty(store: Store) -> None:
    """The log holds reports in their order of arrival."""
    alarm, emptied = Alarm(), time.monotonic()
    while True:
        try:
            store.empty_log(_WAIT_SECONDS)
        except NotStored as error:
            if time.monotonic() - emptied > _LATE_SECONDS:
                alarm.sound(str(error))
            await asyncio.sleep(_RETRY_SECONDS)
        else:
            emptied = time.monotonic()
            await asyncio.sleep(LOG_SECONDS)
