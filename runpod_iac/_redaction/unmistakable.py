"""The one test for text that has the unmistakable shape of a credential.

What it finds is refused, so in doubt it says no. A name alone, a placeholder or a reference is not a credential. To
decide what to hide, where a false alarm costs little, use `looks_like_credential`.
"""

from __future__ import annotations

import base64
import re
from collections.abc import Iterator

from msgspec import Struct

from runpod_iac._redaction.matching import masked


class Credential(Struct, frozen=True):
    """`what` names it in a message, as in "a Hugging Face token". The span covers only the part that is secret."""

    what: str
    start: int
    end: int


# A pattern is compiled only when a text contains its prefix. Every repeat is bounded or cannot reach the next prefix,
# which keeps a search linear.
_ALPHANUMERIC_16 = r"[A-Za-z0-9]{16,255}+(?![\w])"
_ALPHANUMERIC_30 = r"[A-Za-z0-9]{30,255}+(?![\w])"
_HYPHENATED_20 = r"[\w-]{20,512}+"
_KEY_FORMATS = (
    ("a Hugging Face token", "hf_ api_org_", _ALPHANUMERIC_16),
    ("a Runpod key", "rpa_ rps_", _ALPHANUMERIC_16),
    ("a GitHub token", "ghp_ gho_ ghu_ ghs_ ghr_", _ALPHANUMERIC_16),
    ("a GitHub token", "github_pat_", _HYPHENATED_20),
    ("a GitLab token", "glpat- gldt- glrt-", _HYPHENATED_20),
    ("an API key", "sk- xai- pplx- nvapi- tskey- lsv2_ wandb_v1_", _HYPHENATED_20),
    ("an API key", "gsk_ r8_ dop_v1_ shpat_", _ALPHANUMERIC_30),
    ("a Stripe key", "sk_live_ rk_live_ sk_test_ rk_test_ whsec_", _ALPHANUMERIC_16),
    ("a Slack token", "xoxa- xoxb- xoxp- xoxr- xoxs- xapp-", _HYPHENATED_20),
    ("a Docker token", "dckr_pat_ dckr_oat_", _HYPHENATED_20),
    ("an npm token", "npm_", _ALPHANUMERIC_30),
    ("a PyPI token", "pypi-AgE", _HYPHENATED_20),
    ("a Vault token", "hvs.", _HYPHENATED_20),
    ("a SendGrid key", "SG.", r"[\w-]{22}\.[\w-]{43}"),
    ("a Google key", "AIza", r"[\w-]{35}(?![\w+/=-])"),
    ("a Google key", "GOCSPX- ya29.", _HYPHENATED_20),
    # A signed link names the key that signed it, and is made to be passed on.
    ("an AWS key", "AKIA ASIA", r"(?<!Credential=....)(?<!AWSAccessKeyId=....)(?=[A-Z]*\d|(?<=KIA))[A-Z0-9]{16}\b"),
    # The key that starts with Eby8 is the published one of Azure's emulator.
    ("an Azure key", "AccountKey= SharedAccessKey=", r"(?!Eby8vdM02xNOcqFl)[A-Za-z0-9+/]{40,128}+={1,2}"),
    ("an age key", "AGE-SECRET-KEY-1", _ALPHANUMERIC_30),
    ("a JSON Web Token", "eyJ", r"(?<!\?jwt=eyJ)[\w-]{10,512}+\.eyJ[\w-]{10,8192}+\.[\w-]{10,2048}+"),
    ("the address of a webhook", "hooks.slack.com/services/", r"\w{1,20}+/\w{1,20}+/\w{16,255}+"),
    ("the address of a webhook", "discord.com/api/webhooks/", r"\d{1,24}+/[\w-]{20,255}+"),
)
"""Each row has a description, the issuer's prefixes, and the pattern of the text after a prefix."""
_PREFIXES = tuple((what, prefix, body) for what, prefixes, body in _KEY_FORMATS for prefix in prefixes.split())
_STARTS_A_WORD = r"(?:(?<![\w-])|(?<=\x1b\[\dm)|(?<=\x1b\[\d\dm)|(?<=\\[nrt])|(?<=%[23][0-9A-F])|(?<=:-))"

_URL_PASSWORD = r"""://([^\s/:"'`]{0,255}+):([^\s/\\"'`<>{}\[\]]{1,512})@(?!sha\d+:)(?=[\w\[${%<])"""
_SLASHED_URL_PASSWORD = r"""://[\w.-]{0,255}+:(?!\d+/)([\w+=/-]{1,512}+)@(?!sha\d+:)\w"""
_GIT_HOST_TOKEN = (
    r"://([\w-]{20,255}+)(?::x-oauth-basic|:)?@(?:github\.|gitlab\.|bitbucket\.|dev\.azure\.|huggingface\.)"
)
_GO_DSN_PASSWORD = r"""(?<=\w):([^\s:@\\"'`<>{}\[\]]{1,512}+)@tcp\("""
_QUERY_PASSWORD = r"""[?&;][Pp]assword=([^\s&;\\"'`<>{}\[\]]{1,512}+)(?![{<\[])"""
_PASSWORD_PLACEHOLDER = (
    r"[$(].*|%\w|%\(.*|%\w+%|[*.x…_#-]+|\d{1,5}[?#,;&].*|x-oauth-basic|pw|pwd|change_?me|my_?secret(?:_?password)?"
    r"|(?:(?:my|the|some|db|user|proxy|api|access|auth)[_-]?)?(?:pass(?:w(?:or)?d)?|token|key)"
    r"|(?-i:[A-Z_]*(?:PASS|PASSWORD|TOKEN|SECRET|KEY|PAT))"
)
_EXAMPLE_LOGINS = ("scott:tiger", "user:secret", "username:secret", "foo:bar", "u:p")
_STOCK_PASSWORD = r"(?:test|pass|password|s[e3]cret)(?:1234?)?"
_EXAMPLE_HOST = r"(?:localhost|127\.0\.0\.1|(?:[\w-]{1,63}\.){0,3}example\.(?:com|org|net))(?![\w.-])"

_SCHEMES = ("Basic", "basic", "Bearer", "bearer", "Token", "token", "Key", "Bot")
_HEADER_BEFORE = r"""(?i:authorization)[\\"'\]]{0,3} ?[:=,]? {0,3}[\\"']{0,2}(?:Api-?)?\Z"""
_HEADER_VALUE = r"(?:[\w~+/-]|\.(?=\w)){4,4096}+={0,2}+(?![\w({\[$])"

_LINE_BREAK = r"(?:\s|\\{1,2}[rn])"
_PRIVATE_KEY = (
    r"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
    rf"(?:(?:{_LINE_BREAK}|[\"',+\\]|[A-Z][\w-]{{2,20}}: [^\n\\]{{0,80}}+){{0,200}}+([A-Za-z0-9+/]{{32,}}+)"
    rf"|{_LINE_BREAK}++([A-Za-z0-9+/=]{{4,}}+){_LINE_BREAK}++-----END)"
    rf"(?:{_LINE_BREAK}*+[A-Za-z0-9+/=]++)*+"
)
_PLACEHOLDER_MARK = (
    r"(?i:x{6}|0{12}|your[_-]|your(?:token|key|api|pass|secret)|example|placeholder|redacted|[_-]here\Z)"
)
_PLACEHOLDER_MARK += r"|\A(?:1234567890abcdef)+\Z"
# English has a long run of consonants only around an s or a t, as in "weights".
_UNPRONOUNCEABLE = r"\d{3}|\A[b-df-hj-np-tv-xz]{2,}\Z|(?i:[^aeiouy]{6}|[^aeiouyst]{4})"
_QUICK_FILTER = re.compile(r"[\w-]{16}|@|assword=|PRIVATE KEY|(?:asic|earer|oken|Key|Bot)[ %]|eyJ", re.ASCII)
"""Most of what rpctl prints and loads is ruled out by this one search."""
_MAX_IDENTIFIER_LENGTH = 29


def find_credential(text: str) -> Credential | None:
    """The first credential in a value, a command or a whole file."""
    return min(_candidates(text), key=lambda found: found.start, default=None)


def masked_credentials(text: str) -> str:
    return masked(text, [(each.start, each.end) for each in credentials_in(text)])


def credentials_in(text: str) -> list[Credential]:
    """Return every credential, in order. If two overlap, the first is kept."""
    found: list[Credential] = []
    for each in sorted(_candidates(text), key=lambda each: (each.start, -each.end)):
        if not found or each.start >= found[-1].end:
            found.append(each)
    return found


def _candidates(text: str) -> Iterator[Credential]:
    if not _QUICK_FILTER.search(text):
        return
    yield from _issued_keys(text)
    yield from _url_passwords(text)
    yield from _dsn_passwords(text)
    yield from _authorization_values(text)
    yield from (
        Credential("a private key", *key.span()) for key in private_keys(text) if (key[1] or key[2]).strip("xX")
    )


def private_keys(text: str) -> Iterator[re.Match[str]]:
    """Find each private key header that has a body after it, even if the body is a placeholder."""
    return re.finditer(_PRIVATE_KEY, text) if "PRIVATE KEY" in text else iter(())


def _issued_keys(text: str) -> Iterator[Credential]:
    for what, prefix, body in _PREFIXES:
        if prefix not in text:
            continue
        # With the prefix in front, the search skips from one prefix to the next.
        for match in re.finditer(f"{re.escape(prefix)}({body})", text, re.ASCII):
            start, end = match.span()
            if not re.compile(_STARTS_A_WORD).match(text, start) or re.search(_PLACEHOLDER_MARK, match[1]):
                continue
            # Words after a prefix are an identifier, unless they are as long as a key and used as a value.
            is_a_value = end - start == len(text) or text[start - 1 : start] in ("'", '"', "=")
            if (is_a_value and match[1].isalnum() and len(match[1]) > _MAX_IDENTIFIER_LENGTH) or not _is_made_of_words(
                match[1]
            ):
                yield Credential(what, start, end)


def _url_passwords(text: str) -> Iterator[Credential]:
    if "://" not in text:
        return
    for match in re.finditer(_URL_PASSWORD, text) if "@" in text else ():
        user, password = match.groups()
        if not _is_example_login(user, password, text[match.end() : match.end() + 255]):
            yield Credential("a password in a URL", *match.span(2))
    # A path or a user name can look like these two forms, so only random text counts.
    for what, pattern in (("a password in a URL", _SLASHED_URL_PASSWORD), ("a token in a URL", _GIT_HOST_TOKEN)):
        for match in re.finditer(pattern, text) if "@" in text else ():
            is_hex = re.fullmatch("[0-9a-f]{40}", match[1]) and not is_placeholder(match[1])
            if is_hex or _is_random(match[1]):
                yield Credential(what, *match.span(1))
    for match in re.finditer(_QUERY_PASSWORD, text) if "assword=" in text else ():
        word = re.split(r"[\s\"']", text[max(match.start() - 512, 0) : match.start()])[-1]
        if "://" in word and not is_placeholder(match[1]):
            yield Credential("a password in a URL", *match.span(1))


def _dsn_passwords(text: str) -> Iterator[Credential]:
    """Go's MySQL driver takes `user:PASSWORD@tcp(host)/db`, which has no scheme."""
    for match in re.finditer(_GO_DSN_PASSWORD, text) if "@tcp(" in text else ():
        user = re.split(r"\W", text[max(match.start() - 64, 0) : match.start()])[-1]
        if not _is_example_login(user, match[1], text[match.end() : match.end() + 255]):
            yield Credential("a password in a connection string", *match.span(1))


def _is_example_login(user: str, password: str, host: str) -> bool:
    """`postgres:postgres` is a published default, and `app:devpass@localhost` gives nobody else any access."""
    if password in (user, f"{user}_password", f"{user}-password") or f"{user}:{password}" in _EXAMPLE_LOGINS:
        return True
    if host.startswith("localhost") and re.fullmatch("[a-z_-]{1,12}", password):
        return True
    return bool(re.fullmatch(_STOCK_PASSWORD, password) and re.match(_EXAMPLE_HOST, host)) or is_placeholder(password)


def _is_random(text: str) -> bool:
    has_every_class = all(re.search(letters, text) for letters in ("[a-z]", "[A-Z]", r"\d"))
    return len(text) >= 12 and has_every_class and not (re.search(_PLACEHOLDER_MARK, text) or _is_made_of_words(text))


def is_placeholder(password: str) -> bool:
    """Whether the text only stands for a password, as `$PASSWORD`, `changeme` and `****` do."""
    if re.fullmatch(r"\$[A-Za-z0-9]+", password) and _is_random(password[1:]):
        return False
    return bool(re.search(_PLACEHOLDER_MARK, password) or re.fullmatch(_PASSWORD_PLACEHOLDER, password, re.IGNORECASE))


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
    if is_placeholder(value):
        return False
    has_digits = bool(re.search(r"\d", value))
    if is_certain and has_digits and len(value) >= 6:
        return True
    return len(value) >= (12 if has_digits else 16) and not _is_made_of_words(value)


def _is_made_of_words(text: str) -> bool:
    """True for `learn-pipeline-v2` and `AutoModelForCausalLM`, and almost never for random text."""
    return all(_is_short_word(part) or _is_pronounceable(part) for part in re.split(r"[_./-]", text))


def _is_short_word(part: str) -> bool:
    return len(part) <= 8 and (part in (part.lower(), part.upper()) or part.istitle())


def _is_pronounceable(part: str) -> bool:
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", part)
    vowels = len(re.findall(r"(?i)[aeiouy]", part))
    is_unpronounceable = any(re.search(_UNPRONOUNCEABLE, word) for word in words)
    return not is_unpronounceable and len(part) >= 4 * len(words) and 0.25 <= vowels / len(part) <= 0.6
