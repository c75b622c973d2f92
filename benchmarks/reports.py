"""How long the digest, App Home and a run's replay take as the journal grows."""

import random
import time
from pathlib import Path
from statistics import median
from types import SimpleNamespace
from typing import Annotated

import cyclopts
import sqlalchemy as sa
import uvloop

from approvals.gate import Gate
from benchmarks import history, report, workload
from benchmarks.rig import scratch
from bot import config
from bot.cli.local import Offline
from bot.reports import figures, replay
from bot.slack import digest, home
from bot.slack.blocks import Scene
from memory.database import Database
from memory.schema import Run, runs

SLACK = SimpleNamespace(link=lambda *_: "https://slack.invalid")  # Only the database's share is timed.


async def timed(work, times):
    taken = []
    for _ in range(times):
        began = time.perf_counter()
        await work()
        taken.append(time.perf_counter() - began)
    return {"median_ms": round(median(taken) * 1000, 1), "most_ms": round(max(taken) * 1000, 1)}


async def measure(setup, folder, size):
    db = Database(f"sqlite:///{history.build(folder / f'{size}.db', size)}")
    gate, chance, now = Gate(db, setup.policy, Offline(), None), random.Random(0), time.time()
    ids = await db.read(lambda db: db.rows(sa.select(runs.c.id)))

    def digest_of(days):
        def work(reader):
            made = figures.gather(reader, figures.Scope(now - days * 86400, now, "UTC"), setup.policy)
            return digest.view(Scene(reader, SLACK, setup.config), made)

        return lambda: db.study(work)

    async def app_home():
        mine = await home.gather(gate, chance.choice([*history.ASKERS, *history.APPROVERS, history.ONCALL]))
        await db.read(lambda reader: home.view(Scene(reader, SLACK, setup.config), gate, mine))

    def show():
        return db.read(lambda reader: replay.timeline(reader, [reader.get(Run, chance.choice(ids)[0])]))

    works = {
        "digest of a week": (digest_of(7), 5),
        "digest of the whole year": (digest_of(366), 3),
        "App Home": (app_home, 100),
        "runs show": (show, 100),
    }
    rows = [{"what": name, "entries": size} | await timed(*work) for name, work in works.items()]
    await db.close()
    return rows


def main(
    *,
    entries: Annotated[tuple[int, ...], cyclopts.Parameter(negative=())] = (100_000, 1_000_000),
    json: Annotated[bool, cyclopts.Parameter(negative=())] = False,
):
    """Time each report on a year's journal: its queries and its rendering, with no Slack and no start-up.

    Parameters
    ----------
    entries
        The journal's length. It can be repeated.
    json
        Print JSON.
    """
    with scratch() as folder:
        setup = config.load(workload.configure(Path(folder), history.CHANNELS, history.TOOLS), history.ENV)
        rows = [row for size in entries for row in uvloop.run(measure(setup, Path(folder), size))]
    report.show("Reports", rows, {}, json)


if __name__ == "__main__":
    cyclopts.run(main)
