"""Writes a graph as Mermaid or DOT. Nodes have made-up ids, so that users' text appears only in quoted labels."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import count

from msgspec import Struct

from runpod_iac._address import Address
from runpod_iac._commands.graph.dependencies import Graph, Node
from runpod_iac._terminal.terminal import printable

# Mermaid reads a label as Markdown and HTML. An underscore inside a word has no meaning in either.
_MERMAID_SYNTAX = re.compile(r"[^\w .\[\]()-]|(?<![^\W_])_|_(?![^\W_])")


class _Module(Struct):
    """The stack itself or one module, with the nodes and modules that are directly in it."""

    nodes: list[Node] = []
    modules: dict[str, _Module] = {}


def mermaid_lines(graph: Graph) -> Iterator[str]:
    ids, numbers = _ids(graph), count(1)

    def contents(module: _Module, indent: str) -> Iterator[str]:
        for node in module.nodes:
            label = _mermaid_text(_label(node))
            shape = f"([{label}])" if node.is_task else f"[{label}]"
            yield f"{indent}{ids[node.address]}{shape}{':::existing' if node.is_existing else ''}"
        for name, inner in module.modules.items():
            yield f"{indent}subgraph m{next(numbers)} [{_mermaid_text(f'module.{name}')}]"
            yield from contents(inner, indent + "  ")
            yield f"{indent}end"

    yield "flowchart LR"
    yield from contents(_nested(graph), "  ")
    yield from (f"  {ids[node.address]} --> {ids[need]}" for node in graph.nodes for need in node.needs)
    if any(node.is_existing for node in graph.nodes):
        yield "  classDef existing stroke-dasharray: 4 4"


def dot_lines(graph: Graph) -> Iterator[str]:
    ids, numbers = _ids(graph), count(1)

    def contents(module: _Module, indent: str) -> Iterator[str]:
        for node in module.nodes:
            style = ", style=dashed" if node.is_existing else ", style=rounded" if node.is_task else ""
            yield f"{indent}{ids[node.address]} [label={_dot_text(_label(node))}{style}];"
        for name, inner in module.modules.items():
            yield f"{indent}subgraph cluster_{next(numbers)} {{"
            yield f"{indent}  label={_dot_text(f'module.{name}')};"
            yield from contents(inner, indent + "  ")
            yield f"{indent}}}"

    yield from (f"digraph {_dot_text(graph.name)} {{", "  rankdir=LR;", "  node [shape=box];")
    yield from contents(_nested(graph), "  ")
    yield from (f"  {ids[node.address]} -> {ids[need]};" for node in graph.nodes for need in node.needs)
    yield "}"


def _ids(graph: Graph) -> dict[Address, str]:
    return {node.address: f"n{number}" for number, node in enumerate(graph.nodes, 1)}


def _nested(graph: Graph) -> _Module:
    root = _Module()
    for node in graph.nodes:
        module = root
        for name in node.address.module:
            module = module.modules.setdefault(name, _Module())
        module.nodes.append(node)
    return root


def _label(node: Node) -> str:
    return f"{node.address} (existing)" if node.is_existing else node.address


def _mermaid_text(text: str) -> str:
    return '"' + _MERMAID_SYNTAX.sub(lambda match: f"#{ord(match[0])};", text) + '"'


def _dot_text(text: str) -> str:
    return '"' + printable(text).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") + '"'
