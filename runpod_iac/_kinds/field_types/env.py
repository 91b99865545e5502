"""The values of `env`, and the placeholders by which they name Runpod's secrets.

No message here quotes a value, because any of them may be a secret.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from runpod_iac._api.client import Json
from runpod_iac._kinds.field_types.scalars import Finding, as_text
from runpod_iac._kinds.field_types.values import ValueType
from runpod_iac._redaction import find_credential, looks_like_credential

PLACEHOLDER = re.compile(r"\{\{\s*+RUNPOD_SECRET_([^\s{}]++)\s*+\}\}")

# These are compiled on first use, because a command that writes nothing seldom needs them.
_NEAR_PLACEHOLDER = r"(?i)\{\s*+runpod[_ .-]?secre?ts?(?![a-z])|runpod_secrets?[\w.-]{0,200}+\s?\}"
_OTHER_PLACEHOLDER = r"(?i)\{\{\s*+secrets?[._]|\A\$?RUNPOD_SECRET_"
_SHELL_VARIABLE = r"\$[A-Z_][A-Z0-9_]*+(?:\Z|[/:])|\$\{[A-Z_][A-Z0-9_]*+(?:\}[/:]|:?[-?])|\$\([a-z]++[ )]"
_INVISIBLE = "[\u200b\u2060\ufeff\x1b]|\\A[\u201c\u2018].*[\u201d\u2019]\\Z"
_EXAMPLE_VALUE = r"(?i)<(?:your|insert|paste|api|token|secret)[\w -]*+>|your[_-][\w-]*here"
_USE_REF = 'Write "${secret.KEY.ref}", or exactly "{{ RUNPOD_SECRET_name }}".'

_MIN_KEY_LENGTH = 12
_CREDENTIAL_KEY = re.compile(
    r"(?:\A|_)(?:(?<!EOS_)(?<!BOS_)(?<!PAD_)(?<!UNK_)(?<!STOP_)(?<!MAX_)TOKEN|SECRET|PASS(?:WD|PHRASE)?|[A-Z]{0,9}PASSWORD"
    r"|(?:API|ACCESS|SECRET|PRIVATE|AUTH|LICENSE|ENCRYPTION|SIGNING|MASTER|SERVICE|ACCOUNT|APP)_?KEY)\Z"
)
_NO_CREDENTIAL = re.compile(r"true|false|none|null|empty|yes|no|on|off|\d{0,5}|[/$<].*", re.IGNORECASE | re.DOTALL)


def is_typed_credential(key: str, value: str) -> bool:
    """Whether a value in a stack file is probably a credential.

    Unlike `looks_like_credential`, this returns False when in doubt, because users ignore a warning that is often
    wrong.
    """
    text = PLACEHOLDER.sub("$", value).strip()
    has_secret_name = _CREDENTIAL_KEY.search(key.upper().replace("-", "_")) and "RUNPOD_SECRET" not in value.upper()
    return bool(find_credential(text) or (has_secret_name and not _NO_CREDENTIAL.fullmatch(text)))


def may_be_credential(key: str, value: str) -> bool:
    """A wider test, for a value that is about to be published.

    A vague name counts too, if the value is long enough to be a key.
    """
    text = PLACEHOLDER.sub("$", value).strip()
    could_be_a_key = len(text) >= _MIN_KEY_LENGTH and not _NO_CREDENTIAL.fullmatch(text) and not text.startswith("ssh-")
    return is_typed_credential(key, value) or (could_be_a_key and looks_like_credential(key, text))


def typed_credential(path: str, variable: str) -> Finding:
    return Finding(
        path,
        f"`{path}` seems to hold a credential, and what is typed into a stack shows in plans and in the history",
        f'Use "${{env.{variable}}}", or keep it in a [secret]. If it has been committed, revoke it.',
        is_warning=True,
    )


class EnvValue(ValueType):
    """Text, sent exactly as it is written."""

    label = "table"
    is_text = True

    def parse(self, raw: Any) -> str:
        return as_text(raw)

    def schema(self) -> Json:
        return {"type": "object", "additionalProperties": {"type": ["string", "number", "boolean"]}}

    def remarks(self, path: str, value: Any, is_secret: bool) -> Iterator[Finding]:
        key = path.partition(".")[2]
        if is_secret:
            yield from pasting_mistakes(path, value)
        elif is_typed_credential(key, value):
            yield typed_credential(path, re.sub(r"\W", "_", key))

    def loose_form(self, value: Any) -> Any:
        return value.strip()


def pasting_mistakes(path: str, secret: str) -> Iterator[Finding]:
    """Warn of copy-and-paste mistakes in a secret. The user cannot see them, because the value is never shown."""
    inner = secret.strip()
    if not inner or "\n" in inner:
        return
    if inner != secret:
        mistake = "starts or ends with a space or a line end"
    elif len(inner) > 2 and inner[0] == inner[-1] and inner[0] in "'\"" and inner[0] not in inner[1:-1]:
        mistake = "has quotes around it"
    elif re.search(_INVISIBLE, inner):
        mistake = "has an invisible character or curly quotes"
    elif re.fullmatch(_EXAMPLE_VALUE, inner):
        mistake = "looks like the placeholder of an example"
    else:
        return
    message = f"`{path}` {mistake}, which will be sent too"
    yield Finding(path, message, "If that is not meant, correct it where the secret is set.", is_warning=True)


def mistakes(path: str, value: str) -> Iterator[Finding]:
    key, rest = path.partition(".")[2], PLACEHOLDER.sub("", value)
    if "\0" in value:
        yield Finding(path, f"`{path}` holds a NUL character, which no environment variable can", "Encode the value.")
    if re.search(_NEAR_PLACEHOLDER, rest):
        yield Finding(path, f"`{path}` misspells the placeholder of a secret, so Runpod would not fill it in", _USE_REF)
    elif re.search(_OTHER_PLACEHOLDER, rest):
        yield Finding(path, f"`{path}` names a secret in a form that Runpod ignores", _USE_REF, is_warning=True)
    elif rest == "$" != value:
        yield Finding(path, f"`{path}` has a `$` before its placeholder, which stays", _USE_REF, is_warning=True)
    elif value != f"${{{key}}}" and (re.match(_SHELL_VARIABLE, value) or _extends_itself(key, value)):
        yield Finding(
            path,
            f"`{path}` holds a shell variable, and Runpod expands nothing in `env`",
            "For a variable of this machine write ${env.NAME}. For one of the container, export it in a `script`.",
            is_warning=True,
        )


def _extends_itself(key: str, value: str) -> bool:
    """Whether the value refers to its own variable, as in a Dockerfile's `ENV PATH=/opt/bin:$PATH`."""
    return any(name == key for name in re.findall(r"\$\{?(\w++)", value))
