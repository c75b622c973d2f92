"""Files that the outbox shares in a thread."""

import aiohttp
from slack_sdk.errors import SlackClientError

from bot.slack.api import PASSING, Slack, SlackError


async def shared(slack: Slack, channel: str, thread: str, name: str, oldest: float) -> bool:
    """Whether we have shared this file already. Files carry no label, so its name has to do."""
    async for message in slack.since(channel, thread, oldest):
        if message.get("user") == slack.user and any(file.get("name") == name for file in message.get("files", [])):
            return True
    return False


async def share(slack: Slack, channel: str, thread: str, name: str, content: bytes) -> None:
    try:
        await slack.client.files_upload_v2(
            channel=channel, thread_ts=thread, filename=name, title=name, content=content
        )
    except (SlackClientError, aiohttp.ClientError, TimeoutError) as failure:
        said = getattr(getattr(failure, "response", None), "data", None)
        error = said.get("error") if isinstance(said, dict) else None
        raise SlackError("an upload", error or "silence", passing=not error or error in PASSING, unsure=True) from None
