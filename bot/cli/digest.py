"""`foureyes digest`."""

from typing import Annotated

from cyclopts import Parameter

from approvals.settings import Digest
from bot.cli import local
from bot.cli.terminal import CONFIG, AsJson, ConfigFile, say, say_json
from bot.reports import figures, periods
from bot.slack import telling
from bot.slack.blocks import words
from memory.database import Reader
from memory.schema import Json
from memory.settings import Refusal, suggest

Period = Annotated[
    str, Parameter(help='"last week", a start, or a start and an end: dates, times or 7d. Default: this week so far.')
]
Name = Annotated[str | None, Parameter(help="Which digest's channels and time zone to use: its name, or its channel.")]


async def digest(*period: Period, name: Name = None, config: ConfigFile = CONFIG, json: AsJson = False) -> None:
    setup = local.load(config, need_variables=False)
    known = {each.id.lower(): each for each in setup.config.all_digests}
    if name and name.lower() not in known:
        raise Refusal(f"There is no digest {name}. {suggest(name, known)}")
    chosen: Digest = known[name.lower()] if name else setup.config.digest
    async with local.opened(local.existing(setup.database)) as db:
        since, until = periods.period(" ".join(period), db.clock(), chosen.timezone)
        made = await db.read(
            figures.gather, figures.Scope(since, until, chosen.timezone, chosen.channels), setup.policy
        )
        if json:
            say_json(made)
        else:
            await db.read(_print, made)


def _print(db: Reader, made: Json) -> None:
    if telling.quiet(made):
        return say(telling.one_line(made))
    told = telling.Telling(db, made)
    say((f"Foureyes digest, {telling.period(made)}" + " · Sample data" * made["sample"], "bold"))
    for section in (told.needs(telling.LISTED), told.totals(), *told.detail()):
        say("")
        for line in filter(any, section):
            say(
                *(
                    ("".join(words(span)), "bold" * (isinstance(span, dict) and "bold" in span.get("style", ())))
                    for span in line
                )
            )
    return None
