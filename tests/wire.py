"""A loopback server that answers with exact bytes, broken ones too, and keeps each request as it arrived."""

import asyncio
import json
import socket
import ssl
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import trustme

HANG, DROP = object(), object()


def reply(body=None, status=200, **headers):
    content = body if isinstance(body, bytes) else json.dumps({} if body is None else body).encode()
    given = {"content_type": "application/json", "content_length": len(content), **headers}
    lines = "".join(f"{name.replace('_', '-')}: {value}\r\n" for name, value in given.items() if value is not None)
    return f"HTTP/1.1 {status} X\r\n{lines}\r\n".encode() + content


@dataclass
class Last:
    """Bytes after which the connection closes."""

    sent: bytes


@dataclass
class Request:
    method: str
    target: str
    lines: list[tuple[str, str]]
    body: bytes

    def header(self, name):
        return [value for each, value in self.lines if each == name]

    @property
    def json(self):
        return json.loads(self.body)


@contextmanager
def closed_port():
    """An address that is ours, and refuses connections."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


def private_ca(folder, name="127.0.0.1"):
    """A server's TLS context, with the CA's certificate saved as ca.pem and a client's as cert.pem and key.pem."""
    ca, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    ca.issue_cert(name).configure_cert(context)
    ca.configure_trust(context)
    ca.cert_pem.write_to_path(folder / "ca.pem")
    (client := ca.issue_cert("bot.test")).cert_chain_pems[0].write_to_path(folder / "cert.pem")
    client.private_key_pem.write_to_path(folder / "key.pem")
    return context


class Wire:
    """Gives its `replies` in order, and then the last one again. One may be a function of the request."""

    def __init__(self, *replies, tls=None):
        self.replies, self.requests, self.connections, self._tls = list(replies) or [reply()], [], [], tls

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0, ssl=self._tls)
        self.url = f"http{'s' * bool(self._tls)}://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for _, writer in self.connections:
            writer.transport.abort()
        await asyncio.gather(*(task for task, _ in self.connections))

    async def _serve(self, reader, writer):
        self.connections.append((asyncio.current_task(), writer))
        with suppress(asyncio.IncompleteReadError, OSError):
            while True:
                first, *rest = (await reader.readuntil(b"\r\n\r\n")).decode().split("\r\n")[:-2]
                lines = [(name.lower(), value.strip(" \t")) for name, value in (line.split(":", 1) for line in rest)]
                method, target, _ = first.split(" ")
                body = await reader.readexactly(int(dict(lines).get("content-length", 0)))
                self.requests.append(request := Request(method, target, lines, body))
                answer = self.replies.pop(0) if len(self.replies) > 1 else self.replies[0]
                answer = answer(request) if callable(answer) else answer
                if answer is not HANG and answer is not DROP:
                    writer.write(getattr(answer, "sent", answer))
                if answer is DROP or isinstance(answer, Last):
                    break
        writer.close()
