"""Each example with code, run for real by the commands in its opening comment."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[3] / "examples"
PRINTED = {
    "function": ['"be": 2', '"to"\n"be"'],
    "fastapi": ['{"score":1}'],
    "training-code": ["step 300: loss 0.000000\ny = 3.00 x + 1.00"],
}


@pytest.mark.parametrize("name", PRINTED)
def test_an_example_runs(local, name):
    shutil.copytree(
        EXAMPLES / name, local.folder / "examples" / name, ignore=shutil.ignore_patterns(".rpctl", "*.lock")
    )
    apply, *commands = map(
        shlex.split, re.findall(r"(?m)^#   rpctl (.*)", (EXAMPLES / name / "stack.toml").read_text())
    )
    assert local.ok("validate", *apply[1:]).err == ""
    local.apply(*apply[1:])
    for command, printed in zip(commands, PRINTED[name], strict=True):
        assert printed in local.ok(*command).out
    local.ok("destroy", "--yes", "--allow-delete", "*", *apply[1:])
