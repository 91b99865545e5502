"""Choosing the advice for a failed fetch or push, from the output of git and of the remote."""

from __future__ import annotations

import re
from typing import NamedTuple

_USE_ANOTHER_PLACE = 'keep the state on another remote (state = "git:REMOTE") or on S3'
UNHIDE_REMEDY = (
    "Have whoever runs that server stop hiding refs/rpctl (git's `transfer.hideRefs` and `uploadpack.hideRefs`). "
    "Until then rpctl cannot tell what is deployed, so it changes nothing."
)
_NO_CREDENTIALS = re.compile(
    r"could not read (Username|Password)|unable to get password|Authentication failed|Permission denied \("
    r"|Host key verification|returned error: 401"
)
_PERMANENT = re.compile(
    r"returned error: 40[34]|denied|declined|deny updating|not found|not appear to be a git|read.only|not allowed",
    re.IGNORECASE,
)
_TOO_LARGE = re.compile(r"(HTTP|error:) 413|too (large|big)|exceed\w* .*\bsize|size limit|\bGH001\b", re.IGNORECASE)
_GITLAB_DENIAL = re.compile(r"not allowed to (upload|push) code|job.token|gitlab", re.IGNORECASE)
_GITHUB_DENIAL = re.compile(r"Permission to \S+ denied|Write access to repository not granted")
_REMOTE_MESSAGE = re.compile(r"^remote: *\S", re.MULTILINE)
# A server rejects a push in these words when it is busy or out of order, and not because of a rule.
_SERVER_TROUBLE = re.compile(r"unpack|failed to (update|lock|write)|cannot lock|transaction failed|internal", re.I)


class Diagnosis(NamedTuple):
    remedy: str
    is_transient: bool = False
    """Whether an immediate retry may succeed."""


def diagnose_read(output: str, check: str) -> Diagnosis:
    """`check` is a command with which the user can try the remote."""
    if _NO_CREDENTIALS.search(output):
        return Diagnosis(
            f"rpctl never lets git ask for a password. Make {check} work without a question, with a credential "
            "helper or an SSH agent. In GitHub Actions, let actions/checkout keep its credentials."
        )
    if _PERMANENT.search(output):
        return Diagnosis(f"Check the remote's URL, and that your credentials may read it, with {check}.")
    return Diagnosis(
        f"Check the network and the remote's URL with {check}, then run the command again.", is_transient=True
    )


def diagnose_push(output: str, check: str, *, has_job_token: bool) -> Diagnosis:
    """`has_job_token` says that the remote's URL holds the token of a GitLab CI job."""
    if "hidden ref" in output:
        return Diagnosis(UNHIDE_REMEDY)
    if _TOO_LARGE.search(output):
        return Diagnosis(
            "The push is too large for that remote. Leave large files out of `code` with .rpctlignore, have the limit "
            f"raised, or {_USE_ANOTHER_PLACE}."
        )
    if "[remote rejected]" in output:
        if _SERVER_TROUBLE.search(output) and "declined" not in output:
            remedy = "The remote could not store the push. Run the command again, and tell its owner if this persists."
            return Diagnosis(remedy, is_transient=not _PERMANENT.search(output))
        return Diagnosis(
            f"A rule or a hook of the remote refused the push. Meet it, have refs/rpctl/ exempted, or "
            f"{_USE_ANOTHER_PLACE}."
        )
    is_denied = _PERMANENT.search(output) or _NO_CREDENTIALS.search(output)
    if is_denied and has_job_token:
        return Diagnosis(_needs_to_push(_GITLAB_REMEDY))
    if not is_denied or _NO_CREDENTIALS.search(output):
        return diagnose_read(output, check)
    if _GITLAB_DENIAL.search(output):
        return Diagnosis(_needs_to_push(_GITLAB_REMEDY))
    # A remote that gives another reason, such as an archived repository, is not asking for a permission of the job.
    if _GITHUB_DENIAL.search(output) or ("returned error: 403" in output and not _REMOTE_MESSAGE.search(output)):
        return Diagnosis(_needs_to_push("In GitHub Actions, give the job `permissions: contents: write`."))
    return Diagnosis(_needs_to_push(f"Get that right, or {_USE_ANOTHER_PLACE}."))


_GITLAB_REMEDY = (
    "GitLab's job token may not push unless the project allows it, under Settings > CI/CD > Job token permissions. "
    "Allow that, or use an access token with `write_repository`."
)


def _needs_to_push(how: str) -> str:
    return f"This command needs the right to push to refs/rpctl/ there. {how}"
