"""Brings a database up to this release's schema, with Alembic."""

from pathlib import Path

import sqlalchemy as sa

from memory.settings import Refusal

HERE = Path(__file__).parent


def upgrade(url: str) -> None:
    with sa.create_engine(url, isolation_level="AUTOCOMMIT", poolclass=sa.NullPool).connect() as connection:
        _upgrade(connection)


def _upgrade(connection: sa.Connection) -> None:
    known = sorted(path.name.partition("_")[0] for path in HERE.glob("versions/[0-9]*.py"))
    if sa.inspect(connection).has_table("alembic_version"):
        stored = connection.scalar(sa.text("SELECT version_num FROM alembic_version"))
        if stored == known[-1]:
            return  # The usual case, which spares every command the import of Alembic.
        if stored not in known:
            raise Refusal(f"The database has format {stored}, from a newer Foureyes. Upgrade Foureyes to open it.")

    from alembic import command, config

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", str(HERE).replace("%", "%%"))
    # One transaction, so that a crash cannot leave half a schema and two processes cannot both migrate.
    connection.exec_driver_sql("BEGIN IMMEDIATE")
    command.upgrade(settings, "head")
    connection.exec_driver_sql("COMMIT")
