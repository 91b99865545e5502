"""Gives a loaded stack its code: from the files on disk, or from the bundles of a revision or a saved plan.

The loader reads no code. Only the commands that deploy or check code use this module, and it imports `_code` only
for a stack that has some.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache, cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from runpod_iac._address import Address
from runpod_iac._api.client import Api
from runpod_iac._deploy.session import Session
from runpod_iac._errors import Problem, RpctlError, StackError
from runpod_iac._kinds.field_types.code import Code
from runpod_iac._kinds.field_types.values import DeclaredValues, Values
from runpod_iac._kinds.schema.kind import Live
from runpod_iac._kinds.shared.code_fields import APT, SECRET_IN_SETUP, SETUP
from runpod_iac._kinds.shared.runs_code import RunsCode
from runpod_iac._plan import given
from runpod_iac._plan.context import Context
from runpod_iac._plan.notes import Remarks
from runpod_iac._plan.selection import select
from runpod_iac._stack.model import Resource, Stack, covers, samples
from runpod_iac._stack.report import merge_duplicates
from runpod_iac._stack.var_values import is_same
from runpod_iac._state.ledger import Ledger
from runpod_iac._state.stores.store import Store
from runpod_iac._structs import evolve

if TYPE_CHECKING:
    from runpod_iac._api.volume_files import VolumeFiles
    from runpod_iac._code.bundle import Bundle
    from runpod_iac._code.bundler import Bundler
    from runpod_iac._code.spec import CodeError, CodeSpec
    from runpod_iac._stack.stored.flat import SavedCode

_IMAGE_OF_A_TEMPLATE = "(the template's)"
_PLAIN_NAME = re.compile(r"[A-Za-z0-9_-]+")


def code_of(resource: Resource) -> Code | None:
    kind = resource.kind
    code: Code | None = resource.values.get(kind.code_field.path) if isinstance(kind, RunsCode) else None
    return code


def with_code(resources: Iterable[Resource]) -> list[Resource]:
    return [resource for resource in resources if code_of(resource)]


def bundles_of(stack: Stack) -> dict[str, Bundle]:
    """Return the bundles of the stack's resources and of the tasks that they depend on, by digest."""
    codes = filter(None, map(code_of, stack.applied.values()))
    return {code.release.digest: code.bundle for code in codes if code.release and code.bundle}


def refuse_to_store_credentials(context: Context, digests: Collection[str]) -> None:
    """A plan searches only the code that it sends. Code that already runs is searched before a copy of it is made."""
    codes = ((address, code_of(each)) for address, each in context.stack.applied.items())
    addresses = [address for address, code in codes if code and code.release and code.release.digest in digests]
    if isinstance(context.shipping, Shipping) and (problems := list(context.shipping.credentials_in(addresses))):
        raise StackError(merge_duplicates(problems))


# From the files on disk


def specs_of(stack: Stack) -> dict[Address, CodeSpec]:
    """Return the spec of each resource and task that has code."""
    return {each.address: _spec(stack, each) for each in with_code([*stack.resources.values(), *stack.tasks.values()])}


def _spec(stack: Stack, resource: Resource) -> CodeSpec:
    kind, values = resource.kind, _all_values(resource)
    assert isinstance(kind, RunsCode)
    folders = {
        spec.path: (resource.sources.file_of(resource.tables, spec.path) or stack.path).parent
        for spec in kind.path_fields
    }
    spec = kind.code_spec(resource.address, values, folders)
    template = stack.resources.get(resource.template) if resource.template else None
    # Only the plan reads an `existing` template, and every template has an image.
    return evolve(spec, image=spec.image or _IMAGE_OF_A_TEMPLATE) if template and template.is_existing else spec


def _all_values(resource: Resource) -> Values:
    return {path: value for path, value in samples(resource.values | resource.options).items() if value is not None}


def bundler_for(session: Session, stack: Stack, *, upgrade: bool = False) -> Bundler:
    from runpod_iac._code.bundler import Bundler
    from runpod_iac._deploy.code.secret_files import secret_files

    left_out = [*stack.files, *session.settings.env_files]
    secrets = partial(secret_files, given={name: stack.vars.get(name) for name in stack.snapshot.outside})
    return Bundler(stack.path, stack.stage, secrets, stages=stack.stages, left_out=left_out, upgrade=upgrade)


def as_problem(resource: Resource, error: CodeError) -> Problem:
    if error.file:
        return Problem(error.message, error.remedy, resource.address, error.file, error.line)
    return resource.problem(error.field, error.message, error.remedy)


def watched(session: Session, stack: Stack) -> list[Path]:
    """Every file and folder whose change could change the code of a resource."""
    if not (resources := with_code(stack.applied.values())):
        return []
    bundler = bundler_for(session, stack)
    return list(dict.fromkeys(path for each in resources for path in bundler.watched(_spec(stack, each))))


def from_disk(session: Session, api: Api, store: Store, context: Context, task: Address | None = None) -> Context:
    """Return the context with bundles for the selected resources, or for `task` if it is given."""
    stack = context.stack
    if not (resources := with_code([stack.tasks[task]] if task else stack.applied.values())):
        return context
    from runpod_iac._code.spec import CodeError
    from runpod_iac._stack.stored.flat import SavedCode

    selected = [task] if task else select(context, Remarks())
    specs = {each.address: _spec(stack, each) for each in resources if each.address in selected}
    bundler, bundles, problems = bundler_for(session, stack), {}, []
    # The instances of a table with a `count` share one bundle, which is then packed once.
    shared: dict[tuple[str, str | None], Bundle] = {}
    for resource in (each for each in resources if each.address in specs):
        try:
            _refuse_secret_setup(resource)
            bundle = bundler.build(specs[resource.address])
        except CodeError as error:
            problems.append(as_problem(resource, error))
        else:
            bundles[resource.address] = shared.setdefault((bundle.digest, bundle.default_image), bundle)
    if stack.promoted_from and not task:
        problems += _rolled_back_code(session, store, context, bundles)
    if problems:
        raise StackError(merge_duplicates(problems))
    kept = {address: SavedCode(bundle.digest, bundle.default_image) for address, bundle in bundles.items()}
    stack = with_bundles(stack, kept, {bundle.digest: bundle for bundle in shared.values()}.get)
    return evolve(context, stack=stack, shipping=Shipping(session, api, store, stack, specs, bundler))


def _refuse_secret_setup(resource: Resource) -> None:
    """`apt` and `setup` are part of the bundle, which is kept in clear in env, in the history and in saved plans."""
    from runpod_iac._code.spec import CodeError

    if APT.path in resource.secret_paths:
        message = "`apt` is built from a secret, and it is kept with the code in the history"
        raise CodeError(APT.path, message, "Use ${var.x} with --var, not ${env.X} or a file.")
    if SETUP.path in resource.secret_paths:
        message = "`setup` is built from a secret, and it is kept with the code in clear"
        raise CodeError(SETUP.path, message, SECRET_IN_SETUP)


def _rolled_back_code(
    session: Session, store: Store, context: Context, bundles: Mapping[Address, Bundle]
) -> Iterator[Problem]:
    """--vars-from takes code from the checkout, which may still hold the code that this stage rolled back from."""
    from runpod_iac._deploy.history.revisions import Revisions
    from runpod_iac._deploy.variables import rolled_back

    stack, undone_values = context.stack, given.rolled_back_from(context.state)
    # A user who gives a rolled-back value with --var asks for that release, and so for its code too.
    if any(
        is_same(value, text) for name, text in stack.snapshot.vars.items() for value, _ in undone_values.get(name, ())
    ):
        return
    revisions = Revisions(session, Ledger(store, stack.name, stack.stage))
    undone = rolled_back.rolled_back_digests(
        revisions, context, lambda table: table.code.digest if table.code else None
    )
    for address, bundle in bundles.items():
        resource, path = stack.applied[address], RunsCode.code_field.path
        if (context.recorded_at(resource), bundle.digest) in undone and not covers(resource.ignore, path):
            message = f"--vars-from {stack.promoted_from} would deploy the code that this stage has rolled back from"
            yield resource.problem(path, message, rolled_back.remedy(stack.promoted_from))


def as_imported(
    session: Session, store: Store, stack: Stack, found: Mapping[Address, Live]
) -> Callable[[Stack], Stack]:
    """For an import, return a function that attaches the bundles of objects that already run the code on disk."""
    from runpod_iac._stack.stored.flat import SavedCode

    kept, bundles = {}, {}
    for resource in with_code(stack.resources[address] for address in found):
        carrier = found[resource.address].values.get(RunsCode.code_field.path)
        # An import needs no code, so the next plan reports any fault in it.
        with suppress(RpctlError):
            if carrier and carrier.release and not resource.has_problems:
                bundler, spec = bundler_for(session, stack), _spec(stack, resource)
                _refuse_secret_setup(resource)
                if (bundle := bundler.build(spec)).digest == carrier.release.digest:
                    bundler.refuse_credentials(spec)
                    store.write_bundle(bundle.digest, bundle.archive)
                    kept[resource.address] = SavedCode(bundle.digest, bundle.default_image)
                    bundles[bundle.digest] = bundle
    return partial(with_bundles, kept=kept, find=bundles.get)


def check_offline(session: Session, stack: Stack) -> tuple[list[Problem], list[Problem]]:
    """For `validate`: the problems and the warnings that need neither the pins nor Runpod."""
    resources = [
        each for each in with_code([*stack.resources.values(), *stack.tasks.values()]) if not each.has_problems
    ]
    if not resources:
        return [], []
    from runpod_iac._code.bundle import Bundle
    from runpod_iac._code.spec import CodeError
    from runpod_iac._plan.code import too_large

    bundler, remarks, warnings = bundler_for(session, stack), Remarks(), []
    checked = set()
    for resource in resources:
        kind, spec = resource.kind, _spec(stack, resource)
        # The instances of one table are checked once, unless their code differs.
        if (key := evolve(spec, address=resource.address.declaration)) in checked:
            continue
        checked.add(key)
        assert isinstance(kind, RunsCode)
        if any(kind.by_path[path].local for path in resource.unresolved_paths & kind.by_path.keys()):
            continue
        try:
            _refuse_secret_setup(resource)
            bundle = Bundle(bundler.files(spec), apt=spec.apt, setup=spec.setup)
            warnings += _check(session, stack, resource, spec, bundle)
            bundler.refuse_credentials(spec)
        except CodeError as error:
            remarks.problems.append(as_problem(resource, error))
            continue
        if not (kind.code_volumes(resource.links) or Code(spec.code, bundle=bundle).fits_in_env):
            remarks.report(resource, too_large(bundle, kind.code_field.path))
    return merge_duplicates(remarks.problems), merge_duplicates(warnings)


def _check(session: Session, stack: Stack, resource: Resource, spec: CodeSpec, bundle: Bundle) -> list[Problem]:
    """Return the warnings, or raise CodeError."""
    from runpod_iac._code.checks import check
    from runpod_iac._redaction import credentials

    own = [*credentials.in_environment(session.environ), *credentials.in_key_file()]
    names = {value.strip(): name for name, value in session.environ.items()}
    secrets = {
        names.get(value, f"Runpod key or password {index + 1}"): value for index, value in enumerate(own) if value
    }
    return [as_problem(resource, warning) for warning in check(spec, bundle.files, secrets | stack.secrets)]


# From bundles that were kept


def from_kept(
    session: Session,
    api: Api,
    store: Store,
    context: Context,
    kept: Mapping[Address, SavedCode],
    find: Callable[[str], Bundle | None] | None = None,
) -> Context:
    """Return the context with stored code. `find` looks up a bundle by its digest, by default in the store."""
    if not with_code(context.stack.applied.values()):
        return context
    shipping = Shipping(session, api, store, context.stack, {})
    return evolve(context, stack=with_bundles(context.stack, kept, cache(find or shipping.kept)), shipping=shipping)


def with_bundles(stack: Stack, kept: Mapping[Address, SavedCode], find: Callable[[str], Bundle | None]) -> Stack:
    def completed(resources: Mapping[Address, Resource]) -> Iterator[tuple[Address, Resource]]:
        for address, resource in resources.items():
            if address in kept and code_of(resource):
                kind, (digest, image) = resource.kind, (kept[address].digest, kept[address].default_image)
                assert isinstance(kind, RunsCode)
                code = kind.released(_all_values(resource), digest, key_on_volume(stack, digest))
                code = evolve(code, bundle=find(digest), default_image=image)
                resource = evolve(resource, values=DeclaredValues(resource.values | {kind.code_field.path: code}))
            yield address, resource

    return evolve(stack, resources=dict(completed(stack.resources)), tasks=dict(completed(stack.tasks)))


def key_on_volume(stack: Stack, digest: str) -> str:
    return f".rpctl/code/{_folder_name(stack.name)}/{_folder_name(stack.stage)}/{digest}.bundle"


def _folder_name(name: str) -> str:
    """Runpod's gateway mishandles many characters in a file's name. The hash keeps two such names apart."""
    if _PLAIN_NAME.fullmatch(name):
        return name
    return ".".join([*_PLAIN_NAME.findall(name), hashlib.sha256(name.encode()).hexdigest()[:8]])


def unpacked(archive: bytes | None, digest: str) -> Bundle | None:
    """None unless the archive is whole, and has this digest."""
    from runpod_iac._code.bundle import Bundle

    if archive is not None:
        with suppress(RpctlError):
            return bundle if (bundle := Bundle.from_bytes(archive)).digest == digest else None
    return None


class Shipping:
    """Gives the planner and the apply access to stored bundles, to volumes and to the checks of code."""

    def __init__(
        self,
        session: Session,
        api: Api,
        store: Store,
        stack: Stack,
        specs: Mapping[Address, CodeSpec],
        bundler: Bundler | None = None,
    ) -> None:
        """`specs` has only the code that `bundler` has just read. Stored code was checked when it was bundled."""
        self.api = api
        self._session = session
        self._store = store
        self._stack = stack
        self._specs = specs
        self._bundler = bundler
        self._checked: set[tuple[str, str]] = set()
        self._kept: dict[str, Bundle | None] = {}

    @cached_property
    def volumes(self) -> VolumeFiles:
        from runpod_iac._deploy.volume_files import volume_files

        return volume_files(self._session)

    def kept(self, digest: str) -> Bundle | None:
        if digest not in self._kept:
            self._kept[digest] = unpacked(self._store.read_bundle(digest), digest)
        return self._kept[digest]

    def check(self, address: Address, remarks: Remarks) -> None:
        from runpod_iac._code.spec import CodeError

        resource = self._stack.resources.get(address) or self._stack.tasks[address]
        spec, code = self._specs.get(address), code_of(resource)
        if not (spec and code and code.bundle) or (key := (code.bundle.digest, spec.entry)) in self._checked:
            return
        self._checked.add(key)
        try:
            for warning in _check(self._session, self._stack, resource, spec, code.bundle):
                remarks.notes.add(" ".join(str(warning).replace("\n", ".").split()))
        except CodeError as error:
            remarks.problems.append(as_problem(resource, error))
        else:
            remarks.problems += self.credentials_in([address])

    def credentials_in(self, addresses: Iterable[Address]) -> Iterator[Problem]:
        from runpod_iac._code.spec import CodeError

        for address in addresses:
            try:
                if self._bundler and address in self._specs:
                    self._bundler.refuse_credentials(self._specs[address])
            except CodeError as error:
                yield as_problem(self._stack.resources.get(address) or self._stack.tasks[address], error)
