import pytest

from bot.demo.model import call
from tests.stage import ANA, ASKER, BEN, BYSTANDER, CAT, GUEST, LOBBY, OPS, SRE, STATUS
from tests.test_cli import on

REFUND = ("refund_order", "order_id=ORD-1", "amount=300")


async def check(stage, *words):
    return await on(stage, "policy", "check", *words, "--json")


async def test_it_needs_no_secret_and_says_that_slack_was_not_asked(stage):
    stage.env = {"SLACK_API_URL": stage.slack.api_url}
    stage.config["rules"].append({"name": "idle", "tool": "rollback", "require": "single"})
    ran = await check(stage)
    assert ran.code == 0
    assert "Rule idle is dead" in ran.found("warning")[0]
    assert "SLACK_BOT_TOKEN is not set" in ran.found("skipped")[0]
    assert not (stage.folder / "foureyes.db").exists()


async def test_a_fault_in_the_file_is_named_with_its_line(stage):
    stage.config["rules"][0]["when"] = "args.amont > 5"
    ran = await on(stage, "policy", "check")
    assert ran.code == 1 and "rules[0].when: There is no args.amont. Did you mean amount?" in ran.out


async def test_a_quorum_that_only_slack_knows_to_be_short_is_a_fault(stage):
    assert (await check(stage)).code == 0
    stage.slack.groups[SRE].members = {ANA, GUEST}
    ran = await check(stage)
    assert ran.code == 1 and "needs 2 of sre, but only 1 can sign" in ran.found("fault")[0]


@pytest.mark.parametrize("method", ["auth.test", "usergroups.users.list"])
async def test_slack_being_down_is_said_and_is_no_verdict(stage, method):
    stage.slack.fail(method, 503, None)
    ran = await check(stage)
    assert ran.code == 0 and "503" in ran.found("skipped")[0]


async def test_a_decision_counts_the_running_total_and_runs_and_records_nothing(stage):
    assert (await check(stage, *REFUND)).json["decision"]["signoff"] == "single"
    await stage.propose(call("refund_order", order_id="ORD-1", amount=250))
    await stage.rest()
    before = stage.sql("SELECT seq FROM head"), len(stage.service.requests)
    ran = await check(stage, *REFUND, "--as", "ana@example.com")
    assert (ran.code, ran.json["decision"]["signoff"], ran.json["rules"]) == (0, "dual", {"large-refund": True})
    assert ran.json["totals"] == {"amount of refund_order in 24h": 550}
    assert "Now: Ben, Cat." in ran.found("ok")
    assert (stage.sql("SELECT seq FROM head"), len(stage.service.requests)) == before


@pytest.mark.parametrize(
    ("words", "fault"),
    [
        ((*REFUND, "--channel", LOBBY), "not a tool of this channel"),
        (("refund_order", "order_id=1", "amount=lots"), "amount: 'lots' is not of type 'number'"),
        (("get_customer", "customer=1", "--channel", OPS), "too open"),
        ((*REFUND, "--as", GUEST), "a guest"),
        (("rollback", "service=web", "--as", BYSTANDER), "Bystander is not among them"),
        (("rollback", "service=web", "--as", ANA), "This needs 2 from sre, but 1 could sign"),
        (("scale", "service=web", "replicas=0"), "deny: it is refused. Why: rule keep-one."),
        (("credit", "customer=1", "amount=1"), "broken cannot be evaluated"),
        (("send_message", f"recipient={LOBBY}", "text=hi"), "not an allowed recipient"),
    ],
)
async def test_a_call_that_would_be_refused_says_where(stage, words, fault):
    stage.slack.groups[SRE].members = {ANA, BEN}
    stage.tools["rollback"]["requesters"] = ["sre"]
    stage.config["rules"] += [
        {"name": "keep-one", "tool": "scale", "when": "args.replicas < 1", "require": "deny"},
        {"name": "broken", "tool": "credit", "when": "args.customer > 5", "require": "dual"},
    ]
    ran = await check(stage, *words)
    assert ran.code == 1 and fault in ran.found("fault")[0]


async def test_a_freeze_is_part_of_the_answer(stage):
    await on(stage, "freeze", "--reason", "audit")
    assert "frozen by pat: audit" in (await check(stage, *REFUND)).found("fault")[0]


async def test_who_asks_and_where_changes_the_answer(stage):
    message = ("send_message", f"recipient={STATUS}", "text=hi")
    assert (await check(stage, *message, "--as", ASKER)).json["decision"]["signoff"] == "confirm"
    assert (await check(stage, *message)).json["decision"]["signoff"] == "single"
    assert "goes to C0APPROVALS" in (await check(stage, *REFUND, "--as", CAT, "--channel", "dm")).found("ok")[-1]


async def test_without_slack_it_does_not_guess_who_is_in_a_group(stage):
    del stage.env["SLACK_BOT_TOKEN"]
    stage.tools["rollback"]["requesters"] = ["sre"]
    ran = await check(stage, "rollback", "service=web", "--as", ANA)
    assert (ran.code, ran.json["decision"]["signoff"]) == (0, "dual")
    assert f"Only Slack knows whether {ANA} is among them." in ran.found("skipped")


@pytest.mark.parametrize(
    ("words", "said"),
    [(("--as", ANA), "Name its tool too"), ((*REFUND, "--as", "ana"), "not a user id"), (("nope",), "no tool nope")],
)
async def test_a_question_that_makes_no_sense_is_refused(stage, words, said):
    ran = await check(stage, *words)
    assert ran.code == 1 and said in ran.err
