"""Stop, takeover and freeze. Once one of these has committed, no write in its scope begins."""

from collections.abc import Iterable

import sqlalchemy as sa

from approvals import plans
from memory import runs
from memory.database import Reader, Tx
from memory.schema import Hold, Plan, Run, holds
from memory.settings import Refusal

_ACTIVE = sa.select(holds).where(holds.c.lifted.is_(None)).order_by(holds.c.created)
_IN_THREAD = (
    sa.select(holds)
    .where(
        holds.c.channel == sa.bindparam("channel"), holds.c.thread == sa.bindparam("thread"), holds.c.kind == "takeover"
    )
    .order_by(holds.c.created)
)


class Held(Refusal):
    def __init__(self, hold: Hold) -> None:
        who = hold.facts.get("name") or hold.holder
        if hold.kind == "freeze":
            super().__init__(f"Writes are frozen by {who}: {hold.reason or 'no reason given'}. Reads still work.")
        else:
            super().__init__(f"{who} has taken this thread over. The agent is silent here until it is handed back.")


def active(db: Reader) -> list[Hold]:
    return db.all(Hold, _ACTIVE)


def takeovers(db: Reader, channel: str, thread: str) -> list[Hold]:
    return db.all(Hold, _IN_THREAD, channel=channel, thread=thread)


def takeover_of(db: Reader, channel: str, thread: str) -> Hold | None:
    return next((hold for hold in takeovers(db, channel, thread) if hold.lifted is None), None)


def require_free(db: Reader, work: Run | Plan, writes: Iterable[str]) -> None:
    """Refuse work under a takeover that is not its requester's, or any of the tools in `writes` under a freeze."""
    tools = set(writes)
    for hold in active(db):
        if hold.kind == "takeover":
            if (hold.channel, hold.thread) == (work.channel, work.thread) and hold.holder != work.requester:
                raise Held(hold)
        elif tools and hold.channel in ("", work.channel) and (not hold.tool or hold.tool in tools):
            raise Held(hold)


def stop(tx: Tx, id: str, by: str, reason: str = "The run was stopped.") -> bool:
    """End a run and void its cards. False if it had ended already."""
    if (run := tx.get(Run, id)).state not in runs.LIVE:
        return False
    runs.move(tx, run, state="stopped")
    for card in plans.of_run(tx, id):
        plans.cut_short(tx, card, "cancelled", reason, by)
    tx.record("run.stopped", {"reason": reason}, run=id, actor=by)
    return True


def take_over(tx: Tx, channel: str, thread: str, holder: str, name: str, reason: str) -> Hold:
    if hold := takeover_of(tx, channel, thread):
        if hold.holder == holder:
            raise Refusal("You already hold this thread.")
        return hand_to(tx, hold.id, holder, holder, name)
    found = runs.in_thread(tx, channel, thread)
    stopped = [run.id for run in found if stop(tx, run.id, holder, "The thread was taken over.")]
    facts = {"name": name, "runs": [run.id for run in found], "stopped": stopped, "seq": tx.seq}
    return _place(tx, Hold(tx.new_id("H"), "takeover", channel, thread, "", holder, reason, tx.now, facts))


def hand_to(tx: Tx, id: str, by: str, holder: str, name: str) -> Hold:
    hold = _standing(tx, id)
    _stop_others(tx, hold, by, holder)
    tx.record("hold.passed", subject=id, actor=by, holder=holder)
    return tx.change(hold, holder=holder, facts=hold.facts | {"name": name})


def _stop_others(tx: Tx, hold: Hold, by: str, holder: str) -> None:
    for run in runs.in_thread(tx, hold.channel, hold.thread):
        if run.requester != holder:
            stop(tx, run.id, by, "The thread was handed to someone else.")


def freeze(tx: Tx, channel: str, tool: str, by: str, name: str, reason: str, announce: list[str]) -> Hold:
    for hold in active(tx):
        if (hold.kind, hold.channel, hold.tool) == ("freeze", channel, tool):
            raise Refusal(f"That is frozen already, as {hold.id}. {Held(hold)}")
    return _place(
        tx, Hold(tx.new_id("H"), "freeze", channel, "", tool, by, reason, tx.now, {"name": name, "announce": announce})
    )


def _place(tx: Tx, hold: Hold) -> Hold:
    tx.add(hold)
    tx.record(
        "hold.placed",
        {"reason": hold.reason},
        subject=hold.id,
        actor=hold.holder,
        hold=hold.kind,
        channel=hold.channel,
        tool=hold.tool,
    )
    return hold


def lift(tx: Tx, id: str, by: str, note: str = "") -> Hold:
    """End a hold. It revives nothing that the hold cancelled."""
    hold = tx.change(_standing(tx, id), lifted=tx.now, lifted_by=by, note=note)
    tx.record("hold.lifted", {"note": note}, subject=id, actor=by, hold=hold.kind)
    return hold


def _standing(db: Reader, id: str) -> Hold:
    if (hold := db.get(Hold, id)).lifted is not None:
        raise Refusal(f"{id} has been lifted already.")
    return hold
