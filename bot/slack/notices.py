"""Messages that go elsewhere than the thread: DMs to approvers, and alerts to the audit channel."""

from approvals import plans
from bot.slack import cards, inert
from bot.slack.blocks import Message, Scene, bold, listing, person, rich, when
from memory import journal


def messages(scene: Scene, seq: str) -> list[Message]:
    entry, audit = journal.entry(scene.db, int(seq)), scene.config.digest.channel
    if entry.kind == "config.refused":
        text = "The new configuration was refused. Foureyes is still using the last good one."
        problems = listing(inert.disarm(inert.clip(entry.payload.get("problems", ""), 3000)))
        return [Message(f"notice:{seq}", audit, "", text, rich([bold(f"⚠️ {text}")], problems))] if audit else []
    card = plans.card(scene.db, entry.subject)
    plan, where = card.plan, scene.card_link(card.plan.id, card.plan.thread, shared=bool(card.plan.route))
    if entry.kind == "glass.overdue":
        text = "A break-glass has gone a day without review"
        place = (audit, "") if audit else (plan.channel, plan.thread)
        return [Message(f"notice:{seq}", *place, text, rich([bold(f"🚨 {text}: "), where]))]
    if plan.state != "pending":
        return []
    lead = "Still waiting for your signature" if entry.facts["reminder"] else "Your signature is needed"
    blocks = rich(
        [bold(f"{lead}: "), cards.title(card)],
        ["Asked by ", person(plan.requester), " · expires ", when(plan.deadline), " · ", where],
    )
    return [
        Message(f"notice:{seq}:{user}", user, "", f"{lead}: {cards.title(card)}", blocks)
        for user in entry.facts["people"]
    ]
