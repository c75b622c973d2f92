"""What the demo's scripted model says: short stories, picked by keyword, that work from real tool results.

A story is a generator that yields calls, is sent their results and returns the answer. It is replayed from its start
on every turn, so the script keeps no state and survives a restart of the bot.
"""

import json
import re
from collections.abc import Callable, Generator, Mapping
from itertools import islice
from typing import Any, TypeVar

from bot.demo.model import Call, Conversation, Json, Reply, Result, call

T = TypeVar("T")
Story = Generator[list[Call], list[Result], T]

SUGGESTIONS = [
    "Find and fix the checkout errors",
    "Refund the damaged order",
    "Scale search to 6 replicas",
    "File a ticket about checkout",
    "Credit $10 to everyone whose payment failed",
    "Post a status update on checkout",
    "Restart payments",
    "Hand this over to on-call",
]
_OUTCOMES = {
    "failed": "failed",
    "unknown": "may or may not have happened, so I will not repeat it",
    "rejected": "was rejected and did not run",
    "expired": "expired and did not run",
    "stale": "did not run, because its target changed while it waited",
    "cancelled": "was cancelled and did not run",
    "refused": "was refused and did not run",
}
_MAX_SHOWN = 2500


class _CannotGoOn(Exception):
    """Ends a story early. Its message is the answer."""


def script(conversation: Conversation) -> Reply:
    text = conversation.request.split(" asks:\n", 1)[-1].strip()
    story = next((story for words, story in _STORIES if re.search(words, text, re.IGNORECASE)), None)
    if story is None:
        return _introduction(conversation.schemas)
    telling, results = story(text, conversation.schemas), iter(conversation.results)
    try:
        calls = next(telling)
        while answered := list(islice(results, len(calls))):
            calls = telling.send(answered)
    except (StopIteration, _CannotGoOn) as end:
        return str(end)
    return calls


def suggestions_for(schemas: Mapping[str, Json]) -> list[str]:
    """A `call` request for each tool, with its required arguments filled in from the schema."""
    examples = {name: _example({**schema, "type": "object"}) for name, schema in schemas.items()}
    return [
        f"call {name} {json.dumps({key: value for key, value in args.items() if key != 'rationale'})}"
        for name, args in examples.items()
    ]


def _example(schema: Json) -> Any:
    offered = [*schema.get("examples", ()), *(schema[key] for key in ("const", "default") if key in schema)]
    if offered := offered or schema.get("enum", []):
        return offered[0]
    kind = schema.get("type")
    match kind[0] if isinstance(kind, list) else kind:
        case "object":
            return {name: _example(schema.get("properties", {}).get(name, {})) for name in schema.get("required", ())}
        case "array":
            return [_example(schema.get("items", {}))] * max(1, schema.get("minItems", 1))
        case "integer" | "number":
            return min(schema.get("minimum", schema.get("exclusiveMinimum", 0) + 1), schema.get("maximum", 2**53))
        case "boolean":
            return False
    return "example"


def _introduction(schemas: Mapping[str, Json]) -> str:
    in_shop = "rollback_deploy" in schemas or "list_services" in schemas
    requests = SUGGESTIONS if in_shop else [f"`{request}`" for request in suggestions_for(schemas)]
    return (
        "I am a scripted model, so I understand only a few requests:\n\n"
        + "".join(f"- {request}\n" for request in requests)
        + '- `call TOOL {"name": "value"}` calls any tool and shows its result'
    )


def _read(*calls: Call) -> Story[list[Any]]:
    results = yield list(calls)
    if failures := [_failure(result) for result in results if not result.ok]:
        raise _CannotGoOn("I could not look that up, so I proposed nothing.\n\n" + "\n\n".join(failures))
    return [result.data for result in results]


def _write(write: Call, done: str) -> Story[str]:
    """Make one write and say what it did. The story ends here unless it succeeded."""
    (result,) = yield [write]
    if not result.ok:
        raise _CannotGoOn(_failure(result))
    return _success(result, done)


def _success(result: Result, done: str) -> str:
    """`done` is filled from the arguments that really ran, which a person may have edited."""
    edited = result.body.get("edited")
    return done.format_map(result.args | (edited or {})) + (" A person edited it before it ran." if edited else "")


def _failure(result: Result) -> str:
    body = result.body if isinstance(result.body, dict) else {}
    outcome = _OUTCOMES.get(body.get("outcome", ""), "gave no result that I can read")
    return f"`{result.tool}` {outcome}. {body.get('error', '')}".strip()


def _service(text: str) -> Story[Json]:
    (services,) = yield from _read(call("list_services"))
    for service in services:
        if service["name"] in text.lower():
            return dict(service)
    raise _CannotGoOn(f"Ask again and name one of the services: {', '.join(each['name'] for each in services)}.")


def _investigate(text: str) -> Story[tuple[Json, Json, str]]:
    """A service, its latest deploy, and the findings in words."""
    service = yield from _service(text)
    name = service["name"]
    metrics, logs, (deploy, *_) = yield from _read(
        call("get_metrics", service=name),
        call("search_logs", service=name, level="error"),
        call("list_deploys", service=name),
    )
    findings = f"{name} is {service['health']}: {metrics['now']['error_percent']}% of requests fail."
    if service["health"] != "healthy":
        top = logs["patterns"][0]
        findings += (
            f" The latest deploy, {deploy['version']} at {deploy['at'][11:16]} UTC, says “{deploy['summary']}”,"
            f" and {top['count']} of {logs['matches']} recent errors read “{top['message']}”."
        )
    return service | metrics["now"], deploy, findings


def _diagnose(text: str, _: Json) -> Story[str]:
    *_facts, findings = yield from _investigate(text)
    return findings


def _fix(text: str, _: Json) -> Story[str]:
    before, deploy, findings = yield from _investigate(text)
    if before["health"] == "healthy":
        return f"{findings} There is nothing to fix."
    rollback = call(
        "rollback_deploy", service=before["name"], to_version=deploy["previous_version"], rationale=findings
    )
    (result,) = yield [rollback]
    if not result.ok:
        return f"{findings}\n\n{_failure(result)}"
    answer = f"**Found:** {findings}\n\n**Done:** {_success(result, 'Rolled {service} back to {to_version}.')}"
    (check,) = yield [call("get_metrics", service=before["name"])]
    if not check.ok:
        return f"{answer}\n\nI could not verify it: {_failure(check)}"
    after = check.data["now"]
    verdict = "has recovered" if after["error_percent"] < before["error_percent"] / 2 else "has not recovered"
    return (
        f"{answer}\n\n**Checked:** {before['name']} {verdict}.\n\n| Metric | Before | Now |\n|---|--:|--:|\n"
        f"| Errors | {before['error_percent']}% | {after['error_percent']}% |\n"
        f"| Latency (p95) | {before['p95_ms']} ms | {after['p95_ms']} ms |"
    )


def _refund(text: str, _: Json) -> Story[str]:
    ids = re.findall(r"ORD-\d+", text.upper())
    if not ids and "damaged" in text.lower():
        (orders,) = yield from _read(call("list_orders", status="delivered"))
        ids = [order["id"] for order in orders if "damaged" in order["note"]]
    if len(ids) != 1:
        return "Ask again with the id of one order."
    (order,) = yield from _read(call("get_order", order_id=ids[0]))
    amount = _dollars(text)
    if amount is None:
        amount = round(order["total"] - order["refunded"], 2)
    facts = f"{order['id']} ({order['items']}) cost ${order['total']:.2f}, and ${order['refunded']:.2f} is refunded."
    if not amount:
        return f"{facts} There is nothing to refund."
    refund = call("refund_order", order_id=order["id"], amount=amount, rationale=f"{facts} {order['note']}".strip())
    return (yield from _write(refund, "Refunded **${amount:.2f}** on {order_id}."))


def _credit(text: str, _: Json) -> Story[str]:
    if not (amount := _dollars(text)):
        return "Ask again with an amount in dollars."
    customers, why = re.findall(r"CUS-\d+", text.upper()), "The request names this customer."
    if not customers and "fail" not in text.lower():
        return "Ask again with the customers' ids, or for everyone whose payment failed."
    if not customers:
        (orders,) = yield from _read(call("list_orders", status="payment_failed"))
        customers = [order["customer_id"] for order in orders]
        why = f"{len(orders)} payments failed, for {len(set(customers))} customers. Each is credited once."
    if not (customers := sorted(set(customers))):
        return "No payment has failed, so there is nobody to credit."
    results = yield [
        call("credit_customer", customer_id=customer, amount=amount, reason="Sorry for the trouble", rationale=why)
        for customer in customers
    ]
    lines = [
        _success(r, "{customer_id}: credited ${amount:.2f}.") if r.ok else f"{r.args['customer_id']}: {_failure(r)}"
        for r in results
    ]
    return f"{sum(r.ok for r in results)} of {len(results)} credits are confirmed.\n\n- " + "\n- ".join(lines)


def _scale(text: str, _: Json) -> Story[str]:
    if not (replicas := re.search(r"\bto (\d{1,6})\b", text)):
        return "Ask again and say what number of replicas to scale to."
    service = yield from _service(text)
    why = f"{service['name']} runs {service['replicas']} replicas, and the request is for {replicas[1]}."
    scale = call("scale_service", service=service["name"], replicas=int(replicas[1]), rationale=why)
    return (yield from _write(scale, "{service} now runs **{replicas}** replicas."))


def _restart(text: str, _: Json) -> Story[str]:
    before = yield from _service(text)
    (result,) = yield [call("restart_service", service=before["name"], rationale="The request asks for a restart.")]
    if result.ok:
        return _success(result, "Restarted {service}.")
    if result.body.get("outcome") != "unknown":
        return _failure(result)
    (check,) = yield [call("get_service", service=before["name"])]
    if check.ok and (at := check.data["restarted_at"]) != before["restarted_at"]:
        return f"{_failure(result)}\n\nThe service does report a restart at {at[11:19]} UTC, so it probably happened."
    return f"{_failure(result)}\n\nI could not confirm a restart, so a person has to check."


def _ticket(text: str, _: Json) -> Story[str]:
    service, deploy, findings = yield from _investigate(text)
    title = f"Follow up on {service['name']} {deploy['version']}"
    (tickets,) = yield from _read(call("list_tickets"))
    if twin := next((ticket for ticket in tickets if ticket["title"] == title), None):
        return f"{twin['id']} is already open for this: “{title}”."
    priority = "normal" if service["health"] == "healthy" else "urgent"
    why = "No open ticket has this title."
    (result,) = yield [call("create_ticket", title=title, details=findings, priority=priority, rationale=why)]
    if not result.ok:
        return _failure(result)
    id_ = (result.data or {}).get("id", "a ticket")  # A write that a person settled has no reply.
    return f"Opened {id_}: {_success(result, '“{title}”.')}"


def _announce(text: str, schemas: Json) -> Story[str]:
    # The tool's own schema says where it may post.
    if not (channel := re.search(r"\bC\d[A-Z0-9]+\b", f"{text} {schemas.get('send_message')}")):
        return "Ask again with the channel to post in."
    service = yield from _service(text)
    (metrics,) = yield from _read(call("get_metrics", service=service["name"]))
    update = (
        f"*{service['name']} is {service['health']}* on version {service['version']}. "
        f"{metrics['now']['error_percent']}% of requests fail now; "
        f"the worst in the last {metrics['minutes']} minutes was {metrics['worst']['error_percent']}%."
    )
    message = call("send_message", recipient=channel[0], text=update, rationale="The figures were read just now.")
    return (yield from _write(message, "The update is posted."))


def _hand_over(text: str, _: Json) -> Story[str]:
    transfer = call("transfer_to_human", reason=f"The requester asked for a person: “{text}”")
    return (yield from _write(transfer, "I have asked on-call to take over."))


def _call(text: str, schemas: Json) -> Story[str]:
    tool, raw = re.findall(r"(?is)call\s+([\w-]+)(.*)", text)[0]
    try:
        args = {**json.loads(raw.strip("` \n").replace("“", '"').replace("”", '"') or "{}")}
    except (ValueError, TypeError):
        return f'The arguments must be one JSON object, as in `call {tool} {{"name": "value"}}`.'
    if "rationale" in schemas.get(tool, {}).get("properties", {}):
        args.setdefault("rationale", "The request spells out this call.")
    (result,) = yield [Call(tool, args)]
    if not result.ok:
        return _failure(result)
    ran = (
        f" A person edited it, and it ran with `{json.dumps(edited)}`." if (edited := result.body.get("edited")) else ""
    )
    shown = json.dumps(result.data, indent=2, ensure_ascii=False)
    rest = f"\n\n{len(shown) - _MAX_SHOWN:,} more characters are not shown." if len(shown) > _MAX_SHOWN else ""
    return f"`{tool}` succeeded.{ran}\n\n```\n{shown[:_MAX_SHOWN]}\n```{rest}"


def _dollars(text: str) -> float | None:
    found = re.search(r"(?:\$|refund |credit |\s(?=[\d,.]+ dollars))(\d[\d,]*(?:\.\d+)?)", text.lower())
    return float(found[1].replace(",", "")) if found else None


# The first match wins, so the more specific words come first.
_STORIES: list[tuple[str, Callable[[str, Json], Story[str]]]] = [
    (r"(?a)^(?:<?@\S+\s+)?`?call\s+[\w-]{1,64}\s*(?:[{\[]|`?$)", _call),
    (r"\bhand\b.*\bover\b|\bon-?call\b|\bhuman\b", _hand_over),
    (r"\b(?:file|open|create)\b.*\bticket\b", _ticket),
    (r"\bstatus update\b|\bannounce\b", _announce),
    (r"\bcredit\b", _credit),
    (r"\brefund\b", _refund),
    (r"\bscale\b", _scale),
    (r"\brestart\b", _restart),
    (r"\bfix\b|\broll ?back\b", _fix),
    (r"\berrors?\b|\bfailing\b|\bwrong\b|\bhealthy?\b", _diagnose),
]
