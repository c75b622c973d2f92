"""What a tool file declares, whatever its adapter."""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from jsonschema import Draft202012Validator, FormatChecker, SchemaError
from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator
from referencing import Registry

from memory.journal import fingerprint
from memory.schema import Json, Signoff
from memory.settings import Duration, Lower, Many, Misfit, Settings, Some, suggest
from tools import templates
from tools.expressions import Language, Selector

Risk = Literal["readonly", "low", "medium", "high"]
RATIONALE = "rationale"
CHANGES = Language("before", "args")
ANSWERS = {"true": True, "yes": True, "false": False, "no": False}
TYPES = ("string", "number", "integer", "boolean", "array", "object")
KEYWORDS = {
    *Draft202012Validator.VALIDATORS, "title", "description", "default", "examples", "deprecated", "then", "else",
    "readOnly", "writeOnly", "minContains", "maxContains", "$schema", "$id", "$defs", "$comment", "definitions",
}  # fmt: skip


def _schema(given: Any) -> Any:
    """Either form of `parameters`, as a JSON Schema that admits no undeclared argument."""
    if isinstance(given, dict) and "name" in given:
        given = [given]
    if given is None or isinstance(given, list):
        return _from_list(given or [])
    if not isinstance(given, dict):
        raise ValueError("Give a list of parameters, or a JSON Schema object.")
    _check_schema(given)
    if given.get("type", "object") != "object" or given.get("additionalProperties", False) is not False:
        raise ValueError("This must be of type object, and name every argument under `properties`.")
    for name in given.get("required", []):
        if name not in given.get("properties", {}):
            raise Misfit(f"{name} is not a parameter. {suggest(name, given.get('properties', {}))}", "required")
    return {"type": "object", "properties": {}, **given, "additionalProperties": False}


def _from_list(items: list[Any]) -> Json:
    properties: Json = {}
    required = []
    spelling = {keyword.lower(): keyword for keyword in (*KEYWORDS, "name")}
    for index, item in enumerate(items):
        schema = (
            {spelling.get(str(key).lower(), key): value for key, value in item.items()}
            if isinstance(item, dict)
            else {}
        )
        if not isinstance(name := schema.pop("name", None), str) or name in properties:
            raise Misfit("Each parameter needs a name of its own, as in {name: order_id, type: string}.", index)
        if (needed := ANSWERS.get(str(schema.pop("required", False)).lower())) is None:
            raise Misfit("Write true or false.", index, "required")
        if isinstance(kind := schema.get("type"), str):
            schema["type"] = kind.lower()
        elif kind is None:
            raise Misfit(f"{name} needs a type. Choose from: {', '.join(TYPES)}.", index)
        _check_schema(schema, index)
        properties[name] = schema
        required += [name] * needed
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


def _check_schema(schema: Any, *path: str | int) -> None:
    _check_keywords(schema, *path)
    try:
        Draft202012Validator.check_schema(schema)
    except SchemaError as error:
        raise Misfit(f"This is not valid JSON Schema: {error.message}.", *path, *error.path) from None


def _check_keywords(schema: Any, *path: str | int) -> None:
    # JSON Schema ignores what it does not know, so `maximun: 500` would silently allow any amount.
    if not isinstance(schema, dict):
        return
    for key, value in schema.items():
        if key not in KEYWORDS and not str(key).startswith("x-"):
            raise Misfit(f"This is not a JSON Schema keyword. {suggest(str(key), KEYWORDS)}", *path, key)
        if key == "type" and isinstance(value, str) and value not in (*TYPES, "null"):
            raise Misfit(f"{value} is not a type. {suggest(value, TYPES)}", *path, key)
        if key == "$ref" and not str(value).startswith("#"):
            raise Misfit("Only references within this schema work. Copy the definition under $defs.", *path, key)
        if key in ("properties", "$defs", "definitions") and isinstance(value, dict):
            for name, inner in value.items():
                _check_keywords(inner, *path, key, name)
        elif key in ("anyOf", "oneOf", "allOf", "prefixItems") and isinstance(value, list):
            for index, inner in enumerate(value):
                _check_keywords(inner, *path, key, index)
        elif key in ("items", "additionalProperties", "not", "if", "then", "else"):
            _check_keywords(value, *path, key)


class Check(Settings):
    """A read that is shown on the card and made again just before the write."""

    tool: str
    args: Json = {}
    watch: Many[Selector] = []  # By default, all of it.
    after: dict[str, Annotated[str, AfterValidator(CHANGES.expression)]] = {}


class Undo(Settings):
    tool: str
    args: Json = {}


class Message(Settings):
    """The arguments of a tool that sends text."""

    recipient: str
    text: str


class Tool(Settings):
    name: str
    description: str = Field(min_length=1)
    risk_level: Annotated[Risk, Lower]
    adapter: Annotated[str, Lower]
    parameters: Annotated[Json, BeforeValidator(_schema, json_schema_input_type=Json | list[Json])] = _from_list([])
    timeout: Duration | None = None
    retries: int = Field(2, ge=0, le=10)
    idempotent: bool = False
    title: str | None = None
    target: str | None = None
    group: str | None = None
    version: str | None = None
    example: Any = None
    requesters: Some[str] = []
    approvers: Some[str] = []
    signoff: Annotated[Signoff, Lower] | None = None
    check: Check | None = None
    undo: Undo | None = None
    requires: Many[str] = []
    message: Message | None = None
    sensitive: bool = False
    break_glass: bool = False

    @field_validator("name")
    @classmethod
    def _callable_name(cls, name: str) -> str:
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
            raise ValueError("Models accept only letters, digits, _ and -, up to 64. Try one like get_order.")
        return name

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.signoff == "auto" and self.risk_level in ("medium", "high"):
            raise Misfit("Among writes, only a low-risk tool may be auto. Use confirm, single or dual.", "signoff")
        if self.writes and RATIONALE in self.properties:
            raise Misfit(f"Foureyes adds `{RATIONALE}` to every write itself. Rename this parameter.", "parameters")
        for key in ("check", "undo", "message", "break_glass"):
            if getattr(self, key) and not self.writes:
                raise Misfit(f"A readonly tool has no use for `{key}`. Remove it, or raise the risk_level.", key)
        for path, template, extra in self.templates():
            for name in templates.names(template):
                if name not in (known := [*self.properties, *extra]):
                    hint = "Only foureyes.yaml reads the environment." if name.isupper() else suggest(name, known)
                    raise Misfit(f"{{{name}}} is not a parameter. {hint}", *path)
        for key, name in self.message or ():
            if self.properties.get(name, {}).get("type") != "string" or name not in self.required:
                raise Misfit(
                    f"{name} is not a required string parameter. {suggest(name, self.required)}", "message", key
                )
        return self

    def templates(self) -> Iterator[tuple[tuple[str, ...], Any, tuple[str, ...]]]:
        """Each template: where it is, and the names that it may use beside the parameters."""
        yield ("title",), self.title, ()
        yield ("target",), self.target, ()
        if self.check:
            yield ("check", "args"), self.check.args, ()
        if self.undo:
            yield ("undo", "args"), self.undo.args, ("result", "before") if self.check else ("result",)

    @property
    def writes(self) -> bool:
        return self.risk_level != "readonly"

    @property
    def patience(self) -> float:
        return self.timeout or (20 if self.writes else 8)

    @property
    def properties(self) -> Json:
        return dict(self.parameters["properties"])

    @property
    def required(self) -> list[str]:
        return list(self.parameters.get("required", []))

    @property
    def environment(self) -> str | None:
        return None

    @cached_property
    def validator(self) -> Draft202012Validator:
        return Draft202012Validator(self.parameters, registry=Registry(), format_checker=FormatChecker())

    @cached_property
    def fingerprint(self) -> str:
        """Changes when what the tool would do changes, and not when only its wording or credentials do."""
        fields = self.model_dump(exclude={"description", "title", "example", "group", "parameters"})
        return fingerprint(fields, _unworded(self.parameters), self.reach())

    def reach(self) -> Any:
        """What, outside its own file, decides where a call goes."""

    def problems(self, args: Json) -> Iterator[str]:
        """What is wrong with arguments that the schema has passed."""
        yield from ()

    def identifiers(self) -> list[str]:
        """The parameters that say what is acted on."""
        return list(templates.names(self.target))

    def title_for(self, args: Json) -> str:
        return templates.text(self.title, args) if self.title else self.name.replace("_", " ").capitalize()

    def target_for(self, args: Json) -> str:
        # Case is folded because many services ignore it, and ord-1 must not slip past the totals of ORD-1.
        return (templates.text(self.target, args) if self.target else self.name).casefold()


def _unworded(schema: Any) -> Any:
    if isinstance(schema, dict):
        worded = ("description", "title", "examples")
        return {key: _unworded(value) for key, value in schema.items() if key not in worded or isinstance(value, dict)}
    return [_unworded(item) for item in schema] if isinstance(schema, list) else schema
