"""Any sequence of edits, console changes, faults and crashes keeps the sweep's invariants."""

from contextlib import ExitStack

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from tests.apply.faults import FAULTS
from tests.apply.rig import Rig, assert_all_tracked, assert_truthful
from tests.apply.stacks import PODS, endpoint, failing, pod, table, template, volume
from tests.support.world import COLLECTIONS

CHOICES = {
    "tag": ["1", "2", "3"],
    "env": [None, "a", "b"],
    "workers": [1, 3],
    "type": [None, "queue", "load-balancer"],
    "gpu": [None, "A40", "L4"],
    "delete_first": [False, True],
    "size": [None, 10],
    "token": ["token-"],
    "registry": ["hub", "other"],
    "doomed": [False, False, True],
}
EDITS = st.one_of(st.tuples(st.just(knob), st.sampled_from(values)) for knob, values in CHOICES.items())
FAULTS_AT_WRITES = st.dictionaries(st.integers(0, 5), st.sampled_from(list(FAULTS)), max_size=3).filter(
    # A second Ctrl-C leaves threads running, which only a real process can end.
    lambda faults: list(faults.values()).count("sigint") < 2
)
CONSOLE_CHANGES = [None, {"image": "by/hand:1"}, {"env": {"THEIRS": "1"}}, {"value": "set-by-hand"}]
OPTIONS = ("--yes", "--json", "--allow-delete", "*")


class Deployments(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.exit = ExitStack()
        self.rig = self.exit.enter_context(Rig(worker_quota=None, volume_min_age=0))
        self.rig.skip_wire_checks()
        self.rig.console(
            "POST", PODS, {"name": "theirs", "image": "theirs:1", "disk": 20, "gpu": {"id": "NVIDIA L4", "count": 1}}
        )
        self.rig.clock.sleep(60)
        self.strangers = self.rig.objects()
        self.knobs = {}

    def teardown(self):
        with self.exit:
            if self.knobs:
                self.converge()

    def ours(self):
        return {id: raw for id, raw in self.rig.objects().items() if id not in self.strangers}

    def write_stack(self):
        knobs, rig = self.knobs, self.rig
        rig.env(TOKEN=knobs["token"])
        env = {"env__MODE": knobs["env"]} if knobs["env"] else {}
        text = table("secret.token", value="${env.TOKEN}", description=knobs["tag"])
        text += table("registry.hub", name=knobs["registry"], username="acme", password="${env.TOKEN}")
        text += template(serverless=True, image=f"acme/api:{knobs['tag']}", registry="hub", **env)
        text += volume(size=knobs["size"]) if knobs["size"] else ""
        if knobs["type"]:
            volumes = ["data"] if knobs["size"] else []
            fields = {"type": knobs["type"], "workers__max": knobs["workers"], "volumes": volumes}
            text += endpoint(template="base", **fields).replace('image = "acme/api:1"\n', "")
        if knobs["gpu"]:
            text += pod(gpu=knobs["gpu"], image=f"acme/box:{knobs['tag']}", delete_first=knobs["delete_first"], **env)
        last = ["template.base", "secret.token", *(["pod.box"] if knobs["gpu"] else [])]
        rig.write(text + (failing(*last) if knobs["doomed"] else ""))

    @initialize(knobs=st.fixed_dictionaries({knob: st.sampled_from(values[::-1]) for knob, values in CHOICES.items()}))
    def begin(self, knobs):
        self.knobs = knobs
        self.write_stack()

    @rule(
        command=st.sampled_from([["apply"], ["apply"], ["apply"], ["apply", "--no-rollback"], ["destroy"]]),
        edits=st.lists(EDITS, max_size=4),
        faults=FAULTS_AT_WRITES,
    )
    def edit_and_run(self, command, edits, faults):
        rig, before = self.rig, self.rig.objects()
        # A secret may not go back to an earlier value, so every edit of the token gives it a new one.
        self.knobs |= {knob: self.knobs[knob] + "x" if knob == "token" else value for knob, value in edits}
        self.write_stack()
        for index, name in faults.items():
            rig.at_write(index, FAULTS[name](rig))
        assert_truthful(rig, rig.run(*command, *OPTIONS, "--parallelism", 1), before)
        rig.clock.sleep(5)

    @precondition(lambda self: self.ours())
    @rule(which=st.integers(0, 9), body=st.sampled_from(CONSOLE_CHANGES))
    def change_in_the_console(self, which, body):
        id, raw = list(self.ours().items())[which % len(self.ours())]
        # The console may refuse, as for something that is in use.
        self.rig.sandbox.call("PATCH" if body else "DELETE", f"/v2/{COLLECTIONS[raw['kind']]}/{id}", body)
        self.rig.clock.sleep(5)

    @rule()
    def converge(self):
        rig, knobs = self.rig, self.knobs
        knobs["doomed"] = False
        self.write_stack()
        rig.ok("apply", *OPTIONS)
        for left in rig.ok("plan", "--json").json()["left_alone"]:
            assert left["address"] in ("pod.box", "secret.token")
            rig.ok("apply", *OPTIONS, "--target", left["address"])
        rig.ok("plan", "--detailed-exitcode")
        assert_all_tracked(rig, self.strangers)
        optional = {"endpoint": knobs["type"], "pod": knobs["gpu"], "volume": knobs["size"]}
        kinds = ["secret", "registry", "template", *(kind for kind, wanted in optional.items() if wanted)]
        assert sorted(raw["kind"] for raw in self.ours().values()) == sorted(kinds)
        live = {raw["kind"]: raw for raw in self.ours().values()}
        assert live["secret"]["value"] == live["registry"]["password"] == knobs["token"]
        assert (live["secret"]["description"], live["registry"]["name"]) == (knobs["tag"], knobs["registry"])
        for kind in live.keys() & {"template", "endpoint", "pod"}:
            assert live[kind]["image"].endswith(f":{knobs['tag']}") and live[kind]["image"].startswith("acme/")
            assert live[kind]["env"].get("MODE") == knobs["env"]
            assert live[kind]["registry"] == (None if kind == "pod" else live["registry"]["id"])
        if knobs["type"]:
            assert live["endpoint"]["workers"]["max"] == knobs["workers"]
            assert live["endpoint"]["networkVolumes"] == ([live["volume"]["id"]] if knobs["size"] else [])

    @invariant()
    def strangers_are_untouched(self):
        assert self.strangers.items() <= self.rig.objects().items()


TestDeployments = pytest.mark.slow(Deployments.TestCase)
TestDeployments.settings = settings(max_examples=20, stateful_step_count=10)
