"""Rules about output that the source code must keep."""

import ast
import re
from pathlib import Path

import runpod_iac
from runpod_iac._cli.app import COMMANDS

PACKAGE = Path(runpod_iac.__file__).parent
WORDS = "|".join({name.split()[0] for name in COMMANDS})
# In an f-string, the text may end before the command's name.
COMMAND_LINE = re.compile(rf"(\A|`|: |[Rr]un )rpctl (({WORDS})\b|\Z)")
# Usage errors come before any option is in force. A starter file and the schema are read long afterwards.
NOT_ADVICE = {"_advice.py", "_cli/app.py", "_cli/suggestions.py", "_commands/init/starters.py", "_stack/schema.py"}
# These write "rpctl VERSION", to say which release wrote a file.
NOT_ADVICE |= {"_code/lock.py", "_state/formats.py"}
# These run in containers, and what they print reaches rpctl as a log.
OTHER_PROGRAMS = {f"_code/bootstrap/{path.name}" for path in PACKAGE.glob("_code/bootstrap/*.py")}
MAY_WRITE = {"_terminal/terminal.py", "_terminal/streams.py", "_sandbox/running/keeper.py", *OTHER_PROGRAMS}


def is_documentation(node):
    """A docstring, the help of an option, or the description of a kind."""
    if isinstance(node, ast.keyword):
        return node.arg == "help"
    if isinstance(node, ast.Assign):
        return ast.unparse(node.targets[0]) == "doc"
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def nodes(skipping):
    for path in sorted(PACKAGE.rglob("*.py")):
        if (name := path.relative_to(PACKAGE).as_posix()) not in skipping:
            found = list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
            manual = {node.value for node in found if is_documentation(node)}
            yield from ((name, node) for node in found if node not in manual)


def test_every_advised_command_is_built_by_the_advice_module():
    found = [
        f"{name}:{node.lineno}: {node.value[:100]}"
        for name, node in nodes(NOT_ADVICE)
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and COMMAND_LINE.search(node.value)
    ]
    assert not found, "Use advice.command or advice.quoted, which add the stage:\n" + "\n".join(found)


def test_only_the_terminal_writes_to_the_standard_streams():
    writing = re.compile(
        r"sys\.std(out|err)(\.buffer)?\.write(lines)?|print|input|(typer|click)\.(s?echo|confirm|prompt)"
    )
    found = [
        f"{name}:{node.lineno}"
        for name, node in nodes(MAY_WRITE)
        if isinstance(node, ast.Call) and writing.fullmatch(ast.unparse(node.func))
    ]
    assert not found, "Print through the terminal module, which masks secrets:\n" + "\n".join(found)
