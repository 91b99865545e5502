"""Adjustments to Runpod's SDK. Each is left out if this version of the SDK lacks what it adjusts."""

from __future__ import annotations

import gc
import importlib
import json
import multiprocessing
import sys
import tempfile
import traceback
from collections.abc import Callable
from contextlib import suppress
from importlib.machinery import PathFinder
from types import SimpleNamespace
from typing import Any

from .reporting import job_traceback

_MODULES = "runpod.serverless.modules."
# A result above this size that cannot be sent is taken to be too large. Runpod's own limit is several times as high.
_LARGE_RESULT = 1_000_000


def on_import(action: Callable[[Any], None]) -> None:
    """Give `runpod.serverless` to `action` before its importer sees it, so a script imports it when it chooses."""

    def find_spec(name: str, path: Any = None, target: Any = None) -> Any:
        spec: Any = PathFinder.find_spec(name, path) if name == "runpod.serverless" else None
        if spec:
            execute = spec.loader.exec_module

            def exec_module(module: Any) -> None:
                # Importing makes many objects and little garbage, so looking for it wastes a tenth of the time.
                was_enabled = gc.isenabled()
                gc.disable()
                try:
                    execute(module)
                finally:
                    if was_enabled:
                        gc.enable()
                action(module)

            spec.loader.exec_module = exec_module
        return spec

    if imported := sys.modules.get("runpod.serverless"):
        action(imported)
    else:
        sys.meta_path.insert(0, SimpleNamespace(find_spec=find_spec))


def adjust(*, uses_torch: bool) -> None:
    _fail_jobs_with_refused_results()
    _keep_jobs_private()
    _replace(_MODULES + "rp_job", "traceback", SimpleNamespace(**{**vars(traceback), "format_exc": job_traceback}))
    if sys.platform == "linux":
        # A heartbeat that is started in any other way runs the script again, which loads its model twice.
        _replace(_MODULES + "rp_ping", "Process", multiprocessing.get_context("fork").Process)
    if not uses_torch:
        # These two import the image's torch, which takes seconds. The SDK still tests the GPU with its own program.
        for module in (_MODULES + "rp_system_fitness", "runpod._health.system"):
            for check in ("_check_cuda_initialization", "_check_gpu_compute_benchmark"):
                _replace(module, check, _pass)


def _keep_jobs_private() -> None:
    """Up to 1.10.0 the SDK lists its jobs in a file in the working folder.

    It takes no job while that list has one, be it another worker's on a volume or that of a process that has crashed.
    """
    jobs: Any = getattr(sys.modules.get(_MODULES + "worker_state"), "JobsProgress", None)
    if hasattr(jobs, "_STATE_FILE"):
        jobs._STATE_DIR = tempfile.mkdtemp()
        jobs._STATE_FILE = jobs._STATE_DIR + "/jobs"
        jobs().clear()


async def _pass() -> None:
    pass


def _replace(module_name: str, name: str, value: Any) -> None:
    with suppress(ImportError):
        if hasattr(module := importlib.import_module(module_name), name):
            setattr(module, name, value)


def _fail_jobs_with_refused_results() -> None:
    """The SDK only logs a result that Runpod does not take, and the job then waits until it times out."""
    sdk: Any = sys.modules.get("runpod.serverless.modules.rp_http")
    if not (hasattr(sdk, "_transmit") and hasattr(sdk, "JOB_DONE_URL")):
        return
    transmit, results_url = sdk._transmit, sdk.JOB_DONE_URL.partition("$ID")[0]

    async def transmit_or_fail(session: Any, url: str, body: str, *more: Any, **named: Any) -> None:
        try:
            await transmit(session, url, body, *more, **named)
        except Exception:
            if len(body) < _LARGE_RESULT or not url.startswith(results_url) or "status" in json.loads(body):
                raise
            size = len(body.encode()) / 1e6
            reason = f"Runpod did not take the result, which is {size:.1f} MB. Store it, and return its address."
            await transmit(session, url, json.dumps({"error": reason}), *more, **named)

    sdk._transmit = transmit_or_fail
