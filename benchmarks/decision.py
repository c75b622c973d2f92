"""The time for one decision under many rules that all cover the tool, read through a real database."""

import asyncio
import random
import time
from pathlib import Path
from typing import Annotated

import cyclopts
from cyclopts.types import PositiveInt

from approvals import ledger
from approvals.drafts import Draft
from approvals.policy import Asker
from approvals.roles import Person, Place
from benchmarks import report, workload
from benchmarks.rig import scratch
from benchmarks.workload import ASKERS, REFUND, require
from bot import config
from memory.database import Database
from memory.schema import Action
from memory.transcript import Call

CHANNEL = "C00000001"
ASKER = Asker(Person(ASKERS[0], "Asker", "asker@example.com"), Place(CHANNEL, "ops"), ["finance"])
ENV = {"SHOP_URL": "https://shop.invalid", "SHOP_TOKEN": workload.TOKEN}  # Nothing is sent.
DAYS = 365
ORDERS = 2000
SAMPLES, SECONDS = 2000, 3  # A case ends at whichever comes first.
WARM_UP = 3
WINDOWS = ("1h", "24h", "7d")
# Each is false for the call that is rated, and only after all its terms have been evaluated.
CONDITIONS = (
    "args.amount > {limit}",
    'args.order_id.startsWith("ORD-") && args.amount > {limit}',
    'channel.name == "team-{limit}" || channel.shared',
    '"finance" in requester.roles && requester.email.endsWith("@{limit}.example.com")',
)
UNTARGETED = {key: value for key, value in REFUND.items() if key != "target"}
CASES = (  # The tool, and one rule in how many has a total.
    ("none", REFUND, None),
    ("per order, in a tenth of the rules", REFUND, 10),
    ("per order, in every rule", REFUND, 1),
    ("over the whole tool, in a tenth of the rules", UNTARGETED, 10),
)


def rules_for(count, every):
    """The last rule applies, which shows in the decision. No two are alike, so nothing can be answered from a cache."""

    def condition(number):
        if number == count - 1:
            return 'total("amount", "24h") > 0' if every else "args.amount > 0"
        if every and number % every == 0:
            return f'total("amount", "{WINDOWS[number % len(WINDOWS)]}") > {10**9 + number}'
        return CONDITIONS[number % len(CONDITIONS)].format(limit=1000 + number)

    return [{"name": f"r{n}", "tool": REFUND["name"], "when": condition(n), "require": "dual"} for n in range(count)]


def _draft(tool, chance):
    args = {"order_id": f"ORD-{chance.randrange(ORDERS)}", "amount": chance.randrange(100, 20000) / 100}
    return Draft(Call("call00000", tool.name, ""), tool, args)


def _add_history(tx, tool, size):
    """A year of refunds at an even pace. One in ten was rejected."""
    chance, rows = random.Random(0), []
    for number in range(size):
        draft, at, ran = _draft(tool, chance), tx.now - DAYS * 86400 * (1 - number / size), number % 10 > 0
        rows.append(
            Action(
                f"A-{number}.1.1", f"A-{number}", 1, 1, f"R-{number}", draft.call.id, tool.name, draft.args, "terms",
                chance.randbytes(16).hex(), draft.target, draft.twin, at, {"title": tool.title_for(draft.args)},
                state="succeeded" if ran else "rejected", began=at if ran else None, ended=number if ran else None,
            )
        )  # fmt: skip
    tx.add(*rows)


async def time_decisions(declared, rules, history):
    with scratch() as folder:
        setup = config.load(workload.configure(Path(folder), [CHANNEL], [declared], rules), ENV)
        db, tool = Database(setup.database), setup.policy.tools[declared["name"]]
        await db.write(_add_history, tool, history)
        chance, seconds, stop = random.Random(1), [], time.monotonic() + SECONDS
        while len(seconds) <= WARM_UP or (len(seconds) < WARM_UP + SAMPLES and time.monotonic() < stop):
            draft, began = _draft(tool, chance), time.perf_counter()
            [decision] = await db.read(ledger.rate, setup.policy, ASKER, [draft])
            seconds.append(time.perf_counter() - began)
            require(decision.why == [f"rule {rules[-1]['name']}"], f"The decision was wrong: {decision}")
        await db.close()
    return seconds[WARM_UP:]


def main(
    *,
    rules: PositiveInt = 200,
    history: PositiveInt = 10_000,
    json: Annotated[bool, cyclopts.Parameter(negative=())] = False,
):
    """Time one decision, with and without running totals.

    Parameters
    ----------
    rules
        Rules that cover the tool.
    history
        The tool's earlier actions, over a year. Ten times as many are measured too.
    json
        Print JSON.
    """
    rows = [
        {"running_totals": name, "history": size}
        | report.latencies(asyncio.run(time_decisions(tool, rules_for(rules, every), size)))
        for name, tool, every in CASES
        for size in (history, 10 * history)
    ]
    report.show("One decision", rows, {"rules": rules, "windows": " ".join(WINDOWS), "orders": ORDERS}, json)


if __name__ == "__main__":
    cyclopts.run(main)
