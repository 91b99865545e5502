"""The file that `plan --out` writes and `apply FILE` reads."""

from __future__ import annotations

import os
from pathlib import Path

from runpod_iac import _advice as advice
from runpod_iac._deploy.code import attach as code
from runpod_iac._deploy.goal import Proposal
from runpod_iac._deploy.review import Review
from runpod_iac._deploy.session import Session, Settings
from runpod_iac._errors import RpctlError
from runpod_iac._files import write_atomically
from runpod_iac._stack.read.files import environment
from runpod_iac._stack.read.pipes import read_bytes
from runpod_iac._state.formats import Document, Format
from runpod_iac._state.ledger import Ledger
from runpod_iac._state.migrations import with_hidden_identity
from runpod_iac._structs import Stored, evolve

_MAX_BYTES = 512 << 20
"""It has room for the largest bundle of code, in base64."""


class SavedPlan(Stored, frozen=True):
    """The file that `plan --out` writes: a review, and where its stack and state are."""

    review: Review
    files: list[str]
    """The stack file, from the plan file's folder and from where the plan was made."""
    stage: str
    state: str | None
    sandbox: bool


def _from_version_2(saved: Document) -> Document:
    review = with_hidden_identity(saved["review"]) | {"marks_every_loss": False}
    review.pop("first_release", None)
    return saved | {"review": review}


SAVED_PLAN = Format(SavedPlan, 3, {1: lambda saved: saved, 2: _from_version_2})


def save(path: Path, session: Session, proposal: Proposal, ledger: Ledger) -> None:
    precious = [*proposal.context.stack.files, *session.settings.env_files, Path(ledger.store.location)]
    if path.resolve() in {file.resolve() for file in precious}:
        raise RpctlError(
            f"--out {path} would overwrite a file of the stack.", "Choose another name, such as plan.json."
        )
    # The file copies unchanged code too, which the plan does not search.
    code.refuse_to_store_credentials(proposal.context, code.bundles_of(proposal.context.stack))
    files = [Path(os.path.relpath(session.path, start)).as_posix() for start in (path.parent, Path.cwd())]
    place = session.settings.state or session.environ.get("RPCTL_STATE")
    saved = SavedPlan(Review.of(proposal, ledger), files, proposal.plan.stage, place, session.settings.sandbox)
    if len(data := SAVED_PLAN.encode(saved)) > _MAX_BYTES:
        remedy = "Plan part of the stack with --target, or leave large files out in .rpctlignore."
        raise RpctlError(f"With its code, the plan is over the limit of {_MAX_BYTES >> 20} MiB.", remedy)
    try:
        write_atomically(path, data)
    except OSError as error:
        raise RpctlError(f"Couldn't write {path}: {error.strerror}", "Choose another place for --out.") from None


def read(path: Path, settings: Settings) -> tuple[Review, Settings]:
    """Return the review in a saved plan, and the settings under which the plan was made."""
    remedy = f"Make one with {advice.quoted('plan', '--out', 'FILE')}. To name a stack file, use -f."
    try:
        data = read_bytes(path, _MAX_BYTES + 1)
    except OSError as error:
        raise RpctlError(f"Couldn't read the saved plan {path}: {error.strerror or error}", remedy) from None
    if len(data) > _MAX_BYTES:
        raise RpctlError(f"{path} is too large to be a saved plan.", remedy)
    saved = SAVED_PLAN.decode(data, f"The saved plan {path}", remedy)
    stage = settings.stage or environment(settings.env_files).get("RPCTL_STAGE", saved.stage)
    if settings.vars or settings.vars_from or stage != saved.stage or (settings.sandbox and not saved.sandbox):
        raise RpctlError(
            f"A saved plan fixes --var, --vars-from, --stage and --sandbox. This one is for the stage {saved.stage}.",
            "Leave them out, with RPCTL_STAGE, or plan again with them.",
        )
    places = [start / file for start, file in zip((path.parent, Path()), saved.files, strict=False)]
    if not (file := settings.file or next((place for place in places if place.is_file()), None)):
        raise RpctlError(f"The stack file of {path} was not found.", "The state is found through it: name it with -f.")
    state = settings.state or saved.state
    return saved.review, evolve(settings, file=file, stage=saved.stage, state=state, sandbox=saved.sandbox)
