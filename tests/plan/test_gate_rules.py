"""The delete gate by itself, and that nothing can go around it."""

import ast
from pathlib import Path

import pytest

import runpod_iac
from runpod_iac._address import Address
from runpod_iac._kinds import KINDS
from runpod_iac._plan.deletes import gate
from runpod_iac._plan.deletes.gate import Candidate, Claims, Declared, Permit, Reason
from runpod_iac._plan.others import Owner
from runpod_iac._state.document import Record
from runpod_iac._structs import evolve

PACKAGE = Path(runpod_iac.__file__).parent
RAW = {
    "template": {"id": "x", "name": "app-x", "image": "acme/base:1"},
    "volume": {"id": "x", "name": "app-x", "size": 10, "dataCenter": "EU-RO-1"},
}


def candidate(kind="template", *, is_current=True, raw=None, **record):
    live = KINDS[kind].observe(raw or RAW[kind])
    return Candidate(Address(f"{kind}.x"), Record("x", "app-x", **{"created": 1} | record), live, is_current)


def says(protect, address="template.x"):
    return {"x": Declared(Address(address), protect)}


def is_permitted(each, **claims):
    return isinstance(gate.decide(each, Claims(**claims)), Permit)


def test_the_strongest_reason_is_given_and_allow_delete_lifts_only_the_last_two():
    each, used_by = candidate(protect=True, created=None), "pod.user"
    claims = Claims("other", {"x": Address("template.theirs")}, {"x": Owner("prod")}.get, is_rollback=True)
    for reason, holder, should_forget, lifted in [
        (Reason.OTHER_STACK, "other", False, {"other_stack": None}),
        (Reason.BORROWED, "template.theirs", True, {"borrowed": {"y": Address("template.theirs")}}),
        (Reason.OTHER_STAGE, "the stage prod", True, {"owner_of": {"y": Owner("prod")}.get}),
        (Reason.NOT_CREATED, "", False, {"is_rollback": False}),
        (Reason.PROTECTED, "", False, {"in_file": says(False)}),
        (Reason.IN_USE, used_by, False, {}),
    ]:
        refusal = gate.decide(each, claims, used_by)
        further = (gate.Obstacle(Reason.IN_USE, used_by),) if reason == Reason.PROTECTED else ()
        assert (refusal, refusal.should_forget) == (gate.Refusal(each, reason, holder, further), should_forget)
        allowed = gate.decide(each, evolve(claims, allow_delete=("*",)), used_by)
        assert isinstance(allowed, Permit) == (reason in (Reason.PROTECTED, Reason.IN_USE))
        claims = evolve(claims, **lifted)
    assert gate.decide(each, claims).candidate is each


def test_a_rollback_may_delete_what_rpctl_created():
    assert is_permitted(candidate(created=0), is_rollback=True)


@pytest.mark.parametrize(
    ("kind", "in_state", "claims", "is_protected"),
    [
        ("template", None, {}, False),
        ("template", True, {}, True),
        ("template", None, {"in_file": says(True)}, True),
        ("template", False, {"in_file": says(True)}, True),
        ("template", False, {"in_revision": says(True)}, True),
        ("template", True, {"in_file": says(None)}, True),
        ("template", True, {"in_revision": says(False)}, True),
        ("template", True, {"in_file": says(False), "in_revision": says(True)}, False),
        ("volume", None, {}, True),
        ("volume", False, {}, False),
        ("volume", False, {"in_file": says(None)}, True),
        ("volume", False, {"in_revision": says(None)}, True),
        ("volume", True, {"in_file": says(False)}, False),
    ],
)
def test_any_source_protects_and_only_todays_file_lifts_it(kind, in_state, claims, is_protected):
    assert is_permitted(candidate(kind, protect=in_state), **claims) != is_protected


@pytest.mark.parametrize(("in_state", "is_protected"), [(False, False), (None, True), (True, True)])
def test_a_replaced_object_is_free_only_if_its_delete_was_allowed(in_state, is_protected):
    assert is_permitted(candidate(protect=in_state, is_current=False), in_file=says(True)) != is_protected


def test_a_volume_that_cannot_be_read_still_counts_as_holding_data():
    unreadable = candidate("volume", raw=RAW["volume"] | {"size": {"odd": 1}})
    assert not unreadable.live.is_understood
    assert not is_permitted(unreadable)


@pytest.mark.parametrize(
    ("pattern", "is_allowed"), [("template.x", True), ("template.renamed", True), ("template.y", False)]
)
def test_allow_delete_takes_the_address_in_the_state_or_in_the_file(pattern, is_allowed):
    assert is_permitted(candidate(), in_file=says(True, "template.renamed"), allow_delete=(pattern,)) == is_allowed


def test_what_a_run_has_just_made_is_free_unless_it_says_otherwise():
    address, live = Address("volume.x"), candidate("volume").live
    own = gate.made_by_this_run(address, live)
    assert own == Candidate(address, Record("x", "app-x", protect=False), live, is_current=False)
    assert is_permitted(own)
    assert not is_permitted(gate.made_by_this_run(address, live, protect=True))


@pytest.mark.parametrize("issuer", [None, object(), True])
def test_a_permit_cannot_be_built_outside_the_gate(issuer):
    with pytest.raises(TypeError, match=r"^only the delete gate can issue a permit$"):
        Permit(candidate(), issuer)


def files_with(word, is_match):
    """The sandbox is left out, as it plays Runpod."""
    sources = {path.relative_to(PACKAGE).as_posix(): path.read_text(encoding="utf-8") for path in PACKAGE.rglob("*.py")}
    trees = {
        path: ast.parse(text) for path, text in sources.items() if word in text and not path.startswith("_sandbox/")
    }
    return {path for path, tree in trees.items() if any(map(is_match, ast.walk(tree)))}


def test_only_the_gate_knows_what_a_permit_is_issued_with():
    def names_it(node):
        return not {"_ISSUED_BY_THE_GATE", "_issuer"}.isdisjoint(
            getattr(node, at, None) for at in ("id", "attr", "name")
        )

    assert files_with("_ISSUED", names_it) | files_with("_issuer", names_it) == {"_plan/deletes/gate.py"}


def test_only_deleting_py_calls_the_delete_of_a_kind():
    # These have a `delete` too: a kind's base class, the probe, which calls deleting.py, and the keepers of files.
    others = {"super()", "self", "self._bucket", "self._client", "self.scratch", "self._volumes", "volumes"}

    def is_a_kinds_delete(node):
        return isinstance(node, ast.Attribute) and node.attr == "delete" and ast.unparse(node.value) not in others

    assert files_with(".delete", is_a_kinds_delete) == {"_apply/deleting.py"}


def test_only_a_kind_sends_a_delete_to_runpod():
    def sends_it(node):
        arguments = node.args if isinstance(node, ast.Call) else []
        return any(isinstance(each, ast.Constant) and each.value == "DELETE" for each in arguments)

    assert files_with("DELETE", sends_it) == {"_kinds/schema/kind.py"}
