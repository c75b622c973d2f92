"""The `operations` section. It is read at start-up only."""

from typing import Annotated, Literal

from memory.settings import Lower, Settings


class Operations(Settings):
    listen: str | None = None  # Where health and metrics are served, such as 127.0.0.1:9464.
    logs: Annotated[Literal["text", "json"], Lower] = "text"
    traces: bool = False
