"""Bringing a stored state up to today's format, and up to today's kinds."""

from __future__ import annotations

import re
from collections.abc import Iterator

from runpod_iac._address import Address
from runpod_iac._kinds import KINDS
from runpod_iac._kinds.schema.capabilities import PerMember
from runpod_iac._state.formats import Document
from runpod_iac._state.salts import NOT_SEALED, hashed_id, name_of

_IDS = ("account", "organization")
# These lists describe files that exist. They never change, whatever the kinds gain.
_CONTAINER = "name image command entrypoint disk ports registry"
_TASK = (
    f"{_CONTAINER} gpu cpu gpu_count cuda min_ram_per_gpu min_vcpus_per_gpu cloud data_centers volumes global_volume "
    "persistent_disk.size persistent_disk.path ssh jupyter global_networking"
)
_FIELDS_IN_VERSION_1 = {
    "secret": "name value description",
    "registry": "name username password",
    "ecr_delegation": "name arn",
    "ssh_key": "public_key",
    "volume": "name size data_center type",
    "global_volume": "name",
    "template": f"{_CONTAINER} serverless public category cuda persistent_disk.size persistent_disk.path ssh jupyter",
    "endpoint": (
        f"{_CONTAINER} type gpu cpu gpu_count cuda workers.min workers.max scaling idle_timeout job_timeout "
        "init_timeout flashboot data_centers volumes global_volume"
    ),
    "pod": f"{_TASK} locked running",
    "cluster": f"{_CONTAINER} type gpu gpu_count pods data_centers volumes ssh jupyter",
    "task": _TASK,
}


def from_version_1(state: Document) -> Document:
    for kind, record in _records(state):
        if isinstance(KINDS.get(kind), PerMember) and state.get("account"):
            record["member"] = state["account"]
    for intent in state.get("pending", []):
        intent["action"] = "watch" if intent["action"] == "twin" else intent["action"]
    for revision in state.get("history", []):
        revision["is_import"] = revision["config"].endswith("-import")
        # Version 1 recorded this nowhere else.
        revision["is_partial"] = revision["summary"].endswith(" (part of the stack)")
    return state | {"known_fields": _FIELDS_IN_VERSION_1}


def from_version_2(state: Document) -> Document:
    for revision in state.get("history", []):
        # Version 2 recorded this nowhere else.
        if back_to := re.match(r"back to (\d+): ", revision["summary"]):
            revision["back_to"] = int(back_to[1])
    state = with_hidden_identity(state)
    for _, record in _records(state):
        record.pop("first_release", None)
        if "member" in record:
            record["member"] = hashed_id(record["member"])
        for path, hashes in record.get("fields", {}).items():
            # A record that another stage handed over had that stage's salt after each fingerprint.
            for salt in re.findall(r"@([^/]+)", hashes):
                state["salts"][name_of(salt)] = {NOT_SEALED: salt}
                record["fields"][path] = record["fields"][path].replace(salt, name_of(salt))
    return state


def with_hidden_identity(document: Document) -> Document:
    """A state or a saved plan of version 2 had its salt, its account and its organisation in clear."""
    salt, hashed = document["salt"], {key: hashed_id(document[key]) for key in _IDS if key in document}
    return document | hashed | {"salt": name_of(salt), "salts": {name_of(salt): {NOT_SEALED: salt}}}


def with_known_fields(state: Document) -> Document:
    """Write down which fields each kind has today, so that a later release can tell which ones are new."""
    kinds = {kind for kind, _ in _records(state)}
    return state | {"known_fields": {kind: " ".join(KINDS[kind].paths()) for kind in kinds}}


def with_new_fields_unmanaged(state: Document) -> Document:
    """A field that a kind has gained may have a live value. Its absence from a stack must not clear that."""
    known = state.pop("known_fields")
    gained = {kind: set(KINDS[kind].paths()) - set(known[kind].split()) for kind in known.keys() & KINDS.keys()}
    for kind, record in _records(state):
        if gained.get(kind):
            record["unmanaged"] = sorted({*record.get("unmanaged", []), *gained[kind]})
    return state


def _records(state: Document) -> Iterator[tuple[str, Document]]:
    """Each record of a stored state, with the name of its kind."""
    for address, record in state["resources"].items():
        yield Address(address).kind, record
    for part in ("retired", "tasks", "pending"):
        for entry in state.get(part, []):
            yield Address(entry["address"]).kind, entry["record"]
