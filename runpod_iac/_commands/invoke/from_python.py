"""Sends a job for the Python API's `invoke`."""

from __future__ import annotations

import json
import warnings
from collections.abc import Mapping
from typing import Any

from runpod_iac import _advice as advice
from runpod_iac._api.client import Json
from runpod_iac._commands.invoke.job import run_job
from runpod_iac._deploy.session import Session
from runpod_iac._errors import RpctlError
from runpod_iac._kinds.endpoint import LOAD_BALANCER
from runpod_iac._kinds.field_types.job_input import job_input
from runpod_iac._kinds.field_types.scalars import BadValueError
from runpod_iac._stack.model import Stack
from runpod_iac._terminal.payload import within_limit
from runpod_iac._workloads.dev_progress import wait_for_dev
from runpod_iac._workloads.lookup import find_endpoint


def call(session: Session, stack: Stack, address: str, input: Mapping[str, Any]) -> Any:
    """Sends one job, and returns its output."""
    body, api = _as_json(input), session.api(stack)
    if warning := wait_for_dev(session, stack):
        warnings.warn(warning, stacklevel=3)
    endpoint = find_endpoint(api, stack, session.ledger(stack), address)
    if endpoint.live.values["type"] == LOAD_BALANCER:
        remedy = f"Call its URL with an HTTP client, or use {advice.quoted('invoke', endpoint.address)}."
        raise RpctlError(f"{endpoint.address} is a load balancer, which takes no jobs.", remedy)
    outputs: list[Any] = []
    run_job(api, endpoint, body, lambda output, is_chunk: outputs.append(output), streaming=False)
    return outputs[0]


def _as_json(input: object) -> Json:
    try:
        # Text is not parsed here, as it is on the command line: a program has no reason to pass JSON as text.
        body = job_input(dict(input) if isinstance(input, Mapping) else None, "The input")
        within_limit(json.dumps(body, allow_nan=False).encode(), "The input")
    except BadValueError as error:
        raise RpctlError(f"{error.message}.", error.remedy) from None
    except (TypeError, ValueError, RecursionError) as error:
        remedy = "Use text, numbers, booleans, None, lists and dicts. Encode bytes with base64."
        raise RpctlError(f"The input cannot be sent as JSON: {error}.", remedy) from None
    return body
