"""Fits results into the model's context, and says what was left out."""

from itertools import islice
from typing import Any

from pydantic_core import to_json

RESULT_CHARACTERS = 12_000


def condense(data: Any, limit: int = RESULT_CHARACTERS) -> tuple[Any, bool]:
    """`data` within `limit` bytes of JSON, keeping its shape, and whether anything had to go."""
    if len(to_json(data)) <= limit:
        return data, False
    best: Any = "(too large to show)"
    keep = 1
    # Growing from below keeps the work in proportion to the limit, not to the data.
    while keep < limit and len(to_json(smaller := _shrink(data, keep, 6 + keep))) <= limit:
        best, keep = smaller, keep + 1 + keep // 2
    return best, True


def _shrink(value: Any, keep: int, depth: int) -> Any:
    if isinstance(value, str) and len(value) > keep * 60:
        return f"{value[: keep * 60]}… ({len(value) - keep * 60:,} more characters left out)"
    if isinstance(value, list | dict) and depth == 0:
        return "(left out)"
    if isinstance(value, list):
        rest = [f"({len(value) - keep:,} more items left out)"] if len(value) > keep else []
        return [_shrink(item, keep, depth - 1) for item in value[:keep]] + rest
    if isinstance(value, dict):
        kept = {key: _shrink(item, keep, depth - 1) for key, item in islice(value.items(), keep * 8)}
        return kept | ({"…": f"({len(value) - len(kept):,} more keys left out)"} if len(value) > len(kept) else {})
    return value
