"""A public template is judged by what it will hold on Runpod, which can be more than the stack declares."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from runpod_iac._kinds.field_types.env import may_be_credential
from runpod_iac._kinds.field_types.scalars import Finding
from runpod_iac._kinds.schema.capabilities import TemplateKind
from runpod_iac._plan.model import Planned
from runpod_iac._redaction import find_credential
from runpod_iac._state.document import Hashes
from runpod_iac._state.hashes import is_fingerprint


def exposed_credentials(planned: Planned) -> Iterator[Finding]:
    """Find credentials among the values that only Runpod holds. The loader has checked the declared values.

    A value that is already public gets only a warning, because a refusal would not hide it.
    """
    kind, live = planned.kind, planned.live
    if not (isinstance(kind, TemplateKind) and live and kind.is_public(planned.result)):
        return
    for path, value in planned.result.items():
        if value == planned.values.get(path) or not _may_be_secret(planned, path, value):
            continue
        remedy = "Remove it in the console, or keep it in a [secret] and declare the `ref` in its place."
        if kind.is_public(live.values):
            message = f"It is public, and its `{path}` on Runpod seems to hold a credential"
            yield Finding(path, message, f"Revoke that. {remedy}", is_warning=True)
        else:
            message = f"every Runpod user could read its `{path}`, which stays on Runpod and seems to hold a credential"
            yield Finding("public", message, f"{remedy} If it is harmless, write the value into the stack.")


def _may_be_secret(planned: Planned, path: str, value: Any) -> bool:
    spec = planned.kind.field(path)
    if planned.record and is_fingerprint(planned.record.fields.get(path, Hashes()).applied):
        return path not in planned.updates and value != spec.default
    if spec.keys:
        return may_be_credential(spec.key_in(path), value)
    return find_credential(" ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)) is not None
