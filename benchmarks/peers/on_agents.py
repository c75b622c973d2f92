"""The OpenAI Agents SDK over Chat Completions. A run is saved once, when it pauses for approval."""

import sys

import aiosqlite
import uvloop
from agents import Agent, OpenAIChatCompletionsModel, Runner, RunState, function_tool, set_tracing_disabled
from openai import AsyncOpenAI, DefaultAioHttpClient

from benchmarks.peers import chat, shop


async def main(database):
    set_tracing_disabled(True)
    agent = Agent(
        name="operations",
        instructions=shop.INSTRUCTIONS,
        model=OpenAIChatCompletionsModel("scripted", AsyncOpenAI(http_client=DefaultAioHttpClient())),
        tools=[*map(function_tool, shop.READS), function_tool(shop.refund_order, needs_approval=True)],
    )
    async with aiosqlite.connect(database, isolation_level=None) as db:
        await db.executescript("PRAGMA journal_mode=WAL; CREATE TABLE paused (id TEXT PRIMARY KEY, state TEXT)")

        async def start(id, text):
            result = await Runner.run(agent, text)
            await db.execute("INSERT INTO paused VALUES (?, ?)", (id, result.to_state().to_string()))
            return f"{result.interruptions[0].name} {result.interruptions[0].arguments}"

        async def resume(id):
            [(saved,)] = await db.execute_fetchall("SELECT state FROM paused WHERE id = ?", (id,))
            state = await RunState.from_string(agent, saved)
            state.approve(state.get_interruptions()[0])
            return (await Runner.run(agent, state)).final_output

        await chat.serve(start, resume)


if __name__ == "__main__":
    uvloop.run(main(sys.argv[1]))
