"""The splitters, against the shell and the library that they stand for."""

import contextlib
import random
import shlex
import shutil
import subprocess

import pytest

from runpod_iac._kinds.field_types import command_rules, commands
from runpod_iac._kinds.field_types.words import (
    has_unclosed_quote,
    script_has_unclosed_quote,
    script_position,
    split,
    split_simply,
)

needs_sh = pytest.mark.skipif(not shutil.which("sh"), reason="needs a POSIX shell")


def texts(seed, parts, count):
    chance = random.Random(seed)
    return ["".join(chance.choices(parts, k=chance.randrange(12))) for _ in range(count)]


def test_the_simple_split_is_that_of_shlex():
    for text in texts(1, [*"ab \t\n\r'\"\\#$`&é", "\\\n"], 20_000):
        expected = [text]
        with contextlib.suppress(ValueError):
            expected = shlex.split(text)
        assert split_simply(text) == expected, text


@needs_sh
def test_words_are_those_of_a_real_shell(tmp_path):
    # Nothing here is an operator or an expansion to the shell, so it only splits.
    parts = [*"ab  \t'\"#=*é", "\\\n", "\\\\", "\\'", '\\"', "\\ ", "\\a", "\\$", "\\`", "\\#"]
    # A line end after a comment would start a second command.
    samples = [text for text in texts(2, parts, 800) if "\n" not in text.partition("#")[2]]
    script = """set -f; for t; do (eval "set -- $t" && for w; do printf '%s\\1' "$w"; done) || printf '\\3'
        printf '\\2'; done"""
    done = subprocess.run(["sh", "-c", script, "sh", *samples], capture_output=True, cwd=tmp_path, check=True)
    answers = done.stdout.decode().split("\2")[:-1]
    assert 100 < answers.count("\3") < len(samples) - 100
    for text, answer in zip(samples, answers, strict=True):
        assert has_unclosed_quote(text) == (answer == "\3"), text
        assert script_has_unclosed_quote(text) == (answer == "\3") or (answer == "\3" and {*"`$"} & {*text}), text
        assert answer == "\3" or split(text) == answer.split("\1")[:-1], text


def test_quoted_words_split_back():
    chance = random.Random(3)
    pool = texts(4, [*"a \n\t'\"\\#$`&;é"], 500)
    for _ in range(2000):
        words = chance.sample(pool, chance.randrange(5))
        assert split(shlex.join(words)) == words


@pytest.mark.parametrize(
    "script", ["echo hi # don't", "true;# it's fine", "cat <<END\nit's\nEND", 'echo "$(echo "it\'s")"', "echo $'\\''"]
)
def test_a_quote_that_the_shell_takes_is_not_called_unclosed(script):
    assert not script_has_unclosed_quote(script)


@pytest.mark.parametrize(
    ("words", "position"),
    [
        ("bash -c", 2),
        ("/bin/sh -lc", 2),
        ("/usr/bin/env bash -euo pipefail -c", 5),
        ("tini -- sh -c --", 5),
        ("bash --login -c -x", 4),
        ("bash -c script name", 2),
        ("python -c", None),
        ("bash run.sh -c", None),
        ("bash --norc", None),
        ("", None),
    ],
)
def test_where_a_shell_takes_its_script(words, position):
    assert script_position(words.split()) == position


@pytest.mark.slow
def test_any_text_is_read_without_a_crash():
    parts = [*"a \n\r'\"\\#$`&;([]{},\0", "bash", " -c ", '["a"]', "\ud800"]
    for command, entrypoint in zip(texts(5, parts, 3000), texts(6, [*parts, "sh -c"], 3000), strict=True):
        parsed = {"command": commands.Command().parse(command), "entrypoint": commands.Entrypoint().parse(entrypoint)}
        values = {path: value for path, value in parsed.items() if value is not None}
        meant = commands.interpret(values)
        list(command_rules.mistakes(meant, is_task=False))
        read = commands.read_args({"args": commands.args_for(meant)})
        for path in ("command", "entrypoint"):
            assert commands.words_of(read[path]) == commands.words_of(meant.get(path)), values
