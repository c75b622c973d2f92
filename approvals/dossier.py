"""All that is on record about one plan: its row, every revision's actions, and its entries in the journal."""

from dataclasses import dataclass

import sqlalchemy as sa

from memory import erasure, journal
from memory.database import Reader
from memory.journal import Entry
from memory.schema import Action, Plan
from memory.schema import journal as chain

REVISIONS = ("plan.proposed", "plan.edited")

_ENTRIES = journal.WHOLE.where(
    chain.c.run == sa.bindparam("run"),
    chain.c.subject == sa.bindparam("id"),
    chain.c.kind != "attempt.refused",
)


@dataclass(frozen=True, slots=True)
class Dossier:
    plan: Plan
    actions: list[Action]
    entries: list[Entry]

    @classmethod
    def of(cls, db: Reader, plan: Plan) -> "Dossier":
        return cls(plan, erasure.revisions(db, plan.id), journal.entries(db, _ENTRIES, run=plan.run, id=plan.id))
