"""Credentials among the code: the files in which well-known tools keep them, and those in any other file."""

from __future__ import annotations

import codecs
import re
from functools import cache

from runpod_iac._redaction import find_credential, looks_like_credential

_ALWAYS = """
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
"""
"""The ends of paths. No part of these files is worth the risk."""
_WITH_A_LOGIN = """
    .npmrc .yarnrc .yarnrc.yml .bunfig.toml .condarc pip.conf pip.ini .gitconfig .curlrc .wgetrc .my.cnf
    .pg_service.conf .sentryclirc .comet.config clearml.conf .bundle/config .m2/settings.xml .gradle/gradle.properties
    .dbt/profiles.yml .mcp.json .cursor/mcp.json
"""
"""Settings of tools, which the code may need. They are left out only if they may hold a login."""
_SETTING = re.compile(r"""([^=]*?)\s*(?:=|:\s|:\Z|\s)\s*["']?(.*?)["']?""")
_NO_LOGIN = re.compile(r"true|false|\$\{?\w+}?|", re.IGNORECASE)
_LONGEST_SETTING = 1000
_READABLE_RUN = re.compile(rb"[ -~]{20,}")


def is_credential_file(path: str, data: bytes) -> bool:
    """`path` has `/` between its parts, and may start above the code's folder."""
    if _matcher(_ALWAYS).search(f"/{path}"):
        return not path.endswith(".py")
    return bool(_matcher(_WITH_A_LOGIN).search(f"/{path}")) and any(map(_may_be_a_login, _text(data).splitlines()))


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
    if len(line) > _LONGEST_SETTING or not (setting := _SETTING.fullmatch(line)):
        return True
    return not _NO_LOGIN.fullmatch(setting[2]) and looks_like_credential(setting[1], line)


def credential_in(data: bytes) -> tuple[str, int] | None:
    """What the first unmistakable credential in a file is, and its line. A binary file has the line 0."""
    text = _text(data)
    if is_binary := "\0" in text:
        # A pickle or a database keeps text as it is.
        text = b"\n".join(_READABLE_RUN.findall(data)).decode()
    if not (found := find_credential(text)):
        return None
    return found.what, 0 if is_binary else text.count("\n", 0, found.start) + 1


def _text(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", "replace")
    return data.removeprefix(codecs.BOM_UTF8).decode("latin-1")
