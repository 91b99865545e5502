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
from runpod_iac._api.errors import TRY_AGAIN, ApiError, CertificateError, SilenceError, UnclearError
from runpod_iac._api.pacing import retry_after
from runpod_iac._api.registries.logins import Login, parse_challenges
from runpod_iac._errors import RpctlError
from runpod_iac._polling import Poller

_API_HOSTS = {"docker.io": "registry-1.docker.io"}
_LIMITS = Limits(size=8 * MIB)
_MAX_REDIRECTS = 5
_REDIRECTS = (301, 302, 303, 307, 308)
_TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)
_TRY_AGAIN = "Check the registry's name, the network and the registry's status page, then try again."


class RegistryError(RpctlError):
    """A request to a registry failed, or its answer is not usable."""


class DeniedError(RegistryError):
    """Access was denied, so another login may work. Docker Hub and GitHub also say this of a missing repository."""


class RateLimitedError(RegistryError):
    """The rate limit is used up. Another login has a limit of its own."""


class Answer(NamedTuple):
    status: int
    headers: httpx.Headers
    content: bytes
    url: httpx.URL
    """The URL that answered, after any redirects."""

    def json(self) -> dict[str, Any]:
        """Return the body as a JSON object, or an empty one if it is anything else."""
        with suppress(ValueError, RecursionError):
            if isinstance(document := json.loads(self.content), dict):
                return document
        return {}


def is_loopback(host: str) -> bool:
    """Whether the host is this machine. `host` may include a port."""
    return may_carry_key(f"http://{host}")


class Repository:
    """Sends the requests of one look-up. `mask` is called with each password and token, to keep it out of output."""

    def __init__(
        self, api: Api, host: str, path: str, login: Login | None, mask: Callable[[Iterable[str]], None]
    ) -> None:
        self.host = host
        self._api = api
        self._path = path
        self._login = login
        self._mask = mask
        self._is_local = is_loopback(host)
        self._scheme = "" if self._is_local else "https"
        self._authorization = ""
        mask([login.password, login.encoded] if login else [])

    def request(self, method: str, path: str, accept: str = "*/*") -> Answer:
        """`path` is relative to the repository. A refused login or a rate limit raises; other statuses are returned."""
        answer = self._send_to_registry(method, path, accept)
        # Only the registry itself may ask for a login, and not a host that it redirects to.
        if answer.status == 401 and _origin(answer.url) == _origin(self._url(path)):
            self._authorization = self._authorize(parse_challenges(answer.headers.get_list("www-authenticate")))
            answer = self._send_to_registry(method, path, accept)
        self._raise_if_refused(answer, self.host)
        return answer

    def unexpected(self, answer: Answer) -> RegistryError:
        return RegistryError(f"{self.host} answered with HTTP {answer.status}", _TRY_AGAIN)

    def _raise_if_refused(self, answer: Answer, who: str) -> None:
        if answer.status in (401, 403):
            why = "the login may not read it" if self._login else "it is private"
            raise DeniedError(f"{who} denied access (HTTP {answer.status}), so {why}, or it was never pushed")
        if answer.status == 429:
            seconds = retry_after(answer.headers)
            when = f"in {seconds:.0f} seconds" if seconds else "later"
            more = "" if self._login else " A login has a higher limit: link a `registry`, or run `docker login`."
            raise RateLimitedError(f"the rate limit of {who} is used up (HTTP 429)", f"Try again {when}.{more}")

    def _url(self, path: str, scheme: str = "") -> httpx.URL:
        try:
            host = _API_HOSTS.get(self.host, self.host)
            return httpx.URL(f"{scheme or self._scheme}://{host}/v2/{self._path}/{path}")
        except (httpx.InvalidURL, ValueError):
            raise RegistryError("its registry is not a host name", "Check the spelling.") from None

    def _send_to_registry(self, method: str, path: str, accept: str) -> Answer:
        self._scheme = self._scheme or self._detect_local_scheme()
        return self._send(method, self._url(path), {"Accept": accept}, self._authorization)

    def _detect_local_scheme(self) -> str:
        """Find out whether a registry on loopback uses TLS. If so, it hangs up on plain HTTP or answers with a 400."""
        url = self._url("", "http").copy_with(path="/v2/")
        try:
            return "https" if self._send_once("GET", url, {}, None).status == 400 else "http"
        except SilenceError as error:
            raise RegistryError(error.message, _TRY_AGAIN) from None
        except ApiError:
            pass
        try:
            self._send_once("GET", self._url("", "https").copy_with(path="/v2/"), {}, None)
        except CertificateError:
            # The registry does speak TLS. The real request will fail in the same way, and tell the user what to do.
            return "https"
        except ApiError:
            return "http"
        return "https"

    # Logging in

    def _authorize(self, offered: Mapping[str, Mapping[str, str]]) -> str:
        if "bearer" in offered:
            return f"Bearer {self._token(offered['bearer'])}"
        if not self._login or self._login.is_refresh_token:
            raise DeniedError(f"{self.host} needs a login (HTTP 401)")
        return f"Basic {self._login.encoded}"

    def _token(self, challenge: Mapping[str, str]) -> str:
        url = self._safe_url(None, challenge.get("realm", ""), "names a token service")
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
        self._raise_if_refused(answer, who)
        if answer.status in (400, 404):
            raise DeniedError(f"{who} refused the request (HTTP {answer.status})")
        token = answer.json().get("token") or answer.json().get("access_token")
        if answer.status != 200 or not (isinstance(token, str) and re.fullmatch(r"[!-~]+", token)):
            raise RegistryError(f"{who} gave no token (HTTP {answer.status})", _TRY_AGAIN)
        self._mask([token])
        return token

    # Sending

    def _safe_url(self, base: httpx.URL | None, location: str, what: str) -> httpx.URL:
        """Check a URL that the registry gave. It must be https, unless both it and the registry are on loopback."""
        with suppress(httpx.InvalidURL, ValueError):
            url = base.join(location) if base else httpx.URL(location)
            if location and may_carry_key(str(url)) and (url.scheme == "https" or self._is_local):
                return url
        raise RegistryError(f"{self.host} {what} that is not an https address", "Correct the registry's settings.")

    def _send(
        self, method: str, url: httpx.URL, headers: Mapping[str, str], authorization: str, body: bytes | None = None
    ) -> Answer:
        first_origin = _origin(url)
        for _ in range(_MAX_REDIRECTS + 1):
            credential = {"Authorization": authorization} if authorization and _origin(url) == first_origin else {}
            answer = self._send_with_retries(method, url, {**headers, **credential}, body)
            # A request's body holds a credential, so such a request never follows a redirect.
            if answer.status not in _REDIRECTS or body:
                return answer
            url = self._safe_url(url, answer.headers.get("location", ""), "redirects to a place")
        raise RegistryError(f"{self.host} redirects more than {_MAX_REDIRECTS} times", _TRY_AGAIN)

    def _send_with_retries(self, method: str, url: httpx.URL, headers: Mapping[str, str], body: bytes | None) -> Answer:
        poller = Poller(self._api, self._api.request_timeout, jitter=True)
        while True:
            is_last, requested_wait = poller.turns + 1 == READ_ATTEMPTS, None
            try:
                answer = self._send_once(method, url, headers, body)
            except ApiError as error:
                # Only an unclear failure is retried here. The client has already retried a failure to connect.
                if is_last or poller.is_over or not isinstance(error, UnclearError):
                    remedy = error.remedy if error.remedy not in ("", TRY_AGAIN) else _TRY_AGAIN
                    raise RegistryError(error.message, remedy) from None
            else:
                requested_wait = retry_after(answer.headers)
                if answer.status not in _TRANSIENT_STATUSES or is_last or (requested_wait or 0) >= poller.left:
                    return answer
            self._api.sleep(max(poller.next_pause(), requested_wait or 0))

    def _send_once(self, method: str, url: httpx.URL, headers: Mapping[str, str], body: bytes | None) -> Answer:
        with self._api.exchange(method, str(url), body, headers=headers, limits=_LIMITS, with_key=False) as response:
            return Answer(response.status_code, response.headers, response.read(), url)


def _origin(url: httpx.URL) -> tuple[str, bytes, int | None]:
    return url.scheme, url.raw_host, url.port
