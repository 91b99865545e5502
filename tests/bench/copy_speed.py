"""`rpctl cp` beside rclone, to and from MinIO. From the root of the repository:

    python -m tests.bench.copy_speed --minio PATH --rclone PATH

It prints Markdown, and exits 2 if an upload takes over 1.25 times rclone's time, or any copy over 200 MB of memory.
It needs about 4 GB of disk while it runs.
"""

import argparse
import filecmp
import json
import os
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

from tests.bench import processes
from tests.bench.served import RPCTL, bare_environ, serving
from tests.support import s3

MOST_TIME, MOST_BYTES = 1.25, 200_000_000
STACK = '[stack]\nname = "bench"\n[volume.data]\nsize = 10\ndata_center = "EU-RO-1"\n'
SOURCES = {"1 GB": (1, 10**9), "2,000 files of 4 KB": (2000, 4096)}


def _write(folder, count, size):
    for number in range(count):
        path = folder / f"d{number % 20}" / f"f{number}"
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            file.writelines(os.urandom(min(size - start, 10**7)) for start in range(0, size, 10**7))


def _run(command, folder, environ):
    usage = processes.run(command, folder, environ)
    if usage.code:
        raise SystemExit(f"{command} failed:\n{usage.output}")
    return usage


def _round_trip(copy, remote, folder, environ, bucket):
    """Measure an upload and a download, check the result, and remove both copies."""
    usages = [_run([*copy, *paths], folder, environ) for paths in (("source", remote), (remote, "back"))]
    files = [path.relative_to(folder / "source") for path in (folder / "source").rglob("f*")]
    filecmp.clear_cache()
    if filecmp.cmpfiles(folder / "source", folder / "back", files, shallow=False)[0] != files:
        raise SystemExit(f"{copy} brought back other files than it sent.")
    shutil.rmtree(folder / "back")
    for start in range(0, len(files), 1000):
        keys = [{"Key": f"copy/{path.as_posix()}"} for path in files[start : start + 1000]]
        bucket.client.delete_objects(Bucket=bucket.bucket, Delete={"Objects": keys})
    # One copy's unwritten pages would slow down the next.
    os.sync()
    return usages


def _rows(options, folder):
    (folder / "stack.toml").write_text(STACK)
    s3.MINIO = options.minio
    with serving(0) as api, s3._serving("minio", folder) as minio:
        url = f"http://127.0.0.1:{minio.port}"
        environ = bare_environ() | api.variables | {"HOME": str(folder), "RPCTL_VOLUME_S3_URL": url}
        environ |= {"RCLONE_S3_PROVIDER": "Minio", "RCLONE_S3_ENDPOINT": url}
        for prefix in ("RUNPOD_S3", "RCLONE_S3"):
            environ |= {f"{prefix}_ACCESS_KEY_ID": s3.ACCESS_KEY, f"{prefix}_SECRET_ACCESS_KEY": s3.SECRET_KEY}
        _run([*RPCTL, "apply", "--yes"], folder, environ)
        volume = json.loads((folder / ".rpctl/stack.default.state.json").read_text())["resources"]["volume.data"]["id"]
        bucket = s3.S3(minio, volume)
        bucket.client.create_bucket(Bucket=volume)
        tools = [([*RPCTL, "cp"], "volume.data:copy"), ([options.rclone, "copy"], f":s3:{volume}/copy")]
        for name, shape in SOURCES.items():
            if options.only not in name:
                continue
            _write(folder / "source", *shape)
            runs = [[_round_trip(*tool, folder, environ, bucket) for tool in tools] for _ in range(options.runs)]
            shutil.rmtree(folder / "source")
            for index, direction in enumerate(("up", "down")):
                yield name, direction, *([run[tool][index] for run in runs] for tool in (0, 1))


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition(".")[0])
    parser.add_argument("--minio", default=s3.MINIO or "minio")
    parser.add_argument("--rclone", default="rclone")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--only", default="", help="Part of a row's name, such as `files`.")
    options, is_met = parser.parse_args(), True
    print("| Copy | rpctl | rclone | Ratio | rpctl's CPU | rclone's CPU | rpctl's memory | rclone's memory |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        for name, direction, *both in _rows(options, Path(folder)):
            seconds = [statistics.median(usage.seconds for usage in runs) for runs in both]
            cpu = [statistics.median(usage.cpu_seconds for usage in runs) for runs in both]
            peaks = [max(usage.peak_bytes for usage in runs) for runs in both]
            ratio = seconds[0] / seconds[1]
            is_met &= peaks[0] < MOST_BYTES and (direction == "down" or ratio <= MOST_TIME)
            cells = [f"{name}, {direction}", *(f"{each:.1f} s" for each in seconds), f"{ratio:.2f}"]
            cells += [*(f"{each:.1f} s" for each in cpu), *(f"{each / 1e6:.0f} MB" for each in peaks)]
            print("|", " | ".join(cells), "|", flush=True)
    return 0 if is_met else 2


if __name__ == "__main__":
    sys.exit(main())
