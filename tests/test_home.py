"""App Home shows each person their own."""

from bot.demo.model import call
from tests.stage import ANA, APPROVALS, ASKER, BEN, BYSTANDER, CAT, GUEST, LOBBY, ONCALL, OPS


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


async def test_an_unknown_outcome_and_a_break_glass_can_be_dealt_with_from_it(stage):
    stage.service.next("rollback", "drop")
    asked, card = await stage.propose(call("rollback", service="api"))
    await stage.fill(ONCALL, card, "Break glass", {"Reason": "Down"})
    await stage.receipt(asked)
    assert "Mark reviewed" not in (await home(stage, ONCALL)).buttons
    await stage.slack.click(ASKER, await home(stage, ASKER), "It happened")
    assert "Only someone who signed" in (await stage.slack.until(lambda: stage.slack.modal(ASKER))).plain
    for user, label in ((ONCALL, "It happened"), (ANA, "Mark reviewed")):
        await stage.slack.click(user, await home(stage, user), label)
        await stage.slack.until(lambda: label not in stage.slack.home(user).buttons)  # noqa: B023
    await stage.rest()
    assert "Succeeded" in card.plain and "Reviewed by @Ana" in card.plain


async def test_details_and_a_runs_id_give_its_timeline_to_those_who_can_read_its_thread(stage):
    _, card = await stage.propose(call("scale", service="hush", replicas=2), channel=stage.slack.dm(ASKER))
    await stage.slack.click(ASKER, card, "Share")
    [shared] = await stage.slack.until(lambda: stage.slack.messages(APPROVALS))
    for user, message, expected in ((ASKER, card, "Turn 1: the model"), (ANA, shared, "that you are not in")):
        await stage.slack.click(user, await stage.dialog(user, message, "Details"), "Timeline")
        await stage.slack.until(lambda: expected in stage.slack.modal(user).plain)  # noqa: B023
        stage.slack.close_modal(user)
    [(run, plan)] = stage.sql("SELECT run, id FROM plans")
    assert "that you are not in" in await stage.whispered(ANA, stage.slack.command(ANA, OPS, f"/foureyes {run}"))
    await stage.slack.command(ASKER, OPS, f"/foureyes show {plan.lower()}")
    assert "@Asker asked" in (await stage.slack.until(lambda: stage.slack.modal(ASKER))).plain


async def test_home_works_after_the_glass_is_broken_on_a_card_that_was_never_shared(stage):
    _, card = await stage.propose(call("rollback", service="api"), user=ONCALL, channel=stage.slack.dm(ONCALL))
    await stage.fill(ONCALL, card, "Break glass", {"Reason": "Down"})
    await stage.shows(card, "Succeeded")
    await stage.propose(call("scale", service="web", replicas=2))
    assert "Scale web to 2" in (await home(stage, ANA)).plain


async def test_home_works_when_the_bot_has_left_a_private_channel_that_has_a_takeover(stage):
    stage.slack.add_channel("C0ROOM", "room", [ASKER, ONCALL], private=True)
    stage.config["channels"]["C0ROOM"] = stage.config["channels"][OPS]
    await stage.receipt(asked := await stage.ask(channel="C0ROOM"))
    await stage.ask(text="takeover", user=ONCALL, thread=asked, channel="C0ROOM")
    await stage.said(asked, "Taken over")
    await stage.rest()
    stage.slack.channels["C0ROOM"].members.remove(stage.slack.bot_user)
    await stage.skip(3600)
    await stage.propose(call("scale", service="web", replicas=2))
    assert "Scale web to 2" in (await home(stage, ANA)).plain
