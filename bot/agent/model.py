"""The model client: one request for each turn, to any endpoint that speaks OpenAI's API."""

import asyncio
from collections.abc import Mapping
from typing import Any

import openai
from pydantic_core import from_json, to_json

from bot.agent.dialects import DIALECTS, Reply
from bot.agent.settings import ModelSettings
from memory.journal import fingerprint
from memory.schema import Json
from memory.settings import Refusal, spell

OPENAI = "https://api.openai.com/v1"
SPENT = ("insufficient_quota", "credit_balance", "spend_limit", "billing")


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
            http_client=openai.DefaultAioHttpClient(),
        )

    async def close(self) -> None:
        await self._client.close()

    async def ask(self, messages: list[Json], tools: list[Json]) -> Reply:
        request = {"model": self.settings.name, **self._dialect.request(messages, tools), **self.settings.options}
        try:
            async with asyncio.timeout(self.settings.timeout):
                # Raw bytes both ways: the SDK's typed transform of the history costs more than the rest of the turn.
                raw = await self._client.post(self._dialect.path, cast_to=bytes, content=to_json(request))
        except (TimeoutError, openai.APITimeoutError):
            raise ModelTrouble(f"The model did not answer within {spell(self.settings.timeout)}.") from None
        except openai.APIStatusError as error:
            raise ModelTrouble(self._explain(error.status_code, error.body)) from None
        except openai.APIError:
            raise ModelTrouble(
                "The model's provider could not be reached. If that lasts, check OPENAI_BASE_URL."
            ) from None
        try:
            if (body := from_json(raw)).get("error"):  # Some gateways report failures under HTTP 200.
                code = body["error"].get("code") if isinstance(body["error"], dict) else None
                raise ModelTrouble(self._explain(code if isinstance(code, int) else 500, body["error"]))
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

    def _explain(self, status: int, error: Any) -> str:
        said = " ".join(str(error.get("message", error) if isinstance(error, dict) else error or "").split())
        if status == 401:  # Its own words would quote part of the key.
            return f"The provider refused the API key. Whoever runs Foureyes must {'check' if self._key else 'set'} OPENAI_API_KEY."
        if status == 402 or (status in (400, 403, 429) and any(word in str(error) for word in SPENT)):
            return "The model's quota or credit is spent. Whoever runs Foureyes must top it up."
        if status == 429:
            return "The model's provider is limiting our requests. Try again in a minute."
        if status >= 500:
            return f"The model's provider is having trouble (HTTP {status})."
        hint = {
            403: " Check that the key may use this model.",
            404: " Check model.name, model.api and OPENAI_BASE_URL.",
        }
        said = said.replace(self._key, "…") if self._key else said
        return f"The provider refused the request (HTTP {status}): {said[:300]}{hint.get(status, '')}"
