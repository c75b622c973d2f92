"""A replay as one HTML file, which loads nothing and runs nothing."""

from base64 import b64encode
from hashlib import sha256
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from bot.reports import wording
from bot.reports.replay import Replay
from bot.slack import inert
from bot.slack.blocks import count

TONES = {
    "good": ("succeeded", "plan.signed", "glass.reviewed"),
    "bad": ("failed", "refused", "rejected", "plan.rejected", "attempt.refused", "run.declined", "glass.broken"),
    "warn": (
        "unknown", "cut short", "expired", "stale", "cancelled", "stopped", "paused", "plan.expired", "plan.stale",
        "plan.cancelled", "plan.edited", "run.stopped", "run.paused", "run.handed_off", "hold.placed", "glass.overdue",
    ),
}  # fmt: skip


def _shown(value: Any) -> Any:
    """Every value passes here before it is escaped. URLs are broken because PDF readers would make links of them."""
    return value if isinstance(value, Markup) else inert.disarm(inert.reveal(str(value)))


def _tone(word: str) -> str:
    return next((tone for tone, words in TONES.items() if word in words), "plain")


_FILES = PackageLoader("bot.reports", "templates")
_PAGES = Environment(
    loader=_FILES, autoescape=True, finalize=_shown, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
)


def page(replay: Replay, zone: str, now: float) -> str:
    style = _FILES.get_source(_PAGES, "replay.css")[0]
    return _PAGES.get_template("replay.html").render(
        replay=replay,
        zone=zone,
        now=now,
        style=Markup(style),
        style_digest=b64encode(sha256(style.encode()).digest()).decode(),
        words=wording,
        count=count,
        tone=_tone,
    )
