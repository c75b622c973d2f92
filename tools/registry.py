"""Reads tool declarations, and checks what they say of each other."""

from collections.abc import Mapping
from typing import Any

from memory.settings import Misfit, suggest
from tools.adapters.http import HttpTool
from tools.connections import Connection
from tools.spec import Tool

Registry = Mapping[str, Tool]
ADAPTERS: dict[str, type[Tool]] = {"http": HttpTool}


def declare(given: Any, connections: Mapping[str, Connection]) -> Tool:
    if not isinstance(given, dict):
        raise Misfit("A tool is a mapping that starts with `name:`.")
    adapter = next(
        (str(value).strip().lower() for key, value in given.items() if str(key).lower() == "adapter"), "http"
    )
    if adapter not in ADAPTERS:
        raise Misfit(f"There is no such adapter. {suggest(adapter, ADAPTERS)}", "adapter")
    return ADAPTERS[adapter].model_validate(given, context={"connections": connections})


def check_references(tool: Tool, tools: Registry) -> None:
    for index, name in enumerate(tool.requires):
        if _named(name, tools, "requires", index) is tool:
            raise Misfit("A tool cannot come before itself. Name another.", "requires", index)
    for key, use in (("check", tool.check), ("undo", tool.undo)):
        if use is None:
            continue
        other = _named(use.tool, tools, key, "tool")
        for name in use.args:
            if name not in other.properties:
                raise Misfit(
                    f"{other.name} has no such parameter. {suggest(name, other.properties)}", key, "args", name
                )
        if missing := [name for name in other.required if name not in use.args]:
            raise Misfit(f"{other.name} also needs {', '.join(missing)}. Add it under `args`.", key)
        if key == "undo" and not other.writes:
            raise Misfit(f"{other.name} is readonly, so it cannot undo anything. Name a write.", key, "tool")
        # A check is made before anyone has signed, and is shown to everyone who can see the card.
        if key == "check" and (other.writes or other.sensitive or other.signoff not in (None, "auto")):
            raise Misfit(f"{other.name} writes, is sensitive or needs sign-off. Name a plain read.", key, "tool")


def _named(name: str, tools: Registry, *path: str | int) -> Tool:
    if name not in tools:
        raise Misfit(f"There is no tool {name}. {suggest(name, tools)}", *path)
    return tools[name]
