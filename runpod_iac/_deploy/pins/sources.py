"""Chooses each pin from another stage, the registry, or the object that an import found."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from runpod_iac._address import Address
from runpod_iac._deploy.history.revisions import Revisions, latest
from runpod_iac._deploy.pins.images import PinnedImage, pinned_images
from runpod_iac._deploy.pins.registries import ask_registries
from runpod_iac._deploy.session import Session
from runpod_iac._deploy.variables import rolled_back
from runpod_iac._errors import Problem
from runpod_iac._kinds.field_types.images import Pin, Reference, fault
from runpod_iac._kinds.schema.kind import Live
from runpod_iac._kinds.schema.policy import policy_violations
from runpod_iac._plan.context import Context
from runpod_iac._plan.notes import Remarks
from runpod_iac._plan.pins import not_known_yet
from runpod_iac._plan.selection import select
from runpod_iac._stack.model import UNKNOWN, Resource, covers
from runpod_iac._state.ledger import Ledger

_ANY_DIGEST = "sha256:" + "0" * 64


class ChosenPins(NamedTuple):
    pins: dict[Address, Pin]
    notes: list[Problem]
    are_new: bool = False
    """Whether the last revision has different pins."""


def for_plan(session: Session, ledger: Ledger, context: Context, resources: Sequence[Resource]) -> ChosenPins:
    selected, remarks = select(context, Remarks()), Remarks()
    wanted = list(pinned_images(context, [each for each in resources if each.address in selected], selected))
    contents = latest(Revisions(session, ledger), context.state) if wanted else None
    earlier = {address: item.table.pin for address, item in contents.resources.items()} if contents else {}
    pins = {each.resource.address: pin for each in wanted if (pin := _pin_if_ignored(each, earlier))}
    to_pin = [each for each in wanted if each.resource.address not in pins]
    source_pins = _source_pins(session, context)
    if source_pins:
        _refuse_rolled_back(session, ledger, context, to_pin, source_pins, remarks)
    pins |= _choose(session, to_pin, remarks, source_pins)
    for each in wanted:
        address = each.resource.address
        if (now := pins.get(address)) and (then := earlier.get(address)) and _has_moved(each, then, now):
            tag = "of its image" if each.is_secret else each.image
            remarks.notes.add(f"The tag {tag} has moved since the last apply.", address)
    are_new = any(address in earlier and earlier[address] != pin for address, pin in pins.items())
    return ChosenPins(pins, [Problem(line) for line in remarks.notes.lines()], are_new)


def for_task(session: Session, context: Context, task: Resource) -> ChosenPins:
    remarks = Remarks()
    pins = _choose(session, pinned_images(context, [task], ()), remarks, _source_pins(session, context))
    return ChosenPins(pins, [Problem(line) for line in remarks.notes.lines()])


def for_import(
    session: Session, context: Context, resources: Sequence[Resource], found: Mapping[Address, Live]
) -> dict[Address, Pin]:
    """What is live counts as applied, so the next plan shows a tag that has moved as an edit and not as drift."""
    pins, unreported = {}, []
    for each in pinned_images(context, resources, ()):
        if not isinstance(each.image, str):
            continue
        if not each.kind.field(each.path).readable:
            # Runpod does not report this image, so it is assumed to match, and the registry gives its digest.
            unreported.append(each)
            continue
        live = Reference.of(found[each.resource.address].values.get(each.path) or "").in_full()
        is_same_name = (live.host, live.path) == (each.reference.host, each.reference.path)
        pins[each.resource.address] = each.pin((is_same_name and live.digest) or "")
    return pins | _choose(session, unreported, Remarks(), None)


def _choose(
    session: Session, wanted: Iterable[PinnedImage], remarks: Remarks, source_pins: Mapping[Address, Pin] | None
) -> dict[Address, Pin]:
    """Raises StackError with every image that cannot be pinned."""
    pins, unknown = {}, []
    for each in wanted:
        resource = each.resource
        if each.image is UNKNOWN:
            remarks.report(resource, not_known_yet(each.path))
        elif each.image is None:
            continue
        elif why := fault(each.image):
            findings = each.kind.image_field.type.remarks(each.path, each.image, each.is_secret)
            remarks.refuse(resource, each.path, f"`{each.path}` cannot be pinned: {why}", next(iter(findings)).remedy)
        elif _is_forbidden(each):
            # The plan reports this with the other breaches, and no password goes to a registry that is not allowed.
            pins[resource.address] = each.pin("")
        elif digest := _promoted(each, source_pins or {}):
            pins[resource.address] = each.pin(digest)
        else:
            unknown.append(each)
            if source_pins is not None and not each.reference.digest:
                note = f"{session.settings.vars_from} did not pin this image, so its digest comes from the registry."
                remarks.notes.add(note, resource.address)
    pins |= ask_registries(session, unknown, remarks)
    remarks.raise_problems()
    return pins


def _pin_if_ignored(wanted: PinnedImage, earlier: Mapping[Address, Pin | None]) -> Pin | None:
    """An ignored image is not sent to an object that exists, so it keeps its pin and needs no registry."""
    resource, context = wanted.resource, wanted.context
    if not (covers(resource.ignore, wanted.path) and (address := context.recorded_at(resource))):
        return None
    pin = earlier.get(address)
    is_same = pin and pin.digest and isinstance(wanted.image, str) and wanted.is_image_of(pin)
    return pin if is_same and context.live(resource.address, context.state.resources[address]) else None


def _source_pins(session: Session, context: Context) -> dict[Address, Pin] | None:
    """The pins of the stage that --vars-from names, from the same apply as its variables."""
    if session.settings.vars_from is None:
        return None
    _, ledger, last = session.remembered.source_stage()
    context.hasher.salts.add(ledger.state.salts)
    recalled = context.stack.snapshot.recalled or {}
    numbers = {each.revision for each in recalled.values() if each.stage == ledger.state.stage}
    revision = next((each for each in ledger.state.history if each.number in numbers), last)
    items = Revisions(session, ledger).read(revision).resources
    return {address: item.table.pin for address, item in items.items() if item.table.pin}


def _refuse_rolled_back(
    session: Session,
    ledger: Ledger,
    context: Context,
    to_pin: Sequence[PinnedImage],
    source_pins: Mapping[Address, Pin],
    remarks: Remarks,
) -> None:
    """With a tag such as `latest` the release is only its digest, so no variable shows that it was rolled back."""
    undone = rolled_back.rolled_back_digests(
        Revisions(session, ledger), context, lambda table: table.pin.digest if table.pin else None
    )
    stage = session.settings.vars_from
    # A user who gives the tag with --var asks for that release.
    given = tuple(text for text in context.stack.snapshot.vars.values() if text)
    for each in to_pin:
        if not isinstance(each.image, str) or each.image.endswith(given):
            continue
        if (context.recorded_at(each.resource), _promoted(each, source_pins)) in undone:
            message = f"--vars-from {stage} would deploy the image that this stage has rolled back from"
            remarks.refuse(each.resource, each.path, message, rolled_back.remedy(stage))


def _promoted(wanted: PinnedImage, source_pins: Mapping[Address, Pin]) -> str | None:
    """After a --target, one stage can have two digests for one tag. So the resource's own counterpart comes first."""
    candidates = [source_pins.get(wanted.resource.address), *dict.fromkeys(source_pins.values())]
    return next((pin.digest for pin in candidates if pin and pin.digest and wanted.is_image_of(pin)), None)


def _is_forbidden(wanted: PinnedImage) -> bool:
    """Whether the policy refuses the image whatever its digest is."""
    policy, resource = wanted.context.stack.policy, wanted.resource
    if not policy or covers(resource.ignore, wanted.path):
        return False
    if any("@" in glob for glob in policy.get("images") or ()):
        policy = policy | {"images": None}

    def is_refused(image: str) -> bool:
        return any(
            each.path == wanted.path for each in policy_violations(policy, wanted.kind, {wanted.path: image}, {})
        )

    return is_refused(wanted.image) and is_refused(Pin(_ANY_DIGEST).applied_to(wanted.image))


def _has_moved(wanted: PinnedImage, then: Pin, now: Pin) -> bool:
    return bool(then.digest and now.digest) and then.digest != now.digest and wanted.is_image_of(then)
