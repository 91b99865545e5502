"""Simulated images. None is pulled or run: words in an image's name decide how it behaves."""

from __future__ import annotations

import hashlib
import re
from enum import StrEnum

from runpod_iac._sandbox.account import Json
from runpod_iac._sandbox.call import Call, Refusal

BROKEN_ERROR = "ModuleNotFoundError: No module named 'handler'"
TRACEBACK = ("Traceback (most recent call last):", '  File "/app/main.py", line 3, in <module>', BROKEN_ERROR)
CRASH_LINES = ("exec /app/start.sh: exec format error", "container exited with code 1")

_PRIVATE_ECR = re.compile(r"\d{12}\.dkr\.ecr\.[a-z0-9-]+\.amazonaws\.com/[^:@]+")

_WORDS = (
    "broken",
    "crash",
    "exits",
    "stuck",
    "unpullable",
    "fatal",
    "slow",
    "noping",
    "bare",
    "flaky",
    "hangs",
    "idles",
)
_MARK = "sha256:5a4db0c5"
_MADE_UP = re.compile(rf"@{_MARK}([0-9a-f]{{4}})")


class Fate(StrEnum):
    """What becomes of a pod. Each value except the first is a word in the image's name."""

    RUNS = "runs"
    CRASHES = "crash"
    EXITS = "exits"
    STUCK = "stuck"
    UNPULLABLE = "unpullable"
    FATAL = "fatal"


def made_up_digest(image: str) -> str | None:
    """Return a digest for the image, or None if it is missing.

    Pinning drops the tag, so the digest has one bit for each word in the name that decides its behaviour.
    """
    if "missing" in image:
        return None
    bits = sum(1 << place for place, word in enumerate(_WORDS) if word in image)
    return f"{_MARK}{bits:04x}{hashlib.sha256(image.encode()).hexdigest()[:52]}"


def says(image: str, word: str) -> bool:
    made_up = _MADE_UP.search(image)
    return word in image or bool(made_up and int(made_up[1], 16) >> _WORDS.index(word) & 1)


def fate(image: str) -> Fate:
    return next((each for each in Fate if each != Fate.RUNS and says(image, each)), Fate.RUNS)


def is_broken(image: str) -> bool:
    return says(image, "broken")


def crashes(image: str) -> bool:
    return says(image, "crash")


def start_time(image: str, usual: float) -> float:
    return usual * 10 if says(image, "slow") else usual


def require_exists(image: str) -> None:
    if "missing" in image:
        raise Refusal(422, f"the image '{image}' was not found in its registry")


def lacks_delegation(call: Call, container: Json) -> bool:
    repository = _PRIVATE_ECR.match(container["image"])
    if not repository or container["registry"]:
        return False
    return not call.account.has_label("registries/delegations", repository[0])
