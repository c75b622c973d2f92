"""A write's arguments are taken exactly or refused. A read's are mended only where nothing is lost or guessed."""

import json

import pytest

from memory.settings import Refusal
from tools.arguments import parse
from tools.spec import Tool

PROPERTIES = {
    "id": {"type": "string"},
    "order": {"type": "string", "pattern": r"^ORD-[0-9$]+$"},
    "count": {"type": "integer", "maximum": 100},
    "amount": {"type": "number", "multipleOf": 0.01},
    "dry": {"type": "boolean"},
    "level": {"type": "string", "enum": ["info", "error"]},
    "since": {"type": "string", "format": "date-time"},
    "ports": {"type": "array", "items": {"type": "integer"}},
    "page": {"type": "object", "properties": {"size": {"type": ["integer", "null"]}}},
}


def tool(risk, properties=PROPERTIES, **schema):
    return Tool(name="it", description="It.", risk_level=risk, parameters={"properties": properties, **schema})


READ, WRITE = tool("readonly"), tool("low")
MENDED = [
    ('{"count": "3", "dry": "true", "amount": "2.5"}', {"count": 3, "dry": True, "amount": 2.5}),
    ('{"id": 1042}', {"id": "1042"}),
    ('{"id": null}', {}),
    ('{"ports": ["80", 443], "page": {"size": "5"}}', {"ports": [80, 443], "page": {"size": 5}}),
    ('{"ports": "[80,443]"}', {"ports": [80, 443]}),
    ('{"ports": [80, 443,], "id": "a,}",}', {"ports": [80, 443], "id": "a,}"}),
    ("""{'id': 'it\\'s "True", x: }', dry: False}""", {"id": 'it\'s "True", x: }', "dry": False}),
    ('```json\n{"id": "a"}\n```', {"id": "a"}),
    ('{"id": "two\nlines"}', {"id": "two\nlines"}),
]


def refusal(it, raw):
    with pytest.raises(Refusal) as caught:
        parse(it, raw)
    return str(caught.value)


@pytest.mark.parametrize(("raw", "values"), MENDED)
def test_a_read_is_mended_on_record_where_a_write_is_refused(raw, values):
    parsed = parse(READ, raw)
    assert (parsed.values, bool(parsed.repairs)) == (values, True)
    assert refusal(WRITE, raw)


@pytest.mark.parametrize(
    "raw",
    [
        '{"count": "007"}', '{"count": "3.7"}', '{"count": "1,000"}', '{"count": "3 pods"}', '{"count": true}',
        '{"dry": "yes"}', '{"dry": 1}', '{"id": 1.10}', '{"level": "Error"}', '{"since": "yesterday"}',
        '{"since": "2026-03-14T09:30:00"}', '{"id": }', '{"id": 1,000}', '{"id": prod}', '{"count": 007,}', "{,}",
        '{"id": "a"}{"id": "b"}', '{"id": "a", "id": "b"}', "{id: 'a', id: 'b'}", '{"amount": NaN}',
        '{"amount": 1e999}', '{"id": "\\ud83d"}', "[]", "null", '{"order": "ORD-1\\n"}', '{"amount": 0.001}',
    ],
)  # fmt: skip
def test_nothing_is_guessed_even_for_a_read(raw):
    assert refusal(READ, raw)


@pytest.mark.parametrize("raw", ["{'id': 'a}b', 'ports': [1, 20]}", '{"page": {"size": 1}, "id": "x\\"}y"}'])
def test_no_truncated_call_runs(raw):
    assert parse(READ, raw).values
    for end in range(1, len(raw)):
        assert "complete JSON" in refusal(READ, raw[:end])


def test_a_valid_write_passes_unaltered_and_gives_up_its_rationale():
    given = {"id": " a\u202e ", "amount": 19.99, "order": "ORD-1$", "since": "2026-03-14T09:30:00Z"}
    parsed = parse(WRITE, json.dumps(given | {"rationale": "Asked for."}))
    assert (parsed.values, parsed.rationale, parsed.repairs) == (given, "Asked for.", [])


def test_defaults_fill_gaps_and_a_whole_float_is_an_integer():
    it = tool("readonly", {"n": {"type": "integer", "default": 30}})
    assert [repr(parse(it, raw).values["n"]) for raw in ("", "{}", '{"n": null}', '{"n": 5.0}')] == ["30"] * 3 + ["5"]


@pytest.mark.parametrize(
    ("raw", "said"),
    [
        ("{}", "'id' is a required property. If you do not know it, look it up or ask."),
        ('{"id": "a", "amout": 1}', "amout is not an argument of it. Did you mean amount?"),
        ('{"id": "a", "count": 101}', "count: 101 is greater than the maximum of 100."),
        ('{"id": "a", "ports": [1, "2"]}', "ports.1: '2' is not of type 'integer'. Send it as that JSON type"),
        ('{"id": "a", "level": "warn"}', "level: 'warn' is not one of ['info', 'error']."),
        ('{"id": "a", "since": "1/2/26"}', "a time like 2026-03-14T09:30:00+01:00"),
    ],
)
def test_an_error_names_the_field_and_the_fix(raw, said):
    assert said in refusal(tool("low", required=["id"]), raw)


@pytest.mark.parametrize(
    ("raw", "said"),
    [
        (json.dumps({"id": "x" * 40_001}), "40,000 characters"),
        ("{" * 300_000, "40,000 characters"),
        ('{"ports": ' + "[" * 25 + "]" * 25 + "}", "20 levels"),
        ('{"ports": ' + "[" * 50_000 + "]" * 50_000 + "}", "20 levels"),
        ('{"amount": ' + "9" * 5000 + "}", "64 bits"),
        (json.dumps({"level": "x" * 30_000}), "is not one of"),
        ("{" + "'\\" * 100_000, "complete JSON"),
        ("{a" + " " * 200_000 + "b", "complete JSON"),
    ],
    ids=range(8),
)
def test_oversized_arguments_get_a_short_refusal(raw, said):
    for it in (READ, WRITE):
        assert said in (message := refusal(it, raw))
        assert len(message) < 400


def test_a_schema_may_refer_to_its_own_definitions():
    defined = {"$schema": "http://json-schema.org/draft-07/schema#", "$defs": {"order": PROPERTIES["order"]}}
    it = tool("low", {"order": {"$ref": "#/$defs/order"}}, **defined)
    assert parse(it, '{"order": "ORD-1"}').values
    assert refusal(it, '{"order": "ORD-1\\n"}')
    assert "without end" in refusal(tool("low", {"a": {"$ref": "#/properties/a"}}), '{"a": 1}')
