"""Warning when a stack hands its containers the very API key that deploys it."""

from __future__ import annotations

from collections.abc import Iterator

from runpod_iac._kinds.field_types.scalars import Finding
from runpod_iac._plan.model import Planned


def uses_of_own_key(planned: Planned, key: str) -> Iterator[Finding]:
    """It is no refusal, because the user wrote it, and a worker that starts pods needs a key that can."""
    for path in planned.values if planned.creates else planned.updates:
        if key and isinstance(value := planned.values.get(path), str) and value.strip() in (key, f"Bearer {key}"):
            message = f"Its `{path}` is the API key that rpctl deploys with, so any code that reads it can do the same"
            remedy = "For calls between endpoints, make a key in Runpod's console that is restricted to them."
            yield Finding(path, message, remedy, is_warning=True)
