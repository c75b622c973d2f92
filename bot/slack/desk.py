"""What every way in from Slack works with."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from approvals.control import Control
from approvals.gate import Gate
from approvals.signoff import Signoff
from bot.agent.traffic import Traffic
from bot.config import Config
from bot.reports.digests import Digests
from bot.slack import timeline
from bot.slack.api import Slack
from bot.slack.blocks import Scene
from memory.database import Reader
from memory.schema import Json, Run
from memory.settings import Refusal

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Desk:
    gate: Gate
    signoff: Signoff
    control: Control
    digests: Digests
    slack: Slack
    traffic: Traffic
    config: Callable[[], Config]  # The one in force.

    async def render(self, view: Callable[..., T], *args: Any) -> T:
        """Call `view(scene, *args)`."""
        return await self.gate.db.read(lambda db: view(Scene(db, self.slack, self.config()), *args))

    async def timeline(self, user: str, runs: list[str], page: int = 0) -> Json:
        """Runs of one conversation, for a full member who can read it."""
        roles, db = self.gate.roles(), self.gate.db
        await roles.require_member(user)
        if runs and not await roles.sees(user, (await db.read(Reader.get, Run, runs[0])).channel):
            raise Refusal("That run is in a conversation that you are not in.")
        view: Json = await db.study(timeline.view, runs, page)
        return view
