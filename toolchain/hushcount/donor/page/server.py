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
from fastapi.responses import JSONResponse, PlainTextResponse, RedirectResponse
from starlette.requests import ClientDisconnect

from hushcount.base.errors import HushcountError
from hushcount.base.notices import notice
from hushcount.core.wire import NO_TELEMETRY
from hushcount.donor.page.drawing import POLICY, Drawn, draw, shell
from hushcount.donor.page.receiving import receive
from hushcount.donor.page.visit import Visit

_WEB = Path(__file__).with_name("web")
_POLICY = f"{POLICY}; script-src 'self'; connect-src 'self'"
_HEADERS = {
    "Content-Security-Policy": f"{_POLICY}; frame-ancestors 'none'",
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

    one_step, status = threading.Lock(), dict[str, object]()
    visit.tell = lambda activity, share_done: status.update(activity=activity, done=share_done)

    @routes.get("/status")
    async def get_status() -> Response:
        return JSONResponse(status)

    @routes.post("/{step}")
    async def take(step: str, request: Request) -> Response:
        """The answers are in the query, and any files in the body."""

        def work() -> Drawn:
            with one_step:
                visit.take(step, dict(parse_qsl(request.url.query)), lambda: receive(body, visit.folder_for_copies()))
                return draw(visit)

        body = _blocking(request)
        drawn = await run_in_threadpool(work)
        if drawn["screen"] == "finished":
            finish()
        return JSONResponse(drawn)

    def serve_text(name: str, text: str, kind: str) -> None:
        routes.get(f"/{name}")(lambda: Response(text, media_type=kind))

    serve_text("", shell(_POLICY, ""), "text/html")
    serve_text("page.css", (_WEB / "page.css").read_text("utf-8"), "text/css")
    for script in "page.js", "engine.js":
        serve_text(script, (_WEB / script).read_text("utf-8"), "text/javascript")
    app.include_router(routes)
    return app


def _blocking(request: Request) -> Iterator[bytes]:
    """The body, for a thread outside the event loop."""
    stream = request.stream()

    async def next_chunk() -> bytes:
        try:
            return await anext(stream, b"")
        except ClientDisconnect:
            return b""

    return iter(lambda: anyio.from_thread.run(next_chunk), b"")
