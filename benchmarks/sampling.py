"""Where a bot's time goes, by py-spy."""

import asyncio
import shutil
import signal
import sys
from collections import Counter
from contextlib import asynccontextmanager
from pathlib import Path

from benchmarks.rig import PATIENCE

TOP = 30


def py_spy():
    return shutil.which("py-spy", path=Path(sys.executable).parent) or shutil.which("py-spy")


@asynccontextmanager
async def profiled(process, path):
    """Save collapsed stacks, which speedscope and flamegraph.pl read, and print the top. Without a path, do nothing."""
    if not path:
        yield
        return
    options = ("--format", "raw", "--rate", "200", "--nolineno", "--nonblocking", "--output", path)
    spy = await asyncio.create_subprocess_exec(
        py_spy(), "record", "--pid", str(process.pid), *options, stdout=asyncio.subprocess.DEVNULL
    )
    try:
        yield
    finally:
        if spy.returncode is None:
            spy.send_signal(signal.SIGINT)
        await asyncio.wait_for(spy.wait(), PATIENCE)
    if spy.returncode:
        print("py-spy could not take a profile. It must be allowed to attach to a process.", file=sys.stderr)
    else:
        _summarise(path)


def _summarise(path):
    own, within = Counter(), Counter()
    for line in path.read_text(errors="replace").split("\n"):
        stack, _, samples = line.rpartition(" ")
        if not samples.isdecimal():  # Without pausing the process, py-spy now and then reads a torn name.
            continue
        frames = stack.split(";")
        own[frames[-1]] += int(samples)
        within.update(dict.fromkeys(frames, int(samples)))
    for title, counts in (("In the function itself", own), ("With what it calls", within)):
        print(f"{title}, of {own.total()} samples:", file=sys.stderr)
        for frame, samples in counts.most_common(TOP):
            print(f"{samples / own.total():7.1%}  {frame}", file=sys.stderr)
