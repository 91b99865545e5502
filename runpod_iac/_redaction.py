"""Keeping secrets out of text that rpctl did not write itself: API errors, logs and job output."""

from __future__ import annotations

import base64
import json
import re
from collections.abc import Iterable, Iterator
from urllib.parse import quote, quote_plus

MASK = "(secret)"
_SHORTEST = 4
_TELLING_PREFIX = 16


class Redactor:
    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self._secrets = {secret for secret in secrets if secret}

    def knowing(self, secrets: Iterable[str]) -> Redactor:
        return Redactor([*self._secrets, *secrets])

    def __call__(self, text: str) -> str:
        spellings = {spelling for secret in self._secrets for spelling in _spellings(secret)}
        # All are found in the text as it came: masking one could otherwise hide the start of another.
        pieces, position = [], 0
        for start, end in sorted(span for spelling in spellings for span in _spans(text, spelling)):
            pieces += [text[position:start], MASK] if start >= position else []
            position = max(position, end)
        return "".join([*pieces, text[position:]])


def _spellings(secret: str) -> set[str]:
    encoded = secret.encode(errors="replace")
    # A command is JSON text inside a JSON body, so its escapes can be escaped again.
    escaped = {secret}
    for _ in range(2):
        escaped |= {text[1:-1] for s in escaped for text in (json.dumps(s), json.dumps(s, ensure_ascii=False), repr(s))}
    spellings = {*escaped, quote(encoded, safe=""), quote_plus(encoded)}
    parts = {base64.b64encode(encoded).decode(), *(line.strip() for line in secret.splitlines())}
    return spellings | {part for part in parts if len(part) >= 2 * _SHORTEST}


def _spans(text: str, secret: str) -> Iterator[tuple[int, int]]:
    if len(secret) < _SHORTEST:
        # Masking every "1" inside other words would garble the message and give the value away.
        yield from (match.span() for match in re.finditer(rf"(?<![\w.-]){re.escape(secret)}(?![\w-]|\.\w)", text))
        return
    # An echo may be cut short, so a long enough start of the secret is masked as far as it goes.
    end = 0
    while (start := text.find(secret[:_TELLING_PREFIX], end)) >= 0:
        end = start
        for character in secret:
            if not text.startswith(character, end):
                break
            end += 1
        yield start, end


_CREDENTIAL_NAME = re.compile(
    r"(?<!max_)(?<!num_)token(?!s|i[sz]er)|(api|access|auth)_?tokens|secret|passw|passphrase|credential|private|webhook"
    r"|api_?key|access_?key|mnemonic|conn(ection)?_?str|(key|(?<!by)pass)(?![a-z])"
    r"|(?<![a-z])(keys|pwd|pw|auth|authorization|dsn|pat|salt|cookie|jwt|bearer|creds?|sig|signature)(?![a-z])",
    re.IGNORECASE,
)
_LITERAL = r"""["']?[^\s$"'-]"""
"""The start of a value that is neither a shell variable nor the next flag."""
_CREDENTIAL_SHAPES = (
    # A password in a URL, a DSN or a command.
    r"://[^/\s:@]*:[^\s@]+@|://[\w-]{16,}@|:[^\s@]+@tcp\(|hooks\.slack\.com/|/api/webhooks/",
    r"\bmysql\w*\b[^;&|\n]* -p" + _LITERAL,
    r"(-u|--user) *[\"']?[^\s:]+:[^\s$]|\bchpasswd\b|\b(login|sshpass)\b[^;&|\n]* -p *" + _LITERAL,
    r"(?i:(pass(word|wd)?|pwd|token|secret|key|auth|(?<![a-z])sig|signature)[\"']?\s*[=:]\s*" + _LITERAL + ")",
    r"(?i:--[\w-]*(password|token|secret|key|auth)\s+" + _LITERAL + r"|(\bbearer|:\s*basic)\s+" + _LITERAL + ")",
    # The prefixes that issuers give their keys.
    r"-----BEGIN|\b(hf_|sk[-_]|rpa_|rps_|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|AKIA|ASIA|AIza|eyJ)[\w-]{12,}",
    r"\b(gsk_|xai-|pplx-|r8_|nvapi-|tskey-|npm_|pypi-|dckr_pat_|local-)[\w-]{30,}|\b\d{8,10}:[\w-]{35}",
    # Random text: a long run of mixed letters and digits, or the 40 characters of an AWS secret key.
    r"(?<![A-Za-z0-9])(?=[A-Za-z0-9]*[a-z])(?=[A-Za-z0-9]*[A-Z])(?=[A-Za-z0-9]*\d)[A-Za-z0-9]{24,}",
    r"\A(?=.*[a-z])(?=.*[A-Z])(?=.*\d)[A-Za-z0-9+][A-Za-z0-9+/]{39,}={0,2}\Z",
)
_CREDENTIAL_SHAPE = re.compile("|".join(_CREDENTIAL_SHAPES))
_HEX = re.compile(r"(?<![\w:/@-])([0-9a-f]{32,}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12})(?![\w/])", re.IGNORECASE)
_NAMES_A_DIGEST = re.compile(r"(?<![a-z])(revision|commit|sha\d*|digest|checksum)\Z", re.IGNORECASE)


def looks_like_credential(name: str, value: str) -> bool:
    """By the name of a variable or the shape of its value. In doubt it says yes."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)
    if _CREDENTIAL_NAME.search(spaced) or _CREDENTIAL_SHAPE.search(value):
        return True
    return bool(_HEX.search(value)) and not _NAMES_A_DIGEST.search(spaced)
