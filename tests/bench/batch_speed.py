"""How fast a batch is, on one real worker and against simulated ones. From the root of the repository:

    pip download --dest WHEELS -r tests/worker-requirements.txt
    python -m venv SDK && SDK/bin/pip install runpod
    RPCTL_TEST_WHEELS=WHEELS RPCTL_TEST_SDK_PYTHON=SDK/bin/python python -m tests.bench.batch_speed

It prints Markdown, and exits 2 if a target is missed. By default the two slow parts are run on fewer inputs, and the
SDK's time is scaled up. For the whole sizes, pass `--sdk-inputs 1000 --simulated-inputs 100000`; each takes 18 minutes.
"""

import argparse
import compileall
import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from tests.bench import processes
from tests.bench.served import RPCTL, bare_environ
from tests.support.startup import loopback_only
from tests.support.wheels import LOCAL_PYTHON, sdk_wheels, wheel_settings

INPUTS, SECONDS_EACH, RATE_LIMIT = 1000, 0.01, 100
FUNCTION = f"import time\ndef double(n):\n    time.sleep({SECONDS_EACH})\n    return 2 * n\n"
STACK = '[stack]\nname = "bench"\n[endpoint.api]\ngpu = "L40S"\n{}\n[output]\nid = "${{endpoint.api.id}}"\n'
REAL = f'code = "main.py"\nfunction = "main:double"\npython = "{LOCAL_PYTHON}"\nworkers.max = 1'
SIMULATED = 'image = "acme/worker:1"\nworkers = { min = 10, max = 10 }'
SDK_CLIENT = """
import sys, time, runpod
from concurrent.futures import ThreadPoolExecutor
endpoint, count = runpod.Endpoint(sys.argv[1]), int(sys.argv[2])
began = time.perf_counter()
with ThreadPoolExecutor(16) as pool:
    outputs = list(pool.map(lambda n: endpoint.run_sync({"n": n}), range(1, count + 1)))
assert outputs == [2 * n for n in range(1, count + 1)]
print(time.perf_counter() - began)
"""


class Project:
    """A stack that is deployed on a served sandbox."""

    def __init__(self, folder, environ):
        self.folder, self.environ = folder, environ

    def run(self, *command):
        usage = processes.run([*map(str, command)], self.folder, self.environ)
        assert usage.code == 0, usage.output[-2000:]
        return usage

    def batch(self, count, expected):
        """Time the whole command, and check every result."""
        with (self.folder / "inputs.jsonl").open("w") as file:
            file.writelines(f'{{"n": {n}}}\n' for n in range(count))
        (out := self.folder / "results.jsonl").unlink(missing_ok=True)
        usage = self.run(*RPCTL, "invoke", "api", "--each", "inputs.jsonl", "--out", out)
        with out.open() as file:
            assert [json.loads(line) for line in file] == [{"index": n, "output": expected(n)} for n in range(count)]
        return usage


@contextmanager
def deployed(fields, *options):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "stack.toml").write_text(STACK.format(fields))
        (folder / "main.py").write_text(FUNCTION)
        environ = bare_environ() | wheel_settings(sdk_wheels()) | {"TMPDIR": name, "HOME": name}
        command = [*RPCTL, "sandbox", "serve", "--port", "0", *options]
        with subprocess.Popen(command, env=environ, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
            try:
                environ |= dict(shlex.split(server.stdout.readline().decode())[1].split("=", 1) for _ in range(2))
                project = Project(folder, environ)
                project.run(*RPCTL, "apply", "--yes")
                # Neither side pays for the first worker's start.
                project.run(*RPCTL, "invoke", "api", "--input", '{"n": 1}')
                yield project
            finally:
                server.terminate()


def on_a_real_worker(sdk_inputs):
    began = time.perf_counter()
    for _ in range(INPUTS):
        time.sleep(SECONDS_EACH)
    own = time.perf_counter() - began
    with deployed(REAL, "--run-code") as project:
        ours = project.batch(INPUTS, lambda n: 2 * n).seconds
        title = f"{INPUTS:,} inputs of a 10 ms function on one worker"
        yield title, f"{ours:.1f} s, {ours / own:.2f} times its own {own:.1f} s", "1.5 times", ours / own <= 1.5
        if sdk_inputs:
            project.environ |= {
                "RUNPOD_ENDPOINT_BASE_URL": project.environ["RUNPOD_API_BASE_URL"] + "/jobs",
                **{f"RUNPOD_SKIP_{what}": "true" for what in ("AUTO_SYSTEM_CHECKS", "GPU_CHECK", "FITNESS_CHECKS")},
            }
            id = project.run(*RPCTL, "output", "id").output.strip()
            said = project.run(os.environ["RPCTL_TEST_SDK_PYTHON"], "-c", SDK_CLIENT, id, sdk_inputs).output
            theirs = float(said.split()[-1]) * INPUTS / sdk_inputs
            title = "The same with Runpod's SDK and 16 threads"
            title += "" if sdk_inputs == INPUTS else f", scaled from {sdk_inputs:,}"
            yield title, f"{theirs:,.0f} s, {theirs / ours:.0f} times as long", "25 times", theirs / ours >= 25


def on_simulated_workers(count, latency):
    with deployed(SIMULATED, "--latency", latency) as project:
        usage = project.batch(count, lambda n: {"echo": {"n": n}, "image": "acme/worker:1"})
    rate, megabytes = count / usage.seconds, usage.peak_bytes / 1e6
    title = f"{count:,} inputs, simulated workers, {latency} a request"
    yield title, f"{rate:.1f} jobs a second", f"90% of {RATE_LIMIT}", rate >= 0.9 * RATE_LIMIT
    yield "Its peak memory", f"{megabytes:.0f} MB", "100 MB", megabytes < 100
    yield "Its CPU time", f"{1000 * usage.cpu_seconds / count:.1f} ms an input", "", True


def main():
    parser = argparse.ArgumentParser("python -m tests.bench.batch_speed", description=__doc__.partition(".")[0])
    parser.add_argument("--parts", nargs="+", choices=("real", "simulated"), default=("real", "simulated"))
    parser.add_argument("--sdk-inputs", type=int, default=30, help="for Runpod's SDK; 0 leaves it out (default: 30)")
    parser.add_argument("--simulated-inputs", type=int, default=5000, help="(default: 5000)")
    parser.add_argument("--latency", default="50ms", help="of each request to simulated workers (default: 50ms)")
    options = parser.parse_args()
    if not (os.environ.get("RPCTL_TEST_WHEELS") and os.environ.get("RPCTL_TEST_SDK_PYTHON")):
        parser.error("set RPCTL_TEST_WHEELS and RPCTL_TEST_SDK_PYTHON, as the top of this file says")
    loopback_only.install()
    root, is_missed = Path(__file__).parents[2], False
    compileall.compile_dir(root / "runpod_iac", quiet=1)
    os.environ["PYTHONPATH"] = str(root)
    parts = {
        "real": on_a_real_worker(options.sdk_inputs),
        "simulated": on_simulated_workers(options.simulated_inputs, options.latency),
    }
    print("| Measure | Result | Target | Met |\n|---|---|---|---|")
    for part in options.parts:
        for title, result, target, is_met in parts[part]:
            print(
                f"| {title} | {result} | {target} | {('yes' if is_met else '**no**') if target else ''} |", flush=True
            )
            is_missed |= not is_met
    return 2 if is_missed else 0


if __name__ == "__main__":
    sys.exit(main())
