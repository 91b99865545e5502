"""Whether `pull` takes linear time, with one change on every endpoint. From the root of the repository:

    python -m tests.bench.pull_speed

It prints Markdown, and exits 2 if ten times the endpoints cost more than twelve times the CPU.
"""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

import httpx

from tests.bench import processes
from tests.bench.served import RPCTL, bare_environ, serving

MOST_GROWTH = 12
_FIELDS = 'image = "acme/worker:1"\ngpu = "ADA_24"\nworkers = { min = 0, max = 1 }\n'
_MODULE = f"[endpoint.api]\n{_FIELDS}"


def _tables(size):
    return "".join(f"\n[endpoint.e{index:05}]\n{_FIELDS}" for index in range(size))


def _names(size):
    return f"for_each = {[f'i{index:05}' for index in range(size)]}\n"


SHAPES = {
    "A table each": lambda size: (_tables(size), "default"),
    "A table each, beside another stage": lambda size: (_tables(size) + "\n[stage.prod]\n", "default"),
    "Into a stage": lambda size: (_tables(size) + "\n[stage.prod]\n", "prod"),
    "One `for_each`": lambda size: (f"[endpoint.e]\n{_names(size)}{_FIELDS}", "default"),
    "A module with `for_each`": lambda size: (f'[module.m]\nsource = "m.toml"\n{_names(size)}', "default"),
}


def cpu_seconds(shape, size, repeats):
    """The median over whole processes, each of which pulls into the file as it was deployed."""
    tables, stage = SHAPES[shape](size)
    stack = f'[stack]\nname = "bench"\n{tables}'
    with tempfile.TemporaryDirectory() as name, serving(0) as server:
        folder, environ = Path(name), bare_environ() | server.variables | {"HOME": name}

        def rpctl(*words):
            usage = processes.run([*RPCTL, *words, "--stage", stage], folder, environ)
            if usage.code:
                raise SystemExit(f"{' '.join(words)} exited with {usage.code}:\n{usage.output[-3000:]}")
            return usage.cpu_seconds

        def pull():
            (folder / "stack.toml").write_text(stack)
            return rpctl("pull", "--yes")

        (folder / "m.toml").write_text(_MODULE)
        (folder / "stack.toml").write_text(stack)
        rpctl("apply", "--yes")
        headers = {"Authorization": f"Bearer {environ['RUNPOD_API_KEY']}"}
        with httpx.Client(base_url=environ["RUNPOD_API_BASE_URL"], headers=headers, trust_env=False) as console:
            for id in server.names_by_id():
                console.patch(f"/v2/serverless/{id}", json={"workers": {"min": 0, "max": 2}}).raise_for_status()
        median = statistics.median(pull() for _ in range(repeats))
        rpctl("plan", "--detailed-exitcode")
        return median


def main():
    parser = argparse.ArgumentParser("python -m tests.bench.pull_speed", description=__doc__.partition(".")[0])
    parser.add_argument("--size", type=int, default=100, help="it is compared with ten times that (default: 100)")
    parser.add_argument("--repeats", type=int, default=3, help="runs behind each median (default: 3)")
    options, is_missed = parser.parse_args(), False
    if min(options.size, options.repeats) < 1:
        parser.error("--size and --repeats must be 1 or more")
    print(f"| Stack | CPU for {options.size:,} | CPU for {10 * options.size:,} | Ratio |\n|---|---|---|---|")
    for shape in SHAPES:
        small, large = (cpu_seconds(shape, size, options.repeats) for size in (options.size, 10 * options.size))
        print(f"| {shape} | {small:.2f} s | {large:.2f} s | {large / small:.1f} |", flush=True)
        is_missed |= large > MOST_GROWTH * small
    return 2 if is_missed else 0


if __name__ == "__main__":
    sys.exit(main())
