"""Tools that call an HTTP API."""

from collections.abc import Iterator
from functools import cached_property
from typing import Annotated, Any, Literal, Self
from urllib.parse import quote, urlencode

import aiohttp
from pydantic import AfterValidator, ByteSize, PrivateAttr, ValidationInfo, field_validator, model_validator
from pydantic_core import from_json, to_json
from yarl import URL

from memory.redaction import Redactor
from memory.schema import Json
from memory.settings import Lower, Misfit, Upper, suggest
from memory.transcript import Result
from tools import templates
from tools.connections import Connection, Header, header_line
from tools.expressions import Language, Selector, Undecided, select
from tools.spec import Tool

REPLIES = Language("body", "status")
REDIRECTS = 5


class HttpTool(Tool):
    connection: str
    method: Annotated[Literal["GET", "POST", "PUT", "PATCH", "DELETE"], Upper] = "GET"
    endpoint: str
    query: Json = {}
    headers: dict[str, Header] = {}
    body: Any = None
    encoding: Annotated[Literal["json", "form"], Lower] = "json"
    select: Selector | None = None
    error_when: Annotated[str, AfterValidator(REPLIES.condition)] | None = None
    max_reply: ByteSize = ByteSize(10_000_000)
    _link: Connection = PrivateAttr()

    @field_validator("endpoint")
    @classmethod
    def _a_path(cls, endpoint: str) -> str:
        if "://" in endpoint or "?" in endpoint or "#" in endpoint:
            raise ValueError(
                "Give only the path, like /orders/{id}. The host is the connection's; use `query` for the rest."
            )
        return "/" + endpoint.strip().lstrip("/")

    @model_validator(mode="after")
    def _connect(self, info: ValidationInfo) -> Self:
        connections = (info.context or {}).get("connections", {})
        if self.connection not in connections:
            raise Misfit(f"foureyes.yaml has no such connection. {suggest(self.connection, connections)}", "connection")
        self._link = connections[self.connection]
        for name in templates.names(self.endpoint):
            if name not in self.required and "default" not in self.properties[name]:
                raise Misfit(f"{name} is part of the path, so give it `required: true` or a default.", "endpoint")
        if not self.writes and self.method not in ("GET", "POST"):
            raise Misfit(f"{self.method} changes things. Choose low, medium or high.", "risk_level")
        if self.body is not None and not isinstance(self.body, dict) and (self._loose or self.encoding == "form"):
            raise Misfit("Make the body a mapping, or use every parameter in a template and send JSON.", "body")
        for name in self._loose:
            # Otherwise an argument could replace what the file has fixed, or the connection's own credential.
            if name in (self.body or {} if self._has_body else self.query | self._link.query):
                raise Misfit(f"{name} is both a parameter and a fixed value. Rename one.", "parameters")
        return self

    def templates(self) -> Iterator[tuple[tuple[str, ...], Any, tuple[str, ...]]]:
        yield from super().templates()
        yield from (((key,), getattr(self, key), ()) for key in ("endpoint", "query", "headers", "body"))

    @cached_property
    def link(self) -> Connection:
        return self._link

    @cached_property
    def _loose(self) -> list[str]:
        """The parameters that no template places."""
        placed = set(templates.names([self.endpoint, self.query, self.headers, self.body]))
        return [name for name in self.properties if name not in placed]

    @property
    def _has_body(self) -> bool:
        return self.method not in ("GET", "DELETE") or self.body is not None

    @property
    def environment(self) -> str | None:
        return self.link.environment

    def reach(self) -> Any:
        return self.link.reach()

    def problems(self, args: Json) -> Iterator[str]:
        # Quoting cannot protect these: servers resolve dots even when encoded, and an empty id means the collection.
        for segment in self.endpoint.split("/"):
            if (names := list(templates.names(segment))) and templates.text(segment, args) in ("", ".", ".."):
                yield f"{names[0]}: this cannot be empty, '.' or '..'."
        for name, value in templates.fill(self.headers, args).items():
            try:
                header_line(templates.as_text(value) + ".")
            except ValueError:
                yield f"The value for the header {name} cannot hold a line break or a control character."

    def identifiers(self) -> list[str]:
        return list(templates.names(self.target or self.endpoint))

    def target_for(self, args: Json) -> str:
        what = super().target_for(args) if self.target else templates.text(self.endpoint, args).casefold()
        return f"{self.connection}: {what}"

    def request(self, args: Json, key: str | None) -> tuple[URL, dict[str, str], bytes | None]:
        loose = {name: args[name] for name in self._loose if name in args}
        query = {**({} if self._has_body else loose), **templates.fill(self.query, args), **self.link.query}
        path = quote(templates.text(self.endpoint, args, lambda value: quote(value, safe="")), safe="/%:@!$&'()*+,;=")
        url = URL(self.link.url + path + (f"?{_form(query)}" if query else ""), encoded=True)
        headers, body = {"Accept": "application/json"}, None
        if self._has_body:
            content = templates.fill({} if self.body is None else self.body, args)
            content = (
                {**loose, **content} if isinstance(content, dict) else None if content is templates.ABSENT else content
            )
            form = self.encoding == "form"
            headers["Content-Type"] = "application/x-www-form-urlencoded" if form else "application/json"
            body = _form(content).encode() if form else to_json(content)
        headers |= {name: templates.as_text(value) for name, value in templates.fill(self.headers, args).items()}
        return url, {**headers, **self.link.sent_headers, **({"Idempotency-Key": key} if key else {})}, body


def _form(values: Any) -> str:
    listed = ((name, value if isinstance(value, list) else [value]) for name, value in values.items())
    return urlencode([(name, templates.as_text(item)) for name, items in listed for item in items], quote_via=quote)


class Dropped(Exception):
    """The connection was lost with a request on it."""


async def _once(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    # aiohttp resends GET, PUT and DELETE by itself on these errors, so it must not see them.
    try:
        return await send(request)
    except aiohttp.ClientConnectorError:
        raise
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
        raise Dropped from error


class Http:
    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        # A write gets a connection of its own: on an idle one that the server had closed, its outcome would be unknown.
        self._sessions = {
            writes: aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0, force_close=writes),
                cookie_jar=aiohttp.DummyCookieJar(),
                middlewares=(_once,) if writes else (),
            )
            for writes in (False, True)
        }

    async def close(self) -> None:
        for session in self._sessions.values():
            await session.close()

    async def call(self, tool: Tool, args: Json, key: str | None) -> Result:
        assert isinstance(tool, HttpTool)
        try:
            return await self._exchange(tool, args, key)
        except aiohttp.ClientSSLError:
            return Result(
                "failed", f"TLS to {tool.connection} failed. If it has a private CA, set the connection's `ca`."
            )
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError):
            return Result("failed", f"Could not connect to {tool.connection}.", retry_after=0)
        except (aiohttp.ClientError, Dropped):
            return Result(
                "unknown", f"The connection to {tool.connection} was lost before it had replied.", retry_after=0
            )

    async def _exchange(self, tool: HttpTool, args: Json, key: str | None) -> Result:
        url, headers, body = tool.request(args, key)
        origin, method = url.origin(), str(tool.method)
        timeout = aiohttp.ClientTimeout(connect=min(5, tool.patience / 2))
        for _ in range(REDIRECTS + 1):
            async with self._sessions[tool.writes].request(
                method, url, headers=headers, data=body, ssl=tool.link.tls, proxy=tool.link.proxy,
                timeout=timeout, allow_redirects=False,
            ) as reply:  # fmt: skip
                if not 300 <= reply.status < 400:
                    return await self._understand(tool, reply)
                if tool.writes:  # What was signed is this address. A 302 or 303 often follows a write that worked.
                    outcome: Literal["failed", "unknown"] = "failed" if reply.status in (307, 308) else "unknown"
                    return Result(outcome, f"HTTP {reply.status}: writes do not follow redirects.")
                url = url.join(URL(reply.headers.get("Location", "")))
                if not url.absolute or url.origin() != origin or url.user:
                    return Result("failed", f"{tool.connection} redirected to another host, which is not followed.")
                if reply.status not in (307, 308):
                    method, body = "GET", None
        return Result("failed", f"{tool.connection} redirected more than {REDIRECTS} times.")

    async def _understand(self, tool: HttpTool, reply: aiohttp.ClientResponse) -> Result:
        status, content = reply.status, bytearray()
        async for chunk in reply.content.iter_any():  # Counted after decompression.
            content += chunk
            if len(content) > tool.max_reply:
                break
        whole = len(content) <= tool.max_reply
        text = (
            content.decode(reply.get_encoding() if reply.charset else "utf-8", "replace").lstrip("\ufeff")
            if whole
            else ""
        )
        try:
            body = from_json(text.strip() or "{}", allow_inf_nan=False)
        except ValueError:
            body = text
        body = self._redactor.mask(body)  # Before anything is cut, as half a secret would not be recognised.
        if status >= 400:
            doubt = status >= 500 or status in (408, 499)
            wait = reply.headers.get("Retry-After", "")
            again = (int(wait) if wait.isdecimal() else 0) if doubt or status == 429 else None
            return Result("unknown" if doubt else "failed", f"HTTP {status}{_gist(body)}", retry_after=again)
        if not whole:
            summary = f"The reply is over {tool.max_reply:,} bytes and was not read."
            if tool.writes:
                return Result("unknown" if tool.error_when else "succeeded", summary)
            return Result("failed", f"{summary} Ask for less.")
        try:
            if tool.error_when and _is_error(tool.error_when, body, status):
                return Result("failed", f"{tool.connection} reported an error{_gist(body)}")
        except Undecided as why:
            return Result("unknown", f"Could not tell whether it worked, as `error_when` failed: {why}{_gist(body)}")
        try:
            if tool.select and isinstance(body, str):
                raise Undecided("the reply is not JSON")
            return Result("succeeded", data=select(tool.select, body) if tool.select else body)
        except Undecided as why:
            return Result("succeeded" if tool.writes else "failed", f"`select` failed: {why}.")


def _is_error(condition: str, body: Any, status: int) -> bool:
    # `has(body.error)` is meant to be false for {"error": null} and for a list, where CEL would say true and fail.
    if isinstance(body, dict):
        first, second = {key: value for key, value in body.items() if value is not None}, body
    else:
        first, second = body, {} if isinstance(body, list) else body
    try:
        return REPLIES.holds(condition, REPLIES.bind(body=first, status=status))
    except Undecided:
        return REPLIES.holds(condition, REPLIES.bind(body=second, status=status))


def _gist(body: Any) -> str:
    """What an error reply says, on one line."""
    while isinstance(body, dict) and (key := next((k for k in ("message", "error", "detail") if body.get(k)), None)):
        if isinstance(body[key], bool):
            break
        body = body[key]
    text = " ".join(templates.as_text(body)[:2000].split()) if body else ""
    return f": {text[:400]}{'…' * (len(text) > 400)}" if text else "."
