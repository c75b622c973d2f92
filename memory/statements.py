"""Runs SQLAlchemy statements on the driver's own cursor.

SQLAlchemy writes the SQL and converts the values. Its bookkeeping for each execution costs several times what SQLite
takes to answer, so a statement is compiled once and then sent directly. Build statements once, at import.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import sqlalchemy as sa
from pydantic_core import from_json, to_json
from sqlalchemy.dialects import sqlite
from sqlalchemy.sql import visitors

from memory.schema import Json, head, journal

DIALECT = sqlite.dialect(paramstyle="named", json_serializer=lambda value: to_json(value).decode())


def among(column: sa.ColumnElement[Any], values: Iterable[str]) -> sa.ColumnElement[bool]:
    """`IN`, with a fixed list. A plain `in_` is expanded anew at each execution, which cannot be compiled ahead."""
    return column.in_([sa.literal(value) for value in values])


@dataclass(frozen=True, slots=True)
class Compiled:
    sql: str
    constants: Json
    encoders: list[tuple[str, Callable[[Any], Any]]]
    json_columns: list[int]
    reads_journal: bool

    def bind(self, given: Json) -> Json:
        params = self.constants | given
        for name, encode in self.encoders:
            params[name] = encode(params[name])
        return params

    def decode(self, rows: Iterable[Sequence[Any]]) -> Iterator[Sequence[Any]]:
        for row in map(list, rows):
            for index in self.json_columns:
                if isinstance(row[index], str):  # SQLite hands back a bare number as a number.
                    row[index] = from_json(row[index])
            yield row


@lru_cache(1024)
def compiled(query: Any, keys: tuple[str, ...] = ()) -> Compiled:
    """`keys` names the columns that an insert or an update sets."""
    made = query.compile(dialect=DIALECT, column_keys=list(keys))
    binds = {name: bind for bind, name in made.bind_names.items()}
    converted = {
        name: bind.type for name, bind in binds.items() if isinstance(bind.type, sa.JSON | sa.JSON.JSONElementType)
    }
    return Compiled(
        made.string,
        {name: bind.value for name, bind in binds.items() if not bind.required},
        [
            (name, encode)
            for name, kind in converted.items()
            if (encode := kind.dialect_impl(DIALECT).bind_processor(DIALECT))
        ],
        [
            index
            for index, column in enumerate(getattr(query, "selected_columns", ()))
            if isinstance(column.type, sa.JSON)
        ],
        any(getattr(part, "table", part) in {journal, head} for part in visitors.iterate(query)),
    )
