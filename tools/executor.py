"""Makes the calls that the gate has let through, within their time limits."""

import asyncio
import logging
import random
from collections.abc import Mapping
from dataclasses import replace
from typing import Protocol

from memory.redaction import Redactor
from memory.schema import Json
from memory.settings import spell
from memory.transcript import Result
from tools.spec import Tool

log = logging.getLogger(__name__)
LONGEST_WAIT = 10  # A service that asks for more than this is reported as busy instead.


class Adapter(Protocol):
    async def call(self, tool: Tool, args: Json, key: str | None) -> Result:
        """Make one attempt. "failed" is only for what provably had no effect."""


def back_off(attempt: int, result: Result) -> float | None:
    """How long to wait before another attempt, if one could help."""
    if result.retry_after is None or result.retry_after > LONGEST_WAIT:
        return None
    return max(result.retry_after, min(LONGEST_WAIT, 0.2 * 2**attempt) * random.uniform(0.5, 1))


def timed_out(tool: Tool) -> Result:
    return Result("unknown", f"No reply within {spell(tool.patience)}.", retry_after=0)


class Executor:
    def __init__(self, adapters: Mapping[str, Adapter], redactor: Redactor) -> None:
        self._adapters = adapters
        self._redactor = redactor

    async def read(self, tool: Tool, args: Json) -> Result:
        attempt = 0
        while True:
            result = await self.attempt(tool, args, None, tool.patience)
            if attempt == tool.retries or (wait := back_off(attempt, result)) is None:
                return result if result.ok else replace(result, outcome="failed")
            attempt += 1
            await asyncio.sleep(wait)

    async def attempt(self, tool: Tool, args: Json, key: str | None, limit: float) -> Result:
        """One attempt. Retrying a write is not decided here, since a hold may have come since the last one."""
        try:
            async with asyncio.timeout(limit):
                result = await self._adapters[tool.adapter].call(tool, args, key)
        except TimeoutError:
            return timed_out(tool)
        except Exception as error:
            log.exception("The %s adapter failed on %s", tool.adapter, tool.name)
            return Result("unknown", f"The call broke off ({type(error).__name__}).")
        summary, data = self._redactor.mask((result.summary, result.data))
        return replace(result, summary=summary, data=data)
