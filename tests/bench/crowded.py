"""Plans in a git remote that is shared with other stacks and many destroyed previews, against the same plans alone.

Run `python -m tests.bench.crowded` on Linux. It prints Markdown, and exits 2 if a target is missed.
"""

import argparse
import re
import statistics
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tests.bench import processes
from tests.bench.served import RPCTL, Server, bare_environ, serving
from tests.bench.trials import LATENCY_MS
from tests.support.git import Origin

NEIGHBOURS, PREVIEWS = 20, 500
MOST_TIMES = 1.5
_TEMPLATES, _REVISIONS = 10, 5
_PLANS = {"No-change plan": 0, "Plan that deletes": 1}
"""By how many templates the stack file is short."""


class _Clone:
    """A stack with a short history, and the remote that has its state."""

    def __init__(self, root: Path, server: Server) -> None:
        root.mkdir()
        self.origin = Origin(root)
        self._environ = bare_environ() | server.variables | {"HOME": str(root)}
        self._prefix = root.name
        for revision in range(1, _REVISIONS + 1):
            self._declare(_TEMPLATES, revision)
            self.run("apply", "--yes")

    def plan(self, missing: int) -> processes.Usage:
        self._declare(_TEMPLATES - missing, _REVISIONS)
        usage = self.run("plan", "--detailed-exitcode", code=2 if missing else 0)
        self._declare(_TEMPLATES, _REVISIONS)
        return usage

    def run(self, *arguments: str, code: int = 0) -> processes.Usage:
        usage = processes.run([*RPCTL, *arguments], self.origin.folder, self._environ)
        if usage.code != code:
            raise SystemExit(f"rpctl {' '.join(arguments)} exited with {usage.code}:\n{usage.output[-3000:]}")
        return usage

    def _declare(self, count: int, revision: int) -> None:
        tables = (f'[template.t{n}]\nname = "{self._prefix}-{n}"\nimage = "acme/a:{revision}"\n' for n in range(count))
        head = '[stack]\nname = "bench"\nstate = "git"\n[stage."pr-*"]\n'
        (self.origin.folder / "stack.toml").write_text(head + "".join(tables))


def _crowd(origin: Origin, released: Origin) -> None:
    """The neighbours are the stack with other ids and files. The previews are as the last release left them."""
    released.restore_released()
    preview, own = released.files("refs/rpctl/app/pr-7/state"), origin.files("refs/rpctl/bench/default/state")
    commits = {}
    for number in range(NEIGHBOURS):
        name = b'"team%d"' % number
        commits[f"refs/rpctl/team{number}/default/state"] = {
            path: re.sub(rb'"(id|path|copy|file)": "', rb"\g<0>n%d" % number, data).replace(b'"bench"', name)
            for path, data in own.items()
        }
    for number in range(PREVIEWS):
        commits[f"refs/rpctl/bench/pr-{number}/state"] = {
            path: data.replace(b"pr-7", b"pr-%d" % number).replace(b'"app"', b'"bench"')
            for path, data in preview.items()
        }
        commits[f"refs/rpctl/bench/pr-{number}/code/{number:020x}"] = {"code.bundle": b"%d" % number}
    origin.put_many(commits)


def _in_turns(alone: _Clone, crowded: _Clone, missing: int, repeats: int) -> tuple[str, bool]:
    turns = [(alone.plan(missing), crowded.plan(missing)) for _ in range(repeats)]
    results, ratios = [], []
    for title, quantity in (("time", "seconds"), ("CPU", "cpu_seconds")):
        few, many = (statistics.median(getattr(each, quantity) for each in side) for side in zip(*turns, strict=True))
        results.append(f"{title} {many:.2f} s against {few:.2f} s: {many / few:.2f} times")
        ratios.append(many / few)
    return "; ".join(results), max(ratios) <= MOST_TIMES


def rows(repeats: int) -> Iterator[tuple[str, str, str, bool | None]]:
    """The measure, the target, the result and whether it holds. CPU time includes that of git, on both sides."""
    with tempfile.TemporaryDirectory() as temporary, serving(LATENCY_MS) as server:
        root = Path(temporary)
        alone, crowded = _Clone(root / "alone", server), _Clone(root / "crowded", server)
        (root / "released").mkdir()
        _crowd(crowded.origin, Origin(root / "released"))
        crowd = f"{NEIGHBOURS} neighbours and {PREVIEWS} destroyed previews"
        for title, missing in _PLANS.items():
            result, _ = _in_turns(alone, crowded, missing, repeats)
            yield f"{title}, {crowd} as the last release left them", "", result, None
        # Any destroy puts the stack's destroyed stages away, and so does the first apply after an upgrade.
        tidying = crowded.run("destroy", "--yes", "--stage", "pr-0")
        yield f"The one run that puts {PREVIEWS} of those away", "", f"{tidying.seconds:.2f} s", None
        for title, missing in _PLANS.items():
            target = f"at most {MOST_TIMES} times the same plan alone"
            yield f"{title}, {crowd}", target, *_in_turns(alone, crowded, missing, repeats)


def main() -> int:
    parser = argparse.ArgumentParser("python -m tests.bench.crowded", description=__doc__)
    parser.add_argument("--repeats", type=int, default=5, help="runs behind each median (default: 5)")
    repeats, verdicts = max(parser.parse_args().repeats, 1), []
    print("| Measure | Target | Result |\n|---|---|---|")
    for measure, target, result, holds in rows(repeats):
        print(f"| {measure} | {target} | {result}{' (**missed**)' if holds is False else ''} |", flush=True)
        verdicts.append(holds)
    return 2 if False in verdicts else 0


if __name__ == "__main__":
    sys.exit(main())
