"""A small language for the shape of JSON. Like Slack's, its complaints point at the offending value."""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

Shape = Callable[[Any, str], None]


class Misshapen(Exception):
    pass


def require(condition: object, path: str, complaint: str) -> None:
    if not condition:
        raise Misshapen(f"{complaint} [json-pointer:{path}]")


def distinct(items: Iterable[dict[str, Any]], key: str, path: str) -> None:
    for value, count in Counter(item[key] for item in items if key in item).items():
        require(count == 1, path, f"{key} {value!r} already exists")


def string(most: int | None = None, least: int = 1) -> Shape:
    def check(value: Any, path: str) -> None:
        require(isinstance(value, str), path, "must be a string")
        require(len(value) >= least, path, "must not be empty")
        require(most is None or len(value) <= most, path, f"must be at most {most} characters")

    return check


def integer(least: int, most: int) -> Shape:
    return lambda value, path: require(
        type(value) is int and least <= value <= most, path, f"must be an integer from {least} to {most}"
    )


def number(value: Any, path: str) -> None:
    require(type(value) in (int, float) and math.isfinite(value), path, "must be a number")


def boolean(value: Any, path: str) -> None:
    require(isinstance(value, bool), path, "must be true or false")


def among(*choices: str) -> Shape:
    return lambda value, path: require(value in choices, path, f"must be one of {', '.join(choices)}")


def nullable(shape: Shape) -> Shape:
    return lambda value, path: None if value is None else shape(value, path)


def array(item: Shape, most: int | None = None, least: int = 1) -> Shape:
    def check(value: Any, path: str) -> None:
        require(isinstance(value, list), path, "must be an array")
        require(len(value) >= least, path, "must not be empty")
        require(most is None or len(value) <= most, path, f"must have at most {most} items")
        for index, child in enumerate(value):
            item(child, f"{path}/{index}")

    return check


def record(required: dict[str, Shape] | None = None, /, **optional: Shape) -> Shape:
    """An object with these keys and no others."""
    fields = (required or {}) | optional

    def check(value: Any, path: str) -> None:
        require(isinstance(value, dict), path, "must be an object")
        for key in required or ():
            require(key in value, path, f"missing required field: {key}")
        for key, child in value.items():
            require(key in fields, path, f"invalid additional property: {key}")
            fields[key](child, f"{path}/{key}")

    return check


def typed(**kinds: Shape) -> Shape:
    """An object whose `type` picks the shape of its other keys."""

    def check(value: Any, path: str) -> None:
        require(isinstance(value, dict), path, "must be an object")
        rest = dict(value)
        kind = str(rest.pop("type", None))
        require(kind in kinds, path, f"unsupported type: {kind}")
        kinds[kind](rest, path)

    return check
