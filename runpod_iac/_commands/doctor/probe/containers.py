"""The questions about container fields, which are asked of both a template and an endpoint."""

from __future__ import annotations

from collections.abc import Iterable

from runpod_iac._api.client import Json
from runpod_iac._api.errors import ApiError, UnclearError
from runpod_iac._commands.doctor.probe.credentials import LOGIN
from runpod_iac._commands.doctor.probe.probe_object import body_of
from runpod_iac._commands.doctor.probe.scratch import REGISTRY, TEMPLATE
from runpod_iac._commands.doctor.probe.suite import Question, Suite, status_and_message
from runpod_iac._commands.doctor.report import Result, Status, ok, skip
from runpod_iac._kinds.schema.kind import Live

# Runpod can refuse an image that its registry does not have, so these are real ones.
IMAGE, OTHER_IMAGE = "ubuntu:22.04", "ubuntu:24.04"
_PORTS = ["8000/http", "22/tcp", "80/http"]
_CONTAINER = {
    "image": IMAGE,
    "entrypoint": ["/usr/bin/env"],
    "command": ["echo", "two words", '{"a": "b"}'],
    "disk": 12,
    "ports": _PORTS,
    "env.KEPT": " é $HOME\n",
    "env.REMOVED": "1",
}
_DIGEST = "@sha256:" + "0" * 64


class ContainerSuite(Suite):
    """The questions that templates and endpoints share."""

    credential: Live | None = None
    """A registry credential that Runpod has let this object use."""

    def table(self) -> Json:
        return dict(_CONTAINER)

    def container_questions(self) -> Iterable[Question]:
        yield Question("update", self.update)
        yield Question("script", self.script)
        yield Question("clear", self.clear)
        yield Question("disk", lambda: self.change({"disk": 11}, "The disk can shrink, so a rollback can restore it."))
        yield Question("registry", self.registry)

    def update(self) -> Result:
        changes = {"image": OTHER_IMAGE, "entrypoint": None, "command": "echo 'two words'", "env.REMOVED": None}
        return self.change(changes, "A new image and command are kept, one env key can go, and nothing else moves.")

    def script(self) -> Result:
        changes = {"command": None, "entrypoint": None, "script": 'cd /tmp && echo "$HOME" > a\ncat a'}
        return self.change(changes, "A script of several lines reads back whole.")

    def clear(self) -> Result:
        changes = dict.fromkeys(["entrypoint", "command", "script", "ports", "env.KEPT", "env.REMOVED"])
        return self.change(changes, "The command, the ports and the env can be removed.")

    def registry(self) -> Result:
        scratch, subject = self.scratch, self.subject
        try:
            name = scratch.name(f"for-{self.kind.name}")
            credential = scratch.create(REGISTRY, body_of(REGISTRY, LOGIN | {"name": name}))
            subject.update({"registry": credential.id})
        except UnclearError:
            raise
        except ApiError as error:
            # Runpod may try the made-up password, and the key may lack the scope for credentials.
            return skip(f"Couldn't attach a credential to try removing it: {status_and_message(error)}.")
        if (attached := subject.check("")).status != Status.OK:
            return attached
        self.credential = credential
        ways = f"null {self._try_clearing(None)}"
        scratch.patch(self.kind, subject.live, {"registry": credential.id})
        ways += f', and "" {self._try_clearing("")}'
        scratch.patch(self.kind, subject.live, {"registry": credential.id})
        return self.change({"registry": None}, f"A credential can be removed: {ways}.")

    def _try_clearing(self, nothing: str | None) -> str:
        try:
            live = self.scratch.patch(self.kind, self.subject.live, {"registry": nothing})
        except ApiError as error:
            return f"is refused with {error.status}"
        return "is ignored" if live.values.get("registry") else "clears it"


class Templates(ContainerSuite):
    """A template costs nothing and runs nothing, so it also answers the questions about containers in general."""

    kind = TEMPLATE

    def table(self) -> Json:
        return super().table() | {"serverless": True, "cuda": ["12.8", "12.4"]}

    def own_questions(self) -> Iterable[Question]:
        yield Question("order", self.order, is_relied_on=False)
        yield from self.container_questions()
        yield Question("duplicate", self.duplicate, is_relied_on=False)
        yield Question("defaults", self.defaults, is_relied_on=False)
        yield Question("words", self.words, is_relied_on=False)
        yield Question("cmd-alone", self.cmd_alone, is_relied_on=False)
        yield Question("udp", lambda: self._how_stored("A UDP port", "ports", ["53/udp"]), is_relied_on=False)
        yield Question("digest", lambda: self._how_stored("A new digest", "image", IMAGE + _DIGEST), is_relied_on=False)

    def order(self) -> Result:
        raw, sent = self.subject.read().raw, self.body(self.subject.live.name)
        moved = [key for key in ("ports", "allowedCudaVersions") if raw.get(key) != sent[key]]
        return ok(f"Runpod reorders {' and '.join(moved)}." if moved else "Ports and CUDA versions keep their order.")

    def defaults(self) -> Result:
        bare = self.scratch.post(TEMPLATE, {"name": self.scratch.name("bare-template"), "image": IMAGE})
        self.scratch.delete(TEMPLATE, bare)
        return ok(f"Left out, the disk reads {bare.raw.get('disk')} and the ports read {bare.raw.get('ports')}.")

    def words(self) -> Result:
        live = self.scratch.patch(TEMPLATE, self.subject.live, {"args": "echo 'a b' && true"})
        words = live.raw.get("cmd")
        return ok(f"The string `echo 'a b' && true` is shown {f'as the words {words}' if words else 'only as text'}.")

    def cmd_alone(self) -> Result:
        self.scratch.patch(TEMPLATE, self.subject.live, {"args": '{"entrypoint":["/usr/bin/env"],"cmd":["true"]}'})
        live = self.scratch.patch(TEMPLATE, self.subject.live, {"cmd": ["false"]})
        return ok(f"Sending `cmd` alone {'keeps' if live.values.get('entrypoint') else 'removes'} the entrypoint.")

    def _how_stored(self, what: str, key: str, value: object) -> Result:
        live = self.scratch.patch(TEMPLATE, self.subject.live, {key: value})
        return ok(f"{what} is stored as {'it was sent' if live.raw.get(key) == value else live.raw.get(key)}.")
