"""Keeps a crowd of runs from holding up people."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager

CROWD = 40  # Runs at work. Fewer can all take a step at once, which is cheaper, and keep nobody waiting long.
HEAD_START = 0.012  # Seconds: about what a click needs to commit, or an approved write to leave.


class Traffic:
    def __init__(self) -> None:
        self._working = 0
        self._clear_until = 0.0
        self._turnstile = asyncio.Lock()

    @contextmanager
    def working(self) -> Iterator[None]:
        self._working += 1
        try:
            yield
        finally:
            self._working -= 1

    def hurry(self) -> None:
        """A person has acted, or their last signature has committed."""
        self._clear_until = time.monotonic() + HEAD_START

    async def give_way(self) -> None:
        """In a crowd, one run steps in each pass of the event loop, and none just after a person has acted."""
        if self._working > CROWD:
            async with self._turnstile:
                await asyncio.sleep(self._clear_until - time.monotonic())
