import asyncio
import io
import signal

import pytest

from bot.cli import calls, following
from memory.window import RESULT_CHARACTERS
from tests.service import TOKEN
from tests.stage import ANA, ASKER, BEN, LOBBY, OPS, STATUS
from tests.test_cli import on
from tools.spec import Tool

REFUND = ("tools", "call", "refund_order", "order_id=1042", "amount=40")


class Heard(io.StringIO):
    """Stderr that a test can wait on."""

    def __init__(self):
        super().__init__()
        self._more = asyncio.Event()

    def write(self, text):
        self._more.set()
        return super().write(text)

    async def until(self, text):
        while text not in self.getvalue():
            self._more.clear()
            await asyncio.wait_for(self._more.wait(), 10)


@pytest.fixture(autouse=True)
def quick_looks(monkeypatch):
    monkeypatch.setattr(following, "POLL", 0.005)


async def card_in(stage, channel=OPS):
    return await stage.slack.until(
        lambda: next((m for m in stage.slack.messages(channel) if "Details" in m.buttons), None)
    )


async def proposed(stage, *words):
    """Start a command, and wait for its card."""
    await stage.start()
    command = asyncio.create_task(on(stage, *words, err=(err := Heard())))
    await err.until("Ctrl-C withdraws it")
    return command, await card_in(stage), err


async def test_list_shows_arguments_sign_off_and_channels_without_any_secret(stage):
    stage.env = {}
    [row] = [line.split() for line in (await on(stage, "tools", "list")).out.splitlines() if "refund_order" in line]
    assert row == ["refund_order", "order_id", "amount", "[note]", "medium", "single*", OPS, "dm"]
    listed = (await on(stage, "tools", "list", "--channel", LOBBY, "--json")).json
    assert [each["name"] for each in listed] == ["get_customer", "get_logs", "get_order", "get_service"]
    assert "Did you mean C0OPS?" in (await on(stage, "tools", "list", "--channel", "C0OPZ")).err


async def test_a_read_needs_no_slack_model_or_bot_and_is_on_record(stage):
    stage.config["rules"].append(
        {"name": "sre", "tool": "scale", "when": '"sre" in requester.roles', "require": "dual"}
    )
    for name in ("SLACK_BOT_TOKEN", "SLACK_APP_TOKEN", "OPENAI_API_KEY"):
        del stage.env[name]
    ran = await on(stage, "tools", "call", "get_order", "order_id=007")
    assert (ran.code, ran.json, ran.err) == (0, {"id": "007", "total": 1000, "refunded": 0}, "")
    assert stage.journal("run.started") == [("cli:pat", {"channel": "", "origin": "cli"})]
    assert stage.slack.calls == stage.slack.errors == stage.model.requests == []


async def test_a_read_beside_a_running_bot_is_made_once_and_never_reaches_slack(stage):
    await stage.start()
    assert (await on(stage, "tools", "call", "get_customer", "customer=1")).json["address"] == "1 Secret Lane"
    await stage.rest()
    assert (stage.service.count("customer"), stage.slack.posted) == (1, {})


async def test_a_large_result_is_printed_whole(stage):
    stage.service.logs = [f"line {number}" for number in range(RESULT_CHARACTERS)]
    assert (await on(stage, "tools", "call", "get_logs")).json == stage.service.logs


async def test_what_a_tool_says_is_masked_and_never_markup_or_an_escape(stage):
    said = f"[/bold] [red]:smile: \x1b[2J \x9b2J {TOKEN}"
    stage.tools["get_logs"]["error_when"] = "has(body.error)"
    stage.service.next("logs", [said], [said], {"error": said})
    runs = [await on(stage, "tools", "call", "get_logs", *flags) for flags in ((), ("--json",), ())]
    assert [ran.code for ran in runs] == [0, 0, 1]
    for printed in (ran.out + ran.err for ran in runs):
        assert "[/bold] [red]:smile:" in printed and "[masked]" in printed
        assert not {"\x1b", "\x9b"} & set(printed)


@pytest.mark.parametrize(
    ("schema", "text", "sent"),
    [
        ({"type": "string"}, "007", '"007"'),
        ({"type": "string"}, "a=b", '"a=b"'),
        ({"type": "string", "enum": ["1"]}, "2", '"2"'),
        ({"type": ["string", "null"]}, "5", '"5"'),
        ({"type": "integer"}, "-5", "-5"),
        ({"type": "integer"}, "five", '"five"'),
        ({"type": "boolean"}, "True", "true"),
        ({"type": "array"}, '["a", 1]', '["a", 1]'),
        ({"enum": [1, 2]}, "2", "2"),
        ({"$ref": "#/$defs/size"}, "2.5", "2.5"),
    ],
)
def test_a_pair_takes_the_type_that_the_tool_declares(schema, text, sent):
    parameters = {"properties": {"x": schema}, "$defs": {"size": {"type": "number"}}}
    tool = Tool(name="t", description="T", risk_level="low", adapter="none", parameters=parameters)
    assert calls.typed_call(tool, (f"x={text}",), '{"y": 1}').arguments == f'{{"y": 1, "x": {sent}}}'


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("get_ordr", "Did you mean get_order?"),
        ("get_order", "'order_id' is a required property"),
        ("get_order 1042", "1042 is not key=value. get_order takes: order_id."),
        ("get_order order_id=1 ordr=1", "ordr is not an argument"),
        ('get_order order_id=1 --args={"order_id":"2"}', "order_id is given twice"),
        ("get_order --args=[1]", "one JSON object"),
        ("get_order --args={", "one JSON object"),
        ("get_order order_id=\udcff", "not Unicode"),
        ("get_logs limit=many", "limit: 'many' is not of type 'integer'"),
        ("get_logs --channel=C0STATUS", "not under `channels`"),
        ("get_logs --channel=dm", "no direct message"),
        ("get_logs --channel=C0OPS", "Start `foureyes run`"),
        ("rollback service=web", "Start `foureyes run`"),
        ("transfer_to_human reason=x", "nothing to call from here"),
    ],
)
async def test_a_call_that_cannot_be_made_is_one_message_and_sends_nothing(stage, words, said):
    ran = await on(stage, "tools", "call", *words.split())
    assert (ran.code, ran.out, ran.err.count("\n")) == (1, "", 1) and said in ran.err
    assert stage.service.requests == []


async def test_a_write_goes_to_the_only_channel_that_has_it_or_else_asks(stage):
    stage.config["channels"][LOBBY]["tools"].append("refund_order")
    stage.config["channels"][OPS]["tools"].remove("credit")
    assert f"--channel: {OPS}, {LOBBY}" in (await on(stage, *REFUND)).err
    assert "No channel has credit" in (await on(stage, "tools", "call", "credit")).err


async def test_a_read_that_needs_sign_off_asks_for_a_channel(stage):
    stage.tools["get_logs"]["signoff"] = "single"
    assert "Give --channel" in (await on(stage, "tools", "call", "get_logs")).err
    assert stage.service.requests == []


async def test_with_a_channel_its_rights_apply(stage):
    await stage.start()
    assert (await on(stage, "tools", "call", "get_order", "order_id=1", "--channel", LOBBY)).json["id"] == "1"
    assert "too open" in (await on(stage, "tools", "call", "get_customer", "customer=1", "--channel", LOBBY)).err
    assert "not a tool of this channel" in (await on(stage, *REFUND, "--channel", LOBBY)).err


async def test_a_write_waits_for_its_signatures_and_prints_its_result(stage):
    command, card, err = await proposed(stage, "tools", "call", "rollback", "service=web", "rationale=Errors are up")
    assert "pat (command line)" in card.plain and "Errors are up" in card.plain
    await stage.sign(card, ANA)
    await err.until("and has 1")
    assert "needs 2 of sre" in err.getvalue() and stage.service.effects == []
    await stage.sign(card, BEN)
    ran = await command
    assert (ran.code, ran.json) == (0, {"id": "rollback-1"})


async def test_a_rejected_write_fails_with_who_and_why(stage):
    command, card, _ = await proposed(stage, *REFUND, "--json")
    await stage.fill(ANA, card, "Reject", {"Reason": "Wrong order"})
    ran = await command
    assert (ran.code, ran.json["outcome"], ran.json["summary"]) == (1, "rejected", f"By {ANA}: Wrong order")


async def test_an_expired_write_fails(stage):
    command, _, _ = await proposed(stage, *REFUND)
    await stage.skip(1000)
    ran = await command
    assert ran.code == 1 and "not signed in time" in ran.err


async def test_an_unknown_outcome_is_not_a_success(stage):
    stage.service.next("refund", "drop")
    command, card, _ = await proposed(stage, *REFUND)
    await stage.sign(card, ANA)
    ran = await command
    assert ran.code == 1 and "outcome unknown" in ran.err


async def test_a_waiting_write_outlives_a_restart_of_the_bot(stage):
    command, card, err = await proposed(stage, *REFUND)
    await stage.crash()
    await err.until("The bot has stopped")
    await stage.start()
    await stage.sign(card, ANA)
    assert (await command).code == 0


async def test_a_write_whose_card_no_approver_could_see_is_refused(stage):
    stage.slack.add_channel(OPS, "ops", [ASKER, stage.slack.bot_user], private=True)
    await stage.start()
    ran = await on(stage, *REFUND)
    assert ran.code == 1 and "approvers cannot see" in ran.err
    assert stage.sql("SELECT state FROM actions") == []


async def test_a_message_from_the_command_line_needs_an_approver(stage):
    command, card, _ = await proposed(stage, "tools", "call", "send_message", f"recipient={STATUS}", "text=All clear")
    await stage.sign(card, ANA)
    assert (await command).code == 0
    assert [message.text for message in stage.slack.messages(STATUS)] == ["All clear"]


async def test_ctrl_c_withdraws_the_card(stage):
    await stage.start()
    process = await stage._foureyes(*REFUND, stderr=asyncio.subprocess.PIPE)
    await process.stderr.readuntil(b"Ctrl-C withdraws it")
    process.send_signal(signal.SIGINT)
    _, said = await process.communicate()
    assert process.returncode == 130 and b"changed nothing" in said and b"Traceback" not in said
    await stage.rest()
    assert (await card_in(stage)).buttons.count("Reject") == 0
    assert stage.sql("SELECT state FROM actions") == [("cancelled",)]


async def test_ctrl_c_after_the_write_has_left_says_that_it_is_too_late(stage):
    pause = stage.service.pause("refund")
    command, card, err = await proposed(stage, *REFUND)
    await stage.sign(card, ANA)
    await pause.reached.wait()
    command.cancel()
    await asyncio.wait([command])
    assert "Too late to withdraw" in err.getvalue()
