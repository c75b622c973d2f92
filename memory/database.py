"""Transactions. Each state change is a plain function of a `Tx`, committed together with its journal entries."""

import asyncio
import os
import sqlite3
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, TypeVar, cast

import sqlalchemy as sa
from pydantic_core import from_json, to_json

from memory import migrations
from memory.journal import Entry, link, salted
from memory.redaction import Redactor
from memory.schema import TABLES, Json, Run, head, journal, payloads, runs
from memory.settings import Refusal

T = TypeVar("T")
Clock = Callable[[], float]
PATIENCE = 1.0  # Seconds to wait for another process's lock. Slack wants its acknowledgement within three.
DIGITS = "0123456789ABCDEFGHJKMNPQRSTVWXYZ"  # Crockford's base 32, which has no look-alikes.

_LOCK = sa.select(head).with_for_update()
_SWAP = runs.update().where(runs.c.id == sa.bindparam("this"), runs.c.version == sa.bindparam("seen"))
_MOVE_HEAD, _APPEND, _ATTACH = head.update(), journal.insert(), payloads.insert()


class Unavailable(Refusal):
    """The database cannot be used just now, and nothing was recorded."""


@cache
def _by_id(row: type) -> tuple[sa.Executable, sa.Executable, sa.Executable]:
    # Building a statement costs more than running it, so each is built once.
    table = TABLES[row]
    this = table.c.id == sa.bindparam("this")
    return sa.select(table).where(this), table.insert(), table.update().where(this)


class Reader:
    """One consistent view of what is stored."""

    def __init__(self, connection: sa.Connection, now: float) -> None:
        self._connection = connection
        self.now = round(now, 3)

    def rows(self, query: sa.Executable, **params: Any) -> Sequence[Any]:
        return self._connection.execute(query, params).all()

    def all(self, row: type[T], query: sa.Executable, **params: Any) -> list[T]:
        return [row(*values) for values in self.rows(query, **params)]

    def find(self, row: type[T], id: str) -> T | None:
        return next(iter(self.all(row, _by_id(cast(type, row))[0], this=id)), None)

    def get(self, row: type[T], id: str) -> T:
        if (found := self.find(row, id)) is None:
            raise Refusal(f"There is no record of {id}.")
        return found


class Tx(Reader):
    """A transaction that holds the journal's head, and so has its place in one total order."""

    def __init__(self, connection: sa.Connection, now: float, redactor: Redactor) -> None:
        super().__init__(connection, now)
        self._redactor = redactor
        self._links: list[Json] = []
        self._payloads: list[Json] = []
        self.seq, self._hash = self.rows(_LOCK)[0]

    def rows(self, query: sa.Executable, **params: Any) -> Sequence[Any]:
        if self._links and _reads_journal(query):
            self.flush()  # Entries are inserted in bulk, but a transaction must see its own.
        return super().rows(query, **params)

    def new_id(self, prefix: str) -> str:
        """A short id made from the next entry's position. Record an entry before asking for another."""
        number, digits = self.seq + 7 * 32**2, ""
        while number:
            number, digit = divmod(number, 32)
            digits = DIGITS[digit] + digits
        return f"{prefix}-{digits}"

    def add(self, *rows: Any) -> None:
        values = [{name: getattr(row, name) for name in row.__slots__} for row in rows]
        self._connection.execute(_by_id(cast(type, type(rows[0])))[1], values)

    def change(self, row: T, **changes: Any) -> T:
        self._connection.execute(_by_id(cast(type, type(row)))[2], {"this": cast(Any, row).id, **changes})
        return cast(T, replace(cast(Any, row), **changes))

    def swap(self, run: Run, **changes: Any) -> bool:
        """Change a run and raise its version, if that is still the one given."""
        values = {"this": run.id, "seen": run.version, "version": run.version + 1, **changes}
        return self._connection.execute(_SWAP, values).rowcount == 1

    def record(
        self,
        kind: str,
        payload: Json | None = None,
        /,
        *,
        run: str = "",
        subject: str = "",
        actor: str = "",
        **facts: Any,
    ) -> Entry:
        self.seq += 1
        facts, payload = self._redactor.mask((facts, payload or {}))
        digest = b""
        if payload:
            salt, body = os.urandom(16), to_json(payload).decode()
            digest = salted(salt, body)
            self._payloads.append({"seq": self.seq, "salt": salt, "body": body})
        row: Json = {
            "seq": self.seq, "at": self.now, "kind": kind, "run": run, "subject": subject, "actor": actor,
            "facts": to_json(facts).decode(), "digest": digest,
        }  # fmt: skip
        self._hash = row["hash"] = link(self._hash, **row)
        self._links.append(row)
        return Entry(self.seq, self.now, kind, run, subject, actor, facts, payload)

    def flush(self) -> None:
        if self._payloads:
            self._connection.execute(_ATTACH, self._payloads)
        if self._links:
            self._connection.execute(_APPEND, self._links)
            self._connection.execute(_MOVE_HEAD, {"seq": self.seq, "hash": self._hash})
        self._links, self._payloads = [], []


@lru_cache
def _reads_journal(query: Any) -> bool:
    return any(source.is_derived_from(journal) or source is head for source in query.get_final_froms())


class Database:
    """SQLite. Statements take microseconds and run on the event loop; only the wait for the disk leaves it."""

    def __init__(self, url: str, redactor: Redactor | None = None, clock: Clock = time.time) -> None:
        self.redactor = redactor or Redactor()
        self.clock = clock
        self._queue: list[tuple[Callable[[Tx], Any], asyncio.Future[Any]]] = []
        self._committer: asyncio.Task[None] | None = None
        self._changed = asyncio.Event()
        self._disk = ThreadPoolExecutor(1, "commit")
        self.path = Path(sa.make_url(url).database or "")
        self._engine = sa.create_engine(
            url,
            isolation_level="AUTOCOMMIT",  # Transactions are begun by hand, as the driver would take the lock too late.
            hide_parameters=True,
            json_serializer=lambda value: to_json(value).decode(),
            json_deserializer=from_json,
        )
        try:
            if not self.path.exists():
                self.path.touch(0o600)
            self._writer, self._reader = self._engine.connect(), self._engine.connect()
            for pragma in ("journal_mode=WAL", "synchronous=FULL"):
                _control(self._writer, f"PRAGMA {pragma}")
            migrations.upgrade(self._writer)
            _control(self._writer, "PRAGMA busy_timeout=0")
        except (OSError, sqlite3.Error, sa.exc.DBAPIError) as error:
            reason = getattr(error, "orig", error)
            raise Unavailable(
                f"Cannot open the database {self.path}: {reason}. Check the `database` setting."
            ) from error

    async def close(self) -> None:
        if self._committer:
            await self._committer
        self._writer.close()
        self._reader.close()
        self._engine.dispose()
        self._disk.shutdown()

    async def read(self, view: Callable[..., T], *args: Any) -> T:
        """Call `view(reader, *args)`."""
        try:
            _control(self._reader, "BEGIN")
            return view(Reader(self._reader, self.clock()), *args)
        except (sqlite3.OperationalError, sa.exc.OperationalError) as error:
            raise _unavailable(error) from error
        finally:
            _roll_back(self._reader)

    async def write(self, change: Callable[..., T], *args: Any) -> T:
        """Call `change(tx, *args)` and commit it durably.

        Changes that arrive together share one commit. If one raises, the others are run again without it, so a change
        must touch nothing but the database. Cancelling the caller does not cancel the change.
        """
        done: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._queue.append((lambda tx: change(tx, *args), done))
        if self._committer is None or self._committer.done():
            self._committer = asyncio.create_task(self._drain())
        return await done

    async def insist(self, change: Callable[..., T], *args: Any) -> T:
        """Like `write`, for news that cannot be had again: waits for as long as the database is away."""
        while True:
            with suppress(Unavailable):
                return await self.write(change, *args)
            await asyncio.sleep(PATIENCE)

    def next_change(self) -> asyncio.Event:
        """Set by this process's next commit. Take it before reading, so that no change can slip between."""
        return self._changed

    async def _drain(self) -> None:
        while self._queue:
            batch, self._queue = self._queue, []
            try:
                await self._commit(batch)
            except Exception as error:
                _roll_back(self._writer)
                for _, done in batch:
                    if not done.done():
                        done.set_exception(_unavailable(error))

    async def _commit(self, batch: list[tuple[Callable[[Tx], Any], asyncio.Future[Any]]]) -> None:
        await self._begin()
        tx, results = Tx(self._writer, self.clock(), self.redactor), []
        for index, (change, done) in enumerate(batch):
            try:
                results.append(change(tx))
            except sa.exc.OperationalError:
                raise
            except Exception as error:
                _roll_back(self._writer)
                if not done.done():
                    done.set_exception(error)
                self._queue[:0] = batch[:index] + batch[index + 1 :]
                return
        tx.flush()
        await asyncio.get_running_loop().run_in_executor(self._disk, _control, self._writer, "COMMIT")
        for (_, done), result in zip(batch, results, strict=True):
            if not done.done():
                done.set_result(result)
        self._changed.set()
        self._changed = asyncio.Event()

    async def _begin(self) -> None:
        give_up = time.monotonic() + PATIENCE
        while time.monotonic() < give_up:
            with suppress(sqlite3.OperationalError):
                return _control(self._writer, "BEGIN IMMEDIATE")
            await asyncio.sleep(0.005)
        return _control(self._writer, "BEGIN IMMEDIATE")


def _control(connection: sa.Connection, statement: str) -> None:
    cast(sqlite3.Connection, connection.connection.driver_connection).execute(statement)


def _roll_back(connection: sa.Connection) -> None:
    cast(sqlite3.Connection, connection.connection.driver_connection).rollback()


def _unavailable(error: Exception) -> Unavailable:
    return Unavailable(f"The database cannot be used just now ({getattr(error, 'orig', error)}). Try again.")
