"""Keeps a crowd of runs from holding up people."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

CROWD = 40  # Runs at work. Fewer can all take a step at once, which is cheaper, and keep nobody waiting long.


class Traffic:
    def __init__(self) -> None:
        self._working = 0
        self._turnstile = asyncio.Lock()

    @contextmanager
    def working(self) -> Iterator[None]:
        self._working += 1
        try:
            yield
        finally:
            self._working -= 1

    async def give_way(self) -> None:
        """In a crowd, one run steps in each pass of the event loop, so that a click or a hold never waits for them all."""
        if self._working > CROWD:
            async with self._turnstile:
                await asyncio.sleep(0)
