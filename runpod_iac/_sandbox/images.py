"""No image is ever pulled or run: words in its name say how it behaves."""

from __future__ import annotations

import re
from enum import StrEnum

from runpod_iac._sandbox.account import Json
from runpod_iac._sandbox.call import Call, Refusal

BROKEN_ERROR = "ModuleNotFoundError: No module named 'handler'"
TRACEBACK = ("Traceback (most recent call last):", '  File "/app/main.py", line 3, in <module>', BROKEN_ERROR)
CRASH_LINES = ("exec /app/start.sh: exec format error", "container exited with code 1")

_PRIVATE_ECR = re.compile(r"\d{12}\.dkr\.ecr\.[a-z0-9-]+\.amazonaws\.com/[^:@]+")


class Fate(StrEnum):
    """What becomes of a pod. Each value except the first is a word in the image's name."""

    RUNS = "runs"
    CRASHES = "crash"
    EXITS = "exits"
    STUCK = "stuck"
    UNPULLABLE = "unpullable"
    FATAL = "fatal"


def fate(image: str) -> Fate:
    return next((each for each in Fate if each != Fate.RUNS and each in image), Fate.RUNS)


def is_broken(image: str) -> bool:
    return "broken" in image


def crashes(image: str) -> bool:
    return "crash" in image


def start_time(image: str, usual: float) -> float:
    return usual * 10 if "slow" in image else usual


def require_exists(image: str) -> None:
    if "missing" in image:
        raise Refusal(422, f"the image '{image}' was not found in its registry")


def lacks_delegation(call: Call, container: Json) -> bool:
    repository = _PRIVATE_ECR.match(container["image"])
    if not repository or container["registry"]:
        return False
    return not call.account.has_label("registries/delegations", repository[0])
