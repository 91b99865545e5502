"""`init --code`: a stack and a function that work at once."""

from __future__ import annotations

from pathlib import Path

from runpod_iac._engine.authoring import SCHEMA_FILE, init, stack_name_for
from runpod_iac._errors import RpctlError

_STACK = """\
#:schema ./{schema}

[stack]
name = "{name}"

[endpoint.api]
code = "main.py"              # or a folder, such as "."
function = "main:predict"     # called with the job's input as keyword arguments
requirements = []             # such as ["transformers"], or "requirements.txt"
gpu = ["RTX 4090", "L40S"]
workers = {{ min = 0, max = 2 }}

[output]
url = "${{endpoint.api.url}}"
"""

_MAIN = """\
# What is at the top level runs once for each worker, so load a model here.
GREETING = "Hello"


def predict(name: str = "world", **others: object) -> dict[str, str]:
    return {"message": f"{GREETING}, {name}!"}
"""


def init_with_code(place: Path | None) -> tuple[Path, Path | None]:
    """The stack file, and main.py unless there already was one. That is the user's code, and stays as it is."""
    stack = init(place)
    main = stack.with_name("main.py")
    try:
        stack.write_text(_STACK.format(schema=SCHEMA_FILE, name=stack_name_for(stack)), encoding="utf-8")
        with main.open("x", encoding="utf-8") as file:
            file.write(_MAIN)
    except FileExistsError:
        return stack, None
    except OSError as error:
        stack.unlink()
        raise RpctlError(f"Couldn't write {main}: {error.strerror}", "Choose another place with -f.") from None
    return stack, main
