"""People, groups and channels as Slack knows them. Each caller says how old an answer may be."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar, cast

from approvals.roles import RECENT, Person, Place, Unreachable
from bot.slack.api import Slack, SlackError
from memory.database import Clock
from memory.schema import Json
from memory.settings import Refusal

T = TypeVar("T")
PATIENCE = 2  # A click waits on these, and must be acknowledged within three seconds.
ADDRESSES_LAST = 600
REMEMBERED = 50_000


class SlackDirectory:
    def __init__(self, slack: Slack, clock: Clock) -> None:
        self._slack = slack
        self._clock = clock
        self._known: dict[str, tuple[float, Any]] = {}
        self._asking: dict[str, asyncio.Task[Any]] = {}

    async def person(self, id: str, max_age: float) -> Person:
        async def read() -> Person:
            try:
                user = (await self._slack.call("users.info", PATIENCE, user=id))["user"]
            except SlackError as error:
                if error.error not in ("user_not_found", "user_not_visible"):
                    raise
                return Person(id, id, barred="not known to Slack")
            profile = user.get("profile", {})
            name = user.get("real_name") or profile.get("real_name") or user.get("name") or id
            return Person(
                id, " ".join(name.split())[:80], profile.get("email") or "", user.get("tz") or "UTC", self._barred(user)
            )

        return await self._recall(id, max_age, read)

    def _barred(self, user: Json) -> str:
        # On Enterprise Grid, colleagues can belong to another workspace of the same organisation.
        organisation = user.get("enterprise_user", {}).get("enterprise_id")
        colleague = user.get("team_id") == self._slack.team or (organisation and organisation == self._slack.enterprise)
        reasons = {
            "deactivated": user.get("deleted"),
            "a bot": user.get("is_bot") or user["id"] == "USLACKBOT",
            "from another organisation": user.get("is_stranger") or not colleague,
            "a guest": user.get("is_restricted") or user.get("is_ultra_restricted"),
        }
        return next((reason for reason, applies in reasons.items() if applies), "")

    async def group(self, id: str, max_age: float) -> frozenset[str]:
        async def read() -> frozenset[str]:
            try:
                return frozenset((await self._slack.call("usergroups.users.list", PATIENCE, usergroup=id))["users"])
            except SlackError as error:
                hint = "Whoever runs Foureyes must mend its roles; `foureyes doctor` helps."
                raise (
                    error if error.passing else Refusal(f"The user group {id} cannot be read. {error} {hint}")
                ) from None

        return await self._recall(id, max_age, read)

    async def by_email(self, email: str) -> str | None:
        async def read() -> str | None:
            try:
                return str((await self._slack.call("users.lookupByEmail", PATIENCE, email=email))["user"]["id"])
            except SlackError as error:
                if error.error != "users_not_found":
                    raise
                return None

        return await self._recall(email, ADDRESSES_LAST, read)

    async def place(self, id: str, max_age: float) -> Place:
        async def read() -> Place:
            it = (await self._slack.call("conversations.info", PATIENCE, channel=id, include_num_members=True))[
                "channel"
            ]
            dm, shared = bool(it.get("is_im")), bool(it.get("is_ext_shared") or it.get("is_pending_ext_shared"))
            private = dm or bool(it.get("is_private") or it.get("is_mpim"))
            return Place(
                id, it.get("name", ""), private, shared, dm, it.get("num_members", 0), dm or bool(it.get("is_member"))
            )

        return await self._recall(id, max_age, read)

    async def members(self, channel: str) -> frozenset[str]:
        async def read() -> frozenset[str]:
            return frozenset(
                [user async for user in self._slack.pages("conversations.members", "members", channel=channel)]
            )

        return await self._recall(f"in {channel}", RECENT, read)

    async def _recall(self, key: str, max_age: float, read: Callable[[], Awaitable[T]]) -> T:
        if not max_age:
            return await self._read(key, read)
        if key in self._known and self._clock() - self._known[key][0] < max_age:
            return cast(T, self._known[key][1])
        if key not in self._asking:  # A burst of requests makes one look-up.
            self._asking[key] = task = asyncio.create_task(self._read(key, read))
            task.add_done_callback(lambda done: (self._asking.pop(key), done.cancelled() or done.exception()))
        return cast(T, await asyncio.shield(self._asking[key]))

    async def _read(self, key: str, read: Callable[[], Awaitable[T]]) -> T:
        asked = self._clock()
        try:
            value = await read()
        except SlackError as error:
            if error.passing:
                raise Unreachable(str(error)) from None
            raise
        self._known.pop(key, None)
        self._known[key] = asked, value
        if len(self._known) > REMEMBERED:
            del self._known[next(iter(self._known))]
        return value
