"""How a bundle and the bootstrap reach a container: the keys in its env, and the words that start it."""

from __future__ import annotations

import base64
import json
import re
import zlib
from collections.abc import Mapping, Sequence
from functools import cache

from attrs import field, frozen

BOOTSTRAP_VERSION = 2
MAX_ENV_SIZE = 80_000
"""The most that all keys of a carrier hold together. Runpod states no limit, and no more is known to work."""
_ROOM_FOR_BOOTSTRAP = 26_000
MAX_SIZE_IN_ENV = MAX_ENV_SIZE - _ROOM_FOR_BOOTSTRAP
"""The size, as `encoded_size` gives it, of the largest archive that travels in env."""

START = ("python3", "-c", "import base64,os,zlib;exec(zlib.decompress(base64.b64decode(os.getenv('RPCTL_CODE_BOOT'))))")
"""The container's entrypoint. Live containers are recognised by it, so it is the same for every bootstrap."""

_SETTINGS, _BOOT, _FILE, _CACHE = "RPCTL_CODE", "RPCTL_CODE_BOOT", "RPCTL_CODE_FILE", "RPCTL_CODE_CACHE"
_KEY = re.compile(r"RPCTL_CODE(_BOOT|_FILE|_CACHE|_[0-9]+)?")
_PART_SIZE = 30_000
_UNUSED_MODULES = {
    "": ("worker.py", "channel.py", "loading.py", "jobs.py", "sdk.py", "web.py"),
    "function": ("web.py",),
    "handler": ("web.py",),
    "app": ("jobs.py", "sdk.py"),
}

# The loader writes the bootstrap's modules to a folder, because child processes must import them too.
_LOADER = """
import os, sys, tempfile
work = tempfile.mkdtemp(prefix="rpctl-")
os.mkdir(work + "/rpctl_bootstrap")
for name, source in SOURCES.items():
    with open(work + "/rpctl_bootstrap/" + name, "w", encoding="utf-8") as file:
        file.write(source)
sys.path[:] = [work, *filter(None, sys.path)]
sys.dont_write_bytecode = True
from rpctl_bootstrap.start import main
main(work)
"""


@frozen(kw_only=True)
class Launch:
    """What a container is told to run. Two are equal if they run the same thing, whatever their bootstrap."""

    digest: str
    entry_field: str = ""
    """`function`, `handler` or `app`. Without one, the words after `START` are run."""
    entry: str = ""
    concurrency: int = 1
    python: str = ""
    """The version that the pins were resolved for, such as 3.12."""
    archive: bytes | None = field(default=None, eq=False, repr=False)
    """The bundle, if it travels in env."""
    path: str | None = None
    """The path of the bundle in the container, if it does not travel in env."""
    cache_volume: str | None = None
    """Where a volume is mounted that may keep installed packages."""
    bootstrap_version: int = field(default=BOOTSTRAP_VERSION, eq=False)


def is_carrier_key(name: str) -> bool:
    return bool(_KEY.fullmatch(name))


def encoded_size(archive: bytes) -> int:
    return (len(archive) + 2) // 3 * 4


def start_words(words: Sequence[str] = ()) -> list[str]:
    """`words` are the user's program and its arguments. They are ignored where there is an entry."""
    return [*START, *words]


def user_command(words: Sequence[str]) -> list[str] | None:
    """The inverse of `start_words`, or None for words that do not start the bootstrap."""
    return list(words[len(START) :]) if tuple(words[: len(START)]) == START else None


def env_of(launch: Launch) -> dict[str, str]:
    """Return the env keys, at most six for an archive within the limit. The bootstrap is always this release's."""
    text = base64.b64encode(launch.archive or b"").decode()
    parts = [text[start : start + _PART_SIZE] for start in range(0, len(text), _PART_SIZE)]
    settings = {
        "version": BOOTSTRAP_VERSION,
        "digest": launch.digest,
        "run": launch.entry_field,
        "entry": launch.entry,
        "concurrency": launch.concurrency,
        "python": launch.python,
        "parts": len(parts),
    }
    paths = {_FILE: launch.path, _CACHE: launch.cache_volume}
    return {
        _SETTINGS: json.dumps(settings, separators=(",", ":")),
        _BOOT: _encoded_bootstrap(launch.entry_field),
        **{key: path for key, path in paths.items() if path},
        **{f"{_SETTINGS}_{index}": part for index, part in enumerate(parts)},
    }


def launch_in(env: Mapping[str, str]) -> Launch | None:
    """The inverse of `env_of`, or None if the keys are missing or damaged. It does not check the archive's digest."""
    try:
        settings = json.loads(env[_SETTINGS])
        texts, numbers = ("digest", "run", "entry", "python"), ("version", "concurrency", "parts")
        if any(type(settings[key]) is not kind for keys, kind in ((texts, str), (numbers, int)) for key in keys):
            return None
        archive = base64.b64decode("".join(env[f"{_SETTINGS}_{index}"] for index in range(settings["parts"])))
        if not (env[_BOOT] and (archive or env[_FILE])):
            return None
    except (LookupError, TypeError, ValueError, RecursionError):
        return None
    return Launch(
        digest=settings["digest"],
        entry_field=settings["run"],
        entry=settings["entry"],
        concurrency=settings["concurrency"],
        python=settings["python"],
        archive=archive or None,
        path=env.get(_FILE),
        cache_volume=env.get(_CACHE),
        bootstrap_version=settings["version"],
    )


def bootstrap_source(entry_field: str) -> str:
    """One program that holds the modules of the bootstrap that this kind of entry needs."""
    from importlib.resources import files

    sources = {
        each.name: _shortened(each.read_text(encoding="utf-8"))
        for each in files(f"{__package__}.bootstrap").iterdir()
        if each.name.endswith(".py") and each.name not in _UNUSED_MODULES.get(entry_field, ())
    }
    return f"SOURCES = {dict(sorted(sources.items()))!r}{_LOADER}"


def _shortened(source: str) -> str:
    """Drop comments, docstrings, empty lines, most indentation and the annotations of functions.

    What `ast.unparse` writes differs between versions of Python, and an older one cannot always read it.
    """
    annotation = r"(?<!lambda): [\w.]+(\[([^][]|\[[^][]*\])*\])?( \| None)?(?=[,)\n]| =)| -> .*(?=:$)"
    text = re.sub(r'(?m)^ *(?:#.*|"""(?s:.*?)""")?\n', "", source)
    text = re.sub(r"(?ms)\bdef .*?:$", lambda signature: re.sub(annotation, "", signature[0]), text)
    return re.sub(r"(?m)^ +", lambda indentation: " " * (len(indentation[0]) // 4), text)


@cache
def _encoded_bootstrap(entry_field: str) -> str:
    return base64.b64encode(zlib.compress(bootstrap_source(entry_field).encode(), 9)).decode()
