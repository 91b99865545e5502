"""Which certificate authorities are trusted: the system's, those that a variable names, and certifi's.

Each source adds to the others. So a company's authority never hides the public ones, and a machine with no store of its
own still works.
"""

from __future__ import annotations

import os
import ssl
import sys
import threading
from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct

VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE")
# A Python that brings its own OpenSSL does not know where the distribution keeps its certificates.
_SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/pki/tls/cert.pem",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)
_SYSTEM = "the system"

Sources = tuple[tuple[str, str], ...]
"""Pairs of a variable and a path that it names."""

# Threads that connect at the same moment share one load.
_loading = threading.Lock()
_loaded: dict[tuple[Sources, bool], Trust] = {}


class Trust(Struct, frozen=True):
    """A TLS context, and where its certificates came from."""

    context: ssl.SSLContext
    sources: list[str]
    problems: list[str]
    """One sentence for each variable that names something unusable."""


def trust(environ: Mapping[str, str]) -> Trust:
    """Load every source of certificates."""
    with _loading:
        return _load(_paths_in_variables(environ), is_complete=True)


def first_trust(environ: Mapping[str, str]) -> Trust:
    """Load only the first usable source, unless `trust` has already loaded them all.

    Each bundle takes tens of milliseconds to load and they mostly overlap, so one is nearly always enough.
    """
    with _loading:
        named = _paths_in_variables(environ)
        return _load(named, is_complete=(named, True) in _loaded)


def _paths_in_variables(environ: Mapping[str, str]) -> Sources:
    return tuple(
        (name, path)
        for name in VARIABLES
        for value in [environ.get(name, "").strip()]
        for path in (value.split(os.pathsep) if name == "SSL_CERT_DIR" else [value])
        if path
    )


def _load(named: Sources, *, is_complete: bool) -> Trust:
    if (named, is_complete) in _loaded:
        return _loaded[named, is_complete]
    import certifi

    found = Trust(_new_context(), [_SYSTEM] if _has_native_store() else [], [])
    problem_of: dict[str, str | None] = {}
    for source, path in [*named, *((_SYSTEM, path) for path in _system_paths()), ("certifi", certifi.where())]:
        real = os.path.realpath(os.path.expanduser(path))
        if real not in problem_of:
            problem_of[real] = _add_authorities(found.context, Path(real))
        if problem_of[real] is None:
            found.sources.append(source if source == "certifi" else f"{source} ({path})")
            if not is_complete:
                break
        elif source in VARIABLES:
            found.problems.append(f"{source} names {path}, which {problem_of[real]}.")
    _loaded[named, is_complete] = found
    return found


def authorities_from_variables(environ: Mapping[str, str]) -> bytes:
    """Return the certificates that the variables name, as PEM, for a library that makes its own connections."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    for _, path in _paths_in_variables(environ):
        _add_authorities(context, Path(os.path.expanduser(path)))
    return "".join(map(ssl.DER_cert_to_PEM_cert, context.get_ca_certs(binary_form=True))).encode()


def _has_native_store() -> bool:
    return sys.platform in ("darwin", "win32")


def _new_context() -> ssl.SSLContext:
    context: ssl.SSLContext
    if _has_native_store():
        import truststore

        context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    else:
        # Here the system's store is a file, which truststore would read again for every connection.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    # As in curl, a trusted certificate need not be a root: companies often hand out only their intermediate.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    context.set_alpn_protocols(["http/1.1"])
    return context


def _system_paths() -> list[str]:
    built_in = ssl.get_default_verify_paths()
    bundles = [path for path in (*_SYSTEM_BUNDLES, built_in.openssl_cafile) if os.path.isfile(path)]
    return [*bundles[:1], built_in.openssl_capath]


def _add_authorities(context: ssl.SSLContext, path: Path) -> str | None:
    """Trust a file or a folder. Return what is wrong with it, or None if it was loaded."""
    try:
        if path.is_file():
            context.load_verify_locations(cafile=path)
        elif not path.is_dir():
            return "is not a file or a folder" if path.exists() else "does not exist"
        elif any(path.glob("????????.[0-9]")):
            context.load_verify_locations(capath=path)
        else:
            # OpenSSL finds a folder's certificates only by their hashed names, which few people know to make.
            files = [file for file in path.iterdir() if file.suffix in (".pem", ".crt", ".cer") and file.is_file()]
            if None not in [_add_authorities(context, file) for file in files]:
                return "holds no certificate in PEM form"
    except ssl.SSLError:
        return "holds no certificate in PEM form"
    except OSError as error:
        return f"cannot be read ({error.strerror})"
    return None
