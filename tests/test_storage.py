"""The schema, its migration and transactions."""

import asyncio
import pkgutil
import sqlite3
from contextlib import closing
from importlib import import_module

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy.dialects import postgresql

from approvals import proof
from memory import journal
from memory.database import Database
from memory.schema import Heard, heard, metadata
from memory.settings import Refusal


@pytest.fixture
async def db(tmp_path):
    yield (db := Database(f"sqlite:///{tmp_path}/foureyes.db"))
    await db.close()


def test_the_migration_makes_the_schema(db):
    with sa.create_engine(f"sqlite:///{db.path}", poolclass=sa.NullPool).connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


def test_a_newer_format_is_refused(db):
    with closing(sqlite3.connect(db.path)) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(Refusal, match="newer Foureyes"):
        Database(f"sqlite:///{db.path}")


def test_tables_and_statements_compile_for_postgresql():
    modules = [
        import_module(found.name)
        for package in ("memory", "approvals", "tools", "bot")
        for found in pkgutil.walk_packages(import_module(package).__path__, f"{package}.")
        if not found.name.endswith(("__main__", "migrations.env"))
    ]
    statements = [each for module in modules for each in vars(module).values() if isinstance(each, sa.Executable)]
    assert len(statements) > 40
    for table in metadata.sorted_tables:
        statements += [sa.schema.CreateTable(table), *map(sa.schema.CreateIndex, table.indexes)]
    for statement in statements:
        statement.compile(dialect=postgresql.dialect())


async def test_a_change_that_raises_leaves_the_others_of_its_commit_intact(db):
    def note(tx, name):
        tx.add(Heard(name))
        tx.record("noted", {"name": name}, subject=name)
        tx.flush()
        if name == "bad":
            raise Refusal("No.")
        return name

    first, bad, last = await asyncio.gather(*(db.write(note, n) for n in ("a", "bad", "z")), return_exceptions=True)
    assert (first, str(bad), last) == ("a", "No.", "z")
    assert [(each.seq, each.subject) for each in await db.read(journal.after, 0)] == [(1, "a"), (2, "z")]
    assert await db.read(lambda db: db.rows(sa.select(heard).order_by(heard.c.id))) == [("a",), ("z",)]
    assert (await db.study(proof.verify)).fault is None


async def test_a_purge_waits_for_no_long_read_and_says_so(db):
    await db.write(lambda tx: tx.record("noted"))
    with closing(sqlite3.connect(db.path, isolation_level=None)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM journal").fetchall()
        await db.purge()
        assert db.lingering
    await db.purge()
    assert not db.lingering and db.path.with_name("foureyes.db-wal").stat().st_size == 0
