"""Reads the YAML that people write, and points at the line when something in it is wrong."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.constructor import DuplicateKeyError, SafeConstructor
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, SequenceNode

from memory.settings import Misfit, Refusal, suggest

BYTES = 2_000_000
VALUES = 200_000  # Counted with aliases expanded.
DEPTH = 40
Where = Sequence[str | int]
PLAIN = {
    "missing": "This is required. Add it.",
    "too_short": "This is empty or too short. Add to it, or remove the key.",
    "list_type": "This should be one value or a list of them. Fill it in, or remove the key.",
    "dict_type": "This should be a mapping of `key: value` lines.",
    "model_type": "This should be a mapping of `key: value` lines.",
    "string_type": "This should be text. Put it in quotes if it starts with { or [.",
}


class BadFile(Refusal):
    """One line for each problem: file, line, field, and what to do."""


class _Constructor(SafeConstructor):
    """Keeps dates as they were typed, as JSON has none."""


_Constructor.add_constructor("tag:yaml.org,2002:timestamp", SafeConstructor.construct_yaml_str)


class Document:
    def __init__(self, path: Path) -> None:
        self.path = path
        yaml = YAML(typ="safe")
        yaml.Constructor = _Constructor
        try:
            if path.stat().st_size > BYTES:
                raise BadFile(f"{path}: The file is over {BYTES:,} bytes. Split it.")
            self._bytes = path.read_bytes()
            self._given = yaml.load(self._bytes)
        except OSError as error:
            raise BadFile(
                f"{path}: {error.strerror}. Check the path, or run `foureyes init` to start afresh."
            ) from None
        except (RecursionError, TypeError, ValueError):
            raise BadFile(f"{path}: This is nested too deeply, or has a key or number that YAML cannot hold.") from None
        except YAMLError as error:
            raise BadFile(self._syntax(error)) from None

    def _syntax(self, error: Any) -> str:
        # The library's own message quotes the line, which may hold a secret.
        if not (mark := getattr(error, "problem_mark", None)):
            return f"{self.path}: This is not UTF-8 text. Save it as UTF-8."
        if isinstance(error, DuplicateKeyError):
            return f"{self.path}:{mark.line + 1}: {error.problem.split(chr(34))[1]}: This key is given twice. Keep one."
        hint = "Indent with spaces, and put quotes around a value that holds {, *, @ or ': '."
        return f"{self.path}:{mark.line + 1}: This is not valid YAML: {error.problem}. {hint}"

    def data(self, text: Callable[[str, Where], str] = lambda text, _: text) -> Any:
        """The content as plain JSON values, with `text` applied to every string."""
        left = VALUES

        def plain(value: Any, where: Where) -> Any:
            nonlocal left
            if (left := left - 1) < 0 or len(where) > DEPTH:
                raise BadFile(f"{self.path}: This has over {VALUES:,} values or {DEPTH} levels. Simplify it.")
            if isinstance(value, dict):
                if any(isinstance(key, dict | tuple) for key in value):
                    raise BadFile(self.problem(where, "Put quotes around a value that starts with {."))
                return {text(str(key), where): plain(item, (*where, str(key))) for key, item in value.items()}
            if isinstance(value, list):
                return [plain(item, (*where, index)) for index, item in enumerate(value)]
            if isinstance(value, bytes | set):
                raise BadFile(self.problem(where, "Only text, numbers, lists and mappings are allowed."))
            return text(value, where) if isinstance(value, str) else value

        return plain(self._given, ())

    def problem(self, where: Where, message: str) -> str:
        node, line = YAML(typ="safe").compose(self._bytes), 0
        for part in where:
            if isinstance(node, MappingNode):
                pairs = [pair for pair in node.value if str(pair[0].value).lower() == str(part).lower()]
                if not pairs:
                    break
                line, node = pairs[-1][0].start_mark.line, pairs[-1][1]
            elif isinstance(node, SequenceNode) and isinstance(part, int) and part < len(node.value):
                node = node.value[part]
                line = node.start_mark.line
        field = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in where).lstrip(".")
        return f"{self.path}:{line + 1}: {field + ': ' if field else ''}{message}"

    @contextmanager
    def checking(self, *within: str | int) -> Iterator[None]:
        """Turn what validation raises into a `BadFile`."""
        try:
            yield
        except Misfit as misfit:
            raise BadFile(self.problem((*within, *misfit.path), str(misfit))) from None
        except ValidationError as error:
            found = map(_explain, error.errors(include_url=False)[:20])
            raise BadFile("\n".join(self.problem((*within, *where), message) for where, message in found)) from None


def _explain(error: Any) -> tuple[Where, str]:
    where, context = error["loc"], error.get("ctx", {})
    if cause := context.get("error"):
        return (*where, *getattr(cause, "path", ())), str(cause)
    if error["type"] == "literal_error":
        choices = context["expected"].replace(" or ", ", ").replace("'", "").split(", ")
        return where, f"{error['input']} is not a choice here. {suggest(str(error['input']), choices)}"
    return where, PLAIN.get(error["type"], f"{error['msg']}.")
