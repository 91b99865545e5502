"""Reading from the user's repository how to reach a remote. Nothing but its settings is read."""

from __future__ import annotations

import base64
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from runpod_iac._errors import StateError, did_you_mean
from runpod_iac._git import DEFAULT_TIMEOUT, GitResult, git_environment, run_git
from runpod_iac._redaction import credentials
from runpod_iac._state.stores.git.address import is_url, without_credentials

NEEDS_GIT = "Install git 2.31 or later, or keep the state elsewhere (`state` under [stack])."
ALIAS = "rpctl-state"
"""The remote's name in the scratch repository, where it has no refspec and is no mirror."""
_TRANSPORT_SETTINGS = re.compile(r"(http|credential|url|protocol|ssh)\..*|core\.(sshcommand|askpass|gitproxy)")
_REMOTE_KEYS = ("url", "pushurl", "proxy", "proxyauthmethod", "uploadpack", "receivepack", "vcs")
_OWN_SETTINGS = {
    "core.hooksPath": os.devnull,
    "core.fsmonitor": "",
    "core.fsync": "none",
    "gc.auto": "0",
    "maintenance.auto": "false",
    "fetch.writeCommitGraph": "false",
    "fetch.bundleURI": "",
    "push.negotiate": "false",
    "push.pushOption": "",
}
_MIN_SECRET_LENGTH = 3
_MAX_QUOTE_LENGTH = 8000
"""No real error is this long. The limit keeps a hook that prints a whole log from flooding the terminal."""

Pairs = Iterable[tuple[str, str]]


class Setting(NamedTuple):
    origin: str
    key: str
    value: str


class Checkout:
    """The repository around a folder, and one of its remotes. With a URL for the remote, no repository is needed."""

    def __init__(self, folder: Path, remote: str) -> None:
        self.remote = remote
        self._secrets: list[str] = []
        self._environ = git_environment()
        self._scratch_environ: dict[str, str] | None = None
        self._remote_config: dict[str, str]
        if is_url(remote):
            self._use_url(folder, remote)
        else:
            self.root, self.prefix, self.object_format = self._find(folder)
            self._settings = self._list(self._environ)
            self._remote_config = self._remote_settings()
        self._secrets = sorted(set(_secrets_in(self._settings)), key=len, reverse=True)
        self.has_job_token = "gitlab-ci-token" in self._remote_config.get("pushurl", self._remote_config["url"])
        self.may_push_elsewhere = any(each.key.endswith((".pushurl", ".pushinsteadof")) for each in self._settings)

    @property
    def public_url(self) -> str:
        """The remote's URL, in a form that may be printed and that works from any folder."""
        url = self._remote_config["url"]
        if ":" not in url:
            return os.path.abspath(self.root / os.path.expanduser(url))
        # An SSH user, usually `git`, is needed and is no secret. An HTTP user may be a token.
        return url if re.fullmatch(r"ssh://[\w.-]+@[^@?]+", url) else without_credentials(url)

    def environment_for(self, scratch: Path) -> dict[str, str]:
        """The environment in which git, working in `scratch`, reaches the remote as it does in the user's repository.

        Git has already resolved every `includeIf`, which is where actions/checkout keeps its token. The settings are
        passed in the environment, so no credential is written to a file or shown in a list of processes.
        """
        place = {"GIT_DIR": str(scratch)}
        if self._scratch_environ is None:
            own = [*_OWN_SETTINGS.items(), *((f"remote.{ALIAS}.{key}", to) for key, to in self._remote_config.items())]
            seen = self._list(_with_settings(self._environ | place, own))
            if not any(each.key == f"remote.{ALIAS}.url" for each in seen):
                raise StateError("The state is kept in git, but this `git` program is too old.", NEEDS_GIT)
            # Settings that git finds by itself are not repeated, because servers refuse a header that is sent twice.
            missing = [each for each in self._settings if each not in seen and _TRANSPORT_SETTINGS.fullmatch(each.key)]
            self._scratch_environ = _with_settings(self._environ, own, [(each.key, each.value) for each in missing])
        return self._scratch_environ | place

    def quote(self, output: str) -> str:
        """Git's error output on one line, with the credentials removed."""
        output = without_credentials(output)
        for secret in self._secrets:
            output = output.replace(secret, "***")
        output = output.partition("Could not read from remote repository.")[0]
        lines = [re.sub(r"^(fatal|error): ?|^remote:$", "", line.strip()) for line in output.splitlines()]
        useful = [line for line in lines if line and not line.startswith(("hint:", "failed to push some refs"))]
        text = "".join(filter(str.isprintable, " ".join(useful).replace("\t", " "))).rstrip(". ")
        half = _MAX_QUOTE_LENGTH // 2
        return text if len(text) <= _MAX_QUOTE_LENGTH else f"{text[:half]} [...] {text[-half:]}"

    def _use_url(self, folder: Path, url: str) -> None:
        """Git lists the user's global settings in any folder, and adds those of a repository if there is one."""
        self.root, self.prefix, self.object_format = folder, "", "sha1"
        self._remote_config = {"url": url}
        self._settings = [*self._list(self._environ), Setting("", f"remote.{ALIAS}.url", url)]
        if re.match(r"https?://[^/]*:[^/]*@", url):
            # The header that a CI checkout leaves behind opens only its own repository, and would win over the URL.
            self._settings = [each for each in self._settings if not _is_authorization(each)]

    def _find(self, folder: Path) -> tuple[Path, str, str]:
        """The top of the work tree, the path from there to the folder, and the hash that names objects."""
        found = run_or_explain(
            ["rev-parse", "--show-object-format", "--show-prefix", "--show-toplevel"], folder, self._environ
        )
        if found.code == 0:
            object_format, prefix, root = os.fsdecode(found.out).removesuffix("\n").split("\n", 2)
            return Path(root), prefix, object_format
        if "not a git repository" in found.err:
            raise StateError(
                f"The state is kept in git, but {folder} is not in a git repository.",
                "Run this in a clone of the repository. For a trial with a state of its own, pass `--state local`.",
            )
        raise self._unusable(folder, found.err)

    def _list(self, environ: Mapping[str, str]) -> list[Setting]:
        listed = run_or_explain(["config", "--list", "--show-origin", "--null"], self.root, environ)
        if listed.code != 0:
            raise self._unusable(self.root, listed.err)
        parts = os.fsdecode(listed.out).split("\0")
        entries = ((origin, *entry.partition("\n")) for origin, entry in zip(parts[::2], parts[1::2], strict=False))
        return [Setting(origin, key, value if has_value else "true") for origin, key, has_value, value in entries]

    def _unusable(self, folder: Path, output: str) -> StateError:
        message = f"Git cannot use the repository at {folder}: {self.quote(output)}."
        return StateError(message, "Make `git status` work in that folder, then run the command again.")

    def _remote_settings(self) -> dict[str, str]:
        found: dict[str, dict[str, str]] = {}
        for each in self._settings:
            if (match := re.fullmatch(r"remote\.(.+)\.(\w+)", each.key)) and match[2] in _REMOTE_KEYS:
                # Git pushes to every URL of a remote. A compare-and-swap needs one, and git reads from the first.
                found.setdefault(match[1], {}).setdefault(match[2], each.value)
        names = [name for name, settings in found.items() if "url" in settings]
        if self.remote not in names:
            others = f'Or name one that it has ({", ".join(names)}), as in state = "git:{names[0]}".' if names else ""
            raise StateError(
                f"The state is kept in git, but the repository at {self.root} has no remote named `{self.remote}`.",
                did_you_mean(self.remote, names, f"Add it with `git remote add`. {others}".strip()),
            )
        return found[self.remote]


def run_or_explain(
    arguments: Sequence[str],
    folder: Path,
    environ: Mapping[str, str],
    data: bytes = b"",
    timeout: float = DEFAULT_TIMEOUT,
) -> GitResult:
    """Run git. If git cannot be started, the error says why the state needs it."""
    try:
        return run_git(arguments, folder, environ, data, timeout)
    except OSError as error:
        is_missing = isinstance(error, FileNotFoundError) and error.filename == "git"
        problem = "is not installed" if is_missing else f"cannot be run: {error}"
        raise StateError(f"The state is kept in git, but the `git` program {problem}.", NEEDS_GIT) from error


def _is_authorization(setting: Setting) -> bool:
    return setting.key.endswith(".extraheader") and setting.value.lower().startswith("authorization:")


def _with_settings(environ: Mapping[str, str], above: Pairs, below: Pairs = ()) -> dict[str, str]:
    """Add settings below and above those that the user has given in the environment. Later settings win."""
    numbers = range(int(environ.get("GIT_CONFIG_COUNT") or 0))
    given = [(environ[f"GIT_CONFIG_KEY_{n}"], environ[f"GIT_CONFIG_VALUE_{n}"]) for n in numbers]
    settings = [*below, *given, *above]
    result = {**environ, "GIT_CONFIG_COUNT": str(len(settings))}
    for number, (key, value) in enumerate(settings):
        result |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return result


def _secrets_in(settings: Iterable[Setting]) -> Iterator[str]:
    for _, key, value in settings:
        found = value.split()[-1:] if key.endswith(".extraheader") else []
        for url in (text for text in (key, value) if "://" in text and key.startswith(("remote.", "url.", "http."))):
            for secret in credentials.in_url(url):
                # Git quotes pieces of a password that was not escaped, and a server may quote the header that it got.
                found += [secret, *re.split(r"[/@?#:]", secret), base64.b64encode(os.fsencode(secret)).decode()]
        yield from (secret for secret in found if len(secret) >= _MIN_SECRET_LENGTH and secret != "git")
