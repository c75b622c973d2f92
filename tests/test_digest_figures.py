"""The digest reads tables. Here its figures are set against a count made from the journal's entries alone."""

import json
import sqlite3
from collections import Counter
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks import history, workload
from bot import config
from bot.reports import figures
from memory.database import Reader

DAYS = 28
ENDED = {
    "run.finished": "answered",
    "run.stopped": "stopped",
    "run.declined": "declined",
    "run.handed_off": "handed off",
}


def retrace(connection):
    """(channel, time, outcome) of each request, (channel, time, outcome) of each change, and (channel, time) of each write."""
    requests, cards, fates, began = {}, {}, {}, []
    entries = "SELECT at, kind, run, subject, facts, body FROM journal LEFT JOIN payloads USING (seq) ORDER BY seq"
    for at, kind, run, plan, text, body in connection.execute(entries):
        facts = json.loads(text)
        if kind == "run.started":
            requests[run] = [facts["channel"], at, "still open"]
        elif kind in ENDED:
            requests[run][2] = ENDED[kind]
        elif kind in ("plan.proposed", "plan.edited"):
            ids = [f"{plan}.{facts['revision']}.{n + 1}" for n in range(len(facts["tools"]))]
            cards[plan] = requests[run][0], cards[plan][1] if plan in cards else at, ids
        elif kind in ("plan.rejected", "plan.expired", "plan.cancelled", "plan.stale"):
            behind = kind == "plan.stale" and "position" in json.loads(body)
            fates |= {id: "cancelled" if behind and n else kind[5:] for n, id in enumerate(facts["actions"])}
        elif kind == "action.began":
            began.append((requests[run][0], at))
        elif kind in ("action.ended", "action.settled", "action.late"):
            fates[facts["action"]] = facts["outcome"]
    changes = [(channel, at, fates.get(id, "still open")) for channel, at, ids in cards.values() for id in ids]
    return list(requests.values()), changes, began


@pytest.fixture(scope="module")
def past(tmp_path_factory):
    folder = tmp_path_factory.mktemp("past")
    policy = config.load(workload.configure(folder, history.CHANNELS, history.TOOLS), history.ENV).policy
    with closing(sqlite3.connect(history.build(folder / "past.db", 8000, days=DAYS, seed=3))) as connection:
        [(end,)] = connection.execute("SELECT max(at) FROM journal")
        yield Reader(connection, end), policy, retrace(connection)


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(
    cuts=st.lists(st.integers(0, DAYS * 24), min_size=3, max_size=3, unique=True).map(sorted),
    channels=st.lists(st.sampled_from(history.CHANNELS), unique=True, max_size=3),
    zone=st.sampled_from(["UTC", "Europe/Berlin", "Asia/Kathmandu", "America/St_Johns"]),
)
def test_the_figures_add_up_and_match_an_independent_count(past, cuts, channels, zone):
    db, policy, (requests, changes, began) = past
    first, middle, last = (db.now + 1 - (DAYS * 24 - hour) * 3600 for hour in cuts)
    whole, *halves = (
        figures.gather(db, figures.Scope(*period, zone, channels), policy)
        for period in ((first, last), (first, middle), (middle, last))
    )

    def within(found):
        return [each for each in found if first <= each[1] < last and (not channels or each[0] in channels)]

    for name, found in (("requests", requests), ("changes", changes)):
        assert whole["now"][name] == Counter(outcome for _, _, outcome in within(found))
        assert whole["now"][name] == Counter(halves[0]["now"][name]) + Counter(halves[1]["now"][name])
    assert sum(whole["chart"]["requests"]) == len(within(requests))
    assert sum(whole["chart"]["changes"]) == whole["now"]["changes"].get("succeeded", 0)
    assert len(set(whole["chart"]["labels"])) == len(whole["chart"]["labels"]) <= 20
    executions = whole["executions"]
    assert executions["signed"] + executions["auto"] + executions["glass"] == len(within(began))
    assert executions["unsigned"] == []


def test_the_history_behind_that_count_has_every_outcome(past):
    assert {"succeeded", "failed", "rejected", "expired", "stale", "cancelled"} <= {each[2] for each in past[2][1]}
