"""Serves the page on loopback, to whoever has its link."""

import asyncio
import re
import secrets
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import ValidationError

from bot.demo.page.acts import ACTS, Impossible, Lever, Pull
from bot.demo.page.scene import Persona, image_type, scene
from bot.demo.workspace import Unacked, Workspace
from bot.demo.workspace.errors import SlackError

_STATIC = Path(__file__).with_name("static")
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?")  # any port, so that a forwarded one works
_FRAME_SECONDS = 0.03
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "Referrer-Policy": "same-origin",  # the address holds the token
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class Page:
    def __init__(
        self,
        workspace: Workspace,
        *,
        people: list[Persona],
        channel: str,
        suggestions: Mapping[str, list[str]],
        model_label: str,
        scripted: bool,
        notice: str = "",
        shortcuts: Mapping[str, str] | None = None,
        levers: Mapping[str, Lever] | None = None,
    ) -> None:
        """`suggestions` are by channel id, or "dm", and may change. `levers` are by their label."""
        self._workspace = workspace
        self._people = people
        self._suggestions = suggestions
        self._levers = levers or {}
        self._setup = {
            "home": channel,
            "levers": list(self._levers),
            "model": model_label,
            "scripted": scripted,
            "notice": notice,
            "shortcuts": dict(shortcuts or {}),
        }
        for person in people:
            workspace.dm(person.user_id)
        # The token is in the path, not a cookie, which the browser would also send to every other local port.
        self._token = secrets.token_urlsafe(18)
        self._files = {path.name: path for path in _STATIC.iterdir() if path.suffix in _TYPES}
        self._sockets: set[web.WebSocketResponse] = set()
        app = web.Application(middlewares=[self._guard])
        app.router.add_get("/{token}/live", self._live)
        app.router.add_post("/{token}/act", self._act)
        app.router.add_get("/{token}/files/{id}", self._shared)
        app.router.add_get("/{token}/{file:[^/]*}", self._file)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)

    async def start(self, port: int = 0) -> str:
        """Starts serving, and returns the link."""
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", port).start()
        return f"http://127.0.0.1:{self._runner.addresses[0][1]}/{self._token}/"

    async def close(self) -> None:
        await asyncio.gather(*(socket.close() for socket in self._sockets))
        await self._runner.cleanup()

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        own = f"http://{request.host}"
        token = request.match_info.get("token", "").encode(errors="replace")
        if not (
            secrets.compare_digest(token, self._token.encode())
            and _LOOPBACK.fullmatch(request.host)
            and request.headers.get("Origin", own) == own
        ):
            raise web.HTTPForbidden(text="Open the whole link that `foureyes demo` printed.")
        return await handler(request)

    async def _file(self, request: web.Request) -> web.Response:
        path = self._files.get(request.match_info["file"] or "index.html")
        if not path:
            raise web.HTTPNotFound
        return web.Response(body=path.read_bytes(), content_type=_TYPES[path.suffix], charset="utf-8", headers=_HEADERS)

    async def _shared(self, request: web.Request) -> web.Response:
        shared = (file for message in self._workspace.posted.values() for file in message.files)
        if not (file := next((file for file in shared if file.id == request.match_info["id"]), None)):
            raise web.HTTPNotFound
        headers = _HEADERS | {"Content-Disposition": f"attachment; filename*=UTF-8''{quote(file.name, safe='')}"}
        kind = image_type(file) or "application/octet-stream"
        return web.Response(body=file.content, content_type=kind, headers=headers)

    async def _act(self, request: web.Request) -> web.Response:
        try:
            act = ACTS.validate_json(await request.read())
            if all(act.user != person.user_id for person in self._people):
                raise Impossible("That is not one of the demo's people.")
            done = act.pull(self._levers) if isinstance(act, Pull) else act.perform(self._workspace)
            return web.json_response(await done)
        except ValidationError as error:
            problem = error.errors()[0]["msg"]
        except Unacked:
            problem = "Foureyes did not respond. Try again."
        except (Impossible, LookupError, SlackError) as error:
            problem = str(error)
        return web.json_response({"problem": problem}, status=400)

    async def _live(self, request: web.Request) -> web.WebSocketResponse:
        socket = web.WebSocketResponse(timeout=1)
        await socket.prepare(request)
        self._sockets.add(socket)
        pushing = asyncio.create_task(self._push(socket))
        try:
            async for _ in socket:  # the browser sends nothing, but only reading notices that it has left
                pass
        finally:
            pushing.cancel()
            self._sockets.discard(socket)
        return socket

    async def _push(self, socket: web.WebSocketResponse) -> None:
        shown = None

        def news() -> dict[str, object] | None:
            current = scene(self._workspace, self._people) | {"suggestions": dict(self._suggestions)}
            return None if current == shown else current

        with suppress(ConnectionError):
            while True:
                shown = await self._workspace.until(news, timeout=None)
                await socket.send_json(shown | self._setup)
                await asyncio.sleep(_FRAME_SECONDS)  # a burst of changes becomes one frame
