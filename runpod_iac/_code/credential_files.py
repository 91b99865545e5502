"""Finds credentials in a code folder: whole files that hold them, and single ones inside any other file."""

from __future__ import annotations

import re
from collections.abc import Collection
from functools import cache

from runpod_iac._redaction import find_credential, looks_like_credential
from runpod_iac._redaction.passwords import is_credential
from runpod_iac._redaction.unmistakable import is_placeholder
from runpod_iac._text import encoding_of

_CREDENTIAL_FILES = """
    .streamlit/secrets.toml .dlt/secrets.toml .secrets.toml .secrets.yaml .secrets.yml .secrets.json .dev.vars*
    *.tfstate *.tfstate.backup *.tfstate.*.backup *.tfvars *.tfvars.json *.tfplan tfplan .terraformrc terraform.rc
    .terraform/* .terraform.d/* .pulumi/credentials.json .vault-token .vault_pass .vault_pass.txt .vault-password
    .docker/config.json .dockercfg .dockerconfigjson containers/auth.json .kube/* kubeconfig *.kubeconfig
    .azure/*token* .azure/service_principal* .config/gcloud/* application_default_credentials.json
    client_secret_*.json client_secret.json client_secrets.json .boto .s3cfg .passwd-s3fs rclone.conf .oci/*
    .config/gh/hosts.yml .config/hub .config/doctl/* .fly/config.yml .modal.toml .databrickscfg .snowflake/*
    .huggingface/token huggingface/token huggingface/stored_tokens kaggle.json .kaggle/* .dvc/config.local
    .cargo/credentials .cargo/credentials.toml .gem/credentials pypoetry/auth.toml .composer/auth.json
    _netrc .pgpass pgpass.conf .mylogin.cnf .htpasswd .authinfo *.keytab *.kdbx *.ovpn
    .bash_history .zsh_history .python_history .psql_history .mysql_history id_ecdsa_sk id_ed25519_sk
    .runpod/config.toml .runpod/ssh/* .runpod/resources.pkl
"""
"""Files whose paths end like this are always left out."""
_TOOL_SETTINGS = """
    .npmrc .yarnrc .yarnrc.yml .bunfig.toml .condarc pip.conf pip.ini .gitconfig .curlrc .wgetrc .my.cnf
    .pg_service.conf .sentryclirc .comet.config clearml.conf .bundle/config .m2/settings.xml .gradle/gradle.properties
    .dbt/profiles.yml .mcp.json .cursor/mcp.json
"""
"""Settings of tools, which the code may need. They are left out only if they may hold a login."""
_SECRET_NAME = re.compile(
    r"(?:\A|[/._-])(?:secrets?|credentials?|creds|passwords?)(?:[/._-]|\Z)|(?:\A|/)tokens?\.\w+\Z"
    r"|(?:\A|/)\.?(?:dot)?envs?(?:[/._-]|\Z)",
    re.IGNORECASE,
)
"""Paths that suggest secrets. Such a file is left out only if it also sets a credential."""
_NOT_SETTINGS = re.compile(
    r"\.(?:py[ix]?|ipynb|[cm]?[jt]sx?|go|rs|rb|java|c|cc|cpp|h|cu|md|rst|html|j2|jinja2?|jsonl|csv|example|sample)\Z"
)
_ASSIGNMENT = re.compile(r"""(?<![\w-])([A-Za-z][\w-]{0,80}+)["']?[ \t]*+[=:][ \t]*+["']?([^\s"'{\[<|>][^\s"',]*+)""")
_ENV_LINE = re.compile(r"(?:export\s+)?([A-Za-z_]\w*)\s*=\s*(.*)")
_ENV_FILE_WORDS = ("env", "envs", "dotenv", "environment", "environments", "vars", "secret", "secrets")
_MAX_SETTINGS_BYTES = 100_000
_SETTING = re.compile(r"""([^=]*?)\s*(?:=|:\s|:\Z|\s)\s*["']?(.*?)["']?""")
_NO_LOGIN = re.compile(r"true|false|\$\{?\w+}?|", re.IGNORECASE)
_MAX_LINE_LENGTH = 1000
_READABLE_RUN = re.compile(rb"[ -~]{20,}")


def is_credential_file(path: str, data: bytes) -> bool:
    """Whether a well-known tool keeps a login here. `path` uses `/`, and may start above the code's folder."""
    if _matcher(_CREDENTIAL_FILES).search(f"/{path}"):
        return not path.endswith(".py")
    return bool(_matcher(_TOOL_SETTINGS).search(f"/{path}")) and any(map(_may_be_a_login, _text(data).splitlines()))


def is_named_as_secret(path: str, data: bytes) -> bool:
    """Whether a file's name and content both say that it is secret, as for a `secrets.yaml` with a password in it."""
    if not (_SECRET_NAME.search(path) and _may_be_settings(path, data)):
        return False
    return any(_sets_a_credential(name, value) for name, value in _ASSIGNMENT.findall(_text(data)))


def _sets_a_credential(name: str, value: str) -> bool:
    # A key or a token can also be a plain setting, as in `obs_key: image`.
    is_plain_setting = re.fullmatch(r"[a-z_.]+|.{,5}", value) and not re.search(r"(?i)pass|pw|secret", name)
    return is_credential(name, value) and not (is_plain_setting or is_placeholder(value))


def is_env_file(path: str, data: bytes, variables: Collection[str], stages: Collection[str]) -> bool:
    """Whether this is the env file of some stage: it sets one of `variables`, which the stack reads as secrets.

    The rule does not look at --env-file, so that every stage and every command gets the same bundle.
    """
    if not (variables and _may_be_settings(path, data)):
        return False
    words = f"-{re.sub(r'[/._]', '-', path.lower())}-"
    if not any(f"-{word.lower().replace('_', '-')}-" in words for word in (*_ENV_FILE_WORDS, *stages)):
        return False
    lines = [line for line in map(str.strip, _text(data).splitlines()) if line and not line.startswith("#")]
    settings = [match for line in lines if (match := _ENV_LINE.fullmatch(line))]
    # A quoted value may span lines. Without one, any other line shows that this is a script or another format.
    if len(settings) < len(lines) and not any(match[2].count(quote) == 1 for match in settings for quote in "\"'"):
        return False
    return any(match[1] in variables and match[2].strip("\"'") for match in settings)


def _may_be_settings(path: str, data: bytes) -> bool:
    return len(data) <= _MAX_SETTINGS_BYTES and not _NOT_SETTINGS.search(path)


@cache
def _matcher(patterns: str) -> re.Pattern[str]:
    ends = (re.escape(each).replace(r"\*", "[^/]*") for each in patterns.split())
    # A pattern that ends in a folder's `*` takes all that is below it.
    return re.compile("/(?:" + "|".join(end.replace("/[^/]*", "/.*") for end in ends) + r")\Z")


def _may_be_a_login(line: str) -> bool:
    if looks_like_credential("", line := line.strip()) and line.startswith(("#", ";")):
        return True
    if not line or line.startswith(("#", ";", "[")):
        return False
    if len(line) > _MAX_LINE_LENGTH or not (setting := _SETTING.fullmatch(line)):
        return True
    return not _NO_LOGIN.fullmatch(setting[2]) and looks_like_credential(setting[1], line)


def credential_in(data: bytes) -> tuple[str, int] | None:
    """Describe the first unmistakable credential in a file and give its line, which is 0 for a binary file."""
    text = _text(data)
    if is_binary := "\0" in text:
        # A pickle or a database keeps text as it is.
        text = b"\n".join(_READABLE_RUN.findall(data)).decode()
    if not (found := find_credential(text)):
        return None
    return found.what, 0 if is_binary else text.count("\n", 0, found.start) + 1


def _text(data: bytes) -> str:
    """A binary file can start like UTF-16 or UTF-32, so those encodings count only with a byte order mark."""
    encoding = encoding_of(data)
    return data.decode("latin-1" if encoding.endswith(("-le", "-be")) else encoding, "replace")
