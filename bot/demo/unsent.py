"""Keeps a user's own writes from leaving the demo, where anyone can sign as anyone."""

from pydantic_core import to_json

from memory.schema import Json
from memory.transcript import Result
from tools.adapters.http import HttpTool
from tools.executor import Adapter
from tools.spec import Tool

NOT_SENT = "Not sent, as this is the demo."


class Unsent:
    """Passes reads on. A write ends as `failed`, the outcome which means that it provably had no effect."""

    def __init__(self, adapter: Adapter) -> None:
        self._adapter = adapter

    async def call(self, tool: Tool, args: Json, key: str | None) -> Result:
        if not tool.writes:
            return await self._adapter.call(tool, args, key)
        return Result("failed", f"{NOT_SENT} It would have been {_request(tool, args)}")


def _request(tool: Tool, args: Json) -> str:
    if not isinstance(tool, HttpTool):
        return f"{tool.name} {to_json(args).decode()}"
    # Credentials may be anywhere in what the connection adds, so its address, query and all headers are left out.
    url, _, body = tool.request(args, None)
    path = str(url.without_query_params(*tool.link.query)).removeprefix(tool.link.url)
    return f"{tool.method} {path} on {tool.connection}" + (f" with {body.decode()}" if body else "")
