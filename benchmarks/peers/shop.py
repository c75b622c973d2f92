"""The peers' tools, on one shared HTTP session."""

import os
from functools import cache

import aiohttp

INSTRUCTIONS = "You help an operations team in Slack. Look things up before you change anything."


@cache
def session():
    return aiohttp.ClientSession()


async def _request(method, path, body=None):
    url, headers = os.environ["SHOP_URL"] + path, {"Authorization": f"Bearer {os.environ['SHOP_TOKEN']}"}
    async with session().request(method, url, json=body, headers=headers, raise_for_status=True) as reply:
        return await reply.text()


async def get_items(order_id: str) -> str:
    """List an order's items."""
    return await _request("GET", f"/orders/{order_id}/items")


async def get_payments(order_id: str) -> str:
    """List an order's payments."""
    return await _request("GET", f"/orders/{order_id}/payments")


async def get_shipments(order_id: str) -> str:
    """List an order's shipments."""
    return await _request("GET", f"/orders/{order_id}/shipments")


async def get_notes(order_id: str) -> str:
    """List an order's notes."""
    return await _request("GET", f"/orders/{order_id}/notes")


async def refund_order(order_id: str, amount: float, rationale: str) -> str:
    """Refund part or all of a paid order."""
    return await _request("POST", f"/orders/{order_id}/refunds", {"amount": amount})


READS = (get_items, get_payments, get_shipments, get_notes)
