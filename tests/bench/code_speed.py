"""How quickly code starts, beside the same handler in a ready-made environment. From the root of the repository:

    pip download --dest WHEELS -r tests/worker-requirements.txt
    RPCTL_TEST_WHEELS=WHEELS python -m tests.bench.code_speed

It prints Markdown, and exits 2 if a target is missed. Packages come from that folder, so no download is timed.
"""

import argparse
import compileall
import os
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from uv import find_uv_bin

from tests.support.foreign_host import ForeignHost, bundle_of, carried, make_image, real_pins, until
from tests.support.process import RPCTL
from tests.support.startup import loopback_only
from tests.support.wheels import LOCAL_PYTHON, sdk_wheels, wheel_settings

HANDLER = """import runpod
def handler(job):
    return {version}
runpod.serverless.start(dict(handler=handler))
"""
STACK = '[stack]\nname = "bench"\n[endpoint.api]\ngpu = "L40S"\n{}'
WITH_CODE = STACK.format(f'code = "src"\nhandler = "main:handler"\npython = "{LOCAL_PYTHON}"\n')


def timed(action):
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


class Starts:
    """Each method is one start on a new machine, and gives the seconds until the first job is answered."""

    def __init__(self, folder):
        self._folder = folder
        self._image = make_image(folder / "image")
        self._baked = make_image(folder / "baked")
        install = [find_uv_bin(), "pip", "install", "-q", "--no-cache", "--no-index", "--compile-bytecode"]
        subprocess.run([*install, "-p", self._baked, "runpod"], env=wheel_settings(sdk_wheels()), check=True)
        (folder / "main.py").write_text(HANDLER.format(version=1))
        (folder / "volume").mkdir()
        self._bundle = bundle_of({"main.py": HANDLER.format(version=1)}, *real_pins("runpod"))

    def _start(self, python, env, **how):
        with (
            tempfile.TemporaryDirectory(dir=self._folder) as machine,
            ForeignHost(machine, [sdk_wheels()], python) as host,
        ):
            began = time.perf_counter()
            assert host.start(env, **how).ask(n=1) == {"output": 1}, host.log
            return time.perf_counter() - began

    def ready_made(self):
        return self._start(self._baked, {}, program=["python3", self._folder / "main.py"])

    def bootstrapped(self, **more):
        return self._start(self._image, carried(self._bundle, "handler", "main:handler", **more))

    def cached(self):
        return self.bootstrapped(cache_volume=str(self._folder / "volume"))


def project(folder, stack, source_files=1):
    (folder / "src").mkdir(parents=True)
    (folder / "stack.toml").write_text(stack)
    (folder / "src/main.py").write_text(HANDLER.format(version=0))
    for number in range(1, source_files):
        path = folder / f"src/package{number // 50}/module{number}.py"
        path.parent.mkdir(exist_ok=True)
        path.write_text("".join(f"def function{n}(value):\n    return value + {number * n}\n\n" for n in range(50)))
    return folder


def rpctl(folder, *words):
    return subprocess.run([*RPCTL, *words, "--sandbox"], cwd=folder, capture_output=True, text=True, check=True).stdout


@contextmanager
def saves(folder):
    """Gives a function that saves new code, and gives the seconds until `invoke` has printed its answer."""
    log, versions = project(folder, WITH_CODE).with_suffix(".log"), iter(range(1, 1000))

    def save():
        version = next(versions)
        (folder / "src/main.py").write_text(HANDLER.format(version=version))
        assert rpctl(folder, "invoke", "api", "--stage", "dev-a", "--input", '{"n": 1}').strip() == str(version)

    with log.open("w") as output:
        words = [*RPCTL, "dev", "--sandbox", "--yes", "--stage", "dev-a"]
        dev = subprocess.Popen(words, cwd=folder, stdout=output, stderr=output)
    try:
        until(lambda: "Watching" in log.read_text() or dev.poll() is not None)
        save()
        yield partial(timed, save)
    finally:
        dev.send_signal(signal.SIGINT)
        dev.wait()


def planning(folder, stack, source_files):
    """Gives a function that times a plan with no changes."""
    project(folder, stack + 'volumes = ["data"]\n[volume.data]\nsize = 10\ndata_center = "EU-RO-1"\n', source_files)
    rpctl(folder, "apply", "--yes")
    # Files that have only just been written are always read again.
    time.sleep(2)
    return partial(timed, partial(rpctl, folder, "plan", "--detailed-exitcode"))


def medians(repeats, *trials):
    """The trials take turns, so that a busy moment of the machine slows them alike."""
    return [
        statistics.median(times) for times in zip(*([trial() for trial in trials] for _ in range(repeats)), strict=True)
    ]


def measure(folder, parts, repeats):
    """Yields a title, its seconds, the seconds that it is compared with, and the largest ratio allowed."""
    starts = Starts(folder) if {"start", "dev"} & set(parts) else None
    if "start" in parts:
        starts.cached()
        ready, cached, bare = medians(repeats, starts.ready_made, starts.cached, starts.bootstrapped)
        yield "First answer, packages cached on a volume", cached, ready, 1.5
        yield "First answer, nothing cached", bare, ready, 3
    if "dev" in parts:
        with saves(folder / "dev") as save:
            yield "From a save to the new answer in `dev --sandbox`", *medians(repeats, save, starts.ready_made), 2
    if "plan" in parts:
        many = planning(folder / "many", WITH_CODE + 'code_volume = "data"\n', 2000)
        none = planning(folder / "none", STACK.format('image = "acme/worker:1"\n'), 1)
        yield "No-change plan, 2,000 source files against none", *medians(3 * repeats, many, none), 1.5


def main():
    parser = argparse.ArgumentParser("python -m tests.bench.code_speed", description=__doc__.partition(".")[0])
    parser.add_argument("--parts", nargs="+", choices=("start", "dev", "plan"), default=("start", "dev", "plan"))
    parser.add_argument("--repeats", type=int, default=3, help="runs behind each median (default: 3)")
    options = parser.parse_args()
    if not os.environ.get("RPCTL_TEST_WHEELS") or options.repeats < 1:
        parser.error("set RPCTL_TEST_WHEELS to a folder of the workers' wheels, and repeat at least once")
    loopback_only.install()
    root, folder, is_missed = Path(__file__).parents[2], Path(tempfile.mkdtemp()), False
    compileall.compile_dir(root / "runpod_iac", quiet=1)
    os.environ.update(wheel_settings(sdk_wheels()), PYTHONPATH=str(root), TMPDIR=str(folder))
    print("| Measure | Seconds | Beside | Ratio | Target | Met |\n|---|---|---|---|---|---|")
    try:
        for title, seconds, beside, target in measure(folder, options.parts, options.repeats):
            is_met = seconds / beside <= target
            cells = (
                f"{seconds:.2f} | {beside:.2f} | {seconds / beside:.2f} | {target} | {'yes' if is_met else '**no**'}"
            )
            print(f"| {title} | {cells} |", flush=True)
            is_missed |= not is_met
    finally:
        shutil.rmtree(folder, ignore_errors=True)
    return 2 if is_missed else 0


if __name__ == "__main__":
    sys.exit(main())
