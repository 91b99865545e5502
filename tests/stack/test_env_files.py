"""An env file means what it means to Docker Compose, and no message shows a value from one."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runpod_iac._errors import StackError
from runpod_iac._stack.read.env_files import combined
from tests.stack.samples import ENDPOINT

ABOVE = "HOST=db\nEMPTY=\n"


def read(text, **process):
    return combined([("keys.env", text)], process)


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ("A=postgres://${HOST}/shop", "postgres://db/shop"),
        ('A="$HOST:5432"', "db:5432"),
        ("A='${HOST} $$ \\n \\\\ it\\'s'", "${HOST} $$ \\n \\\\ it's"),
        ("A=${NOPE:-x}${EMPTY:-y}${HOST:-z}", "xydb"),
        ("A=${NOPE-x}${EMPTY-y}${HOST-z}", "xdb"),
        ("A=${NOPE:+x}${EMPTY:+y}${HOST:+z}", "z"),
        ("A=${NOPE+x}${EMPTY+y}${HOST+z}", "yz"),
        ("A=${HOST:?set it}${EMPTY?set it}", "db"),
        ("A=${NOPE:-${EMPTY:-$HOST}}/${HOST:-${NOPE:?x}$NOPE}", "db/db"),
        ('A=${NOPE:-{"a":{}}}${HOST:-{"a":1}}}', '{"a":{}}db}'),
        ("A=$$HOST $${HOST} 5$ $1 $(x)", "$HOST ${HOST} 5$ $1 $(x)"),
        ('A="\\$HOST \\"q\\" \\\\$HOST \\t\\d\\0101"', '$HOST "q" \\db \t\\dA'),
        ("A=C:\\new\\table", "C:\\new\\table"),
        ('A="one\ntwo\\nthree" # note', "one\ntwo\nthree"),
        ("A='one\nB=two'", "one\nB=two"),
        ("  export  A = b c  # note", "b c"),
        ("A=b#c", "b#c"),
        ("A=#c", "#c"),
        ("A= # fill in", ""),
        ('A="b # c"#d', "b # c"),
        ("A: b=c", "b=c"),
        ("A=1\nA=${A}2\nA", "12"),
    ],
)
def test_values(line, value):
    environ = read(ABOVE + line)
    assert (environ["A"], environ.warnings) == (value, {})


@pytest.mark.parametrize("typed", ["${NOPE}/x", "$NOPE", "a${", "${a.b}", "${HOST:-x", "$2b$10$abc", "${LATER}"])
def test_an_unknown_name_stays_as_typed_with_a_warning(typed):
    environ = read(f"{ABOVE}A={typed}\nB=<$A>\nLATER=1")
    assert (environ["A"], environ["B"]) == (typed, f"<{typed}>")
    assert environ.warnings["A"].line == environ.warnings["B"].line == 3


def test_the_process_wins_inside_values_too_and_files_see_earlier_files():
    environ = combined(
        [("one", "A=file\nB=file\nC=$NOPE"), ("two", "D=$A/$B/$BLANK")], {"A": "p", "C": "p", "BLANK": ""}
    )
    assert (environ["D"], environ.warnings) == ("p/file/", {})


@pytest.mark.parametrize("line", ['A="open', "A='b' c", "A b", "=b", "set A=b", "A=\u201cb\u201d"])
def test_a_bad_line_is_located(line):
    with pytest.raises(StackError) as raised:
        read(f'B="two\nlines"\n\n# note\n{line}\nC=1')
    assert [problem.line for problem in raised.value.problems] == [5]


def plan(world, keys, fields='env.A = "${env.A}"', command="plan"):
    world.write(ENDPOINT + fields)
    world.write(keys, "keys.env")
    return world.run(command, "--env-file", "keys.env")


def test_an_expanded_value_is_deployed(world):
    plan(world, "HOST=db\nA=postgres://${HOST}/shop")
    world.apply("--env-file", "keys.env")
    assert world.one("endpoint")["env"]["A"] == "postgres://db/shop"


def test_only_a_variable_that_is_used_draws_a_warning(world):
    result = plan(world, "A=MARKER${NOPE}\nUNUSED=${NOPE}\nOTHER=${NOPE:?}\nRPCTL_VAR_x=$NOPE")
    assert result.code == 0
    assert "keys.env:1: A refers to NOPE, which is not set" in result.text
    assert "RPCTL_VAR_x refers to a variable" in result.text
    assert not any(word in result.text for word in ("MARKER", "UNUSED", "OTHER"))


@pytest.mark.parametrize("password", ["pa$$MARKER", "pa$MARKER", "pa${marker}", '"MARKER$HOST"'])
def test_a_password_with_a_dollar_draws_a_warning_that_hides_it(world, password):
    result = plan(world, f"HOST=db\nDB_PASSWORD={password}", 'env.A = "${env.DB_PASSWORD}"')
    assert "single quotes" in result.text
    assert "marker" not in result.text.lower()


@pytest.mark.parametrize("reference", ["${env.A}", "${env.A:-x}"])
def test_a_required_variable_refuses_a_write(world, reference):
    result = plan(world, "A=${NOPE:?MARKER}", f'env.A = "{reference}"')
    assert result.code == 1
    assert "A requires NOPE, which is not set (keys.env:1)" in result.err


def test_a_stage_that_cannot_be_expanded_never_becomes_the_default_stage(world):
    assert "RPCTL_STAGE requires STAGE" in plan(world, "RPCTL_STAGE=${STAGE:?}", "").err


@pytest.mark.slow
def test_a_value_cannot_grow_without_limit():
    environ = read("V0=" + "x" * 1000 + "".join(f"\nV{index + 1}=$V{index}$V{index}" for index in range(1000)))
    assert "past the limit" in environ.why_unset["V11"].message
    assert sum(map(len, environ.values())) < 11_000_000


@pytest.mark.sampled(3)
@pytest.mark.parametrize("run", [" ", "\\", "${A:-", "${", "$", "{", '"', "'", "#", "\nB='", "\nB=1", "\u201c"])
def test_a_long_run_of_anything_is_read(run):
    try:
        assert read("A=x" + run * 30_000 + "y")["A"].startswith("x")
    except StackError as error:
        assert error.problems[0].line > 1


PIECES = st.sampled_from([*"AB=\n '\"\\$#{}:-+?é0", "A=", "${A", "export ", "\nB="])


@given(st.lists(PIECES, max_size=12).map("".join))
def test_any_text_is_read_or_refused_with_a_line(text):
    try:
        environ = read("A=" + text)
    except StackError as error:
        assert all(0 < problem.line <= text.count("\n") + 1 for problem in error.problems)
    else:
        assert "A" in environ or "A" in environ.why_unset


@given(st.lists(PIECES, max_size=8).map("".join))
def test_any_value_can_be_quoted(value):
    typed = value.replace("\\", "\\\\").replace('"', '\\"').replace("$", "$$")
    assert read(f'A="{typed}"')["A"] == value
