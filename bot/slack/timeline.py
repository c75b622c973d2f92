"""A timeline in Slack: a dialog for some runs, and the lines of a card's history.

The value of Earlier and Later is "<first run's id> <page>", with " thread" after it when the dialog also holds the later
runs of that thread. `turned` reads it. Who may see a run is for the caller to check, at every turn of the page.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace

from bot.reports import replay, wording
from bot.reports.steps import Step, steps
from bot.slack import arguments
from bot.slack.blocks import (
    Line,
    Part,
    bold,
    button,
    buttons,
    code,
    count,
    footnote,
    listing,
    modal,
    person,
    quote,
    rich,
    safe,
    when,
)
from memory.database import Reader
from memory.journal import Entry
from memory.runs import in_thread
from memory.schema import Json, Run
from memory.window import condense

EARLIER, LATER = "timeline_page", "timeline_page later"
STEPS = 40  # On a page. Each takes up to two of a dialog's 100 blocks.
BYTES = 100_000  # Of a dialog's 250 kB.
USES = 5
CLIP = 500
WITHHELD = "withheld, as sensitive data was read"


def view(db: Reader, runs: Sequence[str], page: int = 0) -> Json:
    """Pages count from 0, and -1 is the last."""
    told = replay.timeline(db, [db.get(Run, id) for id in runs])
    if not told:
        return modal("Timeline", rich(["Nothing has run in this thread."]))
    pages = _pages(_without_held_answers(told), several=len(runs) > 1)
    page = len(pages) - 1 if page < 0 else min(page, len(pages) - 1)

    def turn(label: str, act: str, to: int) -> Json | None:
        return button(label, act, f"{runs[0]} {to}{' thread' * (len(runs) > 1)}") if 0 <= to < len(pages) else None

    end = footnote(
        f"Page {page + 1} of {len(pages)}" * (len(pages) > 1),
        count(len(told), "step"),
        f"In full: foureyes runs show {runs[0] if len(runs) == 1 else 'ID'}",
    )
    turning = buttons(turn("Earlier", EARLIER, page - 1), turn("Later", LATER, page + 1))
    return modal("Timeline" if len(runs) > 1 else f"Run {runs[0]}", [*pages[page], *turning, end])


def turned(db: Reader, value: str) -> tuple[list[str], int]:
    """The runs and the page that a button asks for."""
    id, page, *thread = value.split()
    first = db.get(Run, id)
    others = in_thread(db, first.channel, first.thread) if thread else []
    return [id, *(run.id for run in others if run.created >= first.created and run.id != id)], int(page)


def lines(entries: Sequence[Entry]) -> list[Line]:
    """One line a step, with no result's data."""
    return [
        [*_headline(step), f": {safe(said, 160)}" if (said := _said(step)) else ""]
        for step in steps(entries)
        if step.kind not in ("plan.delivered", "plan.nudged")
    ]


def _without_held_answers(told: Sequence[Step]) -> list[Step]:
    """In shadow mode, the model's words are not for the channel until a person has confirmed them."""
    held = {step.run for step in told if step.facts.get("cause") == "shadow"}
    held -= {step.run for step in told if step.kind == "run.finished"}
    return [replace(step, said="", notes={}) if step.turn and step.run in held else step for step in told]


def _pages(told: Sequence[Step], several: bool) -> list[list[Json]]:
    pages: list[list[Json]] = []
    room = held = 0
    for step in told:
        blocks = rich(_headline(step, day=step.kind == "run.started"), *_body(step))
        facts = [f"{label} {value}" for label, value in wording.particulars(step)]
        if facts := [f"run {step.run}"] * (several and step.kind == "run.started") + facts:
            blocks.append(footnote(safe(" · ".join(facts), 600)))
        if (size := len(json.dumps(blocks))) > room or held == STEPS:
            pages.append([])
            room, held = BYTES, 0
        pages[-1] += blocks
        room, held = room - size, held + 1
    return pages


def _headline(step: Step, day: bool = False) -> Line:
    who = f"Turn {step.turn}: the model" if step.turn else person(step.actor)
    return [
        when(step.at, day),
        " ",
        who,
        f" {safe(wording.deed(step), 200)}",
        *[" · ", bold(step.outcome)] * bool(step.outcome),
    ]


def _said(step: Step) -> str:
    if step.erased:
        return f"({wording.ERASED})"
    return "" if step.private and not step.actor else step.said


def _body(step: Step) -> Iterator[Part]:
    if step.turn and _said(step) and not step.erased:
        yield ["AI-written, unverified:"]
    yield quote(safe(_said(step), CLIP))
    if step.private:
        yield [f"({WITHHELD})"] if step.uses or step.turn else None
        return
    for use in (uses := wording.spelt_out(step))[:USES]:
        version = f" (version {use.version})" * bool(use.version)
        yield [code(safe(use.tool)), f"{version} {arguments.brief(wording.arguments(use), 300)}"]
        yield from ([bold(f"{label}: "), arguments.brief(text)] for label, text in wording.differences(use)[:USES])
    if len(uses) > USES:
        yield [f"… and {len(uses) - USES} more"]
    for name, note in step.notes.items():
        yield [bold(f"{wording.NOTES[name]}: "), safe(wording.pretty(note), CLIP)]
    if step.result is not None:
        yield listing(arguments.brief(condense(step.result, CLIP)[0], CLIP))
