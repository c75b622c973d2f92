"""Turns the arguments of a call into valid ones, or says which field is wrong. A write's are never repaired."""

import json
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

from jsonschema import ValidationError
from pydantic_core import to_json

from memory.schema import Json
from memory.settings import Refusal, suggest
from tools.spec import RATIONALE, Tool

CHARACTERS = 40_000
DEPTH = 20


@dataclass(frozen=True, slots=True)
class Arguments:
    values: Json
    rationale: str
    repairs: list[str]


def parse(tool: Tool, raw: str) -> Arguments:
    if len(raw) > CHARACTERS * 6:  # The most that escapes can add.
        raise Refusal(f"The arguments are over {CHARACTERS:,} characters. Send less.")
    repairs = []
    try:
        values = _load(raw.strip() or "{}")
    except ValueError as error:
        # Repair would also close a truncated call, turning "prod-eu" into "prod-e".
        if tool.writes or not _complete(raw):
            raise Refusal(f"The arguments are not valid JSON ({error}). Send one complete JSON object.") from None
        import json_repair

        values, repairs = json_repair.loads(raw), ["repaired the JSON"]
    if not isinstance(values, dict):
        raise Refusal("The arguments must be one JSON object.")
    if _depth(values) > DEPTH or len(to_json(values).decode()) > CHARACTERS:
        raise Refusal(f"The arguments are over {CHARACTERS:,} characters or {DEPTH} levels deep. Send less.")
    rationale = values.pop(RATIONALE, "") if RATIONALE not in tool.properties else ""
    if not tool.writes:
        repairs += _coerce(tool, values)
    values |= {name: p["default"] for name, p in tool.properties.items() if name not in values and "default" in p}
    problems = [_explain(tool, error) for error in islice(tool.validator.iter_errors(values), 5)]
    if problems := problems or list(tool.problems(values)):
        raise Refusal(" ".join(problems))
    return Arguments(values, str(rationale or ""), repairs)


def _load(raw: str) -> Any:
    def unique(pairs: list[tuple[str, Any]]) -> Json:
        if len(found := dict(pairs)) < len(pairs):
            raise Refusal("An argument is given twice. Send each once.")
        return found

    try:
        values = json.loads(raw, object_pairs_hook=unique)
        json.dumps(values, allow_nan=False, ensure_ascii=False).encode()
    except RecursionError:
        raise Refusal(f"The arguments are over {DEPTH} levels deep. Send less.") from None
    except json.JSONDecodeError:
        raise
    except ValueError:
        raise Refusal("The arguments hold a number that is not finite, or text that is not Unicode.") from None
    return values


def _complete(raw: str) -> bool:
    balanced = raw.count("{") == raw.count("}") <= DEPTH and raw.count("[") == raw.count("]") <= DEPTH
    return balanced and raw.rstrip("`\n ").endswith("}") and raw.replace('\\"', "").count('"') % 2 == 0


def _depth(value: Any) -> int:
    depth, level = 0, [value]
    while level := [each for each in level if isinstance(each, dict | list)]:
        depth += 1
        level = [item for each in level for item in (each.values() if isinstance(each, dict) else each)]
    return depth


def _coerce(tool: Tool, values: Json) -> list[str]:
    """Mend what can be mended without losing or guessing anything."""
    repairs = []
    for name, schema in tool.properties.items():
        value, kind = values.get(name, ...), schema.get("type")
        if value is None and name not in tool.required and isinstance(kind, str):
            del values[name]
        elif kind == "string" and type(value) is int:
            values[name] = str(value)
        elif kind in ("integer", "number", "boolean") and isinstance(value, str):
            with suppress(ValueError, Refusal):
                if json.dumps(_load(value)) == value:
                    values[name] = _load(value)
        if values.get(name, ...) is not value:
            repairs.append(f"coerced {name}")
    return repairs


def _explain(tool: Tool, error: ValidationError) -> str:
    if error.validator == "additionalProperties" and not error.path and isinstance(error.instance, dict):
        name = next(name for name in error.instance if name not in tool.properties)
        return f"{name[:80]} is not an argument of {tool.name}. {suggest(name[:80], tool.properties)}"
    message = error.message if len(error.message) < 300 else f"{error.message[:100]}…{error.message[-150:]}"
    field = ".".join(map(str, error.path))
    fix = " If you do not know it, look it up or ask." if error.validator == "required" else ""
    return f"{field}: {message}." if field else f"{message}.{fix}"
