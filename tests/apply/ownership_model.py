"""What may be deleted, worked out from the raw account and from what the user did. It imports nothing of rpctl's."""

import json
import re
from dataclasses import dataclass, field

from tests.apply.stacks import table

USED = ("secret", "registry", "volume")
USERS = ("pod", "endpoint")
GPUS = ("NVIDIA A40", "NVIDIA L4")
TYPES = ("queue", "load-balancer")
DATA_CENTERS = ("EU-RO-1", "EU-CZ-1")


@dataclass(eq=False)
class Table:
    """One table of a stack file."""

    kind: str
    key: str
    name: str
    tag: int = 0
    """Changing it needs an update."""
    variant: int = 0
    """Changing it needs a replacement."""
    links: list = field(default_factory=list)
    protect: bool | None = None
    enabled: bool = True
    existing: str | None = None
    renamed_from: str | None = None

    @property
    def address(self):
        return f"{self.kind}.{self.key}"

    @property
    def protects(self):
        return self.kind == "volume" if self.protect is None else self.protect

    @property
    def full_name(self):
        """Runpod cannot rename a secret or a credential, so another name is their way to be replaced."""
        return self.name + "-b" * (self.variant and self.kind in ("secret", "registry"))

    def toml(self, declared):
        if self.existing:
            return table(self.address, existing=self.existing, enabled=self.enabled)
        fields = {"name": self.full_name, "protect": self.protect, "renamed_from": self.renamed_from}
        fields |= self._own_fields({link.kind: link.key for link in self.links if link in declared})
        return table(self.address, enabled=self.enabled, **{name: v for name, v in fields.items() if v is not None})

    def _own_fields(self, links):
        if self.kind == "secret":
            return {"value": "${env.TOKEN}", "description": str(self.tag)}
        if self.kind == "registry":
            return {"username": f"acme{self.tag}", "password": "${env.TOKEN}"}
        if self.kind == "volume":
            return {"size": 10, "data_center": DATA_CENTERS[self.variant]}
        secret, volume = links.get("secret"), links.get("volume")
        fields = {"image": f"acme/app:{self.tag}", "registry": links.get("registry")}
        fields["env__TOKEN"] = secret and f"${{secret.{secret}.ref}}"
        if self.kind == "pod":
            return fields | {"gpu": GPUS[self.variant]}
        return fields | {
            "gpu": "ADA_24",
            "type": TYPES[self.variant],
            "workers__max": 1,
            "volumes": volume and [volume],
        }

    def fits(self, raw):
        """Whether an update is enough to make this object what the table asks for."""
        if self.kind == "pod":
            return raw["gpu"]["id"] == GPUS[self.variant] and not (raw.get("mounts") or {}).get("network")
        if self.kind == "endpoint":
            return raw["type"].lower().replace("_", "-") == TYPES[self.variant]
        if self.kind == "volume":
            return raw["dataCenter"] == DATA_CENTERS[self.variant]
        return raw["name"] == self.full_name


@dataclass(frozen=True)
class Deployed:
    """One object, as a revision left it."""

    address: str
    protected: bool
    image: str | None


@dataclass
class Revision:
    objects: dict
    """`Deployed` by id."""
    borrowed: set
    held: set
    """Every id that the stage held then, also those that it only kept."""


@dataclass
class Stage:
    name: str
    stack: str = "app"
    file: str = "stack.toml"
    tables: list = field(default_factory=list)
    held: set = field(default_factory=set)
    """The ids that it created or was told to take over, and has not let go of."""
    created: set = field(default_factory=set)
    protected: set = field(default_factory=set)
    """The ids that were protected when they were last applied."""
    revisions: dict = field(default_factory=dict)
    replaced: dict = field(default_factory=dict)
    """The id of the object that each new one took the place of."""
    moved_back: dict = field(default_factory=dict)
    """The id that each address had before a rollback moved it away."""
    unclaimed: set = field(default_factory=set)
    """The ids that it was handed, and has not run a command with a table for."""
    commits: list = field(default_factory=list)
    """Those from which it has run a command, if the folder is a repository."""

    @property
    def declared(self):
        return [each for each in self.tables if each.enabled]

    @property
    def borrowed(self):
        return {each.existing for each in self.declared if each.existing}

    def tables_by_id(self, ids_at):
        """The table of today's file that stands for each object. `ids_at` gives the id at each address."""
        declared = {each.address for each in self.declared}
        moved_back = {
            former: id
            for former, id in self.moved_back.items()
            if any(at not in declared for at in ids_at if ids_at[at] == id)
        }
        found = {}
        for each in self.declared:
            id = ids_at.get(each.address) or ids_at.get(f"{each.kind}.{each.renamed_from}")
            if not each.existing and (id := id or moved_back.get(each.address)):
                found[id] = each
        return found

    def is_protected(self, id, today, revision):
        """`today` is its table in today's file, and `revision` is the one that a rollback goes back to."""
        if today and today.protect is False:
            return False
        then = revision and (revision.objects.get(id) or revision.objects.get(self.replaced.get(id)))
        return id in self.protected or bool(today and today.protects) or bool(then and then.protected)


def uses(user, used):
    """Whether one raw object mounts another, pulls with it, or reads it as a secret."""
    if user["kind"] not in USERS or used["kind"] not in USED:
        return False
    if used["kind"] == "secret":
        return used["name"] in re.findall(r"RUNPOD_SECRET_([\w-]+)", json.dumps(user.get("env")))
    return json.dumps(used["id"]) in json.dumps([user.get(key) for key in ("registry", "networkVolumes", "mounts")])


def remaining_users(used, before, after, updated):
    """Runpod clears a link to what is deleted, so an object that was not updated is judged as it was before."""
    if used["kind"] == "secret" and any(
        (raw["kind"], raw["name"]) == ("secret", used["name"]) for raw in after.values()
    ):
        return []
    return [id for id, raw in after.items() if uses(raw if id in updated else before.get(id, raw), used)]


def console_body(kind, name, used):
    """The request that makes an object by hand. `used` holds raw objects by kind."""
    if kind == "secret":
        return {"name": name, "value": "their-value"}
    if kind == "registry":
        return {"name": name, "username": "them", "password": "their-password"}
    if kind == "volume":
        return {"name": name, "size": 10, "dataCenter": DATA_CENTERS[0]}
    body = {"name": name, "image": "theirs/app:1", "disk": 20}
    if secret := used.get("secret"):
        body["env"] = {"TOKEN": f"{{{{ RUNPOD_SECRET_{secret['name']} }}}}"}
    if registry := used.get("registry"):
        body["registry"] = registry["id"]
    volume = used.get("volume")
    if kind == "pod":
        mounts = {"mounts": {"network": [{"volumeId": volume["id"], "path": "/data"}]}} if volume else {}
        return body | {"gpu": {"id": GPUS[0], "count": 1}} | mounts
    scaling = {"scaling": {"type": "QUEUE_DELAY", "queueDelay": 4}, "networkVolumes": [volume["id"]] if volume else []}
    return body | {"type": "QUEUE", "gpu": {"pools": ["ADA_24"], "count": 1}, "workers": {"max": 1}} | scaling
