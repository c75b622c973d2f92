"""Socket Mode: the app's connections, and the envelopes that wait for an ack."""

import asyncio
import secrets
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from aiohttp import WSMsgType, web

from bot.demo.workspace.model import APP
from bot.demo.workspace.mrkdwn import Json


class Unacked(TimeoutError):
    """The app did not acknowledge an envelope in time."""


@dataclass(eq=False)
class _Connection:
    socket: web.WebSocketResponse
    transport: asyncio.Transport | None
    deaf: bool = False
    acks: dict[str, asyncio.Future[Json]] = field(default_factory=dict)


class Sockets:
    def __init__(self, changed: Callable[[], None]) -> None:
        self.ack_seconds = 3.0
        self.unacked: list[Json] = []
        self._changed = changed
        self._tickets: set[str] = set()
        self._open: set[_Connection] = set()
        self._listening: list[_Connection] = []  # those that still get envelopes, in turn

    @property
    def connected(self) -> bool:
        return bool(self._listening)

    def ticket(self) -> str:
        self._tickets.add(ticket := secrets.token_urlsafe())
        return ticket

    async def serve(self, request: web.Request) -> web.WebSocketResponse:
        if request.query.get("ticket") not in self._tickets:
            raise web.HTTPUnauthorized
        self._tickets.remove(request.query["ticket"])
        socket = web.WebSocketResponse(autoping=False, compress=False)  # pongs are ours to withhold
        await socket.prepare(request)
        connection = _Connection(socket, request.transport)
        self._open.add(connection)
        try:
            hello = {"type": "hello", "num_connections": len(self._open), "connection_info": {"app_id": APP}}
            await socket.send_json(hello)
            self._listening.append(connection)
            self._changed()
            await self._listen(connection)
        except ConnectionError:
            pass
        finally:
            self._open.discard(connection)
            self._retire(connection)
        return socket

    async def send(self, kind: str, payload: Json, attempt: int = 0) -> Json:
        """Delivers an envelope, and returns the payload of its ack."""
        id = str(uuid.uuid4())
        envelope: Json = {"envelope_id": id, "type": kind, "payload": payload, "accepts_response_payload": True}
        if kind == "events_api":
            reason = "timeout" if attempt else ""
            envelope |= {"accepts_response_payload": False, "retry_attempt": attempt, "retry_reason": reason}
        if self._listening:
            self._listening.append(connection := self._listening.pop(0))
            ack = connection.acks[id] = asyncio.Future[Json]()
            try:
                with suppress(TimeoutError, ConnectionError):
                    async with asyncio.timeout(self.ack_seconds):
                        await connection.socket.send_json(envelope)
                        return await ack
            finally:
                del connection.acks[id]
        self.unacked.append(envelope)
        self._changed()
        name = payload.get("event", payload).get("type", kind)
        why = f"within {self.ack_seconds:g} s" if self.connected else "as the app is not connected"
        raise Unacked(f"No ack for {name} {why}")

    async def disconnect(self, reason: str) -> None:
        for connection in list(self._listening):
            self._retire(connection)
            await connection.socket.send_json({"type": "disconnect", "reason": reason})

    def cut(self) -> None:
        for connection in self._open:
            self._retire(connection)
            if connection.transport:
                connection.transport.abort()

    def deafen(self) -> None:
        for connection in self._open:
            connection.deaf = True
            self._retire(connection)

    async def _listen(self, connection: _Connection) -> None:
        async for frame in connection.socket:
            if connection.deaf:
                continue
            if frame.type is WSMsgType.PING:
                await connection.socket.pong(frame.data)
            elif frame.type is WSMsgType.TEXT:
                body = frame.json()
                ack = connection.acks.get(body.get("envelope_id"))
                if ack and not ack.done():
                    ack.set_result(body.get("payload") or {})

    def _retire(self, connection: _Connection) -> None:
        if connection in self._listening:
            self._listening.remove(connection)
            self._changed()
