"""Runs `uv pip compile` on the user's requirements where they are, and explains its failures."""

from __future__ import annotations

import os
import re
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path

import tomlkit
from msgspec import Struct

from runpod_iac._code.indexes import uv_settings
from runpod_iac._code.requirements import Requirements, name_of
from runpod_iac._code.spec import CodeError, CodeSpec
from runpod_iac._files import display_path
from runpod_iac._redaction.unmistakable import masked_credentials
from runpod_iac._text import decode

# The C library of Ubuntu 22.04, the oldest among the default images.
_PLATFORM = "x86_64-manylinux_2_35"
_TIMEOUT = 600
_MAX_LINES_SHOWN = 20
_MAX_LINE_LENGTH = 1500
_UNRESOLVABLE = 1
"""uv's exit code when it found no solution or a build failed. Any other failure, such as the network's, has another."""

_FAILED_BUILD = r"Failed to (download and )?build"
# The first pattern that matches what uv said gives the message and the remedy.
_EXPLANATIONS = (
    (
        r"Expected `--hash`, found|Expected.* found `-",
        "an option follows a package on the same line",
        "Put the option, such as --index-url or --extra-index-url, on a line of its own, or remove it.",
    ),
    (
        r"Git sources cannot be editable|Editable must refer to a local directory, not a Git",
        "a git repository is marked as editable",
        "Remove the -e in front of it. It is then locked to its commit, and built on the worker.",
    ),
    (
        r"Required uv version",
        "the project asks for another version of uv",
        "Change `required-version`, or install that version of uv in the environment that rpctl runs in.",
    ),
    (
        r"Couldn't parse|Failed to parse|Unexpected '|Error parsing|Unsupported editable|error: Expected",
        "the requirements are not valid",
        "Correct the place that uv names. A requirement is written as numpy, or numpy>=2,<3.",
    ),
    (
        r"Git operation failed|Git executable not found",
        "a git repository couldn't be fetched",
        "Check its URL and revision, and that git on this machine can read it.",
    ),
    (
        r"Distribution not found at|does not appear to be a Python project",
        "a requirement names a path that holds no package",
        "Correct the path, or remove the line. In place of `pip freeze`, use `pip list --format=freeze`.",
    ),
    (
        r"the requested Python version .* does not satisfy",
        "a package needs a newer Python",
        "Raise `python` in the stack, or allow an older version of the package.",
    ),
    (
        _FAILED_BUILD,
        "a package that has no wheel failed to build on this machine, where uv builds it to learn what it needs",
        "Choose a version that has a wheel, install what the build lacks, or state its needs under "
        "[[tool.uv.dependency-metadata]] in a pyproject.toml.",
    ),
    (
        r"matching platform tag",
        "a package is not made for Linux x86_64",
        "If only your own machine needs it, remove it, or end its line with a marker such as "
        '`; sys_platform == "win32"` or `; sys_platform == "darwin"`.',
    ),
)


class UnresolvableError(CodeError):
    """uv found no solution, so looser limits may help."""


class BuildError(UnresolvableError):
    """uv failed to build a package."""


class Resolved(Struct):
    """One package of uv's answer."""

    line: str
    needed_by: list[str] = []
    index: str = ""


def compile_requirements(
    spec: CodeSpec,
    requirements: Requirements,
    *,
    preferred: Iterable[str],
    held: Mapping[str, str],
    more: Iterable[str] = (),
    overrides: Iterable[str] = (),
) -> list[Resolved]:
    """`held` are the image's packages and their versions. `more` is required besides what the user asks for."""
    with tempfile.TemporaryDirectory(prefix="rpctl-") as scratch:
        folder = Path(scratch)

        def file(name: str, lines: Iterable[str]) -> str:
            (folder / name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
            return str(folder / name)

        wheels = [f"{name} @ {_empty_wheel(folder, name, version).as_uri()}" for name, version in held.items()]
        source = requirements.path
        # A pyproject.toml that happens to lie beside a stack's list is not that list's.
        project = requirements.folder if requirements.has_uv_settings else folder
        if source and requirements.is_project:
            source = _as_project(source, folder)
            project = source.parent
        arguments = [str(source or "-"), "--project", str(project)]
        for option, name, lines in (
            ([], "rpctl.in", [*requirements.own, *more]),
            (["--constraints"], "image.in", wheels),
            (["--overrides"], "commits.in", list(overrides)),
        ):
            arguments += [*option, file(name, lines)] if lines else []
        listed = "" if source else "".join(f"{line}\n" for line in spec.requirements)
        result = _run(spec, requirements, [*arguments, "--output-file", file("pins.txt", preferred)], listed, scratch)
        if result.returncode:
            raise _failure(spec, requirements, result)
        return _parse((folder / "pins.txt").read_text(encoding="utf-8"))


def _as_project(path: Path, scratch: Path) -> Path:
    """Return the file, or a copy if uv would refuse its name or encoding, or that it has no name or version."""
    data = path.read_bytes()
    document = tomlkit.parse(decode(data)).unwrap()
    project = document["project"]
    missing = {"name", "version"} - {*project, *project.get("dynamic", ())}
    if path.name == "pyproject.toml" and not missing and b"\0" not in data:
        return path
    project |= {key: {"name": "rpctl-code", "version": "0"}[key] for key in missing}
    (copy := scratch / "pyproject.toml").write_text(tomlkit.dumps(document), encoding="utf-8")
    return copy


def _empty_wheel(folder: Path, name: str, version: str) -> Path:
    """Write a wheel that represents a package of the image. It needs no dependencies, as the image has them."""
    path = folder / f"{name}-{version}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        info = f"{name}-{version}.dist-info"
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
    return path


def _run(
    spec: CodeSpec, requirements: Requirements, arguments: list[str], listed: str, scratch: str
) -> subprocess.CompletedProcess[str]:
    settings, env = uv_settings(requirements, os.environ)
    if requirements.has_uv_settings and env.pop("UV_NO_CONFIG", "0").lower() not in ("0", "false", "no", "off"):
        # It would make uv skip the project's overrides and constraints too, so only the machine's files are hidden.
        env |= {"XDG_CONFIG_HOME": scratch, "XDG_CONFIG_DIRS": scratch, "UV_NO_SYSTEM_CONFIG": "1"}
    try:
        from uv import find_uv_bin

        command = [
            *(find_uv_bin(), "pip", "compile", *arguments, "--no-header", "--annotate", "--annotation-style", "line"),
            *("--python", sys.executable, "--python-version", spec.python, "--python-platform", _PLATFORM),
            *("--no-python-downloads", "--no-universal", "--no-generate-hashes", "--emit-index-annotation"),
            *("--no-strip-extras", "--strip-markers", "--quiet", "--color", "never", *settings),
        ]
        return subprocess.run(
            command,
            cwd=requirements.folder,
            env=env | {"UV_NO_WRAP": "1", "GIT_TERMINAL_PROMPT": "0"},
            input=listed,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_TIMEOUT,
        )
    except subprocess.TimeoutExpired:
        remedy = "Check the network, or give the packages lower bounds, so that fewer versions are tried."
        raise CodeError("requirements", f"resolving took more than {_TIMEOUT // 60} minutes", remedy) from None
    except (ImportError, OSError) as error:
        raise CodeError("requirements", f"couldn't run uv: {error}", "Install it again: pip install uv") from None


def _failure(spec: CodeSpec, requirements: Requirements, result: subprocess.CompletedProcess[str]) -> CodeError:
    is_unresolvable = result.returncode == _UNRESOLVABLE
    if is_unresolvable:
        message = f"the requirements do not resolve for Linux x86_64 and Python {spec.python}"
        remedy = "Check the names and versions."
    else:
        message = "couldn't resolve the requirements"
        remedy = "Check the network and your index settings for pip or uv. An up-to-date lock file needs neither."
    # A build's own output comes after the first lines, and could match any of the patterns.
    opening = "\n".join(result.stderr.splitlines()[:4])
    explained = (texts for pattern, *texts in _EXPLANATIONS if re.search(pattern, opening))
    message, remedy = next(explained, [message, remedy])
    kind = BuildError if re.search(_FAILED_BUILD, opening) else UnresolvableError if is_unresolvable else CodeError
    said = _last_lines(result.stderr, requirements)
    return kind("requirements", f"{message}. uv says:\n{said}", remedy, *_place(opening, requirements))


def _last_lines(text: str, requirements: Requirements) -> str:
    written = " ".join([*requirements.packages, *requirements.options, *(each.url for each in requirements.indexes)])
    for name in re.findall(r"\$\{(\w+)\}", written):
        if value := os.environ.get(name):
            text = re.sub(rf"(?<![A-Za-z0-9]){re.escape(value)}(?![A-Za-z0-9])", f"${{{name}}}", text)
    text = masked_credentials(re.sub(r"(?<=://)[^/\s]+@", "", text))
    lines = [line.rstrip()[:_MAX_LINE_LENGTH] for line in text.splitlines() if line.strip()]
    if len(lines) > _MAX_LINES_SHOWN:
        lines = [*lines[:2], "...", *lines[3 - _MAX_LINES_SHOWN :]]
    return "\n".join(f"  {line}" for line in lines)


def _place(text: str, requirements: Requirements) -> tuple[str, int]:
    """The file and the line of a syntax error. uv gives either a line or a count of bytes."""
    for name, position in reversed(re.findall(r"in `([^`]+)` at position (\d+)", text)):
        if os.path.isfile(path := requirements.folder / name):
            return display_path(path), path.read_bytes()[: int(position)].count(b"\n") + 1
    for name, line in re.findall(r"(\S+):(\d+):\d+$", text, re.MULTILINE):
        if os.path.isfile(path := requirements.folder / name):
            return display_path(path), int(line)
    return "", 0


def _parse(text: str) -> list[Resolved]:
    found: list[Resolved] = []
    for line in map(str.strip, text.splitlines()):
        if line.startswith("# from ") and found:
            found[-1].index = line.removeprefix("# from ")
        elif line and not line.startswith(("#", "--")):
            pin, _, parents = line.partition(" # via ")
            # A constraint or an override does not make a package needed.
            causes = [each for each in parents.split(", ") if each and not each.startswith(("-c ", "--override"))]
            found.append(Resolved(pin.strip(), [each if " " in each else name_of(each) for each in causes]))
    return found
