"""The rules of `[policy]`, judged on the values that one resource would have."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Any

from runpod_iac._kinds.field_types.hardware import DataCenterId, DataCenters
from runpod_iac._kinds.field_types.images import DOCKER_HUB, Image, PinnedImage, Reference
from runpod_iac._kinds.field_types.scalars import Finding
from runpod_iac._kinds.field_types.values import Values
from runpod_iac._kinds.schema.capabilities import Checked, checks_of
from runpod_iac._kinds.schema.kind import Kind


def policy_violations(policy: Mapping[str, Any], kind: Kind, values: Values, options: Values) -> Iterator[Finding]:
    """Yield each rule of the policy that the resource breaks. `options` are the resource's local fields."""
    for spec in kind.sent_fields:
        value = values.get(spec.path)
        if isinstance(spec.type, Image) and value:
            yield from _of_image(policy, spec.path, value)
        elif isinstance(spec.type, DataCenters | DataCenterId) and (allowed := policy.get("data_centers")):
            yield from _of_places(allowed, spec.path, [value] if isinstance(value, str) else value)
    needs_check = policy.get("require_check") and isinstance(kind, Checked) and kind.takes_check(values)
    if needs_check and not checks_of(kind, options):
        yield Finding("", "the policy's `require_check` is on, and it has no `check`", "Add one.")


def _of_image(policy: Mapping[str, Any], path: str, text: str) -> Iterator[Finding]:
    text = text.with_tag if isinstance(text, PinnedImage) else text
    image = Reference.of(text)
    allowed = policy.get("images")
    if allowed and not any(fnmatchcase(spelling, glob) for spelling in _spellings(image) for glob in allowed):
        message = f"the policy's `images` does not allow {text}"
        yield Finding(path, message, f"Use one that matches {' or '.join(allowed)}.")
    tag = image.tag or (None if image.digest else "latest")
    if tag and any(fnmatchcase(tag, glob) for glob in policy.get("deny_tags") or ()):
        what = f"the tag of {text}" if image.tag else f"{text}, since no tag means `latest`"
        yield Finding(path, f"the policy's `deny_tags` refuses {what}", "Name the tag of a release, or a digest.")


def _spellings(image: Reference) -> Iterator[str]:
    """Yield each way in which a rule may write the image: with or without Docker Hub's host, `library/`, tag and
    digest.
    """
    names = [f"{image.host}/{image.path}"]
    if image.host is None or image.host in DOCKER_HUB:
        path = image.path if "/" in image.path else f"library/{image.path}"
        short = [path, path.removeprefix("library/")] if path.count("/") == 1 else [path]
        # Without its host, `docker.io/ghcr.io/acme/app` would pass for an image of another registry.
        names = [f"docker.io/{path}", *(name for name in short if not Reference.of(name).host)]
    digest = f"@{image.digest}" if image.digest else ""
    tag = f":{image.tag}" if image.tag else "" if digest else ":latest"
    return (name + ending for name in names for ending in ("", tag, digest, tag + digest))


def _of_places(allowed: list[str], path: str, places: list[str] | None) -> Iterator[Finding]:
    globs, remedy = [glob.upper() for glob in allowed], f"Set `{path}` to what matches {' or '.join(allowed)}."
    if not places and "*" not in globs:
        yield Finding(path, "the policy has `data_centers`, and with no data centre it may run anywhere", remedy)
    if outside := [place for place in places or () if not any(fnmatchcase(place, glob) for glob in globs)]:
        yield Finding(path, f"the policy's `data_centers` does not allow {', '.join(outside)}", remedy)
