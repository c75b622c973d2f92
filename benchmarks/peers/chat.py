"""The peers' Slack side: a status, a card with a button, the card's update and the answer."""

import os

from slack_bolt.adapter.socket_mode.aiohttp import AsyncSocketModeHandler
from slack_bolt.async_app import AsyncApp
from slack_sdk.web.async_client import AsyncWebClient

from benchmarks.peers.shop import session


def _section(text):
    return {"type": "section", "text": {"type": "mrkdwn", "text": text}}


async def serve(start, resume):
    """`start(id, text)` works up to the write and describes it. `resume(id)` makes it and gives the answer."""
    env = os.environ
    app = AsyncApp(client=AsyncWebClient(env["SLACK_BOT_TOKEN"], base_url=env["SLACK_API_URL"], session=session()))

    @app.event("app_mention")
    async def asked(event, say):
        await say("⏳ Working on it", thread_ts=event["ts"])
        write = await start(id := f"{event['channel']}:{event['ts']}", event["text"])
        label = {"type": "plain_text", "text": "Approve"}
        button = {"type": "button", "action_id": "approve", "value": id, "text": label}
        blocks = [_section(f"Run `{write}`?"), {"type": "actions", "elements": [button]}]
        await say("Sign-off needed", blocks=blocks, thread_ts=event["ts"])

    @app.action("approve")
    async def approved(ack, action, body, client, say):
        await ack()
        answer, card = await resume(action["value"]), body["message"]
        done = f"✅ Approved by <@{body['user']['id']}>, and done"
        blocks = [card["blocks"][0], _section(done)]
        await client.chat_update(channel=body["channel"]["id"], ts=card["ts"], text=done, blocks=blocks)
        await say(answer, thread_ts=card["thread_ts"])

    await AsyncSocketModeHandler(app, env["SLACK_APP_TOKEN"]).start_async()
