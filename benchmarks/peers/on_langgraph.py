"""LangGraph, with its SQLite checkpointer at the default durability."""

import sys

import uvloop
from langchain.agents import create_agent
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.types import Command, interrupt
from openai import DefaultAioHttpClient

from benchmarks.peers import chat, shop


# An interrupt in the tool, because the approval middleware would add a step and a checkpoint to every turn.
@tool(description=shop.refund_order.__doc__)
async def refund_order(order_id: str, amount: float, rationale: str) -> str:
    if not interrupt(f"refund_order {order_id} {amount}: {rationale}"):
        return "Rejected."
    return await shop.refund_order(order_id, amount, rationale)


async def main(database):
    model = ChatOpenAI(model="scripted", use_responses_api=False, http_async_client=DefaultAioHttpClient())
    async with AsyncSqliteSaver.from_conn_string(database) as saver:
        tools = [*map(tool, shop.READS), refund_order]
        agent = create_agent(model, tools, system_prompt=shop.INSTRUCTIONS, checkpointer=saver)

        async def start(id, text):
            state = await agent.ainvoke({"messages": [("user", text)]}, {"configurable": {"thread_id": id}})
            return state["__interrupt__"][0].value

        async def resume(id):
            state = await agent.ainvoke(Command(resume=True), {"configurable": {"thread_id": id}})
            return state["messages"][-1].content

        await chat.serve(start, resume)


if __name__ == "__main__":
    uvloop.run(main(sys.argv[1]))
