"""Keeps Slack in step with stored state.

The journal says which messages are out of date. Each is rendered from the latest state when its turn comes, so
updates merge. A bookmark trails the oldest entry not yet shown, and a restart carries on from there.
"""

import asyncio
import logging
import time
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import IntEnum

import sqlalchemy as sa
from pydantic_core import to_json

from approvals import holds, plans
from bot.config import Config
from bot.slack import cards, digest, handover, inert, notices, replies, uploads
from bot.slack.api import POST, QUIET, Limit, Slack, SlackError, label, limit_of
from bot.slack.blocks import Message, Scene, Upload, words
from memory.database import Database, Reader, Tx, Unavailable
from memory.journal import Entry
from memory.schema import Json, Posted
from memory.schema import posted as posted_rows

log = logging.getLogger(__name__)
Render = Callable[[Scene, str], list[Message]]
AT_ONCE = 16
MERGE = 0.15  # Seconds that a signed card waits, so that a quick write's steps make one update.
LONGEST_BACK_OFF = 15
SKEW = 300  # How far Slack's clock may be behind ours.
REMEMBERED = 5000
GONE = ("message_not_found", "edit_window_closed", "cant_update_message")
_FORGET = posted_rows.delete().where(posted_rows.c.id == sa.bindparam("this"))
UNREADABLE = ("invalid_blocks", "msg_blocks_too_long", "msg_too_long")


class Priority(IntEnum):
    HOLD, CARD, OUTCOME, ANSWER, PROGRESS = range(5)


@dataclass
class Stale:
    """Something whose messages are out of date."""

    render: Render
    id: str
    lane: str  # One at a time in a lane, so that a run's messages keep their order.
    priority: Priority
    seq: int
    at: float
    not_before: float = 0
    limit: Limit | None = None  # What it was last found to be waiting for.
    failures: int = 0
    unsure: bool = False  # An earlier attempt to post may have got through.


class Later(Exception):
    """Its turn has not come."""


class Allowance:
    """A token bucket, which keeps progress from using up the calls that cards need."""

    def __init__(self, per_second: float, burst: float) -> None:
        self._rate, self._burst, self._left, self._at = per_second, burst, burst, time.monotonic()

    def take(self) -> bool:
        now = time.monotonic()
        self._left, self._at = min(self._burst, self._left + (now - self._at) * self._rate), now
        self._left -= (taken := self._left >= 1)
        return taken


class Outbox:
    def __init__(self, db: Database, slack: Slack, config: Config, replaying_to: int) -> None:
        self._db, self._slack, self._replaying_to = db, slack, replaying_to
        self.config = config
        self._stale: dict[tuple[Render, str], Stale] = {}
        self._sending: dict[str, tuple[Stale, asyncio.Task[None]]] = {}
        self._posting: set[Limit] = set()
        self._shown: OrderedDict[str, float] = OrderedDict()  # A hash for each message; a time for each run's progress.
        self._allowances: dict[Limit, Allowance] = {}
        self._wake = asyncio.Event()

    @property
    def oldest(self) -> int | None:
        """The first journal entry that Slack does not show yet."""
        return min(
            (each.seq for each in (*self._stale.values(), *(stale for stale, _ in self._sending.values()))),
            default=None,
        )

    async def notice(self, entry: Entry) -> None:
        def mark(render: Render, id: str, priority: Priority, delay: float = 0) -> None:
            lane = id if render in (handover.messages, notices.messages, digest.messages) else entry.run
            unsure = entry.seq <= self._replaying_to
            self._keep(Stale(render, id, lane, priority, entry.seq, entry.at, time.monotonic() + delay, unsure=unsure))

        family, _, event = entry.kind.partition(".")
        if family == "hold":
            mark(handover.messages, entry.subject, Priority.HOLD)
        elif entry.kind in ("digest.made", "digest.reviewed"):
            mark(digest.messages, entry.subject if event == "reviewed" else str(entry.seq), Priority.ANSWER)
        elif entry.kind in ("plan.nudged", "glass.overdue", "config.refused"):
            mark(notices.messages, str(entry.seq), Priority.OUTCOME)
        elif family in ("plan", "action", "glass") and event != "delivered":
            deciding = event in ("proposed", "edited", "shared", "signed", "remarked")
            passing = event in ("signed", "approved", "began", "ended")
            mark(cards.messages, entry.subject, Priority.CARD if deciding else Priority.OUTCOME, MERGE * passing)
        if entry.kind in ("run.paused", "run.continued") or entry.facts.get("was") == "paused":
            mark(replies.pauses, entry.run, Priority.ANSWER)
        # What ends a run also removes its status, unless a post of that has yet to be looked for.
        over = entry.kind in replies.ENDINGS or entry.kind == "run.paused"
        if over and (status := self._stale.get((replies.status, entry.run))) and not status.unsure:
            del self._stale[replies.status, entry.run]
        if (
            entry.kind in replies.ENDINGS
            or entry.kind in ("action.late", "action.settled")
            or entry.facts.get("after_stop")
        ):
            mark(replies.reply, entry.run, Priority.ANSWER)
        if entry.kind in ("run.started", "run.continued", "model.replied", "call.returned"):
            mark(replies.status, entry.run, Priority.PROGRESS)
        for id in entry.facts.get("undoes", ()):  # An undo that ends without running gives the Undo button back.
            mark(cards.messages, id, Priority.OUTCOME)
        if family == "action" or entry.kind == "plan.settled":
            for id in await self._db.read(holds.over_run, entry.run):
                mark(handover.messages, id, Priority.HOLD)

    def _keep(self, stale: Stale) -> None:
        if known := self._stale.get((stale.render, stale.id)):
            first, second = sorted((known, stale), key=lambda each: each.seq)
            first.priority, first.unsure = min(first.priority, second.priority), first.unsure or second.unsure
            if not first.failures:
                first.not_before = min(first.not_before, second.not_before)
            stale = first
        self._stale[stale.render, stale.id] = stale
        self._wake.set()

    async def run(self) -> None:
        try:
            while True:
                self._wake.clear()
                alarm = asyncio.get_running_loop().call_later(self._dispatch(), self._wake.set)
                await self._wake.wait()
                alarm.cancel()
        finally:
            for task in (tasks := [task for _, task in self._sending.values()]):
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    def _dispatch(self) -> float:
        """Start what can be started, most urgent first. Returns how soon more could be."""
        now, soonest, claimed = time.monotonic(), 60.0, set(self._posting)
        for stale in sorted(self._stale.values(), key=lambda each: (each.priority, each.seq)):
            wait = max(stale.not_before - now, self._slack.wait_for(stale.limit) if stale.limit else 0)
            if stale.priority is Priority.PROGRESS:
                wait = max(wait, self._shown.get(stale.id, -1e9) + self.config.slack.progress_every - now)
            if wait > 0:
                soonest = min(soonest, wait)
            elif stale.lane not in self._sending and stale.limit not in claimed and len(self._sending) < AT_ONCE:
                claimed |= {stale.limit} if stale.limit else set()
                del self._stale[stale.render, stale.id]
                self._sending[stale.lane] = stale, asyncio.create_task(self._refresh(stale))
        return soonest

    async def _refresh(self, stale: Stale) -> None:
        try:
            for message in await self._db.read(lambda db: stale.render(Scene(db, self._slack, self.config), stale.id)):
                await self._show(stale, message)
        except Later:
            self._keep(stale)
        except (SlackError, Unavailable) as trouble:
            log.warning("A message about %s is delayed: %s", stale.id, trouble)
            if not (stale.limit and self._slack.wait_for(stale.limit)):
                stale.not_before = time.monotonic() + min(LONGEST_BACK_OFF, 0.25 * 2**stale.failures)
                stale.failures = min(10, stale.failures + 1)
            self._keep(stale)
        except Exception:
            log.exception("A message about %s could not be made", stale.id)
        # Not reached on cancellation, so that the bookmark still counts this as unsent.
        del self._sending[stale.lane]
        self._wake.set()

    async def _show(self, stale: Stale, message: Message, look: bool = True) -> None:
        content = hash(to_json((message.text, message.blocks)))
        if self._shown.get(message.id) == content and not stale.unsure:
            return
        posted = await self._db.read(Reader.find, Posted, message.id)
        if message.under:
            if not (parent := await self._db.read(Reader.find, Posted, message.under)):
                return
            message = replace(message, thread=parent.ts)
        try:
            posted = posted or (await self._find(stale, message) if look else None)
            if message.upload:
                await self._upload(stale, message, message.upload, posted)
            elif message.blocks:
                await self._send(stale, message, posted)
            elif posted:
                stale.limit = limit_of("chat.delete")
                await self._slack.call("chat.delete", channel=posted.channel, ts=posted.ts)
        except SlackError as error:
            if error.passing:
                raise
            if error.error in UNREADABLE and message.otherwise:
                for other in message.otherwise:
                    await self._show(stale, other)
            elif posted and message.blocks and error.error in GONE and stale.priority is not Priority.PROGRESS:
                await self._db.insist(_forget, posted)  # Its buttons may be the only way to settle something.
                await self._show(stale, message, look=False)
            elif message.blocks or message.upload:
                log.error("%s cannot be delivered: %s", message.id, error)
                await self._db.insist(_undeliverable, message, error.error)
        self._remember(message.id, content)

    async def _find(self, stale: Stale, message: Message) -> Posted | None:
        if not stale.unsure or message.upload:
            return None
        stale.limit, channel = None, await self._slack.conversation(message.channel)
        ts = await self._slack.find(channel, message.thread, message.id, stale.at - SKEW)
        return await self._db.insist(self._posted, message, channel, ts) if ts else None

    async def _send(self, stale: Stale, message: Message, posted: Posted | None) -> None:
        channel = posted.channel if posted else await self._slack.conversation(message.channel)
        stale.limit = limit = limit_of("chat.update" if posted else POST, channel)
        if limit in self._posting or self._slack.wait_for(limit):
            raise Later
        if stale.priority is Priority.PROGRESS:
            self._remember(stale.id, time.monotonic())
            if not self._allowances.setdefault(limit, Allowance(1 / 3, 10) if posted else Allowance(1 / 2, 5)).take():
                raise Later
        if posted:
            await self._call("chat.update", message, channel=channel, ts=posted.ts, parse="none")
            return
        self._posting.add(limit)  # Posts to one channel go one at a time, which keeps them in order of priority.
        try:
            reply = await self._call(
                POST, message, channel=channel, thread_ts=message.thread or None, metadata=label(message.id), **QUIET
            )
        except SlackError as error:
            stale.unsure |= error.unsure
            raise
        finally:
            self._posting.remove(limit)
        await self._db.insist(self._posted, message, channel, reply["ts"])

    async def _upload(self, stale: Stale, message: Message, upload: Upload, posted: Posted | None) -> None:
        if posted:
            return
        where, unsure = (self._slack, message.channel, message.thread, upload.name), stale.unsure
        stale.limit, stale.unsure = None, True
        if not (unsure and await uploads.shared(*where, stale.at - SKEW)):
            await uploads.share(*where, await self._db.study(upload.content))
        await self._db.insist(self._posted, message, message.channel, "")

    async def _call(self, method: str, message: Message, **where: object) -> Json:
        try:
            return await self._slack.call(method, text=inert.escape(message.text), blocks=message.blocks, **where)
        except SlackError as error:
            if error.error not in UNREADABLE or message.otherwise:
                raise
        # Without its buttons a card cannot be signed, but people still learn what happened.
        log.error("Slack would not take the layout of %s, so it goes as plain text", message.id)
        text = inert.clip(inert.escape("".join(words(message.blocks))), 3900)
        return await self._slack.call(method, text=text, blocks=[], **where)

    def _posted(self, tx: Tx, message: Message, channel: str, ts: str) -> Posted:
        tx.add(posted := Posted(message.id, channel, ts))
        if message.delivers:
            plans.deliver(tx, message.delivers, float(ts), self.config.approvals)
        return posted

    def _remember(self, key: str, value: float) -> None:
        self._shown[key] = value
        self._shown.move_to_end(key)
        if len(self._shown) > REMEMBERED:
            self._shown.popitem(last=False)


def _forget(tx: Tx, posted: Posted) -> None:
    tx.execute(_FORGET, {"this": posted.id})


def _undeliverable(tx: Tx, message: Message, error: str) -> None:
    tx.record("message.undeliverable", message=message.id, channel=message.channel, error=error)
    if (
        message.delivers
        and (card := plans.card(tx, message.delivers)).plan.delivered is None
        and card.plan.state == "pending"
    ):
        plans.cut_short(
            tx,
            card,
            "cancelled",
            f"Its card could not be posted for the signers ({error}). Is Foureyes in that channel?",
        )
