"""Whatever is typed anywhere, the answer is a plan or located problems, and never a crash."""

import datetime
import os

import pytest
import tomli
import tomli_w
from hypothesis import given, settings
from hypothesis import strategies as st

from runpod_iac._errors import StackError
from runpod_iac._kinds import KINDS
from runpod_iac._kinds.shared.check_fields import CHECK_KEYS
from runpod_iac._stack.keys import CALL, COMMON, POLICY, SETTINGS
from runpod_iac._stack.loader import Inputs, load_snapshot
from runpod_iac._stack.model import SavedModule, Snapshot
from runpod_iac._stack.read.files import parse_toml
from runpod_iac._toml.scanning import key_lines
from tests.support.world import World

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", "120"))
MACHINE = {"image": "app:1", "gpu": "L40S"}
VALID = {
    "secret": {"value": "${env.SET}"},
    "registry": {"username": "u", "password": "${env.SET}"},
    "ecr_delegation": {"arn": "arn:aws:ecr:us-east-2:123456789012:repository/app"},
    "ssh_key": {"public_key": "ssh-ed25519 AAAA me"},
    "volume": {"size": 10, "data_center": "EU-RO-1"},
    "global_volume": {},
    "template": {"image": "app:1"},
    "endpoint": MACHINE,
    "pod": MACHINE,
    "cluster": MACHINE | {"gpu": "any", "type": "training", "pods": 2},
    "task": MACHINE | {"command": "true"},
}
VARS = {"text": "a", "list": ["a"], "table": {"max": 1}, "needed": {"required": True}}

SECTIONS = [(name,) for name in ("stack", "vars", "output", "stage", *KINDS)]
OTHERS = [("vars", "text"), ("output", "x"), ("stage", "p"), *(("stack", key) for key in SETTINGS)]
FIELDS = [
    (kind.name, "a", *path.split("."))
    for kind in KINDS.values()
    for path in dict.fromkeys([*kind.by_path, *(path.partition(".")[0] for path in kind.by_path), *COMMON, "env.A"])
]
INSIDE = [(kind, "a", "check", key.path) for kind in ("endpoint", "pod") for key in CHECK_KEYS]
INSIDE += [("endpoint", "a", "scaling", "queue_delay"), ("pod", "a", "volumes", "a")]
PLACES = [*SECTIONS, *OTHERS, *((kind, "a") for kind in KINDS), *FIELDS, *INSIDE]

REFERENCES = ["${env.SET}", "${env.UNSET}", "${env.UNSET:-}", "${file:.}", "${count.index}", "${global_volume.a.id}"]
REFERENCES += ["${volume.a.data_center}", "${secret.a.ref}", "${pod.a.url.80}", *(f"${{var.{name}}}" for name in VARS)]
WORDS = ["", " ", "a", "a.b", "/x", "5s", "cpu5c-4", "80/http", "[1]", "{", "\0", "é\n", "\u0663", "${", "pod.a", "env"]
SCALARS = [True, False, 0, -1, 2, 2**63 - 1, 1.5, float("inf"), float("nan"), datetime.date(2026, 1, 1)]
EVERY_TYPE = [*SCALARS, *WORDS, *REFERENCES, [], {}, [[]], [{}], ["a", 1], {"a": {}}, {"a": "/x"}, {"": 1}]

leaves = st.sampled_from(EVERY_TYPE) | st.text(max_size=8) | st.integers(-9, 99) | st.times() | st.datetimes()
keys = st.sampled_from(["a", "min", "max", "size", "path", "input", "required", "unset", "env"]) | st.text(max_size=3)
values = st.recursive(leaves, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner), max_leaves=4)


def put(table, place, value):
    inner = table.get(place[0])
    return table | {place[0]: put(inner if isinstance(inner, dict) else {}, place[1:], value) if place[1:] else value}


def document(kinds):
    return {"stack": {"name": "app"}, "vars": VARS, "stage": {"p": {}}} | {kind: {"a": VALID[kind]} for kind in kinds}


def test_every_kind_has_a_sample():
    assert VALID.keys() == KINDS.keys()


@pytest.mark.sampled(2)
@pytest.mark.parametrize("section", [name for (name,) in SECTIONS])
def test_every_type_in_every_place_loads_or_is_refused_with_a_remedy(tmp_path, section):
    base = document(KINDS.keys() & {section, "global_volume"})
    inputs = Inputs(tmp_path / "stack.toml", environ={"SET": "a"})
    for value in parse_toml(tomli_w.dumps({"values": EVERY_TYPE}))["values"]:
        for place in (place for place in PLACES if place[0] == section):
            try:
                load_snapshot(inputs, Snapshot(put(base, place, value), {}), "stack.toml")
            except StackError as error:
                assert all(problem.remedy for problem in error.problems), (place, value)


@pytest.mark.slow
@settings(max_examples=EXAMPLES)
@given(st.lists(st.tuples(st.sampled_from(PLACES), values, st.booleans()), min_size=1, max_size=2))
def test_any_edit_is_planned_or_refused_with_a_place(edits):
    edited = document(KINDS)
    for place, value, is_staged in edits:
        edited = put(edited, ("stage", "p", *place) if is_staged else place, value)
    with World() as world:
        world.env(SET="a")
        (world.folder / "stack.toml").write_text(tomli_w.dumps(edited), encoding="utf-8")
        for command in (["validate"], ["plan", "--stage", "p"]):
            result = world.run(*command)
            assert result.code in (0, 1)
            assert result.code == 0 or "stack.toml" in result.err, result.err


MODULE = {
    "vars": {"text": "a", "link": {"required": True}},
    "endpoint": {"a": MACHINE | {"volumes": ["${var.link}"], "env": {"A": "${var.text}"}}},
    "output": {"url": "${endpoint.a.url}", "link": "${var.link}"},
}
CALLER = document(["volume"]) | {
    "pod": {"a": MACHINE | {"for_each": "${var.table}", "env": {"A": "${each.value}"}}},
    "module": {"m": {"source": "m.toml", "for_each": ["a", "b"], "vars": {"link": "${volume.a}"}}},
    "output": {"x": "${module.m[*].url}"},
}
IN_A_CALLER = [("module",), ("moved",), ("policy",), ("output", "x"), ("vars", "table"), ("vars", "table", "max")]
IN_A_CALLER += [("module", key, *rest) for key in ("m", "m[a]") for rest in [(), *((each,) for each in CALL)]]
IN_A_CALLER += [("module", "m", "vars", name) for name in MODULE["vars"]] + [("policy", rule) for rule in POLICY]
INSIDE = [(), ("a",), ("b",), *(("a", path) for path in (*COMMON, "name", "env", "volumes", "template"))]
IN_A_STAGE = [("module", key, "endpoint", *rest) for key in ("m", "m[a]") for rest in INSIDE]
IN_A_STAGE += [("module", "m", "module", *rest) for rest in [(), ("n",), ("n", "endpoint"), ("n", "endpoint", "a")]]
IN_A_CALLER += [("pod", key, path) for key in ("a", "a[max]") for path in (*COMMON, "name", "env", "volumes")]
IN_A_CALLER += [("moved", old) for old in ("pod.old", "pod.a[max]", "module.old", "module.m[c]", "pod")]
IN_A_MODULE = [(name,) for name in (*MODULE, "module", "moved", "stack")] + [("vars", "text"), ("output", "url")]
IN_A_MODULE += [("endpoint", "a", path) for path in (*COMMON, "name", "env", "volumes", "template")]
IN_A_MODULE += [("module", "n"), ("module", "n", "source"), ("moved", "endpoint.old")]
REUSE = ["each.key", "each.value", "each.value.a", "volume.a", "pod.a[*]", "pod.a[*].id", "pod.a[each.key].id"]
REUSE += ["module.m[a].url", "module.m[*].link", "module.m[a].link.id", "module.m.url", "var.table.max", "var.link.id"]
REUSE = [f"${{{text}}}" for text in (*REUSE, "var.table[each.key]", "var.list[0]", "endpoint.a", "module.m[*]")]
REUSE += ["m.toml", "stack.toml", ".", "pod.a", "pod.a[max]", "module.m", "module.m[a].endpoint.a", "a[max]"]
REUSE += [{"source": "m.toml"}, {"required": True}, *([text] for text in REUSE[:8]), {"a": "${each.value}"}]


@pytest.mark.slow
def test_any_value_in_a_module_or_its_caller_loads_or_is_refused_with_a_remedy(tmp_path):
    inputs = Inputs(tmp_path / "stack.toml", "p", environ={"SET": "a"})
    # Each value takes another share of the places, unless FUZZ_EXAMPLES asks for a long run.
    step = max(1, 600 // EXAMPLES)
    for index, value in enumerate([*REUSE, *EVERY_TYPE[::3]]):
        edits = [(put(CALLER, ("stage", "p", *place), value), MODULE) for place in [*IN_A_CALLER, *IN_A_STAGE]]
        edits += [(CALLER, put(MODULE, place, value)) for place in IN_A_MODULE]
        for caller, module in edits[index % step :: step]:
            try:
                load_snapshot(inputs, Snapshot(caller, {}, {"m.toml": SavedModule("m.toml", module)}), "stack.toml")
            except StackError as error:
                assert all(problem.remedy for problem in error.problems), (caller, module)


PLACES_OF_REUSE = [("stack.toml", *at, *place) for place in IN_A_CALLER for at in ((), ("stage", "p"))]
PLACES_OF_REUSE += [("m.toml", *place) for place in IN_A_MODULE]


@pytest.mark.slow
@settings(max_examples=EXAMPLES // 2)
@given(st.lists(st.tuples(st.sampled_from(PLACES_OF_REUSE), st.sampled_from(REUSE) | values), min_size=1, max_size=2))
def test_any_edit_of_a_module_or_its_caller_is_planned_or_refused_with_a_place(edits):
    files = {"stack.toml": CALLER, "m.toml": MODULE}
    for place, value in edits:
        files = put(files, place, value)
    with World(worker_quota=100) as world:
        world.env(SET="a")
        for name, table in files.items():
            (world.folder / name).write_text(tomli_w.dumps(table), encoding="utf-8")
        for command in (["plan", "--stage", "p", "--out", "saved"], ["destroy", "--yes"]):
            result = world.run(*command)
            assert result.code == 0 or (result.code == 1 and ".toml" in result.err), result.err


def paths_in(value, at=()):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield (*at, key)
        yield from paths_in(item, (*at, key))


@pytest.mark.slow
@given(st.dictionaries(keys, values), st.booleans())
def test_every_key_of_any_document_has_a_line(table, has_long_strings):
    text = tomli_w.dumps(table, multiline_strings=has_long_strings)
    # Only the tables inside an array of tables are found by their header, without the index.
    expected = {path for path in paths_in(tomli.loads(text)) if "[[" not in text or len(path) == 1}
    assert expected <= key_lines(text).keys()
