"""foureyes.yaml, the tool files and the environment, loaded together or not at all."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import sqlalchemy as sa
from dotenv import dotenv_values
from pydantic import AfterValidator, ValidationInfo, field_validator

from approvals import lint
from approvals.policy import Policy
from approvals.settings import Access, Channel
from bot.agent.settings import Limits, ModelSettings
from bot.files import BadFile, Document, Where
from memory.redaction import Redactor
from memory.settings import Duration, Many, Misfit, Settings
from tools import registry
from tools.adapters.builtin import builtins
from tools.connections import CREDENTIAL, Connection
from tools.spec import Tool

DEFAULT_DATABASE = "sqlite:///foureyes.db"
TOKENS = ("SLACK_BOT_TOKEN", "SLACK_APP_TOKEN", "SLACK_SIGNING_SECRET", "OPENAI_API_KEY")
VARIABLE = re.compile(r"\$(\$?)\{([A-Za-z_]\w*)\}")
Environment = Mapping[str, str]


def _host(host: str) -> str:
    if not re.fullmatch(r"(\*\.)?[\w-]+(\.[\w-]+)*", host):
        raise ValueError("Give only a host, like grafana.example.com or *.example.com.")
    return host.lower()


class ChannelSettings(Channel):
    limits: Limits = Limits()
    instructions: str = ""


class SlackSettings(Settings):
    links: Many[Annotated[str, AfterValidator(_host)]] = []  # Hosts that the model's answers may link to.
    progress_every: Duration = 3  # Slack advises no more than one update in three seconds.
    confirm_after: Duration = 900  # A request that arrives later than this is confirmed first.


class Config(Access):
    model: ModelSettings
    database: str = DEFAULT_DATABASE
    tools_dir: Path = Path("tools.d")
    instructions: str = ""
    connections: dict[str, Connection] = {}
    channels: dict[str, ChannelSettings] = {}
    limits: Limits = Limits()
    slack: SlackSettings = SlackSettings()

    @field_validator("model", mode="before")
    @classmethod
    def _just_a_name(cls, given: Any) -> Any:
        return {"name": given} if isinstance(given, str) else given

    @field_validator("connections", mode="before")
    @classmethod
    def _none_yet(cls, given: Any, info: ValidationInfo) -> Any:
        return {} if given is None else given

    def limits_in(self, key: str) -> Limits:
        own = self.channels[key].limits if key in self.channels else Limits()
        return self.limits.model_copy(update=own.model_dump(exclude_unset=True))


@dataclass(frozen=True)
class Setup:
    path: Path
    config: Config
    policy: Policy
    database: str
    env: Environment
    secrets: list[str]
    unset: list[str]  # Variables that the file reads and the environment lacks.


def environment(path: Path, given: Environment | None = None) -> dict[str, str]:
    """The process's environment, over the .env beside the configuration."""
    try:
        saved = dotenv_values(path.with_name(".env"), encoding="utf-8-sig", interpolate=False)
    except (UnicodeError, OSError):
        raise BadFile(f"{path.with_name('.env')}: This cannot be read as UTF-8 text. Save it as UTF-8.") from None
    pairs = (*saved.items(), *(os.environ if given is None else given).items())
    return {name: value.strip() for name, value in pairs if value and value.strip()}


def _expanded(document: Document, env: Environment) -> tuple[Any, dict[str, str], dict[str, Where]]:
    """The file with ${NAME} filled in, the variables used, and where each that is not set was first needed."""
    used: dict[str, str] = {}
    unset: dict[str, Where] = {}

    def expand(text: str, where: Where) -> str:
        def value(found: re.Match[str]) -> str:
            if found[1]:
                return found[0][1:]
            if (name := found[2]) in env:
                return used.setdefault(name, env[name])
            unset.setdefault(name, where)
            return "https://unset.invalid" if found.start() == 0 and where[-1:] == ("url",) else "unset"

        return VARIABLE.sub(value, text)

    return document.data(expand), used, unset


def load(path: Path, given: Environment | None = None, *, need_variables: bool = True) -> Setup:
    document, env = Document(path), environment(path, given)
    data, used, unset = _expanded(document, env)
    missing = "\n".join(
        document.problem(where, f"{name} is not set. Add it to .env or the environment.")
        for name, where in unset.items()
    )
    if missing and need_variables:
        raise BadFile(missing)
    secrets = [value for name, value in used.items() if CREDENTIAL.search(name)] + [
        env[name] for name in TOKENS if name in env
    ]
    try:
        with document.checking():
            config = Config.model_validate(data, context={"home": path.parent, "substituted": list(used.values())})
            secrets += [secret for connection in config.connections.values() for secret in connection.secrets()]
            policy = Policy(config, _tools(config, path))
            lint.refuse_faults(policy)
            return Setup(path, config, policy, _database(config.database, path), env, secrets, list(unset))
    except BadFile as problem:
        raise BadFile(
            Redactor(secrets).mask(missing if "unset" in str(problem) and missing else str(problem))
        ) from None


def database_of(path: Path) -> str:
    """The database alone, for commands that must work in an emergency, when the rest of the file may not load."""
    document = Document(path)
    data, _, _ = _expanded(document, environment(path))
    given = (
        next((value for key, value in data.items() if key.lower() == "database"), None)
        if isinstance(data, dict)
        else None
    )
    with document.checking():
        return _database(str(given or DEFAULT_DATABASE), path)


def _database(given: str, path: Path) -> str:
    try:
        url = sa.make_url(given)
    except sa.exc.ArgumentError:
        raise Misfit(f"This is not a database URL. Write it like {DEFAULT_DATABASE}.", "database") from None
    if url.drivername != "sqlite" or url.database in (None, "", ":memory:"):
        raise Misfit(f"This release stores its journal in a SQLite file. Write it like {DEFAULT_DATABASE}.", "database")
    return url.set(database=str((path.parent / Path(url.database or "").expanduser()).resolve())).render_as_string()


def tool_files(config: Config, path: Path) -> list[Path]:
    folder = path.parent / config.tools_dir.expanduser()
    if not folder.is_dir() and "tools_dir" in config.model_fields_set:
        raise Misfit(f"There is no folder {folder}. Relative paths start at this file.", "tools_dir")
    # Hidden names are editors' leftovers, and the duplicates in a Kubernetes ConfigMap's `..data`.
    found = (
        file for file in folder.rglob("*") if not any(part.startswith(".") for part in file.relative_to(folder).parts)
    )
    return sorted(file for file in found if file.suffix.lower() in (".yaml", ".yml"))


def _tools(config: Config, path: Path) -> dict[str, Tool]:
    tools = {tool.name: tool for tool in builtins(config.messages.recipients)}
    declared: dict[str, tuple[Document, Where, Tool]] = {}
    problems = []
    for file in tool_files(config, path):
        try:
            data = (document := Document(file)).data()
            several = isinstance(data, list)
            for index, given in enumerate(data if several else [] if data is None else [data]):
                with document.checking(*(within := (index,) * several)):
                    tool = registry.declare(given, config.connections)
                    if (name := tool.name.lower()) in declared or name in tools:
                        other = declared[name][0].path if name in declared else "Foureyes itself"
                        raise Misfit(f"{tool.name} is already declared by {other}. Rename one.", "name")
                    config.check_names(tool.requesters, "requesters")
                    config.check_names(tool.approvers, "approvers")
                tools[tool.name], declared[name] = tool, (document, within, tool)
        except BadFile as problem:
            problems.append(str(problem))
    if problems:
        raise BadFile("\n".join(problems[:20]))
    for document, where, tool in declared.values():
        with document.checking(*where):
            registry.check_references(tool, tools)
    return tools


def stamp(setup: Setup) -> object:
    """Changes whenever a file that `load` reads does."""
    try:
        files = [setup.path, setup.path.with_name(".env"), *tool_files(setup.config, setup.path)]
        return [(file, stat.st_mtime_ns, stat.st_size) for file in files if file.exists() and (stat := file.stat())]
    except (OSError, Misfit) as error:
        return str(error)
