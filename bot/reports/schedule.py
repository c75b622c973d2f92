"""When digests fall due, and which period each covers. The journal says where the last one ended."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from apscheduler.triggers.combining import OrTrigger
from apscheduler.triggers.cron import CronTrigger

from approvals.settings import Digest

DAYS = ("sun", "mon", "tue", "wed", "thu", "fri", "sat")
CATCH_UP = 4  # After a longer absence, the oldest of these digests covers all the rest.


def _weekdays(field: str) -> str:
    """A crontab's weekdays by name. APScheduler counts from Monday, where crontab counts from Sunday."""
    days = set()
    for part in field.split(","):
        span, _, step = part.partition("/")
        ends = [0, 6] if span == "*" else [DAYS.index(each) if each in DAYS else int(each) for each in span.split("-")]
        first, last = ends[0], 7 if step and len(ends) == 1 else ends[-1]
        days |= {DAYS[day % 7] for day in range(first, last + 7 * (last < first) + 1, int(step or 1))}
    return ",".join(sorted(days))


def times(digest: Digest, after: float) -> Iterator[datetime]:
    """Every time that a schedule names, from `after` on."""
    minute, hour, day, month, weekday = digest.schedule.split()
    zone = ZoneInfo(digest.timezone)

    def cron(day: str, weekday: str) -> CronTrigger:
        return CronTrigger(
            minute=minute, hour=hour, day=day, month=month, day_of_week=_weekdays(weekday), timezone=zone
        )

    # In a crontab, a day of the month beside a weekday means either.
    trigger = cron(day, weekday) if "*" in (day[0], weekday[0]) else OrTrigger([cron(day, "*"), cron("*", weekday)])
    while moment := trigger.get_next_fire_time(None, datetime.fromtimestamp(after, zone)):
        yield moment
        after = max(after, moment.timestamp()) + 60


def cut(moment: datetime) -> float:
    """Where the period of a digest due at `moment` ends. A morning's digest covers whole days, up to midnight."""
    return (moment.replace(hour=0, minute=0, fold=0) if moment.hour < 12 else moment).timestamp()


def first_period_starts(digest: Digest, now: float) -> float:
    for days in (1, 8, 32, 367):
        past = None
        for moment in times(digest, now - timedelta(days).total_seconds()):
            if moment.timestamp() > now:
                break
            past = moment
        if past:
            return cut(past)
    return now


def due(digest: Digest, since: float, now: float) -> tuple[list[float], float]:
    """The ends of the periods that have closed after `since`, and when to look again."""
    ends: dict[float, None] = {}
    for moment in times(digest, since):
        if moment.timestamp() > now:
            return list(ends)[-CATCH_UP:], moment.timestamp()
        if cut(moment) > since:
            ends[cut(moment)] = None
    return list(ends)[-CATCH_UP:], float("inf")
