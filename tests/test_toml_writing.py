"""What rpctl writes as TOML reads back the same, also with a parser that knows only TOML 1.0."""

import datetime
import tomllib

import pytest

from runpod_iac._kinds.field_types.scalars import Decimal
from runpod_iac._toml.writing import assignment, dotted_key, to_toml

TEXTS = ["", "a.b", "é", "it's", 'a "b"', "a\\b", "'\"", "a\r\nb\n", "\t", "\x1b[0m\x7f", "\u202e", "\U000e0001"]


@pytest.mark.parametrize("text", TEXTS)
def test_any_text_is_one_printable_line_that_reads_back(text):
    line = f"{dotted_key('a', text)} = {to_toml([text, {text: text}])}"
    assert line.isprintable()
    assert tomllib.loads(line) == {"a": {text: [text, {text: text}]}}


def test_values_are_written_as_a_person_would_type_them():
    values = ["a", '{"a": 1}', True, 2, 0.5, Decimal("0.90"), datetime.date(2026, 1, 2), {}, {"a": ()}]
    assert to_toml(values) == """["a", '{"a": 1}', true, 2, 0.5, 0.90, 2026-01-02, {}, { a = [] }]"""


def test_a_long_list_gets_a_line_for_each_item():
    assert assignment("a", ["b", "c"], 20) == 'a = ["b", "c"]'
    assert assignment("a", ["b", "c"], 10) == 'a = [\n    "b",\n    "c",\n]'


@pytest.mark.parametrize("value", [None, {1: 2}, [object()], {"a"}])
def test_what_toml_cannot_hold_is_a_type_error(value):
    with pytest.raises(TypeError):
        to_toml(value)
