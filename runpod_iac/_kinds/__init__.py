"""The kinds of Runpod object. Each module here declares one kind: its fields, and how it is read and written.

The endpoint has so many fields that they have a module of their own.

The sub-folders depend one way. `field_types` imports none of the others, `schema` builds on it, then `health`, then
`shared`, and the kinds use them all. To add a field, declare it in its kind's module, or in `shared` if several kinds
have it.

Every plan imports all kinds. Code that only an apply or `status` needs is therefore imported where it is used.
"""

from __future__ import annotations

from runpod_iac._address import Address
from runpod_iac._kinds import (
    cluster,
    ecr_delegation,
    endpoint,
    global_volume,
    pod,
    registry,
    secret,
    ssh_key,
    task,
    template,
    volume,
)
from runpod_iac._kinds.schema.kind import Kind

KINDS: dict[str, Kind] = {
    kind.name: kind
    for kind in (
        secret.Secret(),
        registry.Registry(),
        ecr_delegation.EcrDelegation(),
        ssh_key.SshKey(),
        volume.Volume(),
        global_volume.GlobalVolume(),
        template.Template(),
        endpoint.Endpoint(),
        pod.Pod(),
        cluster.Cluster(),
        task.Task(),
    )
}


def kind_of(address: Address) -> Kind:
    return KINDS[address.kind]
