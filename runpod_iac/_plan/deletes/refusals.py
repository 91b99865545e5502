"""The messages for the delete gate's refusals. Each names every reason that `--allow-delete` would lift."""

from __future__ import annotations

import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from runpod_iac import _advice as advice
from runpod_iac._address import Address
from runpod_iac._errors import Problem
from runpod_iac._kinds.schema.capabilities import deleting_loses_data
from runpod_iac._plan.context import Context
from runpod_iac._plan.deletes.gate import Candidate, Obstacle, Reason, Refusal
from runpod_iac._stack.model import Resource

_MAX_SEPARATE_LINES = 3


def copied_folder_remedy(other_stack: str) -> str:
    rename = advice.quoted("state rename", other_stack)
    return f"If this folder is a copy, delete its .rpctl folder. If the stack was renamed, run {rename}."


def in_words(obstacles: Iterable[Obstacle]) -> str:
    return " and ".join(map(_clause, obstacles))


def _clause(obstacle: Obstacle) -> str:
    match obstacle.reason:
        case Reason.PROTECTED:
            return "it is protected"
        case Reason.LOCKED:
            return "it was locked outside rpctl, which protects it"
        case Reason.IN_USE:
            return f"{obstacle.holder} still uses it"
        case Reason.UNCLAIMED:
            return "this stage has taken it over, and no apply has declared it since"
        case Reason.MAY_BE_HANDED_OVER:
            return f"it may have been handed to {obstacle.holder}, whose state cannot be seen from here"
        case Reason.NOT_CREATED:
            return "rpctl did not create it"
    return f'the state is that of the stack "{obstacle.holder}"'


def cannot_replace(context: Context, refusal: Refusal, resource: Resource, why: str) -> Problem:
    loss = ", and its data would be lost" if _loses_data(refusal.candidate) else ""
    otherwise = "Choose another revision" if context.is_rollback else "Undo the edit"
    remedy = f"{otherwise}, or pass {_allow(refusal.candidate.address)}."
    if refusal.reason == Reason.NOT_CREATED:
        remedy = "A rollback never deletes such an object. Choose another revision, or edit the file and apply."
    return resource.problem("", f"{in_words(refusal.obstacles)}, and it would be replaced because {why}{loss}", remedy)


def cannot_delete(context: Context, refusal: Refusal, hint: str | None) -> Problem:
    address = refusal.candidate.address
    where = "is not in that revision" if context.is_rollback else "is no longer in the stack"
    loss = ", and deleting it loses its data" if _loses_data(refusal.candidate) else ""
    keep = hint or f"To keep it unmanaged, run {advice.quoted('state rm', address)}."
    message = f"it {where}, but {in_words(refusal.obstacles)}{loss}"
    return Problem(message, f"To delete it, pass {_allow(address)}. {keep}", address, context.stack.path.name)


def why_kept(context: Context, refusals: Iterable[Refusal]) -> Iterator[str]:
    """A line for each kept object. Many objects that are kept for the same reason share one line."""
    by_reason: dict[Reason, list[Refusal]] = defaultdict(list)
    for refusal in refusals:
        by_reason[refusal.reason].append(refusal)
    for group in by_reason.values():
        if len(group) > _MAX_SEPARATE_LINES:
            yield _why_all_kept(group)
        else:
            yield from (_why_one_is_kept(context, refusal) for refusal in group)


def _why_one_is_kept(context: Context, refusal: Refusal) -> str:
    candidate = refusal.candidate
    what, remedy = f"{candidate.address} ({candidate.id})", f"To delete it, pass {_allow(candidate.address)}."
    if context.options.destroy:
        only = ["--target", candidate.address] if context.options.is_partial else []
        remedy = f"To delete it, run {advice.quoted('destroy', *only, '--allow-delete', candidate.address)}."
    match refusal.reason:
        case Reason.PROTECTED:
            besides = f" Besides, {in_words(refusal.further)}." if refusal.further else ""
            return f"{what} is protected, so it is kept.{besides} {remedy}"
        case Reason.NOT_CREATED:
            return f"{what} is kept and stays managed, because a rollback deletes only what rpctl created."
        case Reason.OTHER_STACK:
            remedy = copied_folder_remedy(refusal.holder)
        case Reason.UNCLAIMED:
            remedy = f"To manage it, add its table. {remedy}"
    return f"{what} is kept, because {in_words(refusal.obstacles)}. {remedy}"


def _why_all_kept(refusals: Sequence[Refusal]) -> str:
    count, first = len(refusals), refusals[0]
    what = ", ".join(f"{each.candidate.address} ({each.candidate.id}{_details(each)})" for each in refusals)
    remedy = "To delete some, run this again with --allow-delete and an address or a glob."
    match first.reason:
        case Reason.PROTECTED:
            return f"{count} are protected, so they are kept: {what}. {remedy}"
        case Reason.LOCKED:
            return f"{count} are kept, because they were locked outside rpctl: {what}. {remedy}"
        case Reason.IN_USE:
            return f"{count} are kept, because they are still in use: {what}. {remedy}"
        case Reason.UNCLAIMED:
            return f"{count} were taken over, and are kept until an apply has declared them: {what}. {remedy}"
        case Reason.MAY_BE_HANDED_OVER:
            return f"{count} are kept, because another stack may hold them: {what}. {remedy}"
        case Reason.NOT_CREATED:
            return f"These are kept and stay managed, because a rollback deletes only what rpctl created: {what}."
    return f"These are kept, because {in_words(first.obstacles)}: {what}. {copied_folder_remedy(first.holder)}"


def _details(refusal: Refusal) -> str:
    """The reasons for keeping this object that the shared line does not give."""
    shown = refusal.obstacles if refusal.holder and refusal.can_be_lifted else refusal.further
    return "".join(
        f", used by {each.holder}" if each.reason == Reason.IN_USE else f", {_clause(each)}" for each in shown
    )


def _loses_data(candidate: Candidate) -> bool:
    return candidate.holds_data or deleting_loses_data(candidate.kind, candidate.live.values)


def _allow(address: Address) -> str:
    return shlex.join(["--allow-delete", address])
