"""`init --code`: a stack and a function that work at once."""

from __future__ import annotations

from pathlib import Path

from runpod_iac._engine.authoring import SCHEMA_FILE, init, stack_name_for
from runpod_iac._errors import RpctlError

_STACK = """\
#:schema ./{schema}

[stack]
name = "{name}"
remember = ["model"]          # each stage keeps the model that it last applied

[vars]
model = "v1"                  # for a stage's first apply; after that, change it with --var model=v2

[endpoint.api]
code = "main.py"              # or a folder, such as "."
function = "main:predict"     # called with the job's input as keyword arguments
requirements = []             # such as ["transformers"], or "requirements.txt"
gpu = ["RTX 4090", "L40S"]
workers = {{ min = 0, max = 2 }}
env.MODEL = "${{var.model}}"

[output]
url = "${{endpoint.api.url}}"

# Try a model with --stage staging --var model=v2, and promote it with --stage prod --vars-from staging.
[stage.staging]
[stage.prod]
"""

_MAIN = """\
# What is at the top level runs once for each worker, so load the model named by $MODEL here.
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
