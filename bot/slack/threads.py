"""Which conversation a message stands for."""

import sqlalchemy as sa

from memory.database import Reader
from memory.schema import Plan, posted

_SHARED = sa.select(posted.c.id).where(
    posted.c.id.between("shared:", "shared;"),
    posted.c.channel == sa.bindparam("channel"),
    posted.c.ts == sa.bindparam("ts"),
)


def behind(db: Reader, channel: str, thread: str) -> tuple[str, str]:
    """The same channel and thread, unless it starts with a shared card. A hold placed there is meant for that card's run."""
    for (id,) in db.rows(_SHARED, channel=channel, ts=thread):
        return (plan := db.get(Plan, id.partition(":")[2])).channel, plan.thread
    return channel, thread
