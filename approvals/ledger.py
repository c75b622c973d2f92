"""What earlier actions mean for a new one: running totals, duplicates, repeats and busy targets."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import sqlalchemy as sa

from approvals.drafts import Draft
from approvals.policy import Asker, Decision, Policy
from memory.database import Reader
from memory.schema import Action, Json, actions
from memory.settings import Refusal, seconds

OPEN = ("pending", "approved", "running")
COUNTED = (*OPEN, "unknown", "succeeded")
WARN_WITHIN = 30 * 86400

_a = actions.c
_ALL = sa.select(actions).order_by(_a.created, sa.func.length(_a.plan), _a.plan, _a.position)
_ON_TARGET = _a.target == sa.bindparam("target")
_OF_RUN = _ALL.where(_a.run == sa.bindparam("run"), _a.state != "superseded")
_UNSETTLED = sa.or_(*(_a.state == state for state in (*OPEN, "unknown")))
_TWINS = _ALL.where(_UNSETTLED, _a.twin == sa.bindparam("twin"))
_RECENT = (
    sa.select(actions).where(_ON_TARGET, _a.created >= sa.bindparam("since")).order_by(_a.created.desc()).limit(20)
)
_MOVED = (
    sa.select(_a.id)
    .where(_ON_TARGET, _a.began.is_not(None), sa.or_(_a.ended.is_(None), _a.ended > sa.bindparam("seq")))
    .limit(1)
)
_UNDOING = sa.select(_a.undoes).where(
    _a.created >= sa.bindparam("since"), _a.tool == sa.bindparam("tool"), _a.state.in_(COUNTED)
)
_SPENT = sa.select(_a.plan, _a.created, _a.began, _a.args).where(
    _a.tool.in_(sa.bindparam("tools", expanding=True)),
    _a.state.in_(COUNTED),
    sa.or_(_UNSETTLED, _a.began >= sa.bindparam("since")),
)
_SPENT_ON_TARGET = _SPENT.where(_ON_TARGET)
_UNKNOWN = _ALL.where(_a.state == "unknown")


class Duplicate(Refusal):
    def __init__(self, message: str, plan: str) -> None:
        super().__init__(message)
        self.plan = plan


def of_run(db: Reader, run: str) -> list[Action]:
    return db.all(Action, _OF_RUN, run=run)


def unknown(db: Reader) -> list[Action]:
    return db.all(Action, _UNKNOWN)


def moved_since(db: Reader, target: str, seq: int) -> bool:
    """Whether a write to the target is under way, or has ended since the journal stood at `seq`."""
    return bool(db.rows(_MOVED, target=target, seq=seq))


def undone(db: Reader, action: Action) -> bool:
    """Whether an undo of this action has run, or is waiting to."""
    return bool(action.undo and (action.id,) in db.rows(_UNDOING, tool=action.undo["tool"], since=action.created))


def rate(
    db: Reader, policy: Policy, asker: Asker, drafts: Sequence[Draft], plan: str = "", as_of: float | None = None
) -> list[Decision]:
    """Decide each draft, with those before it counted in its totals.

    `plan` is the drafts' own, if they are stored already. With `as_of`, cards proposed later are not counted until they
    begin: each of them counted this one when it was rated.
    """
    spent: dict[tuple[Any, ...], list[Json]] = {}

    def decide(index: int, draft: Draft) -> Decision:
        def total(tools: Sequence[str], field: str, window: str) -> float:
            if type(draft.args.get(field)) not in (int, float):
                raise ValueError(f"{field} is not a number in this call")
            target = draft.target if draft.tool.target else None
            if (key := (target, window, *tools)) not in spent:
                query, since = _SPENT_ON_TARGET if target else _SPENT, db.now - seconds(window)
                spent[key] = [
                    args
                    for of, created, began, args in db.rows(query, tools=list(tools), target=target, since=since)
                    if began is not None or (of != plan and (as_of is None or created <= as_of))
                ]
            here = [d.args for d in drafts[: index + 1] if d.tool.name in tools and target in (None, d.target)]
            # Sizes, so that a negative amount makes no room; decimals, so that 0.1 + 0.2 is not over 0.3.
            return float(
                sum(abs(Decimal(str(a[field]))) for a in spent[key] + here if type(a.get(field)) in (int, float))
            )

        return policy.decide(draft.tool, draft.args, asker, total, draft.floor)

    return [decide(index, draft) for index, draft in enumerate(drafts)]


def refuse_twins(db: Reader, twin: str, plan: str, states: Sequence[str] = (*OPEN, "unknown")) -> None:
    for other in db.all(Action, _TWINS, twin=twin):
        if other.plan != plan and other.state in states:
            if other.state == "unknown":
                message = f"The same write was sent as {other.plan} and its outcome is unknown. A person must settle that first."
            else:
                message = f"The same write is already under way as {other.plan}, so it was not proposed twice."
            raise Duplicate(message, other.plan)


def repeated(db: Reader, draft: Draft, earlier: Sequence[Action]) -> Action | None:
    """The action of this run whose result a draft should get instead of running again."""
    # Without a declared target, any write in between may have been to the same thing.
    related = [
        each for each in earlier if each.began is not None and (each.target == draft.target or not draft.tool.target)
    ]
    if related and (last := related[-1]).twin == draft.twin and last.state == "succeeded":
        return None if moved_since(db, draft.target, last.ended or 0) else last
    return None


def precedents(db: Reader, draft: Draft, plan: str = "") -> list[Json]:
    """What a signer should know was lately done, or turned down, on the same target."""
    found = []
    for other in db.all(Action, _RECENT, target=draft.target, since=db.now - WARN_WITHIN):
        same = other.twin == draft.twin
        alike = same or (other.tool == draft.tool.name and draft.tool.identifiers() and not draft.tool.message)
        if alike and other.plan != plan and other.state in (*COUNTED, "rejected"):
            at = other.began or other.created
            found.append({"plan": other.plan, "state": other.state, "at": at, "same": same})
    return sorted(found, key=lambda each: not each["same"])[:2]
