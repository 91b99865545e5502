"""Asks the live Runpod what the spec leaves open, with writes that cost nothing.

Most questions have several answers that rpctl can handle, and the report says which one Runpod gave. A question fails
only when an apply or a plan would go wrong in the same way.
"""

from __future__ import annotations

import threading
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import partial

from runpod_iac._api.catalog import COMMUNITY, Catalog, read_gpus
from runpod_iac._api.client import Api
from runpod_iac._api.errors import ApiError, UnclearError
from runpod_iac._commands.doctor.objects import is_needed, scope_of
from runpod_iac._commands.doctor.probe import deployed
from runpod_iac._commands.doctor.probe.containers import Templates
from runpod_iac._commands.doctor.probe.credentials import Registries, Secrets
from runpod_iac._commands.doctor.probe.endpoints import Endpoints
from runpod_iac._commands.doctor.probe.scratch import ScratchObjects
from runpod_iac._commands.doctor.probe.suite import Question, Suite, status_and_message
from runpod_iac._commands.doctor.report import Report, Result, fail, ok, skip
from runpod_iac._deploy.signals import stopping_on_signals
from runpod_iac._errors import Abandoned, StoppedError
from runpod_iac._kinds.schema.kind import Kind, Live
from runpod_iac._live.identity import is_scope_missing
from runpod_iac._wording import counted

_REFUSALS = (400, 404, 409, 413, 422)


def run(api: Api, report: Report, needed: Collection[Kind], objects: Mapping[Kind, list[Live]]) -> None:
    """`objects` are those that the account already has. The probe only reads them."""
    stop = threading.Event()
    scratch = ScratchObjects(api.stopped_by(stop))
    is_abandoned = False
    with stopping_on_signals(stop, api.say):
        try:
            with suppress(StoppedError):
                for name, ask in deployed.questions(scratch.api, objects):
                    report.run(f"probe.deployed.{name}", ask)
                _ask_everything(scratch, report, needed)
        except Abandoned:
            is_abandoned = True  # After a second Ctrl-C, leftovers are named but not deleted.
        finally:
            with suppress(Abandoned):
                if not is_abandoned:
                    scratch.clean_up()
    if stop.is_set():
        report.add("probe", fail("The probe was interrupted."))
    report.add("probe.cleanup", scratch.outcome())


def _ask_everything(scratch: ScratchObjects, report: Report, needed: Collection[Kind]) -> None:
    catalog = Catalog()
    with suppress(ApiError):
        catalog = Catalog(read_gpus(scratch.api, ["POD"], [COMMUNITY]))
    report.add("probe.catalog.stock", _stock(catalog))
    for suite in (make(scratch, catalog) for make in (Secrets, Registries, Templates, Endpoints)):
        prefix = f"probe.{suite.kind.name}."
        report.run(prefix + "create", partial(_ask, suite, Question("create", suite.create), needed))
        for question in suite.questions() if suite.created else ():
            report.run(prefix + question.name, partial(_ask, suite, question, needed))


def _stock(catalog: Catalog) -> Result:
    if not any(gpu.community_stock.level for gpu in catalog.gpus):
        return skip("Runpod does not show the community cloud's stock.")
    differing = sum(gpu.community_stock.level != gpu.stock for gpu in catalog.gpus)
    return ok(f"Community stock differs from secure stock for {counted(differing, 'GPU')} of {len(catalog.gpus)}.")


def _ask(suite: Suite, question: Question, needed: Collection[Kind]) -> Result:
    suite.scratch.api.sleep(0)  # Raises if the run was interrupted.
    try:
        return question.ask()
    except ApiError as error:
        if not question.is_relied_on:
            is_answer = error.status in _REFUSALS
            return (
                ok(f"Runpod refuses that: {status_and_message(error)}.")
                if is_answer
                else skip(f"No answer: {error.message}")
            )
        if is_scope_missing(error):
            message = f"The key may not do this ({scope_of(suite.kind)}:write): {error.message}"
            if is_needed(suite.kind, needed):
                return fail(message, "The stack uses this kind. Grant the scope in the Runpod console.")
            return skip(message)
        if isinstance(error, UnclearError) or error.status not in _REFUSALS:
            return fail(f"Couldn't check this: {error.message}", error.remedy)
        return fail(f"Runpod refuses a request that rpctl sends: {status_and_message(error)}.")
