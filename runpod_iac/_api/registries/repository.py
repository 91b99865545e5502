"""Requests to one repository of a registry: logging in, redirects, retries, and where a credential may go.

A password goes to the registry or to the token service that it names, and a token only to the registry. Neither
follows a redirect to another origin. No error quotes an answer, since that could hold anything.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import urlencode

import httpx

from runpod_iac._api.bodies import MIB
from runpod_iac._api.client import READ_ATTEMPTS, Api, Limits
from runpod_iac._api.credentials import may_carry_key
from runpod_iac._api.errors import TRY_AGAIN, ApiError, NotSentError, SilenceError, UnclearError
from runpod_iac._api.pacing import retry_after
from runpod_iac._api.registries.logins import Login, challenges
from runpod_iac._errors import RpctlError
from runpod_iac._polling import Poller

_API_HOSTS = {"docker.io": "registry-1.docker.io"}
_LIMITS = Limits(size=8 * MIB)
_MOST_REDIRECTS = 5
_REDIRECTS = (301, 302, 303, 307, 308)
_PASSING = (408, 429, 500, 502, 503, 504)
_TRY_AGAIN = "Check the registry's name, the network and the registry's status page, then try again."


class RegistryError(RpctlError):
    """A registry did not give what was asked for."""


class DeniedError(RegistryError):
    """Another login might be let in. Docker Hub and GitHub answer the same for a repository that does not exist."""


class LimitedError(RegistryError):
    """The rate limit is used up. Another login has a limit of its own."""


class Answer(NamedTuple):
    status: int
    headers: httpx.Headers
    content: bytes
    url: httpx.URL
    """Where it came from, after any redirects."""

    def json(self) -> dict[str, Any]:
        """Empty unless it is a JSON object."""
        with suppress(ValueError, RecursionError):
            if isinstance(document := json.loads(self.content), dict):
                return document
        return {}


def is_loopback(host: str) -> bool:
    """`host` may have a port."""
    return may_carry_key(f"http://{host}")


class Repository:
    """One look-up's requests. `learn` is told each secret that comes up, so that it is masked."""

    def __init__(
        self, api: Api, host: str, path: str, login: Login | None, learn: Callable[[Iterable[str]], None]
    ) -> None:
        self.host = host
        self._api = api
        self._path = path
        self._login = login
        self._learn = learn
        self._is_local = is_loopback(host)
        self._scheme = "" if self._is_local else "https"
        self._authorization = ""
        learn([login.password, login.encoded] if login else [])

    def request(self, method: str, path: str, accept: str = "*/*") -> Answer:
        """`path` follows the repository's own. A refused login and a rate limit raise; any other status is returned."""
        answer = self._to_registry(method, path, accept)
        # Only the registry itself may ask for a login, and not a host that it redirects to.
        if answer.status == 401 and _origin(answer.url) == _origin(self._url(path)):
            self._authorization = self._authorize(challenges(answer.headers.get_list("www-authenticate")))
            answer = self._to_registry(method, path, accept)
        self._raise_refusal(answer, self.host)
        return answer

    def unexpected(self, answer: Answer) -> RegistryError:
        return RegistryError(f"{self.host} answered with HTTP {answer.status}", _TRY_AGAIN)

    def _raise_refusal(self, answer: Answer, who: str) -> None:
        if answer.status in (401, 403):
            why = "the login may not read it" if self._login else "it is private"
            raise DeniedError(f"{who} denied access (HTTP {answer.status}), so {why}, or it was never pushed")
        if answer.status == 429:
            seconds = retry_after(answer.headers)
            when = f"in {seconds:.0f} seconds" if seconds else "later"
            more = "" if self._login else " A login has a higher limit: link a `registry`, or run `docker login`."
            raise LimitedError(f"the rate limit of {who} is used up (HTTP 429)", f"Try again {when}.{more}")

    def _url(self, path: str, scheme: str = "") -> httpx.URL:
        try:
            host = _API_HOSTS.get(self.host, self.host)
            return httpx.URL(f"{scheme or self._scheme}://{host}/v2/{self._path}/{path}")
        except (httpx.InvalidURL, ValueError):
            raise RegistryError("its registry is not a host name", "Check the spelling.") from None

    def _to_registry(self, method: str, path: str, accept: str) -> Answer:
        self._scheme = self._scheme or self._local_scheme()
        return self._send(method, self._url(path), {"Accept": accept}, self._authorization)

    def _local_scheme(self) -> str:
        """A registry on loopback may speak either. One with TLS hangs up on plain HTTP, or answers it with a 400."""
        url = self._url("", "http").copy_with(path="/v2/")
        try:
            return "https" if self._once("GET", url, {}, None).status == 400 else "http"
        except SilenceError as error:
            raise RegistryError(error.message, _TRY_AGAIN) from None
        except ApiError:
            pass
        try:
            self._once("GET", self._url("", "https").copy_with(path="/v2/"), {}, None)
        except ApiError as error:
            # A certificate that is not trusted is the user's to fix, and the request itself will say how.
            return "https" if "certificate" in error.message else "http"
        return "https"

    # Logging in

    def _authorize(self, offered: Mapping[str, Mapping[str, str]]) -> str:
        if "bearer" in offered:
            return f"Bearer {self._token(offered['bearer'])}"
        if not self._login or self._login.is_refresh_token:
            raise DeniedError(f"{self.host} needs a login (HTTP 401)")
        return f"Basic {self._login.encoded}"

    def _token(self, challenge: Mapping[str, str]) -> str:
        url = self._checked(None, challenge.get("realm", ""), "names a token service")
        scopes = challenge.get("scope", "").split() or [f"repository:{self._path}:pull"]
        service = {"service": challenge["service"]} if challenge.get("service") else {}
        login, who = self._login, f"the token service of {self.host}"
        if login and login.is_refresh_token:
            form = {"grant_type": "refresh_token", "refresh_token": login.password, "client_id": "rpctl"}
            body = urlencode(form | service | {"scope": " ".join(scopes)}, errors="replace").encode()
            answer = self._send("POST", url, {"Content-Type": "application/x-www-form-urlencoded"}, "", body)
        else:
            url = url.copy_merge_params({**service, "scope": scopes})
            answer = self._send("GET", url, {}, f"Basic {login.encoded}" if login else "")
        self._raise_refusal(answer, who)
        if answer.status in (400, 404):
            raise DeniedError(f"{who} refused the request (HTTP {answer.status})")
        token = answer.json().get("token") or answer.json().get("access_token")
        if answer.status != 200 or not (isinstance(token, str) and re.fullmatch(r"[!-~]+", token)):
            raise RegistryError(f"{who} gave no token (HTTP {answer.status})", _TRY_AGAIN)
        self._learn([token])
        return token

    # Sending

    def _checked(self, base: httpx.URL | None, location: str, what: str) -> httpx.URL:
        """An address that the registry gave. Only a registry on loopback may send rpctl to plain HTTP, on loopback."""
        with suppress(httpx.InvalidURL, ValueError):
            url = base.join(location) if base else httpx.URL(location)
            if location and may_carry_key(str(url)) and (url.scheme == "https" or self._is_local):
                return url
        raise RegistryError(f"{self.host} {what} that is not an https address", "Correct the registry's settings.")

    def _send(
        self, method: str, url: httpx.URL, headers: Mapping[str, str], authorization: str, body: bytes | None = None
    ) -> Answer:
        home = _origin(url)
        for _ in range(_MOST_REDIRECTS + 1):
            credential = {"Authorization": authorization} if authorization and _origin(url) == home else {}
            answer = self._patiently(method, url, {**headers, **credential}, body)
            # A body holds a credential, so it is sent nowhere else.
            if answer.status not in _REDIRECTS or body:
                return answer
            url = self._checked(url, answer.headers.get("location", ""), "redirects to a place")
        raise RegistryError(f"{self.host} redirects more than {_MOST_REDIRECTS} times", _TRY_AGAIN)

    def _patiently(self, method: str, url: httpx.URL, headers: Mapping[str, str], body: bytes | None) -> Answer:
        poller = Poller(self._api, self._api.request_timeout, jitter=True)
        while True:
            is_last, asked = poller.turns + 1 == READ_ATTEMPTS, None
            try:
                answer = self._once(method, url, headers, body)
            except ApiError as error:
                # The client has already tried again and again to connect, if that is what failed.
                if is_last or poller.is_over or isinstance(error, NotSentError) or not isinstance(error, UnclearError):
                    remedy = error.remedy if error.remedy not in ("", TRY_AGAIN) else _TRY_AGAIN
                    raise RegistryError(error.message, remedy) from None
            else:
                asked = retry_after(answer.headers)
                if answer.status not in _PASSING or is_last or (asked or 0) >= poller.left:
                    return answer
            self._api.sleep(max(poller.next_pause(), asked or 0))

    def _once(self, method: str, url: httpx.URL, headers: Mapping[str, str], body: bytes | None) -> Answer:
        with self._api.exchange(method, str(url), body, headers=headers, limits=_LIMITS, with_key=False) as response:
            return Answer(response.status_code, response.headers, response.read(), url)


def _origin(url: httpx.URL) -> tuple[str, bytes, int | None]:
    return url.scheme, url.raw_host, url.port
