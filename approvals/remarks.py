"""What a requester adds while their run is under way, such as "but not EU". Signers must see it."""

import sqlalchemy as sa

from approvals import plans
from memory import journal, runs
from memory.database import Reader, Tx
from memory.schema import journal as chain

KEPT = 5
WITHHELD = "[They have added something in the private conversation. Ask them before you sign.]"

_OF_RUN = journal.WHOLE.where(chain.c.run == sa.bindparam("run"), chain.c.kind + "" == "run.remarked")


def of_run(db: Reader, run: str) -> list[str]:
    return [entry.payload["text"] for entry in journal.entries(db, _OF_RUN, run=run) if entry.payload]


def add(tx: Tx, channel: str, thread: str, user: str, text: str) -> None:
    for run in runs.in_thread(tx, channel, thread):
        if run.state in runs.LIVE and run.requester == user:
            tx.record("run.remarked", {"text": text}, run=run.id, actor=user)
            for plan in (card.plan for card in plans.of_run(tx, run.id) if card.plan.state == "pending"):
                # They agreed to share the card as it stood, and not whatever they say next.
                later = [*plan.facts.get("later", []), WITHHELD if plans.shared_in(plan) else text][-KEPT:]
                plans.note(tx, "plan.remarked", tx.change(plan, facts=plan.facts | {"later": later}), None, user)
