"""Proves the journal: each hash, each payload, the head, and checkpoints that were kept elsewhere."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass

import sqlalchemy as sa
from pydantic_core import from_json

from memory import erasure
from memory.database import Reader
from memory.journal import CHECKED, link, salted
from memory.schema import head, journal, payloads
from memory.settings import Refusal

RESTORED = "audit.restored"  # The one kind of entry that may follow a gap.
STRIDE = 4096
Advance = Callable[[int], None]  # Told how many more entries or plans are done.

RAW = (
    sa.select(journal, payloads.c.salt, payloads.c.body)
    .outerjoin(payloads, payloads.c.seq == journal.c.seq)
    .order_by(journal.c.seq)
)
_COUNT = sa.select(sa.func.count()).select_from(journal)
_HEAD = sa.select(head)
_LAST_PAYLOAD = sa.select(sa.func.max(payloads.c.seq))
_ERASURES = sa.select(journal.c.facts).where(journal.c.kind == erasure.KIND)


@dataclass(frozen=True, slots=True, order=True)
class Fault:
    entry: int
    problem: str


@dataclass(frozen=True, slots=True, order=True)
class Checkpoint:
    seq: int
    hash: bytes

    @classmethod
    def parse(cls, word: str) -> "Checkpoint":
        if not (found := re.fullmatch(rf"([0-9]{{1,18}})-([0-9a-f]{{{2 * CHECKED}}})", word.strip(" `\n").lower())):
            raise Refusal(f"{word[:60]} is not a checkpoint. Copy it whole from a digest, like 1042-{'9f' * CHECKED}.")
        return cls(int(found[1]), bytes.fromhex(found[2]))


def length(db: Reader) -> int:
    return int(db.rows(_COUNT)[0][0])


def first_fault(db: Reader, checkpoints: Iterable[Checkpoint], advance: Advance) -> Fault | None:
    erased, ahead = _erased(db), sorted((each for each in checkpoints if each.seq), reverse=True)
    last, previous, proven = 0, b"", 0
    for seq, at, kind, run, subject, actor, facts, digest, hash, salt, body in db.stream(RAW):
        try:
            if seq != last + 1 and not (kind == RESTORED and from_json(facts).get("after") == last):
                return Fault(last + 1, f"It is missing. The next entry is {seq}.")
            if link(previous, seq, at, kind, run, subject, actor, facts, digest) != hash:
                return Fault(seq, "It does not match its hash: it was altered, or the entry before it was replaced.")
            if body is not None and salted(salt, body) != digest:
                return Fault(seq, "Its payload was altered.")
        except (TypeError, ValueError, AttributeError, OverflowError):  # SQLite lets any column hold any type.
            return Fault(seq, "It was altered, and cannot be read.")
        if body is None and digest and not erased[seq // STRIDE] >> seq % STRIDE & 1:
            return Fault(seq, "Its payload is missing, and no erasure accounts for that.")
        while ahead and ahead[-1].seq <= seq:
            if (checkpoint := ahead.pop()).seq < seq:
                lost = f"A backup that ends at entry {last} was restored, which lost all from here to the checkpoint."
                return Fault(last + 1, lost)
            if hash[:CHECKED] != checkpoint.hash:
                return Fault(
                    proven + 1,
                    f"Entry {seq} does not match its checkpoint, so the chain was rewritten between here and there, or "
                    "the checkpoint is another journal's. Add earlier checkpoints to narrow it down.",
                )
            proven = seq
        last, previous = seq, hash
        if not seq % STRIDE:
            advance(STRIDE)
    return _at_the_end(db, last, previous, ahead)


def _at_the_end(db: Reader, last: int, hash: bytes, ahead: list[Checkpoint]) -> Fault | None:
    heads = db.rows(_HEAD)
    reached = [seq for seq, *_ in (*heads, *db.rows(_LAST_PAYLOAD)) if isinstance(seq, int)]
    if (furthest := max([0, *reached, *(each.seq for each in ahead)])) > last:
        return Fault(last + 1, f"It was cut off the end. The journal stops at {last}, and once reached {furthest}.")
    if heads != [(last, hash)]:
        return Fault(last, "It is the last entry, but the journal's head does not name it.")
    return None


def _erased(db: Reader) -> dict[int, int]:
    """One bit for each entry whose payload an erasure names. The erasures are proven later, in their turn."""
    bits: dict[int, int] = defaultdict(int)
    for (facts,) in db.stream(_ERASURES):
        with suppress(TypeError, ValueError, KeyError):
            for seq in from_json(facts)["entries"]:
                bits[seq // STRIDE] |= 1 << seq % STRIDE
    return bits
