"""Each of these would take minutes, or all the memory, if it were not refused or bounded."""

import pytest

from runpod_iac._stack import limits
from tests.stack.samples import ENDPOINT, POD, TEMPLATE


def lines(pattern, count):
    return "".join(pattern.replace("NEXT", str(index + 1)).replace("THIS", str(index)) + "\n" for index in range(count))


USE = POD + 'env.A = "${var.v0}"\n'
LARGE = 'env.A = "' + "x" * 1_000_000 + '"\n'
USERS = lines('[endpoint.eTHIS]\ntemplate = "t"\ngpu = "L40S"', 200)

RUNAWAYS = {
    "file": (lambda: "#" * limits.STACK_BYTES, "10,000,000 bytes"),
    "tables": (lambda: lines("[global_volume.vTHIS]", limits.RESOURCES + 1), "20,000 resources"),
    "count": (lambda: ENDPOINT + POD + "count = 20000", "20,000 resources"),
    "stages": (lambda: lines("[stage.sTHIS]", limits.STAGES + 1), "256 stages"),
    "lists": (lambda: "a = " + "[" * 100_000, "32 levels"),
    "dotted key": (lambda: "a" + ".a" * 100_000 + " = 1", "32 levels"),
    "number": (lambda: POD + "disk = 0x" + "f" * 5000, "too long"),
    "name": (lambda: POD + f'name = "{"--abcdef" * 100_000}x"', "255 characters"),
    "variable chain": (lambda: USE + "[vars]\nv40 = 1\n" + lines('vTHIS = "${var.vNEXT}"', 40), "limit of 32"),
    "nested variables": (
        lambda: USE + "[vars]\nv30 = 1\n" + lines("vTHIS = " + "[" * 29 + '"${var.vNEXT}"' + "]" * 29, 30),
        "limit of 32",
    ),
    "extends chain": (lambda: lines('[pod.pTHIS]\nextends = "pNEXT"', 40) + "[pod.p40]", "limit of 32"),
    "text bomb": (lambda: USE + '[vars]\nv30 = ""\n' + lines('vTHIS = "${var.vNEXT}${var.vNEXT}"', 30), "1,048,576"),
    "list bomb": (
        lambda: USE + "[vars]\nv30 = []\n" + lines("vTHIS = ['${var.vNEXT}', '${var.vNEXT}']", 30),
        "1,048,576",
    ),
    "large and counted": (lambda: POD + "count = 20000\n" + LARGE, "100,000,000 characters"),
    "wide and counted": (lambda: POD + "count = 20000\n" + lines("env.ATHIS = 1", 60), "1,000,000 fields"),
    "wide parent": (lambda: POD + lines("env.ATHIS = 1", 6000) + lines('[pod.pTHIS]\nextends = "a"', 200), "fields"),
    "large template": (lambda: TEMPLATE + LARGE + USERS, "100,000,000 characters"),
    "wide template": (lambda: TEMPLATE + lines("env.ATHIS = 1", 6000) + USERS, "1,000,000 fields"),
    "dependencies": (
        lambda: POD + 'count = 1100\n[pod.b]\nextends = "a"\ndepends_on = "pod.a"',
        "1,000,000 dependencies",
    ),
    "typos": (lambda: POD + lines('env.ATHIS = "${var.typoTHIS}"', 5000) + lines("[vars.nameTHIS]", 5000), "stopped"),
    "open references": (lambda: POD + 'env.A = "' + "${a." * 100_000 + '"', "never closed"),
    "JSON command": (lambda: POD + "command = '" + '{"cmd":' * 100_000 + "'\ndisk = 0", "`disk`"),
}


@pytest.mark.sampled(6)
@pytest.mark.parametrize("runaway", RUNAWAYS)
def test_a_runaway_stack_is_refused(problems, runaway):
    text, words = RUNAWAYS[runaway]
    found = problems(text())
    assert any(words in problem.message for problem in found), found[:3]
    assert len(found) <= limits.PROBLEMS + 1


def test_variables_may_nest_right_up_to_the_limit(loaded):
    depth = limits.REFERENCE_DEPTH - 1
    stack = loaded(USE + f"[vars]\nv{depth} = 1\n" + lines('vTHIS = "${var.vNEXT}"', depth))
    assert stack.resources["pod.a"].values["env.A"] == "1"


def test_a_long_value_or_loop_is_cut_short_in_a_message(problems):
    loop = lines('[global_volume.vTHIS]\ndepends_on = "global_volume.vNEXT"', 500).replace(".v500", ".v0")
    assert [len(str(problem)) < 1000 for problem in problems(loop + POD + f'disk = "{"x" * 100_000}"')] == [True, True]
