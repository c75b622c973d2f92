"""The model client: one request for each turn, to any endpoint that speaks OpenAI's API."""

import asyncio
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import aiohttp
import openai
from pydantic_core import from_json, to_json

from bot.agent.dialects import DIALECTS, Reply
from bot.agent.settings import ModelSettings
from memory.journal import fingerprint
from memory.redaction import Redactor
from memory.schema import Json
from memory.settings import Refusal, spell

OPENAI = "https://api.openai.com/v1"
SPENT = re.compile(r"insufficient_quota|credit_balance|spend_limit|billing_")
HINTS = {
    403: "Check that the key may use this model.",
    404: "Check model.name, model.api and OPENAI_BASE_URL.",
    405: "Check model.api and OPENAI_BASE_URL.",
}


class ModelTrouble(Refusal):
    """The model gave no usable turn. Nothing is lost: the run can be continued."""


class Model:
    def __init__(self, settings: ModelSettings, env: Mapping[str, str]) -> None:
        self.settings = settings
        self.url, self._key = env.get("OPENAI_BASE_URL", OPENAI), env.get("OPENAI_API_KEY")
        self.provider = fingerprint(self.url, settings.name, settings.api)[:8]
        self._dialect = DIALECTS[settings.api]
        self._client = openai.AsyncOpenAI(
            api_key=self._key or "none",  # Local servers need no key.
            base_url=self.url,
            max_retries=settings.retries,
            timeout=openai.Timeout(None, connect=5),  # `ask` keeps the one deadline.
            http_client=openai.DefaultAioHttpClient(event_hooks={"response": [_spare_spent_quota]}),
        )

    async def close(self) -> None:
        await self._client.close()

    async def ask(self, messages: list[Json], tools: list[Json]) -> Reply:
        request = {"model": self.settings.name, **self._dialect.request(messages, tools), **self.settings.options}
        try:
            async with asyncio.timeout(self.settings.timeout):
                # Raw bytes both ways: the SDK's typed transform of the history costs more than the rest of the turn.
                raw = await self._client.post(self._dialect.path, cast_to=bytes, content=to_json(request))
        except TimeoutError:
            raise ModelTrouble(f"The model did not answer within {spell(self.settings.timeout)}.") from None
        except openai.APIStatusError as refused:
            error = _error(refused.body)
            if reply := _misspoken(error):
                return reply
            raise ModelTrouble(self._explain(refused.status_code, error)) from None
        except (openai.APIError, aiohttp.ClientError):  # The SDK reports a dropped connection as a timeout.
            raise ModelTrouble(
                "The model's provider could not be reached. If that lasts, check OPENAI_BASE_URL."
            ) from None
        try:
            body = from_json(raw, allow_inf_nan=False)
            # Some gateways report failures under HTTP 200.
            if failure := body.get("error") or (body.get("choices") or [{}])[0].get("error"):
                code = str((error := _error(failure)).get("code"))
                raise ModelTrouble(self._explain(int(code) if code.isdecimal() else 200, error))
            reply = self._dialect.reply(body)
        except (ValueError, LookupError, TypeError, AttributeError):
            raise ModelTrouble(
                "The provider's reply was not a model's turn. Check OPENAI_BASE_URL and model.api."
            ) from None
        if not reply.text and not reply.calls:
            raise ModelTrouble(
                "The model's reply was cut off or filtered before it said anything."
                if reply.cut
                else "The model's reply was empty."
            )
        return reply

    def _explain(self, status: int, error: Json) -> str:
        if status == 401:  # Its own words would quote part of the key.
            fix = "check" if self._key else "set"
            return f"The provider refused the API key. Whoever runs Foureyes must {fix} OPENAI_API_KEY."
        if status == 402 or _spent(error):
            return "The model's quota or credit is spent. Whoever runs Foureyes must top it up."
        if status == 429:
            return "The model's provider is limiting our requests. Try again in a minute."
        if status >= 500:
            return f"The model's provider is having trouble (HTTP {status}). Try again in a minute."
        if error.get("code") == "context_length_exceeded":
            return "The conversation is too long for this model. Whoever runs Foureyes must lower limits.context."
        said = " ".join(Redactor([self._key or ""]).mask(str(error.get("message") or error or "")).split())[:300]
        what = "reported an error" if status == 200 else f"refused the request (HTTP {status})"
        return f"The provider {what}{': ' * bool(said)}{said.rstrip('.')}. {HINTS.get(status, '')}".strip()


def _error(body: Any) -> Json:
    """The error object, which providers nest, put in a list, or replace with text."""
    if isinstance(body, list) and body:
        return _error(body[0])
    if not isinstance(body, dict):
        return {"message": body} if body else {}
    return _error(body["error"]) if isinstance(body.get("error"), dict | str) and "message" not in body else body


def _spent(error: Json) -> bool:
    # Not the message: an ordinary rate limit may point to the billing page too.
    return bool(SPENT.search(f"{error.get('type')} {error.get('code')}"))


async def _spare_spent_quota(response: Any) -> None:
    """The SDK retries every 429 unless this header says not to, but waiting brings no credit back."""
    if response.status_code == 429:
        with suppress(ValueError):
            if _spent(_error(from_json(await response.aread()))):
                response.headers["x-should-retry"] = "false"


def _misspoken(error: Json) -> Reply | None:
    """Groq answers 400 to a call that misfits its schema. As a turn, it reaches the gate, which names the fix."""
    if error.get("code") == "tool_use_failed":
        with suppress(ValueError, LookupError, TypeError, AttributeError):
            calls = [{"function": from_json(error["failed_generation"])}]
            return DIALECTS["chat"].reply({"choices": [{"message": {"tool_calls": calls}}]})
    return None
