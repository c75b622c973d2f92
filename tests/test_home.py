"""App Home shows each person their own."""

from bot.demo.model import call
from tests.stage import ANA, ASKER, BEN, BYSTANDER, CAT, GUEST, LOBBY, ONCALL, OPS


async def home(stage, user):
    before = sum(method == "views.publish" for method, _ in stage.slack.calls)
    await stage.slack.open_home(user)
    await stage.slack.until(lambda: sum(method == "views.publish" for method, _ in stage.slack.calls) > before)
    return stage.slack.home(user)


async def waiting(stage, user):
    return (await home(stage, user)).plain.partition("Holds")[0].partition("Outcome unknown")[0]


async def test_a_card_waits_only_for_those_who_can_still_sign_it_and_can_see_it(stage):
    stage.slack.add_channel("C0ROOM", "room", [ASKER, CAT], private=True)
    stage.config["channels"]["C0ROOM"] = stage.config["channels"][OPS]
    _, card = await stage.propose(call("rollback", service="api"))
    await stage.propose(call("open_ticket", title="x"))
    await stage.propose(call("scale", service="hush", replicas=2), channel="C0ROOM")
    await stage.sign(card, ANA)
    await stage.rest()
    titles = ("Roll back api", "Open ticket", "Scale hush")
    expected = {ASKER: [0, 1, 0], ANA: [0, 0, 0], BEN: [1, 0, 0], CAT: [1, 0, 1], BYSTANDER: [0, 0, 0]}
    for user, shown in expected.items():
        text = await waiting(stage, user)
        assert [title in text for title in titles] == shown
    assert card.ts.replace(".", "") in str(stage.slack.home(BEN).blocks)
    await stage.sign(card, CAT)
    await stage.rest()
    await stage.slack.click(BEN, stage.slack.home(BEN), "Refresh")
    await stage.slack.until(lambda: "No card needs your signature" in stage.slack.home(BEN).plain)


async def test_it_lists_my_runs_holds_unknown_outcomes_and_what_i_may_ask_for(stage):
    stage.tools["rollback"]["requesters"] = "sre"
    stage.config["channels"][LOBBY]["requesters"] = "sre"
    stage.service.next("refund", "drop")
    asked, card = await stage.propose(call("refund_order", order_id="ORD-1", amount=40), text="refund <!here> it")
    await stage.sign(card, ANA)
    await stage.receipt(asked)
    await stage.slack.command(ONCALL, OPS, "/foureyes freeze scale")
    mine, anas, others = [(await home(stage, user)).plain for user in (ASKER, ANA, BYSTANDER)]
    assert "refund <!here> it · done" in mine and "refund <!here>" not in anas
    assert "Outcome unknown\n• Refund $40.00" in anas and "Outcome unknown" not in others
    assert "Frozen: scale everywhere by @Oncall" in others
    assert "rollback" in anas and "#lobby" in anas
    assert "refund_order" in mine and "rollback" not in mine and "#lobby" not in mine
    guests = (await home(stage, GUEST)).plain
    assert "a guest" in guests and "Frozen" not in guests
