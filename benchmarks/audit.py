"""The rate and peak memory of `foureyes audit verify` and `export`, each run as a person would run it."""

import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import cyclopts
import psutil

from benchmarks import history, report
from benchmarks.rig import ROOT, scratch
from benchmarks.workload import require

COMMANDS = ("verify", "export", "export --format csv", "export --entries")
TINY = 100  # Entries. A command on so few takes as long as starting Python and importing does.


def measure(command, database):
    """Seconds, and the most memory seen in bytes."""
    line = [sys.executable, "-m", "bot", "audit", *command.split(), "--database", database]
    began, peak = time.perf_counter(), 0
    with psutil.Popen(line, cwd=ROOT, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, process.memory_info().rss)
            time.sleep(0.01)
        require(process.returncode == 0, f"{command} failed: {process.stderr.read().decode()}")
    return time.perf_counter() - began, peak


def main(
    *,
    entries: Annotated[tuple[int, ...], cyclopts.Parameter(negative=())] = (100_000, 1_000_000),
    json: Annotated[bool, cyclopts.Parameter(negative=())] = False,
):
    """Time verify and export. The rate leaves out the command's start-up; the seconds include it.

    Parameters
    ----------
    entries
        The journal's length. It can be repeated.
    json
        Print JSON.
    """
    rows = []
    with scratch() as folder:
        tiny = history.build(Path(folder) / "tiny.db", TINY)
        start_up = min(measure("verify", tiny)[0] for _ in range(3))
        for size in entries:
            database = history.build(Path(folder) / f"{size}.db", size)
            for command in COMMANDS:
                seconds, peak = measure(command, database)
                rate = round(size / max(seconds - start_up, 0.01))
                figures = {"seconds": round(seconds, 2), "entries_per_s": rate, "peak_mb": round(peak / 1e6)}
                rows.append({"command": command, "entries": size} | figures)
    report.show("Verify and export", rows, {"start_up_s": round(start_up, 2), "output": "discarded"}, json)


if __name__ == "__main__":
    cyclopts.run(main)
