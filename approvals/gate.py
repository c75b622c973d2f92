"""The one gate: whitelist, validate, authorise, rate, then run a read or put the writes up for sign-off."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic_core import to_json

from approvals import facts, holds, ledger, order, plans
from approvals.drafts import Draft
from approvals.policy import SIGNATURES, Asker, Decision, Policy
from approvals.refusals import Forbidden, Invalid, NotYet
from approvals.roles import OPERATOR, RECENT, Directory, Place, Roles, Unreachable, who
from memory import runs
from memory.database import Database, Reader, Tx, Unavailable
from memory.journal import Entry
from memory.schema import Json, Run
from memory.settings import Refusal, suggest
from memory.transcript import Call, Result, Transcript
from tools import arguments, templates
from tools.adapters.builtin import TRANSFER
from tools.executor import Executor

PASSING = (Unreachable, Unavailable)  # No verdict on what was asked: it may work next time.
PLAN_SIZE = 100
SIDE_BY_SIDE = 2  # Reads of one tool in one turn.
LOOK_BACK = 20  # Earlier runs of the thread that count as its history.


@dataclass
class Batch:
    """One turn's calls, as they pass through."""

    run: Run
    policy: Policy
    roles: Roles
    asker: Asker
    reads: list[Draft] = field(default_factory=list)
    gated: list[Draft] = field(default_factory=list)
    results: dict[str, tuple[Result, Json, Json]] = field(default_factory=dict)  # With notes and facts, by call.

    def refuse(self, call: Call, why: Refusal) -> None:
        if isinstance(why, PASSING):
            raise why
        tool = self.policy.tools.get(call.tool)
        known: Json = {
            "write": bool(tool and tool.writes),
            "message": bool(tool and tool.message),
            "mendable": isinstance(why, NotYet),
            "cause": getattr(why, "cause", "other"),
            "policy": self.policy.version,
        }
        if isinstance(why, ledger.Duplicate):
            known["twin"] = why.plan
        self.results[call.id] = Result("refused", str(why)), {}, known

    def send_back(self, why: Refusal) -> None:
        for draft in self.gated:
            self.refuse(draft.call, why)
        self.gated = []


class Gate:
    def __init__(self, db: Database, policy: Policy, directory: Directory, executor: Executor) -> None:
        self.db = db
        self.policy = policy  # Replaced whole when the configuration is reloaded.
        self.directory = directory
        self.executor = executor

    def roles(self, max_age: float = RECENT) -> Roles:
        return Roles(self.policy.access, self.directory, max_age)

    async def asker(self, user: str, channel: str, roles: Roles) -> Asker:
        held = await roles.held_by(user) if self.policy.reads_roles else []
        return Asker(await roles.person(user), await self.roles().place(channel), held)

    async def submit(self, run: Run, transcript: Transcript, allowance: int) -> tuple[Run, list[Entry]]:
        """Deal with a run's open calls, and commit what came of them. The writes of a turn count as one call."""
        policy, roles, calls = self.policy, self.roles(), transcript.open_calls
        batch = Batch(run, policy, roles, await self.asker(run.requester, run.channel, roles))
        await self._sort(batch, transcript, allowance)
        slots: dict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(SIDE_BY_SIDE))

        async def read(draft: Draft) -> None:
            async with slots[draft.tool.name]:
                started, result = time.monotonic(), Result("succeeded")
                if draft.tool.name != TRANSFER:
                    result = await self.executor.read(draft.tool, draft.args)
            notes = {"args": draft.args} | ({"repairs": draft.repairs} if draft.repairs else {})
            known = {
                "write": False,
                "signoff": "auto",
                "policy": policy.version,
                "ms": round((time.monotonic() - started) * 1000),
            }
            batch.results[draft.call.id] = result, notes, known | ({"private": True} if draft.tool.sensitive else {})

        await asyncio.gather(*map(read, batch.reads))
        shown: Json = {}
        route = None
        if batch.gated:
            try:
                shown, route = await self._prepare(batch, transcript)
            except Refusal as why:
                batch.send_back(why)
        return await self.db.write(self._commit, batch, calls, shown, route)

    async def _sort(self, batch: Batch, transcript: Transcript, allowance: int) -> None:
        """Sort the calls into reads to make, writes to propose, and refusals."""
        assert transcript.turn
        run, results = batch.run, list(transcript.results())
        if (
            run.origin != "slack"
        ):  # A person's own call may rest on what was read before, in the thread or the terminal.
            results = [
                each
                for other in await self.db.read(_before, run)
                for each in other.results()
                if each.facts["outcome"] == "succeeded"
            ]
        broken = False
        for call in transcript.open_calls:
            try:
                if transcript.turn.cut:
                    raise NotYet("The reply was cut short, so none of its calls were run. Send fewer or shorter ones.")
                draft = self.validate(batch.policy, batch.asker.place, call)
                decision = await self.authorise(batch.policy, batch.roles, batch.asker, [draft])
                if not draft.tool.writes and decision.signoff == "auto":
                    order.require_first(draft, results, ())
                    if len(batch.reads) >= allowance:
                        raise NotYet("This run has reached its limit of tool calls.")
                    batch.reads.append(draft)
                else:
                    order.require_first(draft, results, batch.gated)
                    order.require_welcome(draft, results)
                    batch.gated.append(draft)
            except Refusal as why:
                batch.refuse(call, why)
                known = batch.results[call.id][2]
                broken |= known["write"] and not known["message"]
        if broken:
            batch.send_back(
                NotYet("Not proposed, because another write of the same turn was refused. They make one plan.")
            )
        if any(draft.tool.name == TRANSFER for draft in batch.reads):
            batch.send_back(Refusal("Not proposed, because the work is being handed to a person."))

    def validate(self, policy: Policy, place: Place, call: Call) -> Draft:
        tools = policy.whitelist(place.key)
        if (tool := tools.get(call.tool)) is None:
            raise Forbidden(f"{call.tool[:80]} is not a tool of this channel. {suggest(call.tool[:80], tools)}")
        try:
            parsed = arguments.parse(tool, call.arguments)
        except Refusal as why:
            raise Invalid(str(why)) from None
        if self.db.redactor.tainted(parsed.values) and tool.writes:
            raise Forbidden("The arguments hold a secret or a mask. A write is never altered, so it cannot be sent.")
        if tool.sensitive and (place.shared or not place.private):
            raise Forbidden(f"{tool.name} is sensitive, and this channel is too open for it. Ask in a direct message.")
        return Draft(call, tool, parsed.values, parsed.rationale, parsed.repairs)

    async def authorise(
        self,
        policy: Policy,
        roles: Roles,
        asker: Asker,
        drafts: Sequence[Draft],
        plan: str = "",
        as_of: float | None = None,
    ) -> Decision:
        """What the drafts need together, provided that this person may ask for them here."""
        decision = rated(await self.db.read(ledger.rate, policy, asker, drafts, plan, as_of))
        await roles.require_member(asker.person.id)
        for names in decision.requesters:
            # Whoever is at the terminal holds the credentials already, and gains nothing but a card.
            if not asker.person.operator and not await roles.holds(asker.person.id, names):
                raise Forbidden(
                    f"Only {', '.join(names)} may ask for this here, and {asker.person.name} is not among them."
                )
        return decision

    async def _prepare(self, batch: Batch, transcript: Transcript) -> tuple[Json, str | None]:
        """Make the gated calls into a plan that someone can sign, and gather its facts."""
        assert transcript.turn
        run = batch.run
        if not run.channel:
            raise Refusal("This call needs sign-off, so it needs a channel for its card. Give --channel.")
        if (
            len(batch.gated) > PLAN_SIZE
            or len(to_json([d.args for d in batch.gated]).decode()) > arguments.CHARACTERS + 2
        ):
            raise NotYet(
                f"A plan holds at most {PLAN_SIZE} writes and {arguments.CHARACTERS:,} characters. Propose fewer at a time."
            )
        history = await self.db.read(self._weed, batch)
        if not batch.gated:
            return {}, None
        private = any(each.facts.get("private") for t in (*history, transcript) for each in t.results())
        if private and batch.gated[0].tool.message:
            raise Refusal("Sensitive data was read in this conversation, so no message can be sent from it.")
        await self.gather(batch.policy, batch.roles, batch.asker, run.id, batch.gated)
        decision = await self.authorise(batch.policy, batch.roles, batch.asker, batch.gated)
        route = await self.route(batch.roles, decision, run.requester, batch.asker.place, private=private)
        words = [
            each.asked
            for each in history
            if each.request.actor == run.requester and each.request.facts["origin"] == "slack"
        ]
        if run.origin == "slack":
            sources = facts.Sources([*words, transcript.asked], transcript)
            for draft in batch.gated:
                draft.facts["sources"] = sources.trace(draft)
        reasons = list(dict.fromkeys(draft.rationale for draft in batch.gated if draft.rationale))
        shown = {
            "where": batch.asker.place.key, "origin": run.origin, "name": batch.asker.person.name, "since": run.created,
            "asked": transcript.asked, "earlier": words[-2:] if run.origin == "slack" else [], "private": private,
            "closed": batch.asker.place.private,
            "rationale": "\n".join(reasons) or transcript.turn.text, "evidence": facts.evidence(transcript),
            "requester_counts": batch.policy.access.approvals.requester_counts,
        }  # fmt: skip
        return shown, route

    def _weed(self, db: Reader, batch: Batch) -> list[Transcript]:
        """Take repeats and untimely messages out of the plan. Returns the thread's history."""
        earlier, kept = ledger.of_run(db, batch.run.id), list[Draft]()
        alone = all(draft.tool.message for draft in batch.gated)
        for draft in batch.gated:
            between = [each for each in kept if each.target == draft.target or not draft.tool.target]
            if draft.tool.message and (kept or not alone):
                batch.refuse(
                    draft.call, NotYet("A message waits for the other writes to settle. Propose it again then.")
                )
            elif between and between[-1].twin == draft.twin:
                batch.refuse(draft.call, NotYet("This is in the plan already, and runs once."))
            elif draft.tool.writes and not between and (first := ledger.repeated(db, draft, earlier)):
                result = Result("succeeded", f"Already done as {first.plan}, and not run again.", first.data)
                batch.results[draft.call.id] = (
                    result,
                    {"args": draft.args, "target": draft.target},
                    {"write": True, "repeats": first.id},
                )
            else:
                kept.append(draft)
        batch.gated = kept
        holds.require_free(db, batch.run, (draft.tool.name for draft in kept if draft.tool.writes))
        return _before(db, batch.run)

    async def gather(self, policy: Policy, roles: Roles, asker: Asker, run: str, drafts: Sequence[Draft]) -> None:
        """Read what each draft's card will show."""
        slots = asyncio.Semaphore(8)

        async def one(draft: Draft) -> None:
            tool = draft.tool
            draft.facts |= {
                "title": tool.title_for(draft.args), "risk": tool.risk_level, "environment": tool.environment,
                "undoable": bool(tool.undo and tool.undo.tool in policy.whitelist(asker.place.key)), "glass": tool.break_glass,
                "amounts": [name for name, p in tool.properties.items() if p.get("type") == "number" or "amount" in name],
            }  # fmt: skip
            if tool.message:
                draft.facts["audience"], draft.floor = await facts.audience(draft, policy.access.messages, roles)
            if tool.check:
                async with slots:
                    data = await self.check(policy, roles, asker, run, draft)
                draft.facts |= facts.watched(tool.check, data) | {"after": facts.expected(tool.check, data, draft.args)}

        for outcome in await asyncio.gather(*map(one, drafts), return_exceptions=True):
            if outcome:
                raise outcome

    async def check(self, policy: Policy, roles: Roles, asker: Asker, run: str, draft: Draft) -> Any:
        """Make a write's `check`. Listing the write whitelists this read, but the rest of the policy applies to it."""
        assert draft.tool.check
        tool = policy.tools[draft.tool.check.tool]
        args = arguments.parse(tool, to_json(templates.fill(draft.tool.check.args, draft.args)).decode()).values
        if (
            await self.authorise(policy, roles, asker, [Draft(draft.call, tool, args, checking=True)])
        ).signoff != "auto":
            raise Refusal(f"Its check, {tool.name}, would need sign-off itself.")
        result = await self.executor.read(tool, args)
        read = {"args": args, "summary": result.summary}
        await self.db.write(
            lambda tx: tx.record(
                "call.checked", read, run=run, call=draft.call.id, tool=tool.name, outcome=result.outcome
            )
        )
        if not result.ok:
            raise Refusal(f"Its check, {tool.name}, could not be read: {result.summary}")
        return result.data

    async def route(
        self,
        roles: Roles,
        decision: Decision,
        requester: str,
        place: Place,
        editors: Collection[str] = (),
        private: bool = False,
    ) -> str | None:
        """Make sure that enough people can sign. `plans.ASK` if they cannot see the card where it is."""
        if decision.signoff not in ("single", "dual"):
            return None
        settings, needed = self.policy.access.approvals, SIGNATURES[decision.signoff]
        without = {*editors, *([] if settings.requester_counts else [requester])}
        if len(found := await roles.eligible(decision.approvers, needed, without)) < needed:
            named = who(decision.approvers) or "no role, as none is set"
            raise Refusal(
                f"This needs {needed} from {named}, but {len(found) or 'nobody'} could sign: neither the requester nor an editor counts."
            )
        if (
            not place.private
            or len(await roles.eligible(decision.approvers, needed, without, await self.directory.members(place.id)))
            == needed
        ):
            return None
        if not settings.channel:
            raise Refusal(
                "The approvers cannot see this conversation. Ask in a channel that they are in, or set approvals.channel."
            )
        if private:
            raise Refusal(
                "The approvers cannot see this conversation, and sensitive data was read in it. Ask again where they can."
            )
        if requester.startswith(OPERATOR):
            raise Refusal("The approvers cannot see that channel. Choose one that they are in with --channel.")
        return plans.ASK

    def _commit(
        self, tx: Tx, batch: Batch, calls: list[Call], shown: Json, route: str | None
    ) -> tuple[Run, list[Entry]]:
        # Rated again under the lock, so that two cards raised at once still count each other.
        batch = Batch(batch.run, batch.policy, batch.roles, batch.asker, batch.reads, batch.gated, dict(batch.results))
        spent = len(batch.reads) + (len(calls) > len(batch.reads))
        try:
            if batch.gated:
                holds.require_free(tx, batch.run, (draft.tool.name for draft in batch.gated if draft.tool.writes))
                decision = rated(ledger.rate(tx, batch.policy, batch.asker, batch.gated))
            for draft in batch.gated:
                if draft.tool.writes:
                    ledger.refuse_twins(tx, draft.twin, "")
                draft.facts["precedents"] = ledger.precedents(tx, draft)
        except Refusal as why:
            batch.send_back(why)
        run = runs.move(tx, batch.run, calls=batch.run.calls + spent, state="waiting" if batch.gated else "running")
        entries = []
        for call in calls:
            if call.id in batch.results:
                result, notes, known = batch.results[call.id]
                entries.append(runs.returned(tx, run.id, call.id, call.tool[:80], result, notes, **known))
        if batch.gated:
            plans.propose(tx, run, batch.gated, decision, batch.policy, shown, route)
        elif transfer := next((draft for draft in batch.reads if draft.tool.name == TRANSFER), None):
            run = runs.hand_off(tx, run, "", transfer.args["reason"])
        return run, entries


def rated(decisions: Sequence[Decision]) -> Decision:
    if (decision := Decision.together(decisions)).signoff == "deny":
        raise Forbidden(f"Denied by policy: {'; '.join(decision.why)}.")
    return decision


def _before(db: Reader, run: Run) -> list[Transcript]:
    earlier = runs.before(db, run, LOOK_BACK)
    if run.origin == "cli":
        earlier += runs.before(db, Run(run.id, "", "", "", "", "cli", run.created), LOOK_BACK)
    return [Transcript.load(db, each.id) for each in earlier]
