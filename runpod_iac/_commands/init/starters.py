"""The files that `rpctl init` writes: a stack for an image, or a stack and a function."""

from __future__ import annotations

from pathlib import Path

from runpod_iac._errors import RpctlError
from runpod_iac._stack.loader import DEFAULT_FILE
from runpod_iac._stack.resources.naming import stack_name_for
from runpod_iac._stack.schema import SCHEMA_FILE, schema_text

_IMAGE_STACK = """\
#:schema ./{schema}

[stack]
name = "{name}"
remember = ["tag"]            # a stage that was given a tag keeps it

[vars]
tag = "v1"                    # release by editing this, or with --var tag=v2

[endpoint.api]
image = "ghcr.io/your-org/your-worker:${{var.tag}}"
gpu = ["RTX 4090", "L40S"]
workers = {{ min = 0, max = 2 }}

[endpoint.api.env]
LOG_LEVEL = "info"

[output]
url = "${{endpoint.api.url}}"

# Try a release:  rpctl apply --stage staging --var tag=v2
# Promote it:     rpctl apply --stage prod --vars-from staging
[stage.staging]
[stage.prod]
"""

_CODE_STACK = """\
#:schema ./{schema}

[stack]
name = "{name}"

[endpoint.api]
code = "main.py"              # or a folder, such as "."
function = "main:predict"     # called with the job's input as keyword arguments
requirements = []             # such as ["transformers"], or "requirements.txt"
apt = []                      # Debian packages, such as ["ffmpeg"]
gpu = ["RTX 4090", "L40S"]
workers = {{ min = 0, max = 2 }}
flashboot = true              # Runpod keeps recent workers ready, so most starts are quick
disk = 40                     # GB for packages and models; a worker with a full disk never starts
init_timeout = "15m"          # time to install the packages and load a model

[output]
url = "${{endpoint.api.url}}"
"""

_MAIN = """\
# What is at the top level runs once for each worker, so load a model here.
GREETING = "Hello"


def predict(name: str = "world", **others: object) -> dict[str, str]:
    return {"message": f"{GREETING}, {name}!"}
"""


def write_stack(place: Path | None, template: str = _IMAGE_STACK) -> Path:
    path = place if place and place.suffix == ".toml" else (place or Path()) / DEFAULT_FILE
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(template.format(schema=SCHEMA_FILE, name=stack_name_for(path)))
        if not (schema := path.with_name(SCHEMA_FILE)).exists():
            schema.write_text(schema_text(), encoding="utf-8")
    except FileExistsError as error:
        raise RpctlError(f"{error.filename} already exists.", "Edit it, or name another file with -f.") from None
    except OSError as error:
        raise RpctlError(
            f"Couldn't write {error.filename}: {error.strerror}", "Choose another place with -f."
        ) from None
    return path


def write_stack_and_code(place: Path | None) -> tuple[Path, Path | None]:
    """Return the paths of the stack file and of main.py. An existing main.py is kept, and gives None."""
    stack = write_stack(place, _CODE_STACK)
    main = stack.with_name("main.py")
    try:
        with main.open("x", encoding="utf-8") as file:
            file.write(_MAIN)
    except FileExistsError:
        return stack, None
    except OSError as error:
        stack.unlink()
        raise RpctlError(f"Couldn't write {main}: {error.strerror}", "Choose another place with -f.") from None
    return stack, main
