"""Finding where a rollback would pair one revision's user name with another revision's password."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from runpod_iac._address import Address
from runpod_iac._commands.rollback.matching import Match
from runpod_iac._deploy.history.revisions import Contents
from runpod_iac._kinds import kind_of
from runpod_iac._kinds.schema.capabilities import HoldsLogin
from runpod_iac._stack.expand.syntax import nodes_in
from runpod_iac._stack.model import Ref
from runpod_iac._stack.stored.flat import FlatResource
from runpod_iac._stack.stored.values import from_stored, secrets_in

_USER_KEY = re.compile(
    r"(.*_)?(USER(_?NAME)?|LOGIN|E?MAIL|(ACCESS|PUBLIC)_KEY|(CLIENT|KEY|TOKEN|APP|ACCOUNT)_S?ID)", re.IGNORECASE
)
_PASSWORD_KEY = re.compile(r".*(PASS(WORD|WD)?|PWD?)", re.IGNORECASE)
_USER_IN_COMMAND = re.compile(r"(?:^|\s)--user(?:name)?[ =](\S+)")
_USER_IN_URL = re.compile(r"://(\$\{[^}]*\}|[^/:@\s]+):\$\{")


class Login(NamedTuple):
    """A user name and its password in one resource of a revision."""

    address: Address
    paths: list[str]
    """The user name's field, and the password's if that is another."""
    user: Any
    """What tells one user from another: its text, and the fingerprints of any secrets that it is built from."""
    sources: list[str]
    """The secrets that either is built from, also through a Runpod secret."""


def mixed_logins(matched: Match, last: Contents, changed: Collection[str]) -> Iterator[Login]:
    """The revision's logins whose secrets have since gone to another user. Their `sources` are those secrets."""
    now = list(_logins({at: item.table for at, item in last.resources.items()}, last.secrets))
    for login in _logins(matched.tables, matched.secrets):
        sources = [source for source in login.sources if source in changed]
        users = [each.user for each in now if not set(each.sources).isdisjoint(sources)]
        if users and login.user not in users:
            yield login._replace(sources=sources)


def _logins(tables: Mapping[Address, FlatResource], secrets: Mapping[str, str]) -> Iterator[Login]:
    for address, table in tables.items():
        for user, paths in _pairs(address, tables):
            identity = (user, [secrets.get(source) for source in sorted(_sources(user, tables))])
            sources = {source for path in paths for source in _sources(table.fields.get(path), tables)}
            yield Login(address, paths, identity, sorted(sources))


def _pairs(address: Address, tables: Mapping[Address, FlatResource]) -> Iterator[tuple[Any, list[str]]]:
    """The stored user name and the fields of each login."""
    kind, fields = kind_of(address), tables[address].fields
    if isinstance(kind, HoldsLogin):
        yield fields.get(kind.login_paths[0]), list(kind.login_paths)
    keys = {path: kind.field(path).key_in(path) for path in fields if kind.is_key(path)}
    secret = [path for path in keys if _sources(fields[path], tables)]
    passwords = [path for path in secret if _PASSWORD_KEY.fullmatch(keys[path])]
    for path, stored in fields.items():
        text = " ".join(map(str, stored)) if isinstance(stored, list) else str(stored)
        if path in keys and _USER_KEY.fullmatch(keys[path]):
            # DB_USER goes with DB_PASSWORD or DB_TOKEN if there is one, and otherwise with any password.
            related = [each for each in secret if each != path and _first_word(keys[each]) == _first_word(keys[path])]
            yield stored, [path, *(related or (each for each in passwords if each != path))]
        elif found := _USER_IN_URL.search(text):
            yield found[1], [path]
        elif path not in keys and (found := _USER_IN_COMMAND.search(text)):
            yield found[1], [path, *passwords]


def _first_word(key: str) -> str:
    return key.partition("_")[0].upper()


def _sources(stored: Any, tables: Mapping[Address, FlatResource]) -> set[str]:
    referred_to = (node.address for node in nodes_in(from_stored(stored)) if isinstance(node, Ref))
    secret_fields = (
        value
        for address in referred_to
        if address in tables
        for path, value in tables[address].fields.items()
        if kind_of(address).field(path).secret
    )
    return secrets_in(stored).union(*map(secrets_in, secret_fields))
