"""The questions about endpoints. Each endpoint has `workers.max = 0` and is sent no job, so no worker ever starts."""

from __future__ import annotations

from collections.abc import Iterable

from runpod_iac._api.catalog import read_data_centers
from runpod_iac._api.client import Json
from runpod_iac._api.errors import ApiError, UnclearError
from runpod_iac._api.workers import list_workers
from runpod_iac._commands.doctor.probe.containers import IMAGE, ContainerSuite
from runpod_iac._commands.doctor.probe.deployed import unknown_job
from runpod_iac._commands.doctor.probe.env_size import largest_env
from runpod_iac._commands.doctor.probe.scratch import ENDPOINT, REGISTRY, TEMPLATE
from runpod_iac._commands.doctor.probe.suite import Question, status_and_message
from runpod_iac._commands.doctor.report import Result, fail, ok, skip, warn
from runpod_iac._kinds.schema.capabilities import is_name_taken
from runpod_iac._kinds.schema.kind import dig
from runpod_iac._wording import counted

_POOLS = ["AMPERE_24", "ADA_24"]


class Endpoints(ContainerSuite):
    """Asks about settings, releases and names. A question that needs a worker would cost money."""

    kind = ENDPOINT

    def table(self) -> Json:
        return super().table() | {
            "gpu": self._gpus(),
            "workers.max": 0,
            "cuda": ">=12.4",
            "init_timeout": "5m",
            "job_timeout": "90s",
        }

    def _gpus(self) -> list[str]:
        """Return one card from a pool of several, which needs an exclusion, and then a whole pool."""
        pools = self.catalog.pools
        if len(pools) < 2:
            return _POOLS
        first, second = sorted(pools, key=lambda pool: (len(pools[pool]) < 2, pool not in _POOLS, pool))[:2]
        return [pools[first][0].id, second]

    def create(self) -> Result:
        try:
            result = super().create()
        except ApiError as error:
            if self.created or error.status not in (400, 402, 409, 500):
                raise
            # The cause may be a full quota, no credit, or the max of 0 itself. A max of 1 could start a worker.
            return warn(
                f"Runpod does not create an endpoint with workers.max = 0 here: {status_and_message(error)}.",
                "The probe starts no worker, so it leaves endpoints unchecked.",
            )
        if limit := self.subject.live.values.get("workers.max"):
            live, self.created = self.subject.live, None
            self.scratch.delete(ENDPOINT, live)
            return fail(f"Runpod gave a new endpoint a workers.max of {limit} in place of 0. It was deleted at once.")
        return result

    def questions(self) -> Iterable[Question]:
        yield from super().questions()
        yield Question("name-reuse", self.name_reuse, is_relied_on=False)

    def own_questions(self) -> Iterable[Question]:
        yield Question("order", self.order, is_relied_on=False)
        yield Question("hidden-template", self.hidden_template, is_relied_on=False)
        yield Question("workers", self.workers)
        yield Question("unknown-job", self.unknown_job, is_relied_on=False)
        yield Question("scaling", self.scaling)
        yield Question("hardware", self.hardware)
        yield from self.container_questions()
        yield Question("registry-in-use", self.registry_in_use, is_relied_on=False)
        yield Question("data-centers", self.data_centers, is_relied_on=False)
        yield Question("releases", self.releases, is_relied_on=False)
        yield Question("env-size", lambda: largest_env(self.scratch, self.subject.live), is_relied_on=False)
        yield Question("defaults", self.defaults, is_relied_on=False)
        yield Question("template-name", self.template_name, is_relied_on=False)
        yield Question("rename", self.rename, is_relied_on=False)

    def order(self) -> Result:
        is_kept = dig(self.subject.read().raw, "gpu.pools") == dig(self.body(""), "gpu.pools")
        return ok(f"GPU pools {'keep' if is_kept else 'lose'} their order.")

    def hidden_template(self) -> Result:
        name = self.subject.live.name
        if any(live.name.startswith(name) for live in TEMPLATE.list(self.scratch.api)):
            return warn("An endpoint's own template is listed with the others, so `import --all` would take it too.")
        return ok("An endpoint's own template is not listed with the others.")

    def workers(self) -> Result:
        listed = list_workers(self.scratch.api, self.subject.live.id)
        return ok(f"With a max of 0 it lists {counted(len(listed), 'worker')}.")

    def unknown_job(self) -> Result:
        return unknown_job(self.scratch.api, self.subject.read())

    def scaling(self) -> Result:
        changes = {"scaling": {"request_count": 2}, "job_timeout": "2m"}
        return self.change(changes, "The scaling and the job timeout can change, and the GPUs stay as they were.")

    def hardware(self) -> Result:
        changes = {"gpu": self._gpus()[1:], "cuda": ["12.8", "12.4"]}
        return self.change(changes, "The GPUs can change, and a list of CUDA versions can replace a minimum.")

    def registry_in_use(self) -> Result:
        if not self.credential:
            return skip("There is no credential to try it with.")
        self.scratch.patch(ENDPOINT, self.subject.live, {"registry": self.credential.id})
        try:
            self.scratch.delete(REGISTRY, self.credential)
        except ApiError as error:
            return ok(f"A credential that it uses cannot be deleted: {status_and_message(error)}.")
        is_kept = self.subject.read().values.get("registry")
        return ok(f"A credential that it uses can be deleted, and it then names {'the old id' if is_kept else 'none'}.")

    def data_centers(self) -> Result:
        places = sorted(read_data_centers(self.scratch.api), reverse=True)[:2]
        shown = self.scratch.patch(ENDPOINT, self.subject.live, {"dataCenterIds": places}).raw.get("dataCenterIds")
        cleared = self.scratch.patch(ENDPOINT, self.subject.live, {"dataCenterIds": []}).raw.get("dataCenterIds")
        return ok(f"The data centres {places} read back as {shown}, and none as {cleared}.")

    def releases(self) -> Result:
        live = self.subject.read()
        if "version" not in live.raw:
            return skip("An endpoint has no `version`, so releases cannot be counted.")
        env = live.raw.get("env") or {}
        bodies: dict[str, Json] = {
            "the same image": {"image": live.raw.get("image")},
            "a timeout": {"timeout": 60_000},
            "an env value": {"env": env | {"RELEASE": "2"}},
        }
        created = []
        for what, body in bodies.items():
            before, live = live, self.scratch.patch(ENDPOINT, live, body)
            created += [what] if live.raw.get("version") != before.raw.get("version") else []
        message = f"A new release comes from {' and from '.join(created) or 'no change'}."
        if others := [what for what in bodies if what not in created]:
            message += f" None comes from {' or from '.join(others)}."
        if "a timeout" in created or "an env value" not in created:
            return warn(f"{message} Plans may be wrong about which changes roll workers.")
        return ok(message)

    def defaults(self) -> Result:
        name = self.scratch.name("bare-endpoint")
        body = {key: value for key, value in self.body(name).items() if key in ("name", "type", "scaling", "workers")}
        gpu = {"pools": self._gpus()[1:]}
        bare = self.scratch.post(ENDPOINT, body | {"image": IMAGE, "gpu": gpu, "flashboot": "FLASHBOOT"})
        self.scratch.delete(ENDPOINT, bare)
        raw, suffix = bare.raw, bare.name.removeprefix(name)
        return ok(
            f"Left out, the timeout reads {raw.get('timeout')} and the least CUDA {dig(raw, 'gpu.minCudaVersion')}. "
            f"FlashBoot adds {repr(suffix) if suffix else 'nothing'} to the name."
        )

    def template_name(self) -> Result:
        template = self.scratch.post(TEMPLATE, {"name": self.scratch.name("namesake"), "image": IMAGE})
        refusal = self.scratch.refusal_of(ENDPOINT, self.body(template.name))
        return ok(f"A name that a template has is {f'refused: {status_and_message(refusal)}' if refusal else 'free'}.")

    def rename(self) -> Result:
        """rpctl never sends `templateId`, but the endpoints that it imports may have been made with one."""
        scratch, name = self.scratch, self.scratch.name("shared")
        template = scratch.post(TEMPLATE, {"name": name, "image": IMAGE, "serverless": True})
        scratch.patch(ENDPOINT, self.subject.live, {"templateId": template.id})
        scratch.patch(ENDPOINT, self.subject.live, {"name": scratch.name("renamed")})
        is_kept = scratch.read(TEMPLATE, template).name == name
        return ok(f"Renaming it {'leaves alone' if is_kept else 'also renames'} the template that it was made from.")

    def name_reuse(self) -> Result:
        refusal = self.scratch.refusal_of(ENDPOINT, self.body(self.subject.live.name))
        if not refusal:
            return ok("A deleted endpoint's name can be used again at once.")
        if isinstance(refusal, UnclearError):
            return skip(f"No answer: {refusal.message}")
        if refusal.status == 409 or is_name_taken(ENDPOINT, refusal):
            return ok(f"A deleted endpoint's name stays taken ({refusal.status}), so rpctl adds a suffix to the next.")
        return fail(
            f"A deleted endpoint's name is refused in words that rpctl does not know: {status_and_message(refusal)}."
        )
