"""The real bot between a stand-in workspace, a model and either the sample shop or a user's own tools."""

import asyncio
import time
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from bot import config
from bot.agent.settings import ModelSettings
from bot.app import running
from bot.config import TOKENS, Environment, Setup
from bot.demo import cast, past
from bot.demo.model import Conversation, Reply, ScriptedModel
from bot.demo.page import Page
from bot.demo.page.acts import Impossible
from bot.demo.script import script, suggestions_for
from bot.demo.shop import Shop
from bot.demo.shop_state import Refused
from bot.demo.stories import MORE_SUGGESTIONS, SUGGESTIONS
from bot.demo.unsent import Unsent
from bot.demo.workspace import Workspace
from bot.reload import Reloader
from memory.redaction import Redactor
from memory.settings import Refusal
from tools.registry import ADAPTERS

SAMPLE = Path(__file__).with_name("sample") / "foureyes.yaml"
SCRIPTED = "scripted"
PROVIDER = ("OPENAI_API_KEY", "OPENAI_BASE_URL")
COMMANDS = ["/foureyes digest", "/foureyes status", "/foureyes freeze", "/foureyes takeover", "/foureyes help"]
SAMPLE_NOTICE = "This is the real bot. The workspace and the shop are stand-ins, and the past weeks are sample data."
OWN_NOTICE = (
    "These are your own tools and policy. Reads really run. Since anyone here can sign as anyone, "
    "your writes are shown and not sent. Slack messages stay on this page."
)


@dataclass(frozen=True)
class LiveModel:
    settings: ModelSettings
    env: Environment


def live_model(path: Path, env: Environment, name: str | None = None) -> LiveModel | None:
    """The user's model, if `name` or the configuration at `path` names one and there is a provider to ask."""
    if name == SCRIPTED:
        return None
    provider = {key: value for key, value in config.environment(path, env).items() if key in PROVIDER}
    if name and not provider:
        raise Refusal("--model needs OPENAI_API_KEY or OPENAI_BASE_URL. Set one, or leave --model out.")
    if provider and path.exists():
        settings = config.load(path, env, need_variables=False).config.model
        settings = settings.model_copy(update={"name": name or settings.name})
        return None if settings.name == SCRIPTED else LiveModel(settings, provider)
    return LiveModel(ModelSettings(name=name), provider) if name else None


def _calls(setup: Setup, channel: str) -> list[str]:
    """A request for each of the user's own tools in a channel, reads first."""
    tools = sorted(setup.policy.whitelist(channel).values(), key=lambda tool: tool.writes)
    return suggestions_for({tool.name: tool.parameters for tool in tools if tool.adapter in ADAPTERS})


class Demo:
    """`own` is a user's configuration, tried in place of the sample's. `pace` is the scripted think time in seconds.

    With `history`, the sample starts with some weeks on its record.
    """

    def __init__(
        self,
        env: Environment,
        own: Path | None = None,
        live: LiveModel | None = None,
        *,
        port: int = 0,
        pace: float = 0.8,
        history: bool = True,
        redactor: Redactor | None = None,
    ) -> None:
        self._env, self._own, self._live, self._port, self._redactor = env, own, live, port, redactor
        self.pace = pace
        self._history = history and not own
        self._skipped = 0
        self._suggestions: dict[str, list[str]] = {}
        self.slack = Workspace(self.clock)
        self.shop = Shop(self.clock, rollout=4 * pace)  # Long enough to take over while it is in flight.
        self.model = ScriptedModel(self._think)

    def clock(self) -> float:
        return time.time() + self._skipped

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            self._loop = asyncio.get_running_loop()
            self.folder = Path(stack.enter_context(TemporaryDirectory(prefix="foureyes-demo-")))
            for server in (self.slack, self.shop, self.model):
                await stack.enter_async_context(server)
            reloader = Reloader(self._own or SAMPLE, self._environment(), self._adjust)
            self._furnish(reloader.setup)
            if self._history:
                await past.fill(reloader.setup, self.slack, self.clock())
            wrap = Unsent if self._own else lambda adapter: adapter
            self.bot = await stack.enter_async_context(running(reloader, self.clock, self._redactor, wrap))
            self.bot.grace = 0  # Nothing that is in flight outlives the demo.
            page = self._page(reloader.setup)
            stack.push_async_callback(page.close)
            try:
                self.url = await page.start(self._port)
            except OSError as error:
                raise Refusal(f"Port {self._port} cannot be used ({error.strerror}). Choose another --port.") from None
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    def _environment(self) -> Environment:
        """These outrank .env, so the user's Slack tokens are not even available to their own connections."""
        shop = {"SHOP_URL": self.shop.url, "SHOP_TOKEN": self.shop.token}
        return {**(self._env if self._own else shop), **self.slack.env, "SLACK_SIGNING_SECRET": "none"}

    def _adjust(self, setup: Setup) -> Setup:
        """Applied to every load, so no edit to the files can point the bot at a real database or workspace."""
        model = self._live or LiveModel(
            ModelSettings(name=SCRIPTED), {"OPENAI_API_KEY": self.model.key, "OPENAI_BASE_URL": self.model.url}
        )
        brisk = setup.config.slack.model_copy(update={"progress_every": 0.25})
        setup = replace(
            setup,
            config=setup.config.model_copy(update={"model": model.settings, "slack": brisk}),
            database=f"sqlite:///{self.folder / 'foureyes.db'}",
            env={**self.slack.env, **model.env},
            secrets=[*setup.secrets, *(value for name, value in model.env.items() if name in TOKENS)],
        )
        self._loop.call_soon_threadsafe(self._furnish, setup := cast.cast(setup))  # A reload runs in a thread.
        return setup

    def _furnish(self, setup: Setup) -> None:
        self._suggestions.clear()
        for key in setup.config.channels:
            requests = _calls(setup, key) if self._own else SUGGESTIONS + MORE_SUGGESTIONS
            self._suggestions[key] = requests + COMMANDS
        cast.furnish(self.slack, setup)

    def _page(self, setup: Setup) -> Page:
        meddling = {"Refund $20 by hand": self.refund_by_hand, "Scale search by hand": self.scale_by_hand}
        return Page(
            self.slack,
            people=cast.PEOPLE,
            channel=cast.home(setup.config),
            suggestions=self._suggestions,
            model_label=self._live.settings.name if self._live else "No AI: it knows only the suggestions",
            scripted=not self._live,
            notice=OWN_NOTICE if self._own else SAMPLE_NOTICE,
            shortcuts={"take_over": "Take over this thread"},
            levers={"Skip 15 minutes": self.skip, **({} if self._own else meddling)},
        )

    async def _think(self, conversation: Conversation) -> Reply:
        await asyncio.sleep(self.pace)
        return script(conversation)

    async def skip(self) -> str:
        self._skipped += 15 * 60
        await self.bot.tick()
        return "It is 15 minutes later."

    async def refund_by_hand(self) -> str:
        try:
            self.shop.state.refund_order("ORD-18233", 20, "Made by hand")
        except Refused as why:
            raise Impossible(str(why)) from None
        return "Someone refunded $20 on ORD-18233, outside Slack. Now approve a refund that was waiting."

    async def scale_by_hand(self) -> str:
        search = self.shop.state.services["search"]
        self.shop.state.scale_service("search", 2 if search["replicas"] == 1 else search["replicas"] - 1)
        return f"Someone scaled search to {search['replicas']}, outside Slack. Now approve a scaling that was waiting."
