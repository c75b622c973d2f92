"""What the record says of tools, paths and models."""

import math

from bot.demo.model import call
from bot.reports.statistics import ToolRecord, reliability
from tests.stage import ANA, LOBBY, OPS

ORDER = call("get_order", order_id="ORD-1")
REFUND = call("refund_order", order_id="ORD-1", amount=40)


async def answered(stage, *replies, **how):
    asked = await stage.ask(*replies, "All done.", **how)
    await stage.said(asked, "All done.")
    await stage.rest()
    return asked


async def test_each_tool_is_counted_by_how_its_calls_ended_and_a_made_up_name_is_no_tool(stage):
    stage.service.next("order", 404)
    await answered(stage, ORDER, ORDER, call("get_order", order="x"), call("drop_tables"))
    await answered(stage, ORDER, REFUND, channel=LOBBY)
    middle = stage.clock()
    stage.service.next("refund", 500)
    asked, card = await stage.propose(REFUND)
    await stage.sign(card, ANA)
    await stage.receipt(asked)

    refunds, orders = ToolRecord("refund_order", 1, 0, 0, 1, 0), ToolRecord("get_order", 4, 2, 1, 0, 1)
    read = stage.bot.db.read
    assert await read(reliability, 0, math.inf) == [refunds, orders]
    assert await read(reliability, 0, math.inf, {OPS, LOBBY}) == [refunds, orders]
    assert await read(reliability, 0, middle) == [orders]
    assert await read(reliability, middle, math.inf) == [refunds]
    assert await read(reliability, 0, math.inf, [LOBBY]) == [ToolRecord("get_order", 1, 1, 0, 0, 0)]
    assert await read(reliability, 0, math.inf, []) == []
