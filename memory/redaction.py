"""Keeps configured secrets out of everything that is stored, logged, shown or sent to the model."""

import json
import re
from collections.abc import Iterable
from typing import Any, TypeVar, cast
from urllib.parse import quote, quote_plus

from pydantic_core import to_json

T = TypeVar("T")
MASK = "[masked]"
SHORTEST = 6  # Masking a placeholder key such as "none" would only mangle ordinary words.


class Redactor:
    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self._forms: set[str] = set()
        self.learn(secrets)

    def learn(self, secrets: Iterable[str]) -> None:
        """Add secrets. Old ones are kept, as a rotated token may still be valid."""
        for secret in secrets:
            if len(secret) >= SHORTEST:
                escaped = json.dumps(secret)[1:-1]
                self._forms |= {
                    secret,
                    escaped,
                    escaped.replace("/", r"\/"),
                    quote(secret, safe=""),
                    quote_plus(secret),
                }
        self._pattern = re.compile("|".join(map(re.escape, sorted(self._forms, key=len, reverse=True))) or "(?!)")
        self._encoded = [to_json(form)[1:-1] for form in self._forms]

    def mask(self, value: T) -> T:
        """The same JSON value, with every secret replaced."""
        text = to_json(value)
        return cast(T, self._walk(value)) if any(form in text for form in self._encoded) else value

    def tainted(self, value: object) -> bool:
        """Whether a value holds a secret, or the mask left by one."""
        return MASK.encode() in to_json(self.mask(value))

    def _walk(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self._walk(key): self._walk(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._walk(item) for item in value]
        masked, found = self._pattern.subn(MASK, str(value))
        return masked if found else value
