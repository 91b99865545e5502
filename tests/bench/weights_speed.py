"""A start with read-ahead beside a plain load, on a volume that is throttled for each reader. As root, on Linux:

    apt-get install libfuse2 && pip install fusepy
    python -m tests.bench.weights_speed

The volume is a local folder behind a FUSE file system, which delays reads so that each open file gets 100 MB/s and all
of them together get 400 MB/s. That is about a quarter of the speeds reported for Runpod's volumes, because this server
is Python and shares the CPU with the load. The kernel's page cache is the real one, and each start gets a new mount
with nothing cached. It prints Markdown, and exits 2 if the target is missed.
"""

import argparse
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from pathlib import Path

from tests.support.foreign_host import ForeignHost, bundle_of, carried, until
from tests.support.hub import Hub
from tests.support.startup import loopback_only
from tests.weights.stacks import MODEL, finished, pinned, volume_job

PER_READER, IN_ALL = 100e6, 400e6
SHARDS, TENSOR_BYTES, TARGET = 4, 25_000_000, 2
# Like transformers, it maps one shard after another and copies out each tensor.
LOADER = f"""
import pathlib
from huggingface_hub import snapshot_download
from safetensors import safe_open

for path in sorted(pathlib.Path(snapshot_download("{MODEL}")).glob("*.safetensors")):
    with safe_open(path, "numpy") as shard:
        for name in shard.keys():
            assert shard.get_tensor(name)[-1]
"""


class Pace:
    def __init__(self, rate):
        self._rate, self._free_at, self._lock = rate, 0, threading.Lock()

    def due(self, size):
        """When a read of this size may end. A short pause is credited, so that late wake-ups do not add up."""
        with self._lock:
            self._free_at = max(self._free_at, time.monotonic() - 0.005) + size / self._rate
            return self._free_at


def serve(folder, mount):
    import fuse

    class Throttled(fuse.Operations):
        def __init__(self):
            self._paces, self._all = {}, Pace(IN_ALL)

        def getattr(self, path, handle=None):
            found = os.lstat(folder + path)
            return {name: getattr(found, name) for name in ("st_mode", "st_size", "st_nlink", "st_mtime")}

        def readdir(self, path, handle):
            return os.listdir(folder + path)

        def readlink(self, path):
            return os.readlink(folder + path)

        def open(self, path, flags):
            self._paces[handle := os.open(folder + path, os.O_RDONLY)] = Pace(PER_READER)
            return handle

        def read(self, path, size, offset, handle):
            data = os.pread(handle, size, offset)
            if (wait := max(self._paces[handle].due(len(data)), self._all.due(len(data))) - time.monotonic()) > 0:
                time.sleep(wait)
            return data

        def release(self, path, handle):
            os.close(handle)

    fuse.FUSE(Throttled(), mount, foreground=True, ro=True, kernel_cache=True)


@contextmanager
def mounted(folder, mount):
    server = subprocess.Popen([sys.executable, "-m", __spec__.name, "--serve", folder, mount])
    try:
        until(lambda: os.path.ismount(mount) or server.poll() is not None)
        if server.poll() is not None:
            sys.exit("The volume could not be mounted. This needs root, /dev/fuse, libfuse2 and fusepy.")
        yield
    finally:
        server.send_signal(signal.SIGTERM)
        server.wait()


def shard(number, size):
    offsets = [[start, start + TENSOR_BYTES] for start in range(0, size, TENSOR_BYTES)]
    tensors = {f"t{at[0]:012}": {"dtype": "U8", "shape": [TENSOR_BYTES], "data_offsets": at} for at in offsets}
    header = json.dumps(tensors).encode()
    return len(header).to_bytes(8, "little") + header + bytes([number + 1]) * offsets[-1][1]


def filled(volume, size):
    """Fill the volume as an apply does, and return the commit."""
    with Hub() as hub:
        commit = hub.push(MODEL, {f"model-{n}.safetensors": shard(n, size // SHARDS) for n in range(SHARDS)})
        finished(volume_job(volume, "bench", pinned(commit), env={"env.HF_ENDPOINT": hub.url}))
    return commit


def start(folder, commit, *, reads_ahead):
    """The seconds from the container's start until the model is loaded. No install overlaps with the reading."""
    env = carried(bundle_of({"main.py": LOADER}), has_weights=reads_ahead) | pinned(commit, mount=folder / "mount").env
    with mounted(folder / "volume", folder / "mount"), ForeignHost(folder / "host") as host:
        began = time.perf_counter()
        assert host.run(env, "python", "main.py") == 0, host.log
        return time.perf_counter() - began


def main():
    parser = argparse.ArgumentParser("python -m tests.bench.weights_speed", description=__doc__.partition(".")[0])
    parser.add_argument("--gigabytes", type=float, default=2, help="the size of the weights (default: 2)")
    parser.add_argument("--repeats", type=int, default=3, help="runs behind each median (default: 3)")
    parser.add_argument("--serve", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        return serve(*options.serve)
    loopback_only.install()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "mount").mkdir()
        commit = filled(folder / "volume", int(options.gigabytes * 1e9))
        runs = [[start(folder, commit, reads_ahead=each) for each in (True, False)] for _ in range(options.repeats)]
    ahead, plain = map(statistics.median, zip(*runs, strict=True))
    print("| Measure | Read ahead | Plain | Times as fast | Target |\n|---|---|---|---|---|")
    print(f"| Start with {options.gigabytes:g} GB | {ahead:.1f} s | {plain:.1f} s | {plain / ahead:.2f} | {TARGET} |")
    return 0 if plain / ahead >= TARGET else 2


if __name__ == "__main__":
    sys.exit(main())
