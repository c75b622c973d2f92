"""A channel can start with less autonomy than the default."""

from bot.demo.model import Turn, call
from tests.stage import ANA, ASKER, BEN, LOBBY, ONCALL, OPS, SRE

READ = call("get_order", order_id="ORD-1")


async def dm(stage, user):
    return (await stage.slack.until(lambda: stage.slack.messages(stage.slack.dm(user))))[-1]


def in_channel(stage):
    return "\n".join(each.plain for each in stage.slack.messages(OPS))


async def test_in_shadow_mode_a_person_confirms_the_answer_before_it_is_posted(stage):
    stage.config["channels"][OPS]["autonomy"] = "Shadow"
    asked = await stage.ask(READ, "It has shipped.", text="where is ORD-1")
    anas, bens = await dm(stage, ANA), await dm(stage, BEN)
    await stage.restart()
    await stage.rest()
    assert "where is ORD-1" in anas.plain and "It has shipped." in anas.plain
    assert "waiting for a person" in in_channel(stage) and "shipped" not in in_channel(stage)
    stage.slack.groups[SRE].members.remove(BEN)
    assert "Only this channel's approvers" in await stage.refused(BEN, bens, "Post it")
    await stage.slack.click(ANA, anas, "Post it")
    answer = await stage.receipt(asked)
    await stage.rest()
    assert stage.slack.replies(asked) == [answer] and "It has shipped." in answer.plain
    assert "Posted · @Ana" in bens.plain and bens.buttons == []


async def test_a_dropped_or_taken_over_answer_never_reaches_the_channel(stage):
    stage.config["channels"][OPS]["autonomy"] = "shadow"
    asked = await stage.ask("Wrong answer.")
    await stage.slack.click(ANA, await dm(stage, ANA), "Drop it")
    await stage.said(asked, "Stopped by @Ana")
    await stage.ask("Wrong again.", thread=asked)
    await stage.until_recorded("run.paused", 2)
    await stage.ask(text="takeover", user=ONCALL, thread=asked)
    handover = await stage.said(asked, "Taken over")
    await stage.rest()
    assert "Wrong" not in in_channel(stage) and "Wrong" not in str(stage.model.requests[-1])
    assert "Wrong" not in (await stage.dialog(ASKER, handover, "Timeline")).plain


async def test_in_suggest_mode_every_call_is_confirmed_reads_too(stage):
    stage.config["channels"][OPS]["autonomy"] = "suggest"
    stage.tools["open_ticket"]["signoff"] = "auto"
    asked = await stage.ask(
        READ, call("open_ticket", title="x"), call("refund_order", order_id="ORD-1", amount=4), "Done."
    )
    for index, (signer, calls_so_far) in enumerate(((ASKER, 0), (ASKER, 1), (ANA, 3))):
        card = await stage.card(asked, index)
        assert len(stage.service.requests) == calls_so_far
        await stage.sign(card, signer)
    await stage.receipt(asked)
    assert [each["ok"] for each in stage.told()] == [True] * 3
    elsewhere = await stage.ask(READ, "Read.", channel=LOBBY)
    await stage.receipt(elsewhere)
    assert stage.cards(elsewhere) == []


async def test_in_shadow_mode_a_plea_for_a_handover_carries_no_unconfirmed_words(stage):
    stage.config["channels"][OPS]["autonomy"] = "shadow"
    asked = await stage.ask(call("transfer_to_human", reason="It has shipped."))
    await stage.said(asked, "asks on-call")
    assert "shipped" not in stage.shown(OPS)


async def test_in_shadow_mode_a_pause_carries_no_unconfirmed_words(stage):
    stage.config["channels"][OPS]["autonomy"] = "shadow"
    stage.config["limits"] = {"turns": 1}
    asked = await stage.ask(Turn("It has shipped.", [call("get_logs")]), "Done.")
    await stage.said(asked, "Paused")
    assert "shipped" not in stage.shown(OPS)


async def test_a_confirmed_question_can_be_answered_without_a_mention(stage):
    stage.config["channels"][OPS]["autonomy"] = "shadow"
    asked = await stage.ask("Which order?")
    await stage.slack.click(ANA, await dm(stage, ANA), "Post it")
    await stage.receipt(asked)
    await stage.slack.say(ASKER, OPS, "ORD-1", thread=asked.ts)
    await stage.ask(text="help", user=BEN, thread=asked)  # Heard after it, so there is something to wait for.
    await stage.until_recorded("run.paused", 2)
    await stage.rest()
    assert [actor for actor, _ in stage.journal("run.started")].count(ASKER) == 2
