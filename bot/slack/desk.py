"""What every way in from Slack works with."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from approvals.control import Control
from approvals.gate import Gate
from approvals.signoff import Signoff
from bot.config import Config
from bot.reports.digests import Digests
from bot.slack.api import Slack
from bot.slack.blocks import Scene

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Desk:
    gate: Gate
    signoff: Signoff
    control: Control
    digests: Digests
    slack: Slack
    config: Callable[[], Config]  # The one in force.

    async def render(self, view: Callable[..., T], *args: Any) -> T:
        """Call `view(scene, *args)`."""
        return await self.gate.db.read(lambda db: view(Scene(db, self.slack, self.config()), *args))
