"""The demo's sample weeks."""

from datetime import datetime

import pytest

from approvals import ledger, plans
from bot.demo.app import Demo
from memory import journal, runs
from tests.test_demo import ENDINGS
from tests.visit import visiting

WEEK = 7 * 86400


def moment(text):
    return datetime.fromisoformat(f"{text}Z").timestamp()


@pytest.fixture
async def visit():
    async with visiting(history=True) as visit:
        yield visit


@pytest.mark.parametrize(
    ("now", "monday"),
    [("2027-01-11T08:59", "2027-01-04"), ("2027-01-11T09:00", "2027-01-11"), ("2027-01-13T12:00", "2027-01-11")],
)
async def test_two_full_weeks_are_labelled_in_order_over_and_not_posted(monkeypatch, now, monday):
    now, monday = moment(now), moment(f"{monday}T00:00")
    monkeypatch.setattr(Demo, "clock", lambda _: now)
    async with visiting(history=True) as visit:
        await visit.rest()
        db = visit.bot.db
        label, *_ = entries = await db.read(journal.entries, journal.BARE)
        assert (label.kind, label.facts) == ("sample.loaded", {"since": monday - 2 * WEEK, "until": now})
        assert (times := [each.at for each in entries]) == sorted(times) and times[-1] <= now
        kinds = [each.kind for each in entries if monday - WEEK <= each.at < monday]
        assert {"plan.rejected", "plan.edited", "plan.expired", "glass.broken", "hold.placed"} <= set(kinds)
        assert [each.kind for each in entries].count("config.loaded") == 1
        assert [each.tool for each in await db.read(ledger.unknown)] == ["restart_service"]
        assert await db.read(runs.live) == []
        assert {each.channel for each in visit.slack.posted.values()} <= {"C0AUDIT"}


async def test_no_suggestion_gets_a_warning_or_a_stricter_rule_from_the_past(visit):
    for suggestion, (signers, _) in ENDINGS.items():
        if signers:
            await visit.propose(suggestion)
            (id,) = await visit.bot.db.read(plans.unsettled)
            card = await visit.bot.db.read(plans.card, id)
            assert (card.plan.signoff == "dual") == (len(signers) == 2), suggestion
            assert not any(each.facts["precedents"] for each in card.actions), suggestion
            await visit.demo.skip()
