"""How far each follower of the journal has got."""

from memory.database import Reader, Tx
from memory.schema import Bookmark


def position(db: Reader, follower: str) -> int:
    return bookmark.seq if (bookmark := db.find(Bookmark, follower)) else 0


def move(tx: Tx, follower: str, seq: int) -> None:
    if bookmark := tx.find(Bookmark, follower):
        tx.change(bookmark, seq=seq)
    else:
        tx.add(Bookmark(follower, seq))
