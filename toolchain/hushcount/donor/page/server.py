"""The page's routes, and who may reach them."""

import secrets
import socket
import threading
import webbrowser
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path
from urllib.parse import parse_qsl

import anyio.from_thread
import uvicorn
from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse, HTMLResponse, JSONResponse, PlainTextResponse, RedirectResponse
from starlette.requests import ClientDisconnect

from hushcount.base import pages
from hushcount.base.errors import HushcountError
from hushcount.base.native import C
from hushcount.base.notices import notice
from hushcount.core.statement import statement
from hushcount.core.wire import NO_TELEMETRY
from hushcount.donor.page.forms import fixed_fields
from hushcount.donor.page.visit import Visit

_HERE = Path(__file__).parent
_MAX_FORM_BYTES = 1 << 16
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_REFUSAL = "This address is not the one that `hushcount donate` gave. Each start has a new one."


def serve(visit: Visit, port: int, open_browser: bool) -> None:
    """Until the donor finishes or interrupts it."""
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise HushcountError(f"cannot listen on port {port} ({error.strerror}); leave out --port") from None
    host, secret, ticket = f"127.0.0.1:{listener.getsockname()[1]}", secrets.token_hex(16), secrets.token_hex(16)
    app = make_app(visit, host, secret, ticket, finish=lambda: setattr(server, "should_exit", True))
    config = uvicorn.Config(
        app, ws="none", access_log=False, log_level="error", server_header=False, timeout_graceful_shutdown=1
    )
    server = uvicorn.Server(config)
    print(f"http://{host}/{secret}/", flush=True)
    notice("That is your page. Keep this window open until the page says that you are done.")
    if open_browser:
        threading.Thread(target=webbrowser.open, args=(f"http://{host}/{ticket}",), daemon=True).start()
    with listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Otherwise each answer waits 40 ms.
        server.run([listener])


def make_app(visit: Visit, host: str, secret: str, ticket: str, finish: Callable[[], None]) -> FastAPI:
    """The secret is in the path, since a cookie would also go to every other port of this computer.

    Other users can see the command that opens the browser, so that has only the `ticket`, which works once.
    """
    app, routes, tickets = FastAPI(openapi_url=None, telemetry=NO_TELEMETRY), APIRouter(prefix=f"/{secret}"), [ticket]

    @app.middleware("http")
    async def guard(request: Request, answer: Callable[[Request], Awaitable[Response]]) -> Response:
        given, origin = request.scope["path"].split("/")[1:2], request.headers.get("origin")
        is_ours = origin == f"http://{host}" or (origin is None and request.method == "GET")
        response: Response = PlainTextResponse(_REFUSAL, 403)
        if request.headers.get("host") == host and is_ours and given:
            if secrets.compare_digest(given[0].encode(), secret.encode()):
                response = await answer(request)
            elif tickets and secrets.compare_digest(given[0].encode(), tickets[0].encode()):
                tickets.clear()
                response = RedirectResponse(f"/{secret}/", 303)
        response.headers.update(_HEADERS)
        return response

    @routes.get("/")
    async def page() -> Response:
        return _render(visit, finished=False)

    @routes.get("/page.css")
    async def style() -> Response:
        return FileResponse(_HERE / "page.css", media_type="text/css")

    @routes.get("/page.js")
    async def script() -> Response:
        return FileResponse(_HERE / "page.js", media_type="text/javascript")

    @routes.get("/status")
    async def status() -> Response:
        return JSONResponse({"version": visit.version, "activity": visit.activity, "done": visit.share_done})

    @routes.post("/export")
    async def export(request: Request) -> Response:
        await run_in_threadpool(visit.add, _blocking(request), dict(parse_qsl(request.url.query)))
        return Response(status_code=204)

    @routes.post("/agree")
    async def agree(request: Request) -> Response:
        if int(request.headers.get("content-length", _MAX_FORM_BYTES)) >= _MAX_FORM_BYTES:
            return PlainTextResponse("The answers are too long. Go back and shorten them.", 413)
        answers = parse_qsl((await request.body()).decode(errors="replace"))
        await run_in_threadpool(visit.agree, {name: text.strip() for name, text in answers if text.strip()})
        return RedirectResponse("./", 303)

    @routes.post("/finish")
    async def finished() -> Response:
        if visit.is_sending or visit.activity:
            return RedirectResponse("./", 303)
        finish()
        return _render(visit, finished=True)

    def button(step: Callable[[], None]) -> Callable[[], Response]:
        def press() -> Response:
            step()
            return RedirectResponse("./", 303)

        return press

    for step in visit.open, visit.send, visit.stop, visit.leave:
        routes.post(f"/{step.__name__}")(button(step))
    app.include_router(routes)
    return app


def _render(visit: Visit, finished: bool) -> Response:
    version, offer = visit.version, visit.offer  # The version is read first, so that a later change is not missed.
    asked = (
        {"statement": statement(offer.lock), "fixed": fixed_fields(offer), "oldest": C.HC_OLDEST_AGE} if offer else {}
    )
    values = {"visit": visit, "version": version, "offer": offer, "view": visit.view, "finished": finished}
    return HTMLResponse(pages.render(_HERE / "donate.html", **values, **asked))


def _blocking(request: Request) -> Iterator[bytes]:
    """The body, for a thread outside the event loop."""
    stream = request.stream()

    async def next_chunk() -> bytes:
        try:
            return await anext(stream, b"")
        except ClientDisconnect:
            return b""

    return iter(lambda: anyio.from_thread.run(next_chunk), b"")
