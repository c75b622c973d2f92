"""What the browser may ask for, and how each request becomes a person's act in the workspace."""

import html
import re
from collections.abc import Awaitable, Callable, Mapping
from typing import Annotated, Literal

from pydantic import BaseModel, Field, TypeAdapter

from bot.demo.workspace import Message, View, Workspace
from bot.demo.workspace.mrkdwn import Json
from bot.demo.workspace.reading import Control

COMMAND = "/foureyes"
Lever = Callable[[], Awaitable[str]]  # Changes the world outside Slack, and says what it did.


class Impossible(Exception):
    """The act cannot be done. The message is for the visitor."""


class Act(BaseModel):
    user: str

    def message(self, workspace: Workspace, channel: str, ts: str) -> Message:
        if message := workspace.find(channel, ts, self.user):
            return message
        raise Impossible("That message is gone.")

    def top_view(self, workspace: Workspace, id: str) -> View:
        if (view := workspace.modal(self.user)) and view.id == id:
            return view
        raise Impossible("That dialog has closed.")


class Say(Act):
    act: Literal["say"]
    channel: str
    thread: str | None = None
    text: str = Field(min_length=1, max_length=40_000)

    async def perform(self, workspace: Workspace) -> Json:
        channel = workspace.channels.get(self.channel)
        if not channel or self.user not in channel.members:
            raise Impossible("You are not in that channel.")
        if not (command := re.match(r"/[\w-]+(?= |$)", self.text)):
            text = encode(workspace, self.text)
            message = await workspace.say(self.user, self.channel, text, self.thread)
            return {"ts": message.ts, "mentioned": f"<@{workspace.bot_user}>" in text}
        if command[0] != COMMAND:
            raise Impossible(f"{command[0]} is not a command here. Try {COMMAND} help.")
        if self.thread:
            raise Impossible("Slash commands do not work in threads. Mention @Foureyes instead.")
        await workspace.command(self.user, self.channel, self.text)
        return {}


class Press(Act):
    """Carries the control as it was shown: if the card has changed since, the click must not land on the new one."""

    act: Literal["press"]
    channel: str = ""
    ts: str = ""
    view: str | None = None
    block_id: str
    element: Json
    option: Json | None = None

    async def perform(self, workspace: Workspace) -> Json:
        await workspace.press(
            self.user, self._surface(workspace), Control("", self.block_id, self.element, self.option)
        )
        return {}

    def _surface(self, workspace: Workspace) -> Message | View:
        if not self.view:
            return self.message(workspace, self.channel, self.ts)
        home = workspace.home(self.user)
        return home if home and home.id == self.view else self.top_view(workspace, self.view)


class OpenHome(Act):
    act: Literal["open_home"]

    async def perform(self, workspace: Workspace) -> Json:
        await workspace.open_home(self.user)
        return {}


class Shortcut(Act):
    act: Literal["shortcut"]
    channel: str
    ts: str
    callback_id: str

    async def perform(self, workspace: Workspace) -> Json:
        await workspace.shortcut(self.user, self.message(workspace, self.channel, self.ts), self.callback_id)
        return {}


class Submit(Act):
    act: Literal["submit"]
    view: str
    values: dict[str, str | list[str]]

    async def perform(self, workspace: Workspace) -> Json:
        return {"errors": await workspace.submit_view(self.top_view(workspace, self.view), self.values)}


class Close(Act):
    act: Literal["close"]
    view: str
    everything: bool = False

    async def perform(self, workspace: Workspace) -> Json:
        self.top_view(workspace, self.view)
        workspace.close_modal(self.user, everything=self.everything)
        return {}


class Pull(Act):
    act: Literal["pull"]
    lever: str

    async def pull(self, levers: Mapping[str, Lever]) -> Json:
        if self.lever not in levers:
            raise Impossible("That control is gone. Reload the page.")
        return {"said": await levers[self.lever]()}


AnyAct = Say | Press | OpenHome | Shortcut | Submit | Close | Pull
ACTS: TypeAdapter[AnyAct] = TypeAdapter(Annotated[AnyAct, Field(discriminator="act")])


def encode(workspace: Workspace, typed: str) -> str:
    """The text that Slack's composer would send: escaped, with tokens for URLs and for the names that it knows."""
    tokens = {f"#{channel.name.lower()}": f"<#{id}|{channel.name}>" for id, channel in workspace.channels.items()}
    tokens |= {f"@{group.handle.lower()}": f"<!subteam^{id}>" for id, group in workspace.groups.items()}
    tokens |= {f"@{user.name.lower()}": f"<@{id}>" for id, user in workspace.users.items()}
    names = "|".join(re.escape(name) for name in sorted(tokens, key=len, reverse=True))
    return re.sub(
        rf"(?P<url>https?://[^\s<>|`]*[^\s<>|`.,;:!?)])|(?<!\w)(?:{names})(?![\w-])|[&<>]",
        lambda match: f"<{_escape(match[0])}>" if match["url"] else tokens.get(match[0].lower(), _escape(match[0])),
        typed,
        flags=re.IGNORECASE,
    )


def _escape(text: str) -> str:
    return html.escape(text, quote=False)
