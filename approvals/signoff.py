"""What people do to a card. Rights are read afresh, then the decision is checked and applied in one transaction."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from pydantic_core import to_json

from approvals import holds, ledger, plans, writes
from approvals.gate import Gate
from approvals.plans import ASK, Card
from approvals.policy import SIGNATURES
from approvals.roles import Roles, Unreachable, who
from memory import runs
from memory.database import Reader, Tx
from memory.schema import Action, Json, Origin, Plan, Run
from memory.settings import Refusal
from memory.transcript import Call

log = logging.getLogger(__name__)
REVIEW_WITHIN = 24 * 3600
PAGED = 20  # The most approvers that one card sends a DM to.
TURNED_AWAY = 10  # Seconds for which someone who may not sign is told so without asking Slack again.


class Signoff:
    def __init__(self, gate: Gate) -> None:
        self._gate = gate
        self._db = gate.db
        self._turned_away: set[str] = set()

    async def open_card(self, id: str, seal: str) -> Card:
        """The card, if it is still what the person saw. A click checks the deadline itself."""
        card, now = await self._db.read(lambda db: (plans.card(db, id), db.now))
        if card.plan.state == "pending" and (now >= card.plan.deadline or card.changed(self._gate.policy)):
            card = await self._db.write(plans.lapse, id, self._gate.policy)
        plans.require_open(now, card, seal)
        return card

    def _still_open(self, tx: Tx, id: str, seal: str) -> Card:
        plans.require_open(tx.now, card := plans.card(tx, id), seal)
        if card.changed(self._gate.policy):
            raise Refusal(plans.CHANGED)
        return card

    def _unheld(self, tx: Tx, id: str, seal: str) -> Card:
        card = self._still_open(tx, id, seal)
        holds.require_free(tx, card.plan, (each.tool for each in card.actions if each.writes))
        return card

    async def require_signer(self, card: Card, user: str) -> None:
        # Slack allows few look-ups of a group, and a bystander's clicking must not use up the approvers' share.
        if user in self._turned_away:
            await self._require_signer(card.plan, user, self._gate.roles(TURNED_AWAY))
        self._turned_away.add(user)
        plan, roles = card.plan, self._gate.roles(0)
        # If this signature is the last, the write will want the others' rights as fresh as these.
        last = len(plan.signatures) + 1 >= SIGNATURES[plan.signoff]
        await roles.learn(
            [user, *([plan.requester, *(each["by"] for each in plan.signatures)] if last else [])], plan.approvers
        )
        await self._require_signer(plan, user, roles)
        self._turned_away.discard(user)

    async def _require_signer(self, plan: Plan, user: str, roles: Roles) -> None:
        await roles.require_member(user)
        if plan.signoff == "confirm":
            if user != plan.requester:
                raise Refusal(f"Only {plan.facts['name']}, who asked for this, can confirm it.")
        elif user == plan.requester and not plan.facts["requester_counts"]:
            raise Refusal("You asked for this, so someone else has to sign it.")
        elif user in plan.editors:
            raise Refusal("You edited this, so someone else has to sign it.")
        elif not await roles.holds_each(user, plan.approvers):
            raise Refusal(f"Only {who(plan.approvers)} can sign this, and you are not among them.")

    async def require_party(self, card: Card, user: str) -> None:
        """Rejecting and editing are for the requester and the approvers."""
        plan, roles = card.plan, self._gate.roles(0)
        await roles.require_member(user)
        if user != plan.requester and not await roles.holds_each(user, plan.approvers):
            raise Refusal(
                f"Only {plan.facts['name']}{' or ' + who(plan.approvers) if plan.approvers else ''} can decide this."
            )

    async def approve(self, id: str, seal: str, user: str) -> None:
        clicked = self._db.clock()
        await self.require_signer(await self.open_card(id, seal), user)
        await self._db.write(lambda tx: plans.sign(tx, self._unheld(tx, id, seal), user, clicked))

    async def reject(self, id: str, user: str, reason: str) -> None:
        await self.require_party(await self._db.read(plans.card, id), user)

        def apply(tx: Tx) -> None:
            # A rejection outweighs approvals and edits that came while its reason was being typed.
            card = plans.card(tx, id)
            if not any(each.state in ("pending", "approved") for each in card.actions):
                raise Refusal(f"It is too late to reject {id}: it is {card.outcome}.")
            plans.cut_short(tx, card, "rejected", self._db.redactor.mask(reason.strip()), user)

        await self._db.write(apply)

    async def edit(self, id: str, seal: str, user: str, edited: Sequence[Json], why: str = "") -> None:
        """New arguments for each action. They pass the gate again, on the requester's authority."""
        gate, card = self._gate, await self.open_card(id, seal)
        await self.require_party(card, user)
        plan, policy, roles = card.plan, gate.policy, gate.roles()
        asker = await gate.asker(plan.requester, plan.channel, roles)
        drafts = []
        for action, args in zip(card.actions, edited, strict=True):
            draft = gate.validate(
                policy, asker.place, Call(action.call, action.tool, to_json(args).decode(), action.undoes)
            )
            changed = [name for name in draft.tool.identifiers() if draft.args.get(name) != action.args.get(name)]
            if changed and (draft.tool.requires or action.undoes):
                raise Refusal(
                    f"{changed[0]} cannot be edited, as this call rests on an earlier one about it. Reject it and ask again."
                )
            draft.facts["sources"] = [
                each
                for each in action.facts.get("sources", [])
                if args.get(each["name"]) == action.args.get(each["name"])
                or str(each["value"]) in to_json(args.get(each["name"])).decode()
            ]
            if (was := action.facts.get("was", action.args)) != draft.args:
                draft.facts["was"] = was
            drafts.append(draft)
        if [draft.args for draft in drafts] == [action.args for action in card.actions]:
            raise Refusal("Nothing was changed.")
        await gate.gather(policy, roles, asker, plan.run, drafts)
        decision = await gate.authorise(policy, roles, asker, drafts, id)
        route = await gate.route(
            roles, decision, plan.requester, asker.place, [*plan.editors, user], plan.facts["private"]
        )

        def apply(tx: Tx) -> None:
            current = self._still_open(tx, id, seal)
            needs = ledger.admit(tx, policy, asker, drafts, id)
            if needs.signoff == "auto":  # Someone must still say yes to what an edit made.
                needs = replace(needs, signoff="confirm", why=["it was edited"])
            shared = plans.shared_in(current.plan)
            said = current.plan.facts | {"edited_because": self._db.redactor.mask(why.strip())}
            plans.revise(
                tx,
                Card(replace(current.plan, facts=said), current.actions),
                drafts,
                needs,
                policy,
                user,
                shared or route,
            )

        await self._db.write(apply)

    async def share(self, id: str, seal: str, user: str) -> None:
        """The requester agrees that the card goes to `approvals.channel`."""
        card, channel = await self.open_card(id, seal), self._gate.policy.access.approvals.channel
        if user != card.plan.requester:
            raise Refusal(f"Only {card.plan.facts['name']} can agree to share this.")

        def apply(tx: Tx) -> None:
            if (plan := self._still_open(tx, id, seal).plan).route != ASK or not channel:
                raise Refusal("This card is shared already, or approvals.channel is no longer set.")
            plans.note(tx, "plan.shared", tx.change(plan, route=channel), None, user, channel=channel)

        await self._db.write(apply)

    async def require_glass(self, card: Card, user: str) -> None:
        await self._gate.roles(0).require_on_call(user)
        if not all(each.facts["glass"] for each in card.actions):
            raise Refusal("This tool does not allow breaking the glass.")

    async def break_glass(self, id: str, seal: str, user: str, reason: str) -> None:
        await self.require_glass(await self.open_card(id, seal), user)
        if not (reason := self._db.redactor.mask(reason.strip())):
            raise Refusal("Breaking the glass needs a reason.")

        def apply(tx: Tx) -> None:
            card = self._unheld(tx, id, seal)
            plan = tx.change(
                card.plan, glass={"by": user, "reason": reason, "at": tx.now, "due": tx.now + REVIEW_WITHIN}
            )
            plans.note(
                tx,
                "glass.broken",
                plan,
                {"reason": reason},
                user,
                seal=seal,
                missing=SIGNATURES[plan.signoff] - len(plan.signatures),
            )
            plans.approve(tx, Card(plan, card.actions))

        await self._db.write(apply)

    async def review(self, id: str, user: str) -> None:
        plan, roles = await self._db.read(Reader.get, Plan, id), self._gate.roles(0)
        if not plan.glass or user in (plan.glass["by"], plan.requester):
            raise Refusal("You had a hand in this, so someone else has to review it.")
        if not (await roles.holds_each(user, plan.approvers) or await roles.on_call(user)):
            raise Refusal(f"Only {who(plan.approvers)} or on-call can review this.")

        def apply(tx: Tx) -> None:
            plan = tx.get(Plan, id)
            if not plan.glass or "reviewer" in plan.glass:
                raise Refusal("This has been reviewed already.")
            plan = tx.change(
                plan,
                glass=plan.glass | {"reviewer": user, "reviewed": tx.now},
                due=None if plan.state == "settled" else plan.due,
            )
            plans.note(tx, "glass.reviewed", plan, None, user)

        await self._db.write(apply)

    async def settle(self, id: str, happened: bool, user: str) -> None:
        plan = await self._db.read(lambda db: db.get(Plan, db.get(Action, id).plan))
        roles = self._gate.roles(0)
        person = await roles.require_member(user)
        if user not in owners(plan) and not await roles.on_call(user):
            raise Refusal("Only someone who signed this, or on-call, can settle it.")
        await self._db.write(writes.settle, id, happened, user, person.name)

    async def again(self, id: str, user: str) -> None:
        """Ask anew, in the clicker's name, for whatever a settled card did not do."""
        card = await self._db.read(plans.card, id)
        if not (left := remaining(card)):
            raise Refusal(f"There is nothing to request again: {id} is {card.outcome}.")
        calls = [(each.tool, each.args, each.undoes) for each in left]
        await self._follow_up(card, user, "again", f"Request {id} again: {card.plan.facts['asked']}", calls)

    async def undo(self, id: str, user: str) -> None:
        """Ask for the reverse of what a card did, last step first. That gets its own card."""
        card, done = await self._db.read(lambda db: (card := plans.card(db, id), undoable(db, card)))
        if not done:
            raise Refusal(f"There is nothing to undo: {id} has no undo, or one has been asked for already.")
        calls = [(each.undo["tool"], each.undo["args"], each.id) for each in reversed(done) if each.undo]
        await self._follow_up(card, user, "undo", f"Undo {id}", calls)

    async def _follow_up(
        self, card: Card, user: str, origin: Origin, text: str, calls: Sequence[tuple[str, Json, str | None]]
    ) -> None:
        plan, roles = card.plan, self._gate.roles()
        await roles.require_member(user)
        # Its copy in the approvals channel is no way into a private one.
        if plan.route and user != plan.requester and not await roles.sees(user, plan.channel):
            raise Refusal(f"This was asked in a private conversation. Only {plan.facts['name']} can follow it up.")
        chosen = [
            Call(f"call{index:05}", tool, to_json(args).decode(), undoes)
            for index, (tool, args, undoes) in enumerate(calls)
        ]

        def apply(tx: Tx) -> None:
            run = Run("", plan.channel, plan.thread, "", user, origin, tx.now)
            holds.require_free(tx, run, (call.tool for call in chosen))
            if followed(tx, plan, origin):
                raise Refusal(f"That has been asked for already. See the card after {plan.id}.")
            run = runs.start(
                tx,
                origin,
                plan.channel,
                plan.thread,
                f"{origin}:{plan.id}:{tx.seq}",
                user,
                text,
                chosen,
                follows=plan.id,
            )
            current = tx.get(Plan, plan.id)
            plans.note(
                tx,
                "plan.followed",
                tx.change(current, facts=current.facts | {origin: run.id}),
                None,
                user,
                origin=origin,
                by=run.id,
            )

        await self._db.write(apply)

    async def sweep(self) -> None:
        """Act on every deadline that has come."""
        for id in await self._db.read(plans.due):
            plan, people = await self._db.read(Reader.get, Plan, id), []
            if plan.state == "pending" and plan.approvers and self._db.clock() < plan.deadline:
                try:
                    people = await self._to_page(plan, self._gate.roles())
                except Unreachable:
                    continue
                except Refusal as why:  # Such as a user group that has been deleted.
                    log.warning("Nobody was told of %s: %s", id, why)
            await self._db.write(self._tick, id, people)

    async def _to_page(self, plan: Plan, roles: Roles) -> list[str]:
        if plan.route == ASK:
            return []
        among = await roles.readers(await roles.place(plan.route or plan.channel))
        without = {plan.requester, *plan.editors, *(each["by"] for each in plan.signatures)}
        return await roles.eligible(plan.approvers, PAGED, without, among)

    def _tick(self, tx: Tx, id: str, people: list[str]) -> None:
        plan = plans.lapse(tx, id, self._gate.policy).plan
        if plan.due is None or plan.due > tx.now:
            return
        if plan.state == "pending":
            reminder = plan.deadline - self._gate.policy.access.approvals.expires / 3
            last = plan.nudges > 0 or tx.now >= reminder
            plan = tx.change(plan, nudges=plan.nudges + 1, due=plan.deadline if last else reminder)
            if people:
                plans.note(tx, "plan.nudged", plan, people=people, reminder=last)
            return
        if plan.state == "settled":
            plans.note(tx, "glass.overdue", plan)
        tx.change(plan, due=None)


def owners(plan: Plan) -> list[str]:
    """Who answers for a write whose outcome is unknown, beside on-call."""
    signers = [each["by"] for each in plan.signatures] + ([plan.glass["by"]] if plan.glass else [])
    return signers or [plan.requester]


def remaining(card: Card) -> list[Action]:
    """The actions that a person could ask for again. After a rejection they have to say so in words."""
    states = {each.state for each in card.actions}
    if card.plan.state != "settled" or states & {"unknown", "rejected"} or card.plan.facts.get("erased"):
        return []
    return [each for each in card.actions if each.state != "succeeded"]


def undoable(db: Reader, card: Card) -> list[Action]:
    if card.plan.state != "settled":
        return []
    return [
        each
        for each in card.actions
        if each.state == "succeeded" and each.undo and each.facts["undoable"] and not ledger.undone(db, each)
    ]


def followed(db: Reader, plan: Plan, origin: str) -> bool:
    """Whether the last Undo or Request again of a card is still open, or (for the latter) has led to a card."""
    if not (id := db.get(Plan, plan.id).facts.get(origin)):
        return False
    return db.get(Run, id).state in runs.LIVE or (origin == "again" and bool(ledger.of_run(db, id)))
