"""Works out the dependencies between the resources of a stack, offline."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from runpod_iac._address import Address
from runpod_iac._deploy.session import Session
from runpod_iac._errors import RpctlError, StackError, did_you_mean
from runpod_iac._plan.selection import closure
from runpod_iac._stack.expand.syntax import nodes_in
from runpod_iac._stack.loader import Needs, load
from runpod_iac._stack.model import Ref, Resource, Stack
from runpod_iac._structs import evolve


class Node(NamedTuple):
    address: Address
    needs: Sequence[Address]
    is_existing: bool
    is_task: bool


class Graph(NamedTuple):
    name: str
    nodes: Sequence[Node]
    is_complete: bool
    """False if a variable was not set. Resources that depend on that variable may then be missing."""


def graph_of(session: Session, patterns: Sequence[str]) -> Graph:
    """If there are patterns, the graph has only the matching resources and their dependencies."""
    try:
        stack, is_complete = _load(session, with_vars=True), True
    except StackError:
        # If more is wrong than a missing variable, this raises again.
        stack, is_complete = _load(session, with_vars=False), False
    declared = stack.resources | stack.tasks
    needs = {address: {at for at in _needs(each) if at in declared} for address, each in declared.items()}
    for pattern in patterns:
        if not any(address.matches([pattern]) for address in declared):
            remedy = did_you_mean(pattern, declared, "Write an address, such as endpoint.api, or a glob.")
            raise RpctlError(f"{pattern} matches nothing in the stack.", remedy)
    shown = closure((at for at in declared if at.matches(patterns)), needs) if patterns else declared
    nodes = [
        Node(address, sorted(needs[address]), resource.is_existing, address in stack.tasks)
        for address, resource in declared.items()
        if address in shown
    ]
    return Graph(stack.name, nodes, is_complete)


def _load(session: Session, *, with_vars: bool) -> Stack:
    needs = Needs(secrets=False, vars=with_vars, stage=False, is_offline=True)
    return load(evolve(session.inputs(needs), disguise=None))


def _needs(resource: Resource) -> set[Address]:
    """A value whose secret is not set was never parsed, but it may still refer to a resource."""
    unparsed = [resource.expanded.get(path) for path in resource.unresolved_paths]
    direct = (resource.needs - resource.needs_of_tasks) | resource.tasks
    return direct | {node.address for node in nodes_in(unparsed) if isinstance(node, Ref)}
