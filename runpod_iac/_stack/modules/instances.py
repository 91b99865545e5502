"""Runs the third phase for the stack file and for each call of a module."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from runpod_iac._address import MODULE, Address
from runpod_iac._errors import Problem
from runpod_iac._kinds import KINDS
from runpod_iac._kinds.field_types.scalars import BadValueError
from runpod_iac._stack.errors import Absent, UnsetError
from runpod_iac._stack.expand.lookup import Foreign, Found
from runpod_iac._stack.expand.references import Scope
from runpod_iac._stack.expand.syntax import AllInstances, ModuleOutput, nodes_in, steps
from runpod_iac._stack.expand.variables import check_unused
from runpod_iac._stack.model import Ref, SecretText, parts_in
from runpod_iac._stack.read.overlay import Table
from runpod_iac._stack.resources.context import LoadContext
from runpod_iac._stack.resources.declarations import Declarations
from runpod_iac._stack.resources.graph import Graph
from runpod_iac._stack.resources.templates import complete_all

if TYPE_CHECKING:
    from runpod_iac._stack.modules.calls import Call, Calls


class Module:
    """The stack file, or one call of a module's file. It sees only its own tables and what it was passed."""

    def __init__(
        self, context: LoadContext, scope: Scope, base: Table, overlay: Table, callers: tuple[str, ...] = ()
    ) -> None:
        """`callers` are the files in the chain of calls, including this one."""
        self.scope = scope
        self.outputs: Table = base.get("output", {}) | overlay.get("output", {})
        self._context = context
        self._moved: Table = base.get("moved", {}) | overlay.get("moved", {})
        self._declarations = Declarations(context, scope, base, overlay)
        self._call_tables: tuple[Table, Table] = base.get(MODULE, {}), overlay.get(MODULE, {})
        self._callers = callers
        self._modules: dict[Address, Module] = {}
        scope.neighbours = self

    @cached_property
    def _calls(self) -> Calls:
        from runpod_iac._stack.modules.calls import Calls

        return Calls(self._context, self.scope, *self._call_tables, self._callers)

    def declare(self) -> Graph:
        """Read the resources of the stack file and of all its modules, and return the graph of their dependencies."""
        context, resources = self._context, self._context.declared.resources
        # Everything is counted before any field is read, so that a stack past a limit is refused at once.
        modules = list(self._outlined())
        for module in modules:
            module._declarations.read()
        for resource in resources.values():
            if (link := resource.template) and (template := resources.get(link)):
                context.count(fields=len(template.values))
                self.scope.budget.spend(context.sizes[link.table])
        complete_all(resources, context.report)
        if any(module._moved for module in modules):
            from runpod_iac._stack.resources.moved import Moved

            moved = Moved(context.declared, context.report)
            for module in modules:
                moved.read(module._moved, module.scope)
            moved.apply()
        graph = Graph(context.declared, context.report, self.scope.suggester)
        for module in modules[1:]:
            module._check_unused(graph)
        return graph

    def read_outputs(self, graph: Graph) -> Table:
        """Return the outputs of the stack file, which the state will keep."""
        outputs = {}
        for name, raw in self.outputs.items():
            try:
                if (value := graph.checked(self._without_secrets(raw))) is not Absent.OMITTED:
                    outputs[name] = value
            except BadValueError as error:
                self._context.report.refuse(error, self._place_of_output(name))
        return outputs

    def _without_secrets(self, raw: Any) -> Any:
        holds_secret = BadValueError("an output cannot hold a secret", "Outputs are kept in the state. Remove it.")
        try:
            value = self._context.fields.secrets.fill(self.scope.expand(raw)).value
        except UnsetError as error:
            raise holds_secret if error.is_secret else error from None
        if any(isinstance(part, SecretText) for part in parts_in(value)):
            raise holds_secret
        return value

    def _outlined(self) -> Iterator[Module]:
        self._declarations.outline()
        yield self
        for call in self._calls.all() if any(self._call_tables) else ():
            yield from self._module(call)._outlined()

    def _module(self, call: Call) -> Module:
        if call.address not in self._modules:
            self._modules[call.address] = Module(self._context, call.scope, call.document, call.overlay, call.callers)
        return self._modules[call.address]

    def _check_unused(self, graph: Graph) -> None:
        """Report the mistakes in a module's variables and outputs, even if nothing uses them."""
        scope, report = self.scope, self._context.report
        for name, raw in self.outputs.items():
            try:
                graph.check((node for node in nodes_in(scope.expand(raw)) if isinstance(node, Ref)), scope.module)
            except BadValueError as error:
                if not isinstance(error, UnsetError):
                    report.refuse(error, self._place_of_output(name))
        check_unused(scope, report)

    def _place_of_output(self, name: str) -> Problem:
        return self.scope.problem(("output", name), "", "", f"output.{name}")

    def find(self, node: ModuleOutput | AllInstances) -> Found:
        if isinstance(node, AllInstances):
            return Found(self._declarations.all_instances(node))
        calls = self._calls.named(node.key, node.instance)
        if isinstance(calls, BadValueError):
            return Found(calls)
        if node.instance != "*":
            return self._module(calls[0])._output(node.rest)
        found = {str(call.address.instance): self._module(call)._output(node.rest) for call in calls}
        if any(each.rest for each in found.values()):
            raise BadValueError("after `[*]` comes the name of an output, and no more", "Give the module that output.")
        return Found({name: each.raw for name, each in found.items()})

    def _output(self, path: str) -> Found:
        name, *rest = steps(path) or [""]
        raw: Any = self.outputs.get(name)
        if name not in self.outputs:
            if not (rest and (name in KINDS or name == MODULE)):
                names = ", ".join(list(self.outputs)[:20])
                otherwise = f"Its outputs are {names}." if names else "Add it to the module's [output]."
                remedy = self.scope.suggester.suggest(name, self.outputs, otherwise)
                raise BadValueError(f"the module has no output `{name[:200]}`", remedy)
            # A caller may also name one of the module's resources by its address.
            raw, rest = f"${{{path}}}", []
        return Found(Foreign(raw, self.scope, None, partial(self._place_of_output, name)), tuple(rest))
