"""Sends the message that `send_message` previewed: that text, once."""

import re

from bot.slack import inert
from bot.slack.api import POST, QUIET, Slack, SlackError, label, limit_of
from memory.database import Clock
from memory.transcript import Result

LOOK_BACK = 4 * 3600
# What stays live in a sent message. The preview lists each of them; anything else in angle brackets is plain text.
TOKEN = re.compile(
    r"<(?P<to>[@#][A-Z0-9]+|!(?:here|channel|everyone|subteam\^[A-Z0-9]+)|(?:https?://|mailto:)[^\s<>|]+)(?:\|(?P<label>[^<>\n]*))?>"
)


def encode(text: str) -> str:
    pieces, position = [], 0
    for token in TOKEN.finditer(text):
        pieces += [inert.escape(text[position : token.start()]), f"<{inert.escape(token[0][1:-1])}>"]
        position = token.end()
    return "".join(pieces) + inert.escape(text[position:])


class SlackMessenger:
    def __init__(self, slack: Slack, clock: Clock) -> None:
        self._slack = slack
        self._clock = clock

    async def send(self, recipient: str, text: str, key: str) -> Result:
        slack, channel, oldest = self._slack, "", self._clock() - LOOK_BACK
        try:
            channel = await slack.conversation(recipient)
            if not (ts := await slack.find(channel, "", key, oldest)):  # A crash may have hidden an earlier attempt.
                try:
                    ts = (await slack.call(POST, channel=channel, text=encode(text), metadata=label(key), **QUIET))[
                        "ts"
                    ]
                except SlackError as error:
                    if not error.unsure:
                        raise
                    return await self._look_for(channel, key, oldest, error)
        except SlackError as error:
            return Result(
                "failed", str(error), retry_after=slack.wait_for(limit_of(POST, channel)) if error.passing else None
            )
        return Result("succeeded", data={"link": slack.link(channel, ts)})

    async def _look_for(self, channel: str, key: str, oldest: float, error: SlackError) -> Result:
        # Not finding it proves nothing, as it may still be on its way. So it is not sent again.
        try:
            ts = await self._slack.find(channel, "", key, oldest)
        except SlackError:
            ts = None
        return (
            Result("succeeded", data={"link": self._slack.link(channel, ts)}) if ts else Result("unknown", str(error))
        )
