"""Weights as a container with code gets them: read ahead from a volume, or fetched to its disk."""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from .reporting import StartError
from .weights_store import SANDBOX_TOKEN, Store, cause_of, link_files, read_text, say

_RUN = "import sys; sys.path[0] = sys.argv[1]; from rpctl_bootstrap.weights import {0}; {0}(*sys.argv[2:])"
_OLDER_KEYS = ("HUGGINGFACE_HUB_CACHE", "TRANSFORMERS_CACHE", "SENTENCE_TRANSFORMERS_HOME")
# A volume limits the speed of each reader. These are the settings that were measured to be best on Runpod's.
_READERS, _PART = 8, 64 << 20
_SHARE_OF_MEMORY = 0.75
_OTHER_FORMATS = re.compile(r"\.(bin|pth?|ckpt|h5|msgpack|ot|onnx\w*|gguf|tflite|mlmodel)$")
_CGROUPS = (("memory.max", "memory.stat", "anon"), ("memory/memory.limit_in_bytes", "memory/memory.stat", "total_rss"))


class Weights:
    """The code gets a hub cache of its own, so nothing that it does can change what another container loads."""

    def __init__(self, work: str) -> None:
        self._work, self._cache = work, work + "/hub"
        self._wanted = json.loads(os.environ.get("RPCTL_WEIGHTS", "null"))
        root, is_on_volume, _ = os.environ.get("HF_HUB_CACHE", "").rpartition("/sets/")
        # A pod that starts again keeps its disk, and so what it has fetched.
        self._store = Store(root if is_on_volume else f"{tempfile.gettempdir()}/rpctl-weights-{os.getuid()}")
        self._is_linked = False
        if self._wanted and is_on_volume:
            subprocess.Popen(self._words("read_ahead"), stdin=subprocess.DEVNULL)

    def _words(self, function: str) -> list[str]:
        return [sys.executable, "-B", "-c", _RUN.format(function), self._work, self._store.root]

    def provide(self, env: dict[str, str]) -> None:
        if self._is_linked or not self._wanted:
            return
        # Someone may have removed files from the volume, and those are fetched again.
        if not self._store.is_whole(self._wanted):
            env = {**env, SANDBOX_TOKEN: os.environ.get(SANDBOX_TOKEN, "")}
            done = subprocess.run(self._words("fetch"), env=env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
            if done.returncode:
                cause = done.stdout.decode(errors="replace").strip() or f"the download exited with {done.returncode}."
                raise StartError(f"Couldn't fetch the weights: {cause}")
        link_files(self._wanted, self._store.files(self._wanted["id"]), self._cache, self._store.root + "/blobs")
        # The models that the image has, or that earlier releases have cached on the volume, still load.
        home = env.get("HF_HOME") or env.get("XDG_CACHE_HOME", "~/.cache") + "/huggingface"
        with suppress(OSError):
            for entry in list(os.scandir(os.path.abspath(os.path.expanduser(home + "/hub")))):
                if "--" in entry.name and not os.path.lexists(f"{self._cache}/{entry.name}"):
                    os.symlink(entry.path, f"{self._cache}/{entry.name}")
        self._is_linked = True

    def adapt(self, env: dict[str, str]) -> None:
        if self._wanted:
            env["HF_HUB_CACHE"] = self._cache
            for name in (*_OLDER_KEYS, SANDBOX_TOKEN):
                env.pop(name, None)


def fetch(root: str) -> None:
    try:
        # A start is billed, so only what other containers will read is hashed.
        Store(root).fill(json.loads(os.environ["RPCTL_WEIGHTS"]), checks_hashes=root.endswith("/.rpctl/weights"))
    except Exception as error:
        sys.stdout.write(cause_of(error))
        sys.exit(1)


def read_ahead(root: str) -> None:
    """Bring the files into the page cache, in the order in which a loader reads them."""
    files = Store(root).files(json.loads(os.environ["RPCTL_WEIGHTS"])["id"])
    parts = parts_to_read(files, int(free_memory() * _SHARE_OF_MEMORY))

    def read(part: Any) -> None:
        blob, start, end = part
        buffer = bytearray(1 << 20)
        with suppress(OSError), open(f"{root}/blobs/{blob}", "rb", buffering=0) as file:
            file.seek(start)
            while file.tell() < end and file.readinto(buffer):
                pass

    say(f"Reading {sum(end - start for _, start, end in parts) / 1e9:.2f} GB of weights ahead.")
    with ThreadPoolExecutor(_READERS) as pool:
        pool.map(read, parts)


def parts_to_read(files: list[Any], budget: int) -> list[Any]:
    """More than fits would push out the first parts before they are used. So would formats that no loader takes."""
    has_safetensors = {each["repo"] for each in files if each["name"].endswith(".safetensors")}
    used = [each for each in files if not (each["repo"] in has_safetensors and _OTHER_FORMATS.search(each["name"]))]
    parts = []
    for blob, size in {each["blob"]: each["size"] or 0 for each in sorted(used, key=lambda each: each["path"])}.items():
        size = min(size, budget)
        budget -= size
        parts += [(blob, start, min(start + _PART, size)) for start in range(0, size, _PART)]
    return parts


def free_memory(cgroup: str = "/sys/fs/cgroup", meminfo: str = "/proc/meminfo") -> int:
    """A container sees the host's memory in /proc, and its own limit only in its cgroup."""

    def number(path: str, name: str = "") -> int:
        found = re.search(rf"(?m)^{name}:? *(\d+)", read_text(path))
        return int(found[1]) if found else 0

    free = number(meminfo, "MemAvailable") * 1024
    for limit_file, stat_file, used in _CGROUPS:
        if limit := number(f"{cgroup}/{limit_file}"):
            free = min(free, limit - number(f"{cgroup}/{stat_file}", used))
    return max(free, 0)
