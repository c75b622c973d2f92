"""What people asked for in each sample week, and what they did with the card."""

from collections.abc import Callable
from dataclasses import dataclass
from random import Random
from typing import Literal

from bot.demo.past.shop import SERVICES, PastShop

Ask = Callable[[PastShop, Random], str]
Response = Literal["sign", "skim", "reject", "edit", "ignore", "settle", "take over", "break glass"]

_FAULTS = ("Slow responses", "Missing alert", "Noisy logs", "Stale cache", "Flaky health check", "Outdated runbook")


@dataclass(frozen=True)
class Episode:
    ask: Ask
    response: Response = "sign"
    reason: str = ""
    private: bool = False


def _ticket(shop: PastShop, dice: Random) -> str:
    titles = [f"{fault} in {service}" for fault in _FAULTS for service in (*SERVICES, "invoices", "returns", "stock")]
    return f"File a ticket: {titles[len(shop.tickets) * 11 % len(titles)]}"  # A stride that visits each in turn.


def _health(shop: PastShop, dice: Random) -> str:
    return dice.choice(["Is {} healthy?", "Any errors in {}?", "Is something wrong with {}?"]).format(
        dice.choice(SERVICES)
    )


def _refund(least: int, most: int, share: float = 1) -> Ask:
    """`share` is the refund's part of the order's total."""

    def ask(shop: PastShop, dice: Random) -> str:
        amount = dice.randrange(least, most, 2)
        return f"Refund ${amount} on {shop.new_order(round(amount / share))}"

    return ask


def _credit(amount: int) -> Ask:
    return lambda shop, _: f"Credit ${amount} to {shop.new_customer()} for the late delivery"


def _scale(shop: PastShop, dice: Random) -> str:
    service = shop.services[dice.choice(SERVICES)]
    return f"Scale {service['name']} to {3 if service['replicas'] == 4 else 4} replicas"


def _fix(shop: PastShop, dice: Random) -> str:
    return f"Find and fix the {shop.deploy_fault(dice.choice(SERVICES))} errors"


def _say(text: str) -> Ask:
    return lambda *_: text


_EVERY_WEEK = [
    *[Episode(_health)] * 5,
    *[Episode(_refund(20, 180, 0.5))] * 3,
    *[Episode(_scale)] * 2,
    Episode(_credit(15)),
    Episode(_credit(25), "skim"),
    Episode(_fix),
    Episode(_refund(60, 200), "edit"),
    Episode(_scale, "ignore"),
    Episode(_credit(150)),  # A rule denies it.
    Episode(_refund(80, 120, 1.5)),  # The shop refuses it.
    Episode(_health, private=True),
]
WEEKS = [
    [
        *_EVERY_WEEK,
        *[Episode(_ticket)] * 12,
        Episode(_say("Restart reviews"), "settle"),
        Episode(_refund(200, 400), "reject", "The carrier is paying for this one."),
    ],
    [
        *_EVERY_WEEK,
        *[Episode(_ticket)] * 26,
        *[Episode(_refund(40, 300), "skim")] * 3,
        Episode(_ticket, private=True),
        Episode(_refund(520, 900)),
        Episode(_refund(200, 400), "reject", "The customer chose a replacement."),
        Episode(_scale, "reject", "Load is flat. The slow query is the problem."),
        Episode(_credit(40), "ignore"),
        Episode(_credit(250)),
        Episode(_say("Scale images to 40 replicas")),  # More than the tool takes.
        Episode(_say("Look up CUS-207")),  # Too sensitive for the channel.
        Episode(_scale, "take over", "The database is the bottleneck. I will handle it."),
        Episode(_fix, "break glass", "Customers are seeing errors and no approver is answering."),
        Episode(_say("Restart shipping")),  # Nobody has settled its outcome.
    ],
    [
        *_EVERY_WEEK,
        *[Episode(_ticket)] * 9,
        Episode(_credit(80), "reject", "They had a credit for this order already."),
    ],
]
