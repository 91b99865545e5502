"""How a bundle and the bootstrap reach a container: the keys in its env, and the words that start it."""

from __future__ import annotations

import base64
import json
import re
import zlib
from collections.abc import Mapping, Sequence
from functools import cache

from msgspec import Struct

from runpod_iac._structs import HiddenFields, PartlyCompared

BOOTSTRAP_VERSION = 2
MAX_ENV_SIZE = 80_000
"""The most that all keys of a carrier hold together. Runpod states no limit, and no more is known to work."""
MAX_SIZE_IN_ENV = 60_000
"""The size, as `encoded_size` gives it, of the largest archive that travels in env. See also `room_for_archive`."""

START = ("python3", "-c", "import base64,os,zlib;exec(zlib.decompress(base64.b64decode(os.getenv('RPCTL_CODE_BOOT'))))")
"""The container's entrypoint. Live containers are recognised by it, so it is the same for every bootstrap."""

_SETTINGS, _BOOT, _FILE, _CACHE = "RPCTL_CODE", "RPCTL_CODE_BOOT", "RPCTL_CODE_FILE", "RPCTL_CODE_CACHE"
_KEY = re.compile(r"RPCTL_CODE(_BOOT|_FILE|_CACHE|_[0-9]+)?")
_PART_SIZE = 30_000
_ROOM_FOR_SEAL = 50
_ROOM_FOR_REST = 1_000
"""For the settings, the names of the keys, the seal and `_DENSE_LOADER`."""

# Base 85 takes a sixteenth less room than base 64. These stand in for the signs that a shell, a template or JSON may
# give a meaning to.
_UNSAFE, _SAFE = "$`{<>&", ",./:[]"
_DENSE_LOADER = f"""
import json
env = os.environ
settings = json.loads(env["RPCTL_CODE"])
text = "".join(env["RPCTL_CODE_%d" % index] for index in range(settings["parts"]))
data = base64.b85decode(text.translate(str.maketrans("{_SAFE}", "{_UNSAFE}")))
env["RPCTL_CODE_0"] = base64.b64encode(data[:settings["dense"]]).decode()
env["RPCTL_CODE"] = json.dumps(dict(settings, parts=1))
exec(zlib.decompress(data[settings["dense"]:]))
"""


class Launch(HiddenFields, PartlyCompared, Struct, frozen=True, kw_only=True):
    """What a container is told to run. Two are equal if they run the same thing, whatever their bootstrap."""

    digest: str
    entry_field: str = ""
    """A key of `bootstrap_program.MODULES_BY_ENTRY`. Without one, the words after `START` are run."""
    entry: str = ""
    concurrency: int = 1
    python: str = ""
    """The version that the pins were resolved for, such as 3.12."""
    archive: bytes | None = None
    """The bundle, if it travels in env."""
    path: str | None = None
    """The path of the bundle in the container, if it does not travel in env."""
    cache_volume: str | None = None
    """Where a volume is mounted that may keep installed packages."""
    has_weights: bool = False
    bootstrap_version: int = BOOTSTRAP_VERSION

    not_compared = ("archive", "bootstrap_version")

    @property
    def modules(self) -> tuple[str, ...]:
        """The modules of the bootstrap that this container uses, and others with its kind of entry do not."""
        return ("weights",) if self.has_weights else ()


def is_carrier_key(name: str) -> bool:
    return bool(_KEY.fullmatch(name))


def encoded_size(archive: bytes) -> int:
    return (len(archive) + 2) // 3 * 4


def room_for_archive(launch: Launch) -> int:
    """`MAX_SIZE_IN_ENV`, or less if the launch has modules of its own that leave less."""
    if not launch.modules:
        return MAX_SIZE_IN_ENV
    taken = len(_packed_bootstrap(launch.entry_field, launch.modules))
    return min(MAX_SIZE_IN_ENV, ((MAX_ENV_SIZE - _ROOM_FOR_REST) * 4 // 5 - taken) * 4 // 3 // 1000 * 1000)


def start_words(words: Sequence[str] = ()) -> list[str]:
    """`words` are the user's program and its arguments. They are ignored where there is an entry."""
    return [*START, *words]


def user_command(words: Sequence[str]) -> list[str] | None:
    """The inverse of `start_words`, or None for words that do not start the bootstrap."""
    return list(words[len(START) :]) if tuple(words[: len(START)]) == START else None


def env_of(launch: Launch) -> dict[str, str]:
    """Return the env keys, at most six for an archive within the limit. The bootstrap is always this release's."""
    archive, bootstrap = launch.archive or b"", _packed_bootstrap(launch.entry_field, launch.modules)
    env = _env(launch, bootstrap, base64.b64encode(archive).decode())
    if len(json.dumps(env)) < MAX_ENV_SIZE - _ROOM_FOR_SEAL:
        return env
    # `START` reads only base 64, so a few lines go first that unpack the rest.
    dense = base64.b85encode(archive + bootstrap).decode().translate(str.maketrans(_UNSAFE, _SAFE))
    return _env(launch, zlib.compress(_DENSE_LOADER.encode(), 9), dense, dense=len(archive))


def _env(launch: Launch, boot: bytes, text: str, **more: int) -> dict[str, str]:
    parts = [text[start : start + _PART_SIZE] for start in range(0, len(text), _PART_SIZE)]
    settings = {
        "version": BOOTSTRAP_VERSION,
        "digest": launch.digest,
        "run": launch.entry_field,
        "entry": launch.entry,
        "concurrency": launch.concurrency,
        "python": launch.python,
        "parts": len(parts),
        **({"weights": True} if launch.has_weights else {}),
        **more,
    }
    paths = {_FILE: launch.path, _CACHE: launch.cache_volume}
    return {
        _SETTINGS: json.dumps(settings, separators=(",", ":")),
        _BOOT: base64.b64encode(boot).decode(),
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
        text = "".join(env[f"{_SETTINGS}_{index}"] for index in range(settings["parts"]))
        if "dense" in settings:
            archive = base64.b85decode(text.translate(str.maketrans(_SAFE, _UNSAFE)))[: settings["dense"]]
        else:
            archive = base64.b64decode(text)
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
        has_weights=settings.get("weights") is True,
        bootstrap_version=settings["version"],
    )


@cache
def _packed_bootstrap(entry_field: str, modules: tuple[str, ...]) -> bytes:
    from runpod_iac._code.bootstrap_program import program

    return zlib.compress(program(entry_field, modules).encode(), 9)
