"""What a check found, as lines for a person or as JSON."""

import sys
from collections.abc import Awaitable
from dataclasses import asdict, dataclass
from typing import Any, Literal

from bot.cli.terminal import say, say_json
from bot.slack.blocks import count
from memory.settings import Refusal

Level = Literal["ok", "note", "skipped", "warning", "fault"]
STYLES: dict[Level, str] = {"ok": "green", "note": "dim", "skipped": "dim", "warning": "yellow", "fault": "bold red"}


@dataclass(frozen=True, slots=True)
class Finding:
    area: str
    level: Level
    text: str


class Section:
    def __init__(self, area: str) -> None:
        self.area = area
        self.findings: list[Finding] = []

    def add(self, level: Level, *texts: str) -> None:
        self.findings += [Finding(self.area, level, text) for text in texts]

    async def check(self, work: Awaitable[str]) -> bool:
        """Note what `work` says, or its refusal as a fault. Nothing that it raises ends the other checks."""
        try:
            self.add("ok", await work)
            return True
        except Refusal as why:
            self.add("fault", str(why))
        except Exception as error:
            self.add("fault", f"This check broke off: {type(error).__name__}: {error}")
        return False


class Report:
    def __init__(self, *areas: str) -> None:
        """Sections are printed in the order of `areas`, and then of their first use."""
        self._sections = {area: Section(area) for area in areas}
        self.facts: dict[str, Any] = {}  # For the JSON form alone.

    def __getitem__(self, area: str) -> Section:
        return self._sections.setdefault(area, Section(area))

    def finish(self, as_json: bool) -> None:
        """Print it, and exit with 1 if it holds a fault."""
        findings = [each for section in self._sections.values() for each in section.findings]
        levels = [each.level for each in findings]
        if as_json:
            say_json({"ok": "fault" not in levels, **self.facts, "findings": list(map(asdict, findings))})
        else:
            for section in filter(lambda it: it.findings, self._sections.values()):
                say((section.area, "bold"))
                for each in section.findings:
                    say((f"  {each.level:<9}", STYLES[each.level]), " ".join(each.text.splitlines()))
            tally = [count(levels.count("fault"), "fault"), count(levels.count("warning"), "warning")]
            tally += [f"{levels.count('skipped')} skipped"] * ("skipped" in levels)
            say((f"\n{', '.join(tally)}.", "bold"))
        if "fault" in levels:
            sys.exit(1)
