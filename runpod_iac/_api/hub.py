"""Asks a Hugging Face hub for the commit and the files of a model, and whether a token may read them.

A token goes only to the hub's own origin. No error quotes an answer, since that could hold anything.
"""

from __future__ import annotations

import re
from typing import Any, NamedTuple
from urllib.parse import quote

import httpx

from runpod_iac._api.bodies import MIB
from runpod_iac._api.client import READ_ATTEMPTS, Api, Limits
from runpod_iac._api.credentials import may_carry_key
from runpod_iac._api.errors import TRY_AGAIN, ApiError, UnclearError
from runpod_iac._api.pacing import retry_after
from runpod_iac._api.registries.repository import Answer
from runpod_iac._errors import RpctlError
from runpod_iac._polling import Poller

DEFAULT_ENDPOINT = "https://huggingface.co"
_LIMITS = Limits(size=64 * MIB)
_MAX_REDIRECTS = 5
_TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)
_TRY_AGAIN = "Check HF_ENDPOINT, the network and the hub's status page, then try again."


class HubError(RpctlError):
    """A request to the hub failed, or its answer is not usable."""


class DeniedError(HubError):
    """A token, or another token, may get an answer. A hub also says this of a repository that does not exist."""

    is_rate_limit = False


class _RateLimitedError(DeniedError):
    is_rate_limit = True


class HubFile(NamedTuple):
    name: str
    size: int
    hash: str
    """Empty if the hub gives none."""


class Commit(NamedTuple):
    id: str
    files: list[HubFile]
    is_restricted: bool
    """The repository is private or gated."""


class Hub:
    """One hub, with one token or none. `api` must not hold Runpod's key."""

    def __init__(self, api: Api, endpoint: str, token: str = "") -> None:
        self._api = api
        self._token = token
        try:
            self._url = httpx.URL(endpoint.strip().rstrip("/") + "/")
            if self._url.scheme not in ("http", "https") or not self._url.host or self._url.userinfo:
                raise ValueError
        except (httpx.InvalidURL, ValueError):
            raise HubError("HF_ENDPOINT is not the address of a hub", f'Write it like "{DEFAULT_ENDPOINT}".') from None
        self._host = self._url.host
        if token and not may_carry_key(str(self._url)):
            raise HubError(f"{self._host} needs a token, which plain http would expose", "Use https in HF_ENDPOINT.")
        if not re.fullmatch(r"[!-~]*", token):
            raise HubError("HF_TOKEN holds a character that no token has", "Copy it again.")

    def commit(self, repo: str, revision: str) -> Commit:
        answer = self._request("GET", f"api/models/{repo}/revision/{quote(revision, safe='')}?blobs=true")
        if answer.headers.get("x-error-code") == "RevisionNotFound":
            message = f"{self._host} has no branch, tag or commit `{revision}` in it"
            raise HubError(message, f"Check the spelling on {self._page(repo)}.")
        self._raise_if_denied(answer, repo)
        if answer.status == 404:
            raise self._not_found()
        document = answer.json()
        if answer.status != 200:
            raise self._failed(answer)
        try:
            if not re.fullmatch(r"[0-9a-f]{40}", document["sha"]):
                raise ValueError
            is_restricted = bool(document.get("private") or document.get("gated"))
            return Commit(document["sha"], list(map(_file, document["siblings"])), is_restricted)
        except (LookupError, TypeError, ValueError, AttributeError):
            raise HubError(f"the answer of {self._host} is not that of a Hugging Face hub", _TRY_AGAIN) from None

    def ensure_readable(self, repo: str, commit: Commit, name: str) -> None:
        """A hub lists the files of a gated repository for anyone, so only a request for a file shows access."""
        answer = self._request("HEAD", f"{repo}/resolve/{commit.id}/{quote(name)}")
        self._raise_if_denied(answer, repo, is_listed=True)
        # The lock file would say for good that a gated repository needs no token.
        if commit.is_restricted and answer.status in _TRANSIENT_STATUSES:
            raise self._failed(answer)

    def _raise_if_denied(self, answer: Answer, repo: str, *, is_listed: bool = False) -> None:
        if answer.status == 429:
            more = "" if self._token else " With HF_TOKEN the limit is higher."
            raise _RateLimitedError(f"the rate limit of {self._host} is used up (HTTP 429)", f"Try again later.{more}")
        if answer.status not in (401, 403):
            return
        if not (is_listed or answer.headers.get("x-error-code") == "GatedRepo"):
            raise self._not_found()
        if self._token:
            remedy = (
                f"Accept its terms on {self._page(repo)} as the token's owner, and let the token read gated models."
            )
            raise DeniedError("it is gated, and HF_TOKEN has no access to it", remedy)
        remedy = f"Accept its terms on {self._page(repo)}, and give the resource an HF_TOKEN in `env`."
        raise DeniedError("it is gated, and there is no HF_TOKEN", remedy)

    def _failed(self, answer: Answer) -> HubError:
        return HubError(f"{self._host} answered with HTTP {answer.status}", _TRY_AGAIN)

    def _not_found(self) -> DeniedError:
        if self._token:
            message = f"it was not found on {self._host}: it does not exist, or HF_TOKEN may not read it"
            return DeniedError(message, "Check the name and the token.")
        message = f"it was not found on {self._host}: it does not exist, or it is private"
        return DeniedError(message, "Check the name. If it is private, give the resource an HF_TOKEN in `env`.")

    def _page(self, repo: str) -> str:
        return f"{self._url}{repo}"

    def _request(self, method: str, path: str) -> Answer:
        """Follow the redirects of a renamed repository. One that leaves the hub leads to a file's content."""
        url = self._url.join("./" + path)
        for _ in range(_MAX_REDIRECTS):
            answer = self._with_retries(method, url)
            if answer.status not in (301, 302, 303, 307, 308):
                return answer
            try:
                url = url.join(answer.headers.get("location", ""))
            except (httpx.InvalidURL, ValueError):
                return answer
            if url.scheme not in ("http", "https") or (method == "HEAD" and not self._is_own(url)):
                return answer
        raise HubError(f"{self._host} redirects more than {_MAX_REDIRECTS} times", _TRY_AGAIN)

    def _is_own(self, url: httpx.URL) -> bool:
        return (url.scheme, url.netloc) == (self._url.scheme, self._url.netloc)

    def _with_retries(self, method: str, url: httpx.URL) -> Answer:
        headers = {"Authorization": f"Bearer {self._token}"} if self._token and self._is_own(url) else {}
        poller = Poller(self._api, self._api.request_timeout, jitter=True)
        while True:
            is_last, wait = poller.turns + 1 == READ_ATTEMPTS, 0.0
            try:
                with self._api.exchange(method, str(url), headers=headers, limits=_LIMITS, with_key=False) as response:
                    answer = Answer(response.status_code, response.headers, response.read(), url)
            except ApiError as error:
                if is_last or poller.is_over or not isinstance(error, UnclearError):
                    remedy = error.remedy if error.remedy not in ("", TRY_AGAIN) else _TRY_AGAIN
                    raise HubError(error.message, remedy) from None
            else:
                wait = retry_after(answer.headers) or 0
                if answer.status not in _TRANSIENT_STATUSES or is_last or wait >= poller.left:
                    return answer
            self._api.sleep(max(poller.next_pause(), wait))


def _file(sibling: Any) -> HubFile:
    lfs = sibling.get("lfs") or {}
    name, size = sibling["rfilename"], lfs.get("size") or sibling.get("size") or 0
    hash = str(lfs.get("sha256") or sibling.get("blobId") or "")
    if not (isinstance(name, str) and type(size) is int and 0 <= size < 1 << 60):
        raise ValueError
    return HubFile(name, size, hash if re.fullmatch(r"[0-9a-f]{12,}", hash) else "")
