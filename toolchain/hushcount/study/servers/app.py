"""The routes."""

import asyncio
import datetime as dt
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from fastapi import Depends, FastAPI, HTTPException, Request, Response
from fastapi.encoders import jsonable_encoder
from fastapi.responses import FileResponse, HTMLResponse, JSONResponse
from fastapi.security import HTTPBearer
from starlette.background import BackgroundTask

from hushcount.base import pages
from hushcount.base.database import NotStored
from hushcount.base.errors import HushcountError
from hushcount.base.models import read_stored
from hushcount.core import wire
from hushcount.core.calendar import day_number
from hushcount.core.lock import Lock
from hushcount.donor.https import HttpsServer
from hushcount.study.allocation import Seed
from hushcount.study.servers.connections import UNHURRIED
from hushcount.study.servers.enrolment import Enrolment
from hushcount.study.servers.intake import Intake
from hushcount.study.servers.keyring import today
from hushcount.study.servers.leader import keyring_of
from hushcount.study.servers.server import Alarm, keep_log_empty, new_app, read_body, token_of, unauthorised
from hushcount.study.servers.store import Invited, Store

_BINARY = "application/octet-stream"
_REFUSALS: dict[int | str, dict[str, Any]] = {
    401: {"description": "The token is missing or unknown."},
    409: {"description": "The batch belongs to another study."},
    410: {"description": "A report is for a period that the two servers have closed. None of it was stored."},
    413: {"description": f"The batch is over {wire.MAX_BATCH_BYTES:,} bytes."},
    422: {"description": "The batch is malformed. None of it was stored."},
    503: {"description": "The store could not be written. None of it was stored; send it again later."},
}


def make_app(
    lock: Lock,
    models: Path | None,
    store: Store,
    ca_file: Path | None = None,
    *,
    is_local: bool = True,
    seed: Seed | None = None,
) -> FastAPI:
    """If only this computer can reach it, `is_local`, it takes part in rehearsals."""

    @asynccontextmanager
    async def upkeep(_: FastAPI) -> AsyncIterator[None]:
        task = asyncio.create_task(keep_log_empty(store))
        yield
        task.cancel()

    app = new_app("hushcount collector", upkeep, store.path.is_file, store.path.parent)
    lock_json = lock.to_json().encode()
    welcome = pages.render(Path(__file__).with_name("join.html"), lock=lock)
    model_files = {digest: read_stored(models, digest) for digest in lock.model_hashes} if models else {}
    intake, enrolment = Intake(store, store.remember(lock)), Enrolment(lock, store, seed)
    alarm = Alarm()
    bearer = HTTPBearer(scheme_name="token", auto_error=False)

    def donor_of(request: Request) -> Invited:
        donor = store.invited(token_of(request)) or store.readmit(token_of(request), lock.groups)
        if donor is None:
            raise unauthorised("this enrolment token is not one of the study's")
        return donor

    def rehearsed(request: Request) -> int | None:
        with suppress(KeyError, ValueError):
            return day_number(dt.date.fromisoformat(request.headers[wire.TODAY_HEADER])) if is_local else None
        return None

    async def require_study_token(request: Request, _: object = Depends(bearer)) -> None:
        if not store.is_study_token(token_of(request)):
            raise unauthorised("reading results needs the study's own token")
        setattr(request.state, UNHURRIED, True)

    @app.exception_handler(HushcountError)
    async def unavailable(_: Request, error: HushcountError) -> Response:
        if isinstance(error, NotStored):
            alarm.sound(f"reports are being refused, and donors will send them again: in {store.path}, {error}")
        return JSONResponse({"detail": str(error)}, 503)

    @app.post(wire.REPORTS_PATH, response_model=wire.Receipt, responses=_REFUSALS, openapi_extra=_batch_description())
    async def take_reports(request: Request) -> Response:
        """Store a donor's reports, all or none. A sealed one replaces its earlier version."""
        donor = donor_of(request)
        batch = await read_body(request, wire.Batch, wire.MAX_BATCH_BYTES)
        day = rehearsed(request)
        is_untimed = is_local and not day and today() <= lock.calendar.day_0  # Before the start, all is rehearsal.
        stored = await intake.take(donor, token_of(request), batch, day or today(), is_untimed)
        receipt = wire.Receipt(stored=stored, repeated=len(batch.reports) - stored)
        return Response(receipt.model_dump_json(), media_type="application/json")

    @app.get(
        wire.TOKEN_PATH, dependencies=[Depends(bearer)], response_model=wire.Invitation, responses={401: _REFUSALS[401]}
    )
    async def check_token(request: Request) -> Response:
        """Succeeds if the token is a donor's, and gives its group and its day of consent. Nothing is stored."""
        answer = enrolment.invitation(donor_of(request), rehearsed(request) or today()).model_dump_json()
        return Response(answer, media_type="application/json", headers={"Cache-Control": "no-store"})

    @app.post(
        wire.CONSENT_PATH,
        dependencies=[Depends(bearer)],
        responses={401: _REFUSALS[401]},
        openapi_extra=_body(wire.Consent.model_json_schema()),
    )
    async def take_consent(request: Request) -> wire.Invitation:
        """Note that a donor takes part or has left, and draw their arm if they have none."""
        donor_of(request)
        consent = await read_body(request, wire.Consent, wire.MAX_BATCH_BYTES)
        return enrolment.take(donor_of(request), token_of(request), consent, rehearsed(request) or today())

    @app.get(wire.REPORTS_PATH, dependencies=[Depends(bearer)], responses={401: _REFUSALS[401]})
    async def get_holdings(request: Request, response: Response, group: str | None = None) -> wire.Holdings:
        """What the study has from this donor, and which periods it has closed. Nothing is stored."""
        response.headers["Cache-Control"] = "no-store"
        return store.holdings(donor_of(request).donor, group)

    if lock.shared or not store.pools.is_empty:
        keyring = keyring_of(store)

        @cache  # Every donor is told the same, so the helper cannot tell them apart by giving each another key.
        def helper_key() -> str | None:
            return HttpsServer(lock.helper, ca_file).key(lock.name).key if lock.helper else None

        @app.get(wire.KEY_PATH)
        def get_key() -> wire.ServerKey:
            """The keys that donors seal the shares to."""
            try:
                theirs = helper_key()
            except HushcountError as error:
                theirs = None
                alarm.sound(f"nobody can join until the helper gives its key: {error}")
            return wire.ServerKey(name=lock.name, key=keyring.public_key.hex(), helper_key=theirs)

    @app.get("/", include_in_schema=False)
    @app.get(wire.JOIN_PATH + "/", include_in_schema=False)
    @app.get(wire.JOIN_PATH, response_class=HTMLResponse)
    async def get_welcome() -> Response:
        """What a donor sees who opens their link in a browser."""
        return HTMLResponse(welcome)

    @app.get(wire.LOCK_PATH)
    async def get_lock() -> Response:
        """The current `study.lock`."""
        return Response(lock_json, media_type="application/json")

    @app.get(wire.MODELS_PATH + "/{sha256}", response_class=Response, responses={200: {"content": {_BINARY: {}}}})
    async def get_model(sha256: str) -> Response:
        """A `.tflite` model that the lock names."""
        if sha256 not in model_files:
            raise HTTPException(404, "the current lock names no such model")
        return Response(model_files[sha256], media_type=_BINARY)

    @app.get("/v1/estimates", dependencies=[Depends(require_study_token)], responses={401: _REFUSALS[401]})
    def get_estimates() -> Response:
        """What `hushcount estimate --json` prints."""
        from hushcount.study.estimate import Estimates, tally
        from hushcount.study.estimate.estimates import as_json

        return JSONResponse(jsonable_encoder(as_json(Estimates(tally(lock, store.path)))))

    @app.get("/v1/reports.parquet", dependencies=[Depends(require_study_token)], response_class=FileResponse)
    def get_reports() -> Response:
        """Every report, as one Parquet file."""
        from hushcount.study.servers.status import export

        folder = tempfile.TemporaryDirectory(prefix="hushcount-")
        path = Path(folder.name, "reports.parquet")
        export(store.path, path)
        return FileResponse(path, media_type=_BINARY, background=BackgroundTask(folder.cleanup))

    return app


def _batch_description() -> dict[str, Any]:
    schema = wire.Batch.model_json_schema()
    schema["properties"]["reports"]["items"] = schema.pop("$defs")[wire.SentReport.__name__]
    return _body(schema)


def _body(schema: dict[str, Any]) -> dict[str, Any]:
    return {
        "security": [{"token": []}],
        "requestBody": {"required": True, "content": {"application/json": {"schema": schema}}},
    }
