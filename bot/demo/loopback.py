"""What the demo's small servers share."""

from typing import Self

from aiohttp import web


class Loopback:
    """Serves an application on a free local port for the length of an `async with`."""

    def __init__(self, app: web.Application, path: str = "") -> None:
        self.url, self._path = "", path
        # A handler may hang on purpose: it ends when its client leaves, and never holds up `close`.
        self._runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.05)

    async def start(self) -> None:
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}{self._path}"

    async def close(self) -> None:
        await self._runner.cleanup()

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
