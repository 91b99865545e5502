"""One module per kind: its fields, its wire mapping and its hooks."""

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
