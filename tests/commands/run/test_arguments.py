"""The words after `--`, in real shells."""

import json
import subprocess

import pytest

from runpod_iac._errors import RpctlError
from runpod_iac._kinds.field_types.arguments import with_arguments
from runpod_iac._kinds.field_types.commands import task_words
from tests.commands.helpers import task

WORDS = ["--lr", "a b", "", "$(touch ran)", "; touch ran", "'\"", "*", "x\ny", "é"]
SHOWN = "".join(f"[{word}]" for word in WORDS)
SHOW = "printf '[%s]'"


@pytest.mark.parametrize(
    ("values", "before", "after"),
    [
        ({"command": ["printf", "[%s]", "own"]}, "[own]", ""),
        ({"command": '["printf", "[%s]"]'}, "", ""),
        ({"entrypoint": ["printf"], "command": "[%s] own"}, "[own]", ""),
        ({"command": f"{SHOW} own"}, "[own]", ""),
        ({"command": ["sh", "-c", f"{SHOW} own"]}, "[own]", ""),
        ({"command": ["sh", "-c", f'{SHOW} "$@"', "name", "own"]}, "[own]", ""),
        ({"entrypoint": ["sh", "-ec"], "command": f"cd . && {SHOW} own"}, "[own]", ""),
        ({"script": f"set -eu\ncd .\n{SHOW} \\\n  own  # it's $1\n\n# done\n"}, "[own]", ""),
        ({"script": f"X=1 {SHOW} own 2>&1;"}, "[own]", ""),
        ({"script": f"{SHOW} $(echo own) `echo two` ${{X:-a b}}"}, "[own][two][a][b]", ""),
        ({"script": f"{SHOW} <<'EOF'\nit's $1\nEOF\n"}, "", ""),
        ({"script": f"echo a b | awk '{{printf $1}}'; {SHOW} \\$1 \"\\$2\""}, "a[$1][$2]", ""),
        ({"script": f'say() {{\n printf "$1"\n}}\nsay hi\nexec {SHOW}'}, "hi", ""),
        ({"script": f'{SHOW} "$@" && printf end'}, "", "end"),
        ({"script": f'if true; then {SHOW} "${{@}}"; fi'}, "", ""),
        ({"script": f'main() {{ {SHOW} "$@"; }}; main'}, "", ""),
    ],
)
def test_the_words_arrive_as_they_were_typed(tmp_path, values, before, after):
    done = subprocess.run(with_arguments(task_words(values), WORDS), cwd=tmp_path, capture_output=True, text=True)
    assert (done.stdout, done.stderr, list(tmp_path.iterdir())) == (before + SHOWN + after, "", [])


@pytest.mark.parametrize(
    "script", ["for x in a; do echo; done", "if a; then b; fi >log", "(a)", "{ a; }", "a; X=1", "X=$(a)", "eval a"]
)
def test_a_script_with_no_place_for_them_is_refused(script):
    with pytest.raises(RpctlError, match="does not end in a command"):
        with_arguments(task_words({"script": script}), ["rm"])


def test_the_words_never_become_a_shells_script():
    with pytest.raises(RpctlError, match="would be run as shell code"):
        with_arguments(["bash", "-c"], ["rm"])


def test_run_sends_them_with_the_command(world):
    world.write(task(["python", "train.py"]))
    world.ok("run", "task.train", "--", "--detach", "--var", "a b")
    assert json.loads(world.writes[0].body["args"])["cmd"] == ["python", "train.py", "--detach", "--var", "a b"]
    assert world.all("pod") == []


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["task.other"], "go after --"),
        (["--epochs", "3"], "own arguments after --"),
        (["--input", "{}"], "takes no --input"),
        (["--", "\udcff"], "not UTF-8"),
        (["--", "x" * 110_000], "bytes too large"),
        (["--stop", "--detach"], "starts nothing"),
        (["--pod", "abc"], "Add --stop"),
    ],
)
def test_a_mistake_makes_no_pod(world, arguments, said):
    world.write(task())
    assert said in world.refused("run", "task.train", *arguments)
