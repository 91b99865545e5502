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
from runpod_iac._commands.doctor.probe.suite import Question, answer
from runpod_iac._commands.doctor.report import Verdict, counted, fail, ok, skip, warn
from runpod_iac._kinds.schema.capabilities import is_name_taken
from runpod_iac._kinds.schema.kind import dig

_POOLS = ["AMPERE_24", "ADA_24"]


class Endpoints(ContainerSuite):
    """Settings, releases and names. What needs a worker cannot be asked for free."""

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
        """One card out of a pool of several, which makes an exclusion, and then a whole pool."""
        pools = self.catalog.pools
        if len(pools) < 2:
            return _POOLS
        first, second = sorted(pools, key=lambda pool: (len(pools[pool]) < 2, pool not in _POOLS, pool))[:2]
        return [pools[first][0].id, second]

    def create(self) -> Verdict:
        try:
            verdict = super().create()
        except ApiError as error:
            if self.made or error.status not in (400, 402, 409, 500):
                raise
            # The cause may be a full quota, no credit, or the max of 0 itself. A max of 1 could start a worker.
            return warn(
                f"Runpod does not create an endpoint with workers.max = 0 here: {answer(error)}.",
                "The probe starts no worker, so it leaves endpoints unchecked.",
            )
        if most := self.specimen.live.values.get("workers.max"):
            live, self.made = self.specimen.live, None
            self.scratch.delete(ENDPOINT, live)
            return fail(f"Runpod gave a new endpoint a workers.max of {most} in place of 0. It was deleted at once.")
        return verdict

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
        yield Question("env-size", lambda: largest_env(self.scratch, self.specimen.live), is_relied_on=False)
        yield Question("defaults", self.defaults, is_relied_on=False)
        yield Question("template-name", self.template_name, is_relied_on=False)
        yield Question("rename", self.rename, is_relied_on=False)

    def order(self) -> Verdict:
        is_kept = dig(self.specimen.read().raw, "gpu.pools") == dig(self.body(""), "gpu.pools")
        return ok(f"GPU pools {'keep' if is_kept else 'lose'} their order.")

    def hidden_template(self) -> Verdict:
        name = self.specimen.live.name
        if any(live.name.startswith(name) for live in TEMPLATE.list(self.scratch.api)):
            return warn("An endpoint's own template is listed with the others, so `import --all` would take it too.")
        return ok("An endpoint's own template is not listed with the others.")

    def workers(self) -> Verdict:
        listed = list_workers(self.scratch.api, self.specimen.live.id)
        return ok(f"With a max of 0 it lists {counted(len(listed), 'worker')}.")

    def unknown_job(self) -> Verdict:
        return unknown_job(self.scratch.api, self.specimen.read())

    def scaling(self) -> Verdict:
        changes = {"scaling": {"request_count": 2}, "job_timeout": "2m"}
        return self.change(changes, "The scaling and the job timeout can change, and the GPUs stay as they were.")

    def hardware(self) -> Verdict:
        changes = {"gpu": self._gpus()[1:], "cuda": ["12.8", "12.4"]}
        return self.change(changes, "The GPUs can change, and a list of CUDA versions can replace a minimum.")

    def registry_in_use(self) -> Verdict:
        if not self.credential:
            return skip("There is no credential to try it with.")
        self.scratch.patch(ENDPOINT, self.specimen.live, {"registry": self.credential.id})
        try:
            self.scratch.delete(REGISTRY, self.credential)
        except ApiError as error:
            return ok(f"A credential that it uses cannot be deleted: {answer(error)}.")
        is_kept = self.specimen.read().values.get("registry")
        return ok(f"A credential that it uses can be deleted, and it then names {'the old id' if is_kept else 'none'}.")

    def data_centers(self) -> Verdict:
        places = sorted(read_data_centers(self.scratch.api), reverse=True)[:2]
        shown = self.scratch.patch(ENDPOINT, self.specimen.live, {"dataCenterIds": places}).raw.get("dataCenterIds")
        cleared = self.scratch.patch(ENDPOINT, self.specimen.live, {"dataCenterIds": []}).raw.get("dataCenterIds")
        return ok(f"The data centres {places} read back as {shown}, and none as {cleared}.")

    def releases(self) -> Verdict:
        live = self.specimen.read()
        if "version" not in live.raw:
            return skip("An endpoint has no `version`, so releases cannot be counted.")
        env = live.raw.get("env") or {}
        bodies: dict[str, Json] = {
            "the same image": {"image": live.raw.get("image")},
            "a timeout": {"timeout": 60_000},
            "an env value": {"env": env | {"RELEASE": "2"}},
        }
        made = []
        for what, body in bodies.items():
            before, live = live, self.scratch.patch(ENDPOINT, live, body)
            made += [what] if live.raw.get("version") != before.raw.get("version") else []
        said = f"A new release comes from {' and from '.join(made) or 'no change'}."
        if others := [what for what in bodies if what not in made]:
            said += f" None comes from {' or from '.join(others)}."
        if "a timeout" in made or "an env value" not in made:
            return warn(f"{said} Plans may be wrong about which changes roll workers.")
        return ok(said)

    def defaults(self) -> Verdict:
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

    def template_name(self) -> Verdict:
        template = self.scratch.post(TEMPLATE, {"name": self.scratch.name("namesake"), "image": IMAGE})
        refusal = self.scratch.refusal_of(ENDPOINT, self.body(template.name))
        return ok(f"A name that a template has is {f'refused: {answer(refusal)}' if refusal else 'free'}.")

    def rename(self) -> Verdict:
        """rpctl never sends `templateId`, but the endpoints that it imports may have been made with one."""
        scratch, name = self.scratch, self.scratch.name("shared")
        template = scratch.post(TEMPLATE, {"name": name, "image": IMAGE, "serverless": True})
        scratch.patch(ENDPOINT, self.specimen.live, {"templateId": template.id})
        scratch.patch(ENDPOINT, self.specimen.live, {"name": scratch.name("renamed")})
        is_kept = scratch.read(TEMPLATE, template).name == name
        return ok(f"Renaming it {'leaves alone' if is_kept else 'also renames'} the template that it was made from.")

    def name_reuse(self) -> Verdict:
        refusal = self.scratch.refusal_of(ENDPOINT, self.body(self.specimen.live.name))
        if not refusal:
            return ok("A deleted endpoint's name can be used again at once.")
        if isinstance(refusal, UnclearError):
            return skip(f"No answer: {refusal.message}")
        if refusal.status == 409 or is_name_taken(ENDPOINT, refusal):
            return ok(f"A deleted endpoint's name stays taken ({refusal.status}), so rpctl adds a suffix to the next.")
        return fail(f"A deleted endpoint's name is refused in words that rpctl does not know: {answer(refusal)}.")
