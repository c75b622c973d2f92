"""Proves the record: the chain, that the tables agree with it, and that every write had its signatures."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import sqlalchemy as sa
from pydantic_core import to_json

from approvals import plans
from approvals.dossier import REVISIONS, Dossier
from approvals.policy import SIGNATURES
from memory import chain, erasure, journal, schema
from memory.chain import Advance, Checkpoint, Fault
from memory.database import Reader
from memory.journal import Entry
from memory.redaction import MASK
from memory.schema import Action, Hold, Plan
from memory.settings import Refusal
from memory.statements import among

_j = schema.journal.c
_PROPOSALS = sa.select(_j.seq, _j.subject).where(_j.kind == "plan.proposed")
_ERASURES = journal.BARE.where(_j.run == sa.bindparam("run"), _j.kind + "" == erasure.KIND)
_HOLDS = sa.select(_j.seq, _j.kind, _j.subject, _j.at).where(among(_j.kind, ["hold.placed", "hold.lifted"]))
_ROWS = sa.select(
    *(sa.select(sa.func.count()).select_from(t).scalar_subquery() for t in (schema.plans, schema.actions, schema.holds))
)


@dataclass(frozen=True, slots=True)
class Verdict:
    entries: int
    plans: int
    checkpoint: str
    fault: Fault | None


class Disagrees(Exception):
    def __init__(self, entry: Entry, problem: str) -> None:
        self.fault = Fault(entry.seq, problem)


def steps(db: Reader) -> int:
    """How far `verify` will advance."""
    return chain.length(db) + int(db.rows(_ROWS)[0][0])


def verify(db: Reader, checkpoints: Iterable[Checkpoint] = (), advance: Advance = lambda done: None) -> Verdict:
    """The tables are judged only by a journal that has been proven."""
    fault = chain.first_fault(db, checkpoints, advance) or min(_table_faults(db, advance), default=None)
    return Verdict(chain.length(db), db.rows(_ROWS)[0][0], "" if fault else journal.checkpoint(db), fault)


def _table_faults(db: Reader, advance: Advance) -> Iterator[Fault]:
    proposed = acted = placed = 0
    for seq, id in db.stream(_PROPOSALS):
        try:
            acted += len((dossier := Dossier.of(db, db.get(Plan, id))).actions)
            Retrace(db, dossier).check()
        except Disagrees as found:
            yield found.fault
        except (Refusal, LookupError, TypeError, ValueError, AttributeError):
            yield Fault(seq, f"It proposes {id}, whose rows are missing or cannot be read.")
        if not (proposed := proposed + 1) % 256:
            advance(256)
    lifted = 0
    for seq, kind, id, at in db.stream(_HOLDS):
        hold = db.find(Hold, id)
        placed += kind == "hold.placed"
        lifted += (kind == "hold.lifted") - (kind == "hold.placed" and bool(hold and hold.lifted is not None))
        if not hold or at != (hold.created if kind == "hold.placed" else hold.lifted):
            yield Fault(seq, f"The row of {id} is missing, or does not agree with it.")
    # What the journal never mentions has no entry to blame, so it counts as the one that should come next.
    if lifted or db.rows(_ROWS) != [(proposed, acted, placed)]:
        yield Fault(
            journal.position(db) + 1, "The tables hold a plan, an action, a hold or a lifting that has no entry."
        )


def _same(stored: Any, recorded: Any) -> bool:
    """The journal masks secrets, so a value that held one cannot be compared."""
    return bool(stored == recorded) or MASK.encode() in to_json(recorded)


class Retrace:
    """Lives through one plan's entries again, and then compares where they lead with its rows."""

    def __init__(self, db: Reader, dossier: Dossier) -> None:
        self._db, self._dossier, self._plan = db, dossier, dossier.plan
        self._proposal = self._revision = dossier.entries[0]
        self._editors: list[str] = []
        self._signatures: list[Entry] = []
        self._glass: Entry | None = None
        self._review: Entry | None = None
        self._ending: Entry | None = None
        self._states: dict[str, tuple[str, Entry]] = {}  # Each action's state, and the entry that gave it.
        self._begun: set[str] = set()

    def check(self) -> None:
        for entry in self._dossier.entries:
            self._follow(entry)
        self._compare_plan()
        for action in self._dossier.actions:
            self._compare_action(action)
        if not self._proposal.payload:
            self._compare_remains()

    def _follow(self, entry: Entry) -> None:
        kind, facts = entry.kind, entry.facts
        if kind in REVISIONS:
            self._move(self._states, "superseded", entry)
            self._revision, self._signatures = entry, []
            self._editors += [entry.actor] * (kind == "plan.edited")
            self._move(self._compare_revision(entry), "pending", entry)
        elif kind == "plan.signed":
            self._signatures.append(entry)
        elif kind == "glass.broken":
            self._glass = entry
        elif kind == "glass.reviewed":
            self._review = entry
        elif kind == "plan.approved":
            self._move([id for id, (state, _) in self._states.items() if state == "pending"], "approved", entry)
        elif kind in erasure.CUT_SHORT:
            self._ending = entry
            self._move(facts["actions"], kind.removeprefix("plan."), entry)
        elif kind == "action.began":
            self._require_signed(entry)
            self._begun.add(facts["action"])
            self._move([facts["action"]], "running", entry)
        elif kind in erasure.OUTCOMES and "tool" in facts:  # Without it, a late reply that settled nothing.
            if facts.get("restored"):
                self._begun.add(facts["action"])
            elif facts["action"] not in self._begun:
                raise Disagrees(entry, f"It gives {facts['action']} an outcome, but that never began.")
            self._move([facts["action"]], facts["outcome"], entry)

    def _move(self, ids: Iterable[str], state: str, entry: Entry) -> None:
        self._states |= dict.fromkeys(ids, (state, entry))

    def _require_signed(self, began: Entry) -> None:
        terms, requester, id = self._revision.facts, self._proposal.actor, began.facts["action"]
        signers = {each.actor for each in self._signatures if each.facts["seal"] == terms["seal"]}
        if terms["signoff"] == "confirm":
            signers &= {requester}
        else:
            signers -= {*self._editors, *([] if terms["requester_counts"] else [requester])}
        broken = self._glass and self._glass.facts["seal"] == terms["seal"]
        if len(signers) < (needed := SIGNATURES[terms["signoff"]]) and not broken:
            raise Disagrees(began, f"{id} began with {len(signers)} of the {needed} signatures that it needed.")
        if began.facts["seal"] != terms["seal"] or self._states[id][0] != "approved":
            raise Disagrees(began, f"{id} began, but was not the approved next step of what was signed.")

    def _compare_revision(self, entry: Entry) -> list[str]:
        """Returns the ids of its actions."""
        facts, plan = entry.facts, self._plan
        found = [each for each in self._dossier.actions if each.revision == facts["revision"]]
        agrees = [each.tool for each in found] == facts["tools"]
        if agrees and entry.payload:
            then = (
                plan
                if plan.seal == facts["seal"]
                else replace(plan, signoff=facts["signoff"], approvers=facts["approvers"])
            )
            shown = [{"id": each.id, "args": each.args, "facts": each.facts} for each in found]
            agrees = plans.seal(then, found) == facts["seal"] and _same(shown, entry.payload["actions"])
        if not agrees:
            raise Disagrees(entry, f"The actions stored for {plan.id} are not those that it puts up for sign-off.")
        return [each.id for each in found]

    def _compare_plan(self) -> None:
        plan, first, revision = self._plan, self._proposal, self._revision
        terms, shown, glass = revision.facts, revision.payload.get("facts", {}), plan.glass or {}
        signed = [each.actor for each in self._signatures]
        claims: list[tuple[str, Entry | None, bool]] = [
            ("requester", first, (plan.requester, plan.created) == (first.actor, first.at)),
            ("seal", revision, (plan.seal, plan.revision) == (terms["seal"], terms["revision"])),
            ("sign-off", revision, (plan.signoff, plan.approvers) == (terms["signoff"], terms["approvers"])),
            ("editors", revision, plan.editors == self._editors),
            ("card", revision, all(_same(plan.facts[key], shown[key]) for key in shown if key != "later")),
            ("signatures", next(iter(self._signatures), None), [each["by"] for each in plan.signatures] == signed),
            ("break-glass", self._glass, glass.get("by") == (self._glass and self._glass.actor)),
            ("review", self._review or self._glass, glass.get("reviewer") == (self._review and self._review.actor)),
            ("ending", self._ending, _ends(plan, self._ending)),
        ]
        for what, entry, holds in claims:
            if not holds:
                raise Disagrees(entry or revision, f"The tables disagree with it about the {what} of {plan.id}.")

    def _compare_action(self, action: Action) -> None:
        state, entry = self._states[action.id]
        allowed = (state, "cancelled") if state == "stale" else (state,)  # Those behind a stale one are cancelled.
        if action.state not in allowed or (action.began is not None) != (action.id in self._begun):
            raise Disagrees(entry, f"It leaves {action.id} {state}, but the tables say otherwise.")
        if "summary" in entry.payload and not _same(action.summary, entry.payload["summary"]):
            raise Disagrees(entry, f"The tables disagree with it about the result of {action.id}.")

    def _compare_remains(self) -> None:
        id = self._plan.id
        for entry in journal.entries(self._db, _ERASURES, run=self._plan.run):
            if id in entry.facts["left"] and entry.facts["left"][id] != erasure.remains(self._dossier.actions):
                raise Disagrees(entry, f"The arguments stored for {id} are not those that this erasure left.")


def _ends(plan: Plan, entry: Entry | None) -> bool:
    if not (plan.ending and entry):
        return not (plan.ending or entry)
    reason = plan.ending["reason"]
    return plan.ending["by"] == entry.actor and _same(reason, entry.payload.get("reason", reason))
