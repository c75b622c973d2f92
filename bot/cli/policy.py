"""`foureyes policy check`."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

from cyclopts import App, Parameter

from approvals import lint
from approvals.policy import Policy
from approvals.roles import Roles, Unreachable
from bot.app import Core, core
from bot.cli import calls, local
from bot.cli.explain import explain
from bot.cli.report import Report, Section
from bot.cli.terminal import CONFIG, AsJson, ConfigFile, redactor
from bot.config import Setup
from bot.slack import checks
from bot.slack.blocks import count
from memory.settings import Refusal

policy = App(name="policy")


@policy.command
async def check(
    tool: str = "",
    /,
    *pairs: calls.Pair,
    args: calls.Args = None,
    channel: str = "",
    user: Annotated[str, Parameter(name="--as")] = "",
    config: ConfigFile = CONFIG,
    as_json: AsJson = False,
) -> None:
    """Check the configuration or, given a call, explain the decision on it. Nothing is run or recorded.

    Parameters
    ----------
    tool
        The tool of a call to explain.
    channel
        The id of the channel that it is asked in, or dm.
    user
        Who asks, by user id or e-mail address. By default you do, from the command line.
    """
    if not tool and (args or channel or user):
        raise Refusal("--args, --channel and --as describe a call. Name its tool too: foureyes policy check TOOL.")
    report = Report()
    if setup := loaded(config, report["Configuration"]):
        with TemporaryDirectory() as scratch:
            if not local.file_of(setup.database).exists():  # Nothing has run, and a check leaves nothing behind.
                setup = replace(setup, database=f"sqlite:///{scratch}/empty.db")
            async with core(setup, redactor=redactor) as parts:
                offline = await _reach_slack(setup, parts)
                if tool:
                    call = calls.typed_call(calls.tool_named(setup.policy, tool), pairs, args)
                    await explain(report, parts.gate, call, channel, user, offline)
                elif offline:
                    report["Quorums"].add("skipped", f"Not checked against Slack. {offline}")
                else:
                    await quorums(setup.policy, parts.gate.roles(), report["Quorums"])
    report.finish(as_json)


def loaded(path: Path, section: Section) -> Setup | None:
    """Load without needing secrets, and note the faults and warnings."""
    try:
        setup = local.load(path, need_variables=False)
    except Refusal as why:
        section.add("fault", *str(why).splitlines())
        return None
    sizes = {"tool": setup.policy.tools, "channel": setup.config.channels, "rule": setup.config.rules}
    section.add("ok", f"{path} loads: {', '.join(count(len(found), noun) for noun, found in sizes.items())}.")
    section.add("warning", *lint.warnings(setup.policy))
    return setup


async def _reach_slack(setup: Setup, parts: Core) -> str:
    """Why Slack cannot be asked, if it cannot. The gate then does without."""
    try:
        await checks.bot_token(parts.slack, setup.env)
    except Refusal as why:
        parts.gate.directory = local.Offline()
        return str(why)
    return ""


async def quorums(policy: Policy, roles: Roles, section: Section) -> None:
    try:
        problems = await lint.unreachable_quorums(policy, roles)
    except Refusal as why:
        return section.add(
            "skipped" if isinstance(why, Unreachable) else "fault", f"Could not count the signers. {why}"
        )
    section.add("fault", *problems)
    return section.add("ok", *["Enough people can sign for every tool."] * (not problems))
