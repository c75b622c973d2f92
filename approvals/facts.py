"""What a signer is told beside the arguments. All of it comes from the journal or a live read, none from the model."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any

from pydantic_core import to_json

from approvals.drafts import Draft
from approvals.refusals import Forbidden
from approvals.roles import Roles
from approvals.settings import Messages
from memory.journal import fingerprint
from memory.schema import Json, Signoff
from memory.settings import Refusal
from memory.transcript import Transcript
from memory.window import condense
from tools import templates
from tools.expressions import Undecided, select
from tools.spec import CHANGES, Check

WHOLE = "state"  # What the card calls a check that watches everything.
# In prose, only what could steer an action is traced: links, addresses and ids.
POINTERS = re.compile(r"\w{1,20}://[^\s<>|]+|[\w.+-]{1,64}@[\w-]+\.[\w.-]+|\b[A-Za-z]{2,10}-\d+")
BROADCAST = re.compile(r"<!(?:here|channel|everyone|subteam)\b")


def watched(check: Check, data: Any) -> Json:
    """The values that must not move, as a short copy for the card and a digest for the comparison."""
    try:
        values = {path: select(path, data) for path in check.watch} or {WHOLE: data}
    except Undecided as why:
        raise Refusal(f"The check's `watch` failed: {why}.") from None
    # A misspelt field is null before and after, and would pass every check.
    if check.watch and (missing := [p for p, value in values.items() if value is None and not _has(data, p)]):
        raise Refusal(f"{check.tool} did not return {missing[0]}, which its check watches.")
    return {"before": {path: condense(value, 300)[0] for path, value in values.items()}, "reading": fingerprint(values)}


def _has(data: Any, path: str) -> bool:
    plain = re.fullmatch(r"\w+(\.\w+)*", path)
    return not plain or templates.fill(f"{{{path}}}", data) is not templates.ABSENT


def expected(check: Check, data: Any, args: Json) -> Json:
    after, bound = {}, CHANGES.bind(before=data, args=args)
    for path, source in check.after.items():
        with suppress(Undecided):  # The card then shows the present value alone.
            value = CHANGES.value(source, bound)
            after[path] = round(value, 10) if isinstance(value, float) else value
    return after


def evidence(transcript: Transcript) -> list[Json]:
    """The reads behind a proposal: the latest attempt at each."""
    latest = {}
    for entry in transcript.results():
        if not entry.facts["write"] and entry.facts["outcome"] != "refused":
            tool, args, ok = entry.facts["tool"], entry.payload.get("args", {}), entry.facts["outcome"] == "succeeded"
            seen = {"tool": tool, "args": condense(args, 200)[0], "at": entry.at}
            latest[tool, fingerprint(args)] = seen if ok else seen | {"failed": entry.payload.get("summary", "")}
    return list(latest.values())


class Sources:
    """Traces an argument to the requester's own words, to a field that a tool returned, or to neither."""

    def __init__(self, words: Sequence[str], transcript: Transcript) -> None:
        self._words = re.sub(r"(?<=\d),(?=\d{3})", "", "\n".join(words)).casefold()
        self._results = [
            (entry.facts["tool"], to_json(entry.payload.get("data")).decode().casefold(), entry.payload.get("args", {}))
            for entry in transcript.results()
            if entry.facts["outcome"] == "succeeded"
        ]

    def trace(self, draft: Draft) -> list[Json]:
        """Each value that the requester did not give: `kind` is "field", "text" (buried in output) or "nowhere"."""
        found = []
        for name, schema in draft.tool.properties.items():
            if name in draft.args and draft.args[name] != schema.get("default"):
                listed = "enum" in schema or (
                    draft.tool.message and name == draft.tool.message.recipient and draft.tool.adapter == "slack"
                )
                for value in list(dict.fromkeys(_traceable(draft.args[name])))[:200]:
                    if (source := self._source(value)) and not (listed and source["kind"] != "text"):
                        found.append({"name": name, "value": value, **source})
        return found

    def _source(self, value: str | float) -> Json | None:
        text = re.escape(value.casefold() if isinstance(value, str) else f"{value:.15g}")
        alone = re.compile(
            rf"(?<![\w.]){text}(?:\.0+)?(?!\w|\.\w)" if not isinstance(value, str) else rf"(?<!\w){text}(?!\w)"
        )
        if alone.search(self._words):
            return None
        quoted = re.escape(to_json(value).decode().casefold())
        field = re.compile(rf"(?:^|[:,\[])(?:{quoted}|\"?{text}(?:\.0+)?\"?)(?:$|[,\]}}])")
        for pattern, kind in ((field, "field"), (alone, "text")):
            for tool, data, args in self._results:
                # A result that only echoes the model's own argument says nothing of where that came from.
                if pattern.search(data) and (
                    kind == "text" or value not in args.values() or not self._buried(alone, field)
                ):
                    return {"kind": kind, "tool": tool}
        return {"kind": "nowhere"}

    def _buried(self, alone: re.Pattern[str], field: re.Pattern[str]) -> bool:
        """Whether the value first turned up inside some text."""
        first = next((data for _, data, _ in self._results if alone.search(data)), "")
        return not field.search(first)


def _traceable(value: Any) -> Iterator[str | float]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _traceable(item)
    elif isinstance(value, str):
        prose = len(value) > 200 or len(value.split()) > 1
        yield from (each.rstrip(".,;:)") for each in POINTERS.findall(value)) if prose else filter(None, [value])
    elif type(value) in (int, float) and abs(value) < 1e300:
        yield value


async def audience(draft: Draft, settings: Messages, roles: Roles) -> tuple[Json, tuple[Signoff, str]]:
    """Who a message would reach, and the least sign-off for reaching them."""
    assert draft.tool.message
    recipient, text = draft.args[draft.tool.message.recipient], draft.args[draft.tool.message.text]
    # One address only, or "eve@evil.example,bob@ours.example" would pass as "*@ours.example".
    if re.search(r"[\s,;<>\"()]|@.*@", recipient) or not _among(recipient, settings.recipients):
        raise Forbidden(
            f"{recipient[:80]} is not an allowed recipient. Allowed: {', '.join(settings.recipients) or 'none'}."
        )
    if draft.tool.adapter != "slack":
        name, size, outsiders = recipient, 1, not _among(recipient, settings.internal)
    elif recipient[0] in "UW":
        person = await roles.person(recipient)
        name, size, outsiders = person.name, 1, bool(person.barred)
    else:
        place = await roles.place(recipient)
        name, size, outsiders = f"#{place.name}", place.size, place.shared
        if not place.joined:
            raise Refusal(f"Foureyes is not in {name}. Someone must invite it first.")
    wide = size >= settings.wide or (draft.tool.adapter == "slack" and bool(BROADCAST.search(text)))
    reasons = ["a wide audience"] * wide + ["people outside the organisation"] * outsiders
    levels: tuple[Signoff, ...] = ("confirm", "single", "dual")  # Even an auto tool's message is previewed.
    shown = {
        "name": name,
        "size": size,
        "outsiders": outsiders,
        "text": draft.tool.message.text,
        "slack": draft.tool.adapter == "slack",
    }
    return shown, (levels[len(reasons)], f"it reaches {' and '.join(reasons)}" if reasons else "")


def _among(recipient: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(recipient.lower(), pattern.lower()) for pattern in patterns)
