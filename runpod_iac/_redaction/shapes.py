"""Guesses from its name and shape whether a value is a credential, in order to hide it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from runpod_iac._redaction.matching import MASK, Span, masked
from runpod_iac._redaction.unmistakable import find_credential, masked_credentials

# The long patterns are compiled on first use, because that takes milliseconds and most commands never need them.
_CREDENTIAL_NAME = (
    r"(?i)(?<!max_)(?<!num_)token(?!s|i[sz]er)|(api|access|auth)_?tokens|secret|passw|passphrase|credential|private|webhook"
    r"|api_?key|access_?key|mnemonic|conn(ection)?_?str|(key|(?<!by)pass)(?![a-z])"
    r"|(?<![a-z])(keys|pwd|pw|auth|authorization|dsn|pat|salt|cookie|jwt|bearer|creds?|sig|signature)(?![a-z])"
)
_LITERAL = r"""["']?[^\s$"'-]"""
"""The start of a value that is neither a shell variable nor the next flag."""
# Each open-ended repeat stops where its own pattern could start again. That keeps a search linear in the value.
_CREDENTIAL_SHAPES = (
    # A password in a URL, a DSN or a command.
    r"://[^/\s:@]*:(?:(?!://)[^\s@])++@|://[\w-]{16,}@|:[^\s@:]+@tcp\(|hooks\.slack\.com/|/api/webhooks/",
    r"\bmysql\w*\b(?:(?!\bmysql)[^;&|\n])* -p" + _LITERAL,
    r"(-u|--user) *+[^\s:](?:(?!-u[^\s:])[^\s:])*+:[^\s$]|\bchpasswd\b",
    r"\b(login|sshpass)\b(?:(?!\b(login|sshpass)\b)[^;&|\n])* -p *" + _LITERAL,
    r"(?i:(pass(word|wd)?|pwd|token|secret|key|auth|(?<![a-z])sig|signature)[\"']?\s*[=:]\s*" + _LITERAL + ")",
    r"(?i:--(?:(?!--)[\w-])*(password|token|secret|key|auth)\s+" + _LITERAL + ")",
    r"(?i:(\bbearer|[:=]\s*basic)(\s+|%20)" + _LITERAL + ")",
    r"""(?i:(authorization|cookie)["']?\s*[=:]\s*["']?(?:\w++(?:\s++|%20))?+)""" + _LITERAL,
    # What starts like an issuer's key, though it may be too short or too plain to be unmistakable.
    r"-----BEGIN|\b(hf_|sk[-_]|rpa_|rps_|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|AKIA|ASIA|AIza|eyJ)[\w-]{12,}",
    r"\b(gsk_|xai-|pplx-|r8_|nvapi-|tskey-|npm_|pypi-|dckr_pat_|local-)[\w-]{30,}|\b\d{8,10}:[\w-]{35}",
    # Random text: a long run of mixed letters and digits, or the 40 characters of an AWS secret key.
    r"(?<![A-Za-z0-9])(?=[A-Za-z0-9]*[a-z])(?=[A-Za-z0-9]*[A-Z])(?=[A-Za-z0-9]*\d)[A-Za-z0-9]{24,}",
    r"\A(?=.*[a-z])(?=.*[A-Z])(?=.*\d)[A-Za-z0-9+][A-Za-z0-9+/]{39,}={0,2}\Z",
)
_CREDENTIAL_SHAPE = "|".join(_CREDENTIAL_SHAPES)
_HEX = r"(?i)(?<![\w:/@-])([0-9a-f]{32,}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12})(?![\w/])"
_NAMES_A_DIGEST = r"(?i)(?<![a-z])(revision|commit|sha\d*|digest|checksum)\Z"

_LABEL = r"(?i:(?<!eos.)(?<!bos.)(?<!pad.)(?<!max.)token|passw(?:or)?d|secret|(?:api|access|secret)[_-]?key)"
_LABELLED_OPTION = rf"--[\w-]{{0,40}}?{_LABEL}"
_VALUE = r"""(?:"[^"$][^"]{0,200}+"|'[^']{1,200}+'|[^\s$"'(-][^\s"';&]*+)"""
_CREDENTIAL_IN_CODE = (
    rf"({_LABELLED_OPTION} ++|{_LABEL}=|\bBearer ){_VALUE}"
    r"|(://[^/\s:@]*+:)[^\s/@$]++(?=@)"
)
_PASSWORD_OPTIONS = {
    "mysql|mariadb": "-p",
    "login|sshpass": "-p *+",
    "redis-cli": "-a ++",
    "curl": r"""(?:-[a-zA-Z]{0,5}u|--user|--proxy-user)[ =]*+["']?[^\s:"']{0,255}+:""",
}
"""For each program, what comes before a password. The option's name alone does not tell, as `-p` is often a port."""


def without_credentials(code: Any) -> Any:
    """Mask the passwords and tokens in a command, which is text or a list of words."""
    return _masked_text(code) if isinstance(code, str) else list(_masked_words(code))


def without_secrets(name: str, value: Any) -> Any:
    """Mask the passwords and tokens in plain data. They are recognised by their name or their shape."""
    if isinstance(value, dict):
        return {key: without_secrets(key, item) for key, item in value.items()}
    if isinstance(value, list):
        is_words = all(isinstance(item, str) for item in value)
        return [without_secrets(name, item) for item in (without_credentials(value) if is_words else value)]
    if not isinstance(value, str):
        return value
    is_labelled = re.search(rf"{_LABEL}\Z", name) and re.match(_LITERAL, value)
    return MASK if is_labelled else _masked_text(value)


def may_be_secret(path: str, value: Any) -> bool:
    """Whether the live value of a field could hold a secret, so that it is not shown or stored. In doubt it says yes.

    `value` is plain data, such as text, the words of a command or a table.
    """
    if isinstance(value, dict):
        return any(may_be_secret(key, item) for key, item in value.items())
    if isinstance(value, list | tuple):
        texts = " ".join(item for item in value if isinstance(item, str))
        return may_be_secret(path, texts) or any(may_be_secret(path, item) for item in value)
    if not (isinstance(value, str) and value):
        return False
    return looks_like_credential(path.rpartition(".")[2], value) or _masked_text(value) != value


def _password_options(command: str) -> list[Span]:
    """Where a command passes a password to a well-known program, as in `mysql -pX` or `curl -u user:X`."""
    return sorted(
        match.span(1)
        for programs, option in _PASSWORD_OPTIONS.items()
        if re.search(programs, command)
        for match in re.finditer(rf"\b(?:{programs})(?:(?!\b(?:{programs}))[^;&|\n])*? {option}({_VALUE})", command)
    )


def _masked_text(text: str) -> str:
    text = masked(text, _password_options(text))
    return re.sub(_CREDENTIAL_IN_CODE, lambda match: (match[1] or match[2] or "") + MASK, masked_credentials(text))


def _masked_words(words: list[str]) -> Iterator[str]:
    passwords, offset = _password_options(" ".join(words)), 0
    for earlier, word in zip(["", *words], words, strict=False):
        start = next((start - offset for start, _ in passwords if 0 <= start - offset < len(word)), None)
        offset += len(word) + 1
        # A word that is a whole command, as after `sh -c`, is masked as text.
        if start is not None and not _password_options(word):
            word = word[:start] + MASK
        yield MASK if re.fullmatch(_LABELLED_OPTION, earlier) and not word.startswith("-") else _masked_text(word)


def looks_like_credential(name: str, value: str, *, may_be_digest: bool = False) -> bool:
    """Judge by the name of a variable and the shape of its value. In doubt the answer is yes.

    Long hexadecimal text counts as a credential, unless the name or `may_be_digest` says that it could be a commit.
    """
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)
    if re.search(_CREDENTIAL_NAME, spaced) or re.search(_CREDENTIAL_SHAPE, value) or find_credential(value):
        return True
    return not may_be_digest and bool(re.search(_HEX, value)) and not re.search(_NAMES_A_DIGEST, spaced)
