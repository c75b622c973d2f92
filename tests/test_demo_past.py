"""The demo's sample weeks."""

from datetime import datetime
from pathlib import Path

import pytest
from playwright.async_api import expect

from approvals import ledger, plans, proof
from bot.demo.app import Demo
from memory import journal, runs
from tests.browser import opened, pane, press
from tests.test_demo import ENDINGS, SCALE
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
        assert (await db.read(proof.verify)).fault is None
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


async def test_in_a_browser_last_weeks_digest_is_read_downloaded_and_reviewed(visit):
    async with opened(visit.demo.url) as tab:
        await tab.get_by_role("radio", name="Amara").check()
        await tab.get_by_role("button", name="#audit").click()
        channel, thread = pane(tab, "Channel"), pane(tab, "Thread")
        for words in ("Sample data", "Outcome unknown: 1", "Break-glass to review: 1"):
            await expect(channel).to_contain_text(words)
        await expect(channel.get_by_role("img", name="bar chart").locator("rect")).to_have_count(14)
        await channel.get_by_role("button", name="replies").click()
        for words in ("The customer chose a replacement.", "rule large-credit", "@Bo signed", "Let create_ticket run"):
            await expect(thread).to_contain_text(words)
        async with tab.expect_download() as started:
            await thread.get_by_role("link", name=".csv").click()
        assert "rollback_deploy" in Path(await (await started.value).path()).read_text("utf-8")
        await press(channel, "Mark reviewed")
        await expect(channel).to_contain_text("Reviewed by @Amara")


async def test_in_a_browser_home_leads_to_a_waiting_card_and_the_command_shows_this_week(visit):
    await visit.propose(SCALE)
    await visit.rest()
    async with opened(visit.demo.url) as tab:
        await press(tab, "Home")
        home = pane(tab, "Home")
        await home.get_by_role("link", name="R-").last.click()
        await expect(tab.get_by_role("status")).to_contain_text("sample weeks")
        await tab.get_by_role("radio", name="Amara").check()
        await home.get_by_role("link", name="A-").first.click()
        await expect(pane(tab, "Thread")).to_contain_text("Scale search to 6 replicas")
        await press(tab, "More…")
        await tab.get_by_role("menuitem", name="/foureyes digest").click()
        await expect(tab.get_by_role("dialog", name="Digest")).to_contain_text("Sample data")
