"""The one test for text that has the unmistakable shape of a credential.

What it finds is refused, so in doubt it says no: a name alone, a placeholder and a reference are no credentials. To
decide what to hide, where a false alarm costs little, use `looks_like_credential`.
"""

from __future__ import annotations

import base64
import re
from collections.abc import Iterator
from typing import NamedTuple

from runpod_iac._redaction.matching import masked


class Credential(NamedTuple):
    """`what` names it in a message, as in "a Hugging Face token". The span covers only the part that is secret."""

    what: str
    start: int
    end: int


# The patterns stay text, so that none is compiled before a text has its mark. Every repeat is bounded or cannot reach
# the next mark, which keeps a search linear.
_SOLID = r"[A-Za-z0-9]{16,255}+(?![\w])"
_LONG = r"[A-Za-z0-9]{30,255}+(?![\w])"
_JOINED = r"[\w-]{20,512}+"
_ISSUED = (
    ("a Hugging Face token", "hf_ api_org_", _SOLID),
    ("a Runpod key", "rpa_ rps_", _SOLID),
    ("a GitHub token", "ghp_ gho_ ghu_ ghs_ ghr_", _SOLID),
    ("a GitHub token", "github_pat_", _JOINED),
    ("a GitLab token", "glpat- gldt- glrt-", _JOINED),
    ("an API key", "sk- xai- pplx- nvapi- tskey- lsv2_ wandb_v1_", _JOINED),
    ("an API key", "gsk_ r8_ dop_v1_ shpat_", _LONG),
    ("a Stripe key", "sk_live_ rk_live_ sk_test_ rk_test_ whsec_", _SOLID),
    ("a Slack token", "xoxa- xoxb- xoxp- xoxr- xoxs- xapp-", _JOINED),
    ("a Docker token", "dckr_pat_ dckr_oat_", _JOINED),
    ("an npm token", "npm_", _LONG),
    ("a PyPI token", "pypi-AgE", _JOINED),
    ("a Vault token", "hvs.", _JOINED),
    ("a SendGrid key", "SG.", r"[\w-]{22}\.[\w-]{43}"),
    ("a Google key", "AIza", r"[\w-]{35}(?![\w+/=-])"),
    ("a Google key", "GOCSPX- ya29.", _JOINED),
    # A signed link names the key that signed it, and is made to be passed on.
    ("an AWS key", "AKIA ASIA", r"(?<!Credential=....)(?<!AWSAccessKeyId=....)(?=[A-Z]*\d|(?<=KIA))[A-Z0-9]{16}\b"),
    ("an age key", "AGE-SECRET-KEY-1", _LONG),
    ("a JSON Web Token", "eyJ", r"(?<!\?jwt=eyJ)[\w-]{10,512}+\.eyJ[\w-]{10,8192}+\.[\w-]{10,2048}+"),
    ("the address of a webhook", "hooks.slack.com/services/", r"\w{1,20}+/\w{1,20}+/\w{16,255}+"),
    ("the address of a webhook", "discord.com/api/webhooks/", r"\d{1,24}+/[\w-]{20,255}+"),
)
"""What it is, the prefixes that its issuer uses, and the pattern of what follows one."""
_PREFIXES = tuple((what, prefix, body) for what, prefixes, body in _ISSUED for prefix in prefixes.split())
_STARTS_A_WORD = r"(?:(?<![\w-])|(?<=\x1b\[\dm)|(?<=\x1b\[\d\dm)|(?<=\\[nrt])|(?<=%[23][0-9A-F])|(?<=:-))"

_URL_PASSWORD = r"""://([^\s/:"'`]{0,255}+):([^\s/\\"'`<>{}\[\]]{1,512})@(?!sha\d+:)(?=[\w\[${%<])"""
_QUERY_PASSWORD = r"""[?&;][Pp]assword=([^\s&;\\"'`<>{}\[\]]{1,512}+)(?![{<\[])"""
_STANDS_FOR_A_PASSWORD = (
    r"[$(].*|%\w|%\(.*|%\w+%|[*.x…_#-]+|\d{1,5}[?#,;&].*|x-oauth-basic|pw|pwd|change_?me|my_?secret(?:_?password)?"
    r"|(?:(?:my|the|some|db|user|proxy|api|access|auth)[_-]?)?(?:pass(?:w(?:or)?d)?|token|key)"
    r"|(?-i:[A-Z_]*(?:PASS|PASSWORD|TOKEN|SECRET|KEY|PAT))"
)
_LOGINS_OF_MANUALS = ("scott:tiger", "user:secret", "username:secret", "foo:bar")

_SCHEMES = ("Basic", "basic", "Bearer", "bearer", "Token", "token", "Key", "Bot")
_HEADER_BEFORE = r"""(?i:authorization)[\\"'\]]{0,3} ?[:=,]? {0,3}[\\"']{0,2}(?:Api-?)?\Z"""
_HEADER_VALUE = r"(?:[\w~+/-]|\.(?=\w)){4,4096}+={0,2}+(?![\w({\[$])"

_BREAK = r"(?:\s|\\{1,2}[rn])"
_PRIVATE_KEY = (
    r"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
    rf"(?:(?:{_BREAK}|[\"',+\\]|[A-Z][\w-]{{2,20}}: [^\n\\]{{0,80}}+){{0,200}}+([A-Za-z0-9+/]{{32,}}+)"
    rf"|{_BREAK}++([A-Za-z0-9+/=]{{4,}}+){_BREAK}++-----END)"
    rf"(?:{_BREAK}*+[A-Za-z0-9+/=]++)*+"
)
_UNFILLED = r"(?i:x{6}|0{12}|your[_-]|your(?:token|key|api|pass|secret)|example|placeholder|redacted|[_-]here\Z)"
# English has a long run of consonants only around an s or a t, as in "weights".
_CLOTTED = r"\d{3}|\A[b-df-hj-np-tv-xz]{2,}\Z|(?i:[^aeiouy]{6}|[^aeiouyst]{4})"
_MAY_HOLD_ONE = re.compile(r"[\w-]{16}|@|assword=|PRIVATE KEY|(?:asic|earer|oken|Key|Bot)[ %]|eyJ", re.ASCII)
"""Most of what rpctl prints and loads is ruled out by this one search."""
_LONGEST_NAME = 29


def find_credential(text: str) -> Credential | None:
    """The first credential in a value, a command or a whole file."""
    return min(_candidates(text), key=lambda found: found.start, default=None)


def masked_credentials(text: str) -> str:
    return masked(text, [(each.start, each.end) for each in credentials_in(text)])


def credentials_in(text: str) -> list[Credential]:
    """All of them, in order. Of two that overlap, the first is kept."""
    found: list[Credential] = []
    for each in sorted(_candidates(text), key=lambda each: (each.start, -each.end)):
        if not found or each.start >= found[-1].end:
            found.append(each)
    return found


def _candidates(text: str) -> Iterator[Credential]:
    if not _MAY_HOLD_ONE.search(text):
        return
    yield from _issued_keys(text)
    yield from _url_passwords(text)
    yield from _authorization_values(text)
    yield from (
        Credential("a private key", *key.span()) for key in private_keys(text) if (key[1] or key[2]).strip("xX")
    )


def private_keys(text: str) -> Iterator[re.Match[str]]:
    """Each header that has a body after it, even one that only stands for a key."""
    return re.finditer(_PRIVATE_KEY, text) if "PRIVATE KEY" in text else iter(())


def _issued_keys(text: str) -> Iterator[Credential]:
    for what, prefix, body in _PREFIXES:
        if prefix not in text:
            continue
        # With the prefix in front, the search skips from one prefix to the next.
        for match in re.finditer(f"{re.escape(prefix)}({body})", text, re.ASCII):
            start, end = match.span()
            if not re.compile(_STARTS_A_WORD).match(text, start) or re.search(_UNFILLED, match[1]):
                continue
            # Words after a prefix make a name in a program, unless they are as long as a key and stand as a value.
            is_a_value = end - start == len(text) or text[start - 1 : start] in ("'", '"', "=")
            if (is_a_value and match[1].isalnum() and len(match[1]) > _LONGEST_NAME) or not _is_made_of_words(match[1]):
                yield Credential(what, start, end)


def _url_passwords(text: str) -> Iterator[Credential]:
    if "://" not in text:
        return
    for match in re.finditer(_URL_PASSWORD, text) if "@" in text else ():
        user, password = match.groups()
        # `postgres:postgres` is a published default, and `app:devpass@localhost` opens nothing to anyone else.
        is_for_a_laptop = text.startswith("localhost", match.end()) and re.fullmatch("[a-z_-]{1,12}", password)
        is_published = password == user or f"{user}:{password}" in _LOGINS_OF_MANUALS
        if not (is_for_a_laptop or is_published or _stands_for_one(password)):
            yield Credential("a password in a URL", *match.span(2))
    for match in re.finditer(_QUERY_PASSWORD, text) if "assword=" in text else ():
        word = re.split(r"[\s\"']", text[max(match.start() - 512, 0) : match.start()])[-1]
        if "://" in word and not _stands_for_one(match[1]):
            yield Credential("a password in a URL", *match.span(1))


def _stands_for_one(password: str) -> bool:
    return bool(re.search(_UNFILLED, password) or re.fullmatch(_STANDS_FOR_A_PASSWORD, password, re.IGNORECASE))


def _authorization_values(text: str) -> Iterator[Credential]:
    for scheme in _SCHEMES:
        if scheme not in text:
            continue
        # OpenTelemetry's settings spell the space as in a URL.
        for match in re.finditer(f"{scheme}(?: ++|%20)({_HEADER_VALUE})", text, re.ASCII):
            start, value, is_whole = match.start(), match[1], len(match[0]) == len(text)
            is_header = bool(re.search(_HEADER_BEFORE, text[max(start - 32, 0) : start]))
            if scheme.lower() == "basic":
                is_found = _is_a_login(value) or (is_header and _is_a_token(value, is_certain=False))
            else:
                is_certain = is_whole and scheme == "Bearer"
                is_found = (is_whole or is_header or scheme.lower() == "bearer") and _is_a_token(value, is_certain)
            if is_found:
                yield Credential("an Authorization value", *match.span(1))


def _is_a_login(encoded: str) -> bool:
    try:
        login = base64.b64decode(encoded.rstrip("=") + "==").decode()
    except ValueError:
        return False
    return len(login) > len("a:b") and ":" in login and login.isprintable()


def _is_a_token(value: str, is_certain: bool) -> bool:
    """`is_certain` says that the text cannot be a sentence about tokens, so a short or wordy one counts too."""
    if _stands_for_one(value):
        return False
    has_digits = bool(re.search(r"\d", value))
    if is_certain and has_digits and len(value) >= 6:
        return True
    return len(value) >= (12 if has_digits else 16) and not _is_made_of_words(value)


def _is_made_of_words(text: str) -> bool:
    """As `learn-pipeline-v2` and `AutoModelForCausalLM` are, and random text next to never is."""
    return all(_is_short_word(part) or _can_be_spoken(part) for part in re.split(r"[_./-]", text))


def _is_short_word(part: str) -> bool:
    return len(part) <= 8 and (part in (part.lower(), part.upper()) or part.istitle())


def _can_be_spoken(part: str) -> bool:
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", part)
    vowels = len(re.findall(r"(?i)[aeiouy]", part))
    is_clotted = any(re.search(_CLOTTED, word) for word in words)
    return not is_clotted and len(part) >= 4 * len(words) and 0.25 <= vowels / len(part) <= 0.6
