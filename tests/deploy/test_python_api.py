import re
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import runpod_iac as rp
from tests.support.every_kind import API
from tests.support.world import refuse

PAGE = Path(__file__).parents[2] / "docs" / "python.md"


def test_the_exports_are_these_and_all_documented():
    assert sorted(rp.__all__) == [
        *("ApplyError", "Event", "Job", "LockedError", "Outcome", "Plan", "Problem", "RpctlError", "Stack"),
        *("StackError", "StateError", "__version__", "apply", "invoke", "job", "load", "map", "plan", "spawn"),
    ]
    assert all(getattr(rp, name) and f"`{name}" in PAGE.read_text() for name in rp.__all__)
    assert not hasattr(rp, "nothing")
    assert (Path(rp.__file__).parent / "py.typed").exists()


def test_importing_the_package_loads_neither_the_client_nor_the_command_line():
    script = """
import sys, runpod_iac
assert not {"httpx", "typer"} & sys.modules.keys()
from runpod_iac import apply, plan
assert callable(plan) and callable(apply) and "typer" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_example_on_the_page(world, capsys):
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", PAGE.read_text(), re.DOTALL))
    world.write(blocks["toml"])
    exec(blocks["python"], {})
    assert capsys.readouterr().out == blocks["text"]
    assert world.requests == []


def test_load_plan_apply_and_destroy_print_nothing(world, capsys):
    world.write(API + '[output]\nid = "${endpoint.api.id}"\n[stage.prod]\n')
    stack = rp.load(world.folder, stage="prod", vars={"tag": 2})
    assert (stack.name, stack.stage, stack.addresses) == ("app", "prod", ["endpoint.api"])
    plan = rp.plan(stack)
    shown = world.ok("plan", "--json", "--stage", "prod", "--var", "tag=2").json()
    assert (plan.changes, plan.notes, plan.cost) == (shown["changes"], shown["notes"], shown["cost"])

    events = []
    outcome = rp.apply(plan, on_event=events.append)
    id = world.one("endpoint")["id"]
    assert (outcome.status, outcome.outputs) == ("applied", {"id": id})
    assert [(e.type, e.address, e.action, e.id) for e in events][-1] == ("done", "endpoint.api", "create", id)
    assert rp.apply(rp.plan(stack)).status == "unchanged"
    rp.apply(rp.plan(stack, destroy=True))
    assert world.all("endpoint") == []
    assert capsys.readouterr() == ("", "")


def test_variables_may_be_lists_tables_and_booleans(world):
    world.write("""
        [vars]
        gpu = ["L4"]
        env = {}
        fast = false

        [endpoint.api]
        image = "a"
        gpu = "${var.gpu}"
        env = "${var.env}"
        flashboot = "${var.fast}"
    """)
    rp.apply(rp.plan(rp.load(vars={"gpu": ("ADA_24",), "env": {"A.B": 'x"y'}, "fast": True})))
    live = world.one("endpoint")
    assert (live["gpu"]["pools"], live["env"]["A.B"], live["flashboot"]) == (["ADA_24"], 'x"y', "FLASHBOOT")
    with pytest.raises(rp.StackError, match="`fast`"):
        rp.load(vars={"fast": None})


def test_a_stack_error_lists_located_problems(world):
    world.write('[endpoint.api]\nimgae = "a"\ngpu = "L4"\n')
    with pytest.raises(rp.StackError) as raised:
        rp.load()
    assert ("stack.toml", 2, "endpoint.api") in [(p.file, p.line, p.address) for p in raised.value.problems]


def test_a_failed_apply_raises_with_its_outcome(world):
    world.write(API)
    world.on("POST", "/v2/serverless", refuse(400, "not today"), times=None)
    with pytest.raises(rp.ApplyError, match=r"endpoint\.api: .*not today") as raised:
        rp.apply(rp.plan(rp.load()))
    assert (raised.value.outcome.status, raised.value.outcome.exit_code) == ("rolled-back", 3)


def test_a_stale_plan_is_refused(world):
    world.deploy(API)
    plan = rp.plan(rp.load(vars={"tag": "v2"}), target="endpoint.api")
    world.edit_live("endpoint.api", image="hotfix")
    with pytest.raises(rp.StackError, match="image has changed"):
        rp.apply(plan)
    world.apply()
    with pytest.raises(rp.StateError, match="changed since the plan"):
        rp.apply(plan)


def test_a_fault_in_the_callback_waits_for_the_apply(world):
    world.write(API)
    with pytest.raises(ZeroDivisionError):
        rp.apply(rp.plan(rp.load()), on_event=lambda event: 1 / 0)
    assert world.changes() == {}


def test_it_works_off_the_main_thread_and_holds_the_lock(world):
    world.write(API)
    plan, errors = rp.plan(rp.load()), []

    def meanwhile(event):
        with pytest.raises(rp.LockedError) as raised:
            rp.apply(plan)
        errors.append(raised.value)

    thread = threading.Thread(target=lambda: rp.apply(plan, on_event=meanwhile))
    thread.start()
    thread.join()
    assert errors and world.one("endpoint")


def test_a_stack_keeps_the_state_that_it_was_loaded_with(world, tmp_path_factory):
    world.write(API)
    stack = rp.load()
    world.patch.chdir(tmp_path_factory.mktemp("elsewhere"))
    world.env(RPCTL_STATE="nowhere")
    rp.apply(rp.plan(stack))
    assert world.state_path().exists()
