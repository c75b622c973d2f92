"""A visitor to the demo, who acts in its workspace as the page would."""

from contextlib import asynccontextmanager

from bot.demo.app import Demo
from bot.demo.cast import REQUESTER, home
from tests.stage import Stage


class Visit:
    cards, card, shows, said, receipt, sign = (
        Stage.cards,
        Stage.card,
        Stage.shows,
        Stage.said,
        Stage.receipt,
        Stage.sign,
    )
    dialog, fill, rest = Stage.dialog, Stage.fill, Stage.rest

    def __init__(self, demo):
        self.demo, self.slack, self.bot, self.shop = demo, demo.slack, demo.bot, demo.shop.state

    async def ask(self, text, channel=None):
        return await self.slack.say(
            REQUESTER, channel or home(self.bot.setup.config), f"<@{self.slack.bot_user}> {text}"
        )

    async def propose(self, text, channel=None):
        asked = await self.ask(text, channel)
        return asked, await self.card(asked)

    async def posted(self, channel, text):
        return await self.slack.until(lambda: next((m for m in self.slack.messages(channel) if text in m.plain), None))


@asynccontextmanager
async def visiting(env=None, own=None, live=None, history=False):
    async with Demo(env or {}, own, live, pace=0, history=history) as demo:
        yield Visit(demo)
    assert demo.slack.refusals == demo.model.refusals == demo.slack.fetched == []
