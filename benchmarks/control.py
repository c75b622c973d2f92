"""How soon a takeover or a freeze commits, and a signed write leaves, while many runs are active.

What keeps the harness out of the figures:
- On Linux the bot has one core to itself, and the harness another.
- The model, which times nothing, is a process of its own at a lower priority.
- The harness's garbage collector is off, and a message wakes only the run that it is about.
- Holds are sent at random moments, whether or not earlier ones were answered, so a stall cannot thin out its samples.
What is left is reported as the harness's own lag. It can only have added to the figures.
"""

import asyncio
import gc
import multiprocessing
import os
import random
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from statistics import mean
from types import SimpleNamespace
from typing import Annotated

import cyclopts
import uvloop
from cyclopts.types import PositiveInt

from benchmarks import report, sampling
from benchmarks.rig import PATIENCE, Rig
from benchmarks.workload import ONCALL, TURNS, Model, require

MODEL_SECONDS = 1
RUN_SECONDS = TURNS * MODEL_SECONDS
HOLDS_A_SECOND = 4  # Of each kind.
GLANCE = 0.02
STANDING = "SELECT id FROM holds WHERE lifted IS NULL AND kind = ? AND channel = ?"
ACTIVE = "SELECT count(*) FROM runs WHERE state IN ('running', 'waiting')"
TURNS_TAKEN = "SELECT count(*) FROM journal WHERE kind = 'model.replied'"


def _serve_model(pipe):
    async def serve():
        async with Model(MODEL_SECONDS) as model:
            pipe.send(SimpleNamespace(url=model.url, key=model.key))
            await asyncio.to_thread(multiprocessing.parent_process().join)

    os.nice(5)
    uvloop.run(serve())


@contextmanager
def model_apart():
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    (process := context.Process(target=_serve_model, args=(theirs,))).start()
    try:
        require(ours.poll(PATIENCE), "The model did not start.")
        yield ours.recv(), process.pid
    finally:
        process.kill()
        process.join()


def pin(bot, *harness):
    """Whether the bot could be given a core that the harness does not use."""
    if not hasattr(os, "sched_setaffinity") or len(cores := sorted(os.sched_getaffinity(0))) < 2:
        return False
    for thread in bot.threads():
        os.sched_setaffinity(thread.id, cores[-1:])
    for pid in harness:
        os.sched_setaffinity(pid, cores[:-1])
    return True


class Trial:
    def __init__(self, rig):
        self._rig, self._slack, self._random = rig, rig.slack, random.Random(0)
        self._holds, self._lags, self._active = {"takeover": [], "freeze": []}, [], []
        self._over = False

    async def run(self, busy, taken, frozen):
        """Each argument is a list of channels: one for each standing run, each takeover and each freeze."""
        rig = self._rig
        async with asyncio.TaskGroup() as load:
            for channel in busy:
                load.create_task(self._keep_busy(channel))
            await asyncio.sleep(2 * RUN_SECONDS)
            began, cpu, turns = time.perf_counter(), rig.cpu(), rig.sql(TURNS_TAKEN)
            load.create_task(self._watch())
            async with asyncio.TaskGroup() as probes:
                for probe, channels in ((self._take_over, taken), (self._freeze, frozen)):
                    for channel in channels:
                        probes.create_task(probe(channel, self._random.uniform(0, len(channels) / HOLDS_A_SECOND)))
            ended, cpu, turns = time.perf_counter(), rig.cpu() - cpu, rig.sql(TURNS_TAKEN) - turns
            self._over = True
        await rig.quiet()
        rig.verify()
        writes = [rig.shop.refunds[order][0] - at for order, at in rig.clicks.items() if began <= at <= ended]
        figures = {f"{kind} to its commit": seconds for kind, seconds in self._holds.items()}
        figures |= {"last signature to the write": writes, "(the harness's own lag)": self._lags}
        return [{"from": name} | report.latencies(seconds) for name, seconds in figures.items() if seconds], {
            "mean_active_runs": round(mean(self._active)),
            "model_seconds": MODEL_SECONDS,
            "model_turns_a_second": round(turns / (ended - began)),
            "bot_cpu_percent": round(100 * cpu / (ended - began)),
        }

    async def _keep_busy(self, channel):
        await asyncio.sleep(self._random.uniform(0, RUN_SECONDS))  # Or else the runs would move in step.
        while not self._over:
            await self._rig.approved_run(channel)

    async def _watch(self):
        while not self._over:
            if len(self._lags) % 50 == 0:
                self._active.append(self._rig.sql(ACTIVE))
                self._slack.calls.clear()
            due = time.perf_counter() + GLANCE
            await asyncio.sleep(GLANCE)
            self._lags.append(max(0, time.perf_counter() - due))

    async def _take_over(self, channel, delay):
        """Of one more run, part-way through its reads."""
        await asyncio.sleep(delay)
        _, _, status = await self._rig.ask(channel)
        await asyncio.sleep(self._random.uniform(0, 2 * MODEL_SECONDS))
        await self._hold("takeover", channel, self._slack.click(ONCALL, status, "Take over"), "resume")

    async def _freeze(self, channel, delay):
        """Of an idle channel. It commits as any other freeze does, and the runs being timed keep their writes."""
        await asyncio.sleep(delay)
        command = self._slack.command(ONCALL, channel, f"/foureyes freeze {channel} a drill")
        await self._hold("freeze", channel, command, "unfreeze")

    async def _hold(self, kind, channel, sending, lift):
        sent = time.perf_counter()
        await sending  # Until the acknowledgement, which follows the commit.
        self._holds[kind].append(time.perf_counter() - sent)
        require(id := self._rig.sql(STANDING, kind, channel), f"A {kind} was acknowledged but had not committed.")
        await asyncio.sleep(1)
        await self._slack.command(ONCALL, channel, f"/foureyes {lift} {id}")


async def measure(active, samples, profile):
    sizes = {"C1": active, "C2": samples, "C3": samples}
    channels = [[f"{prefix}{number:07}" for number in range(size)] for prefix, size in sizes.items()]
    with model_apart() as (model, model_pid):
        async with Rig([id for ids in channels for id in ids], model) as rig, sampling.profiled(rig.process, profile):
            pinned = pin(rig.process, model_pid, os.getpid())
            gc.disable()
            rows, conditions = await Trial(rig).run(*channels)
    return rows, conditions | {"bot_on_its_own_core": pinned}


def main(
    *,
    active: PositiveInt = 200,
    samples: PositiveInt = 200,
    profile: Path | None = None,
    json: Annotated[bool, cyclopts.Parameter(negative=())] = False,
):
    """Time takeovers, freezes and signed writes while approved runs go on against a model that takes a second.

    Parameters
    ----------
    active
        Runs kept going at once.
    samples
        Takeovers, and freezes. Every signature given meanwhile is a sample too.
    profile
        Save a py-spy profile of the bot here, and print its top.
    json
        Print JSON.
    """
    if profile and not sampling.py_spy():
        sys.exit("--profile needs py-spy. Install it with `pip install py-spy`.")
    report.show("Control under load", *uvloop.run(measure(active, samples, profile)), json)


if __name__ == "__main__":
    cyclopts.run(main)
