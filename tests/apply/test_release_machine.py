"""Any sequence of edits, variables, rotations, console changes and rollbacks does only what was asked.

The three invariants are judged on the raw account, before and after each command:

1. No pod restarts unless its own settings were edited or it was named.
2. No field takes an earlier value unless the file, a flag or a rollback asked for that.
3. A rollback changes nothing that the two revisions have in common.
"""

from collections import defaultdict
from contextlib import ExitStack

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from tests.apply.rig import Rig
from tests.apply.stacks import endpoint, pod, table

VALUES = st.sampled_from(["1", "2", "3"])
VARIABLES = ("tag", "mode")
TOKENS = st.sampled_from(["MARKER-one", "MARKER-two", "MARKER-three"])
IN_THE_CONSOLE = [
    ("pod.box", {"ports": ["8888/http"]}),
    ("pod.box", {"locked": True}),
    ("pod.box", {"locked": False}),
    ("pod.box", {"image": "by/hand:1"}),
    ("endpoint.api", {"workers": {"max": 4}}),
]


class Releases(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.exit = ExitStack()
        self.rig = self.exit.enter_context(Rig(worker_quota=None))
        self.rig.skip_wire_checks()
        self.file = {"tag": "1", "mode": "1", "box": "1", "customer": False}
        self.revisions = []
        """What each revision asked for."""
        self.earlier = defaultdict(set)
        self.by_flag = set()
        """The variables whose deployed value came from a flag, and whose default has not been edited since."""

    def teardown(self):
        self.exit.close()

    def write_stack(self):
        file = self.file
        self.rig.write(
            table("stack", name="app", remember=self.remember)
            + table("vars", tag=file["tag"], mode=file["mode"])
            + table("secret.token", value="${env.TOKEN}")
            + endpoint(image="acme/api:${var.tag}", env__MODE="${var.mode}", env__TOKEN="${secret.token.ref}")
            + pod(env__STEP=file["box"], env__TOKEN="${secret.token.ref}")
            + (endpoint("customer") if file["customer"] else "")
        )

    def account(self):
        rig = self.rig
        api, box = rig.live("endpoint.api"), rig.one("pod")
        (secret,) = (raw for raw in rig.objects().values() if raw["kind"] == "secret")
        return {
            "tag": api["image"].rpartition(":")[2],
            "mode": api["env"]["MODE"],
            "token": secret["value"],
            "box": box["env"]["STEP"],
            "customers": [each["id"] for each in rig.all("endpoint") if each["id"] != api["id"]],
            "workers": api["workers"],
            "api": api["id"],
            "start": (box["id"], box["startedAt"], box["status"]),
            "console": (box["ports"], box["locked"], box["image"]),
        }

    def run(self, *arguments):
        """The account before and after. A command may refuse, and must then have written nothing."""
        self.rig.clock.sleep(5)
        before, result = self.account(), self.rig.run(*arguments, "--yes")
        assert result.code == 0 or (result.code, self.rig.writes) == (1, []), result.text
        return before, self.record(), result.code == 0

    def record(self):
        after = self.account()
        for name in (*VARIABLES, "token"):
            self.earlier[name].add(after[name])
        self.revisions += [after] * (len(self.rig.state()["history"]) - len(self.revisions))
        return after

    @initialize(remember=st.sampled_from([[], ["tag"]]), given=st.booleans())
    def begin(self, remember, given):
        self.remember, self.by_flag = remember, {"tag"} if given else set()
        self.rig.env(TOKEN="MARKER-one")
        self.write_stack()
        self.rig.ok("apply", "--yes", *(["--var", "tag=2"] if given else []))
        self.record()

    @rule(
        edits=st.fixed_dictionaries(
            {}, optional={"tag": VALUES, "mode": VALUES, "box": VALUES, "customer": st.booleans()}
        ),
        flags=st.dictionaries(st.sampled_from(VARIABLES), VALUES),
        token=st.none() | TOKENS,
        named=st.sampled_from([None, None, None, "pod.box", "secret.token"]),
    )
    def edit_and_apply(self, edits, flags, token, named):
        self.by_flag -= {name for name, value in edits.items() if value != self.file[name]}
        self.file |= edits
        self.write_stack()
        self.rig.env(TOKEN=token or self.account()["token"])
        earlier = {name: set(values) for name, values in self.earlier.items()}
        options = [*(f"--var={name}={value}" for name, value in flags.items()), *(["--target", named] * bool(named))]
        before, after, is_done = self.run("apply", *options)

        if after["start"] != before["start"]:
            assert self.file["box"] != before["box"] or named == "pod.box"
        for name in VARIABLES:
            if after[name] != before[name] and after[name] in earlier[name] and flags.get(name) != after[name]:
                assert after[name] == self.file[name] and name not in self.by_flag
        if after["token"] != before["token"] and after["token"] in earlier["token"]:
            assert named == "secret.token"
        if is_done and not named:
            assert all(after[name] == value for name, value in flags.items())
            self.by_flag = {name for name in self.by_flag | flags.keys() if after[name] != self.file[name]}

    @rule(change=st.sampled_from(IN_THE_CONSOLE))
    def change_in_the_console(self, change):
        address, body = change
        collection = "pods" if address == "pod.box" else "serverless"
        # The console may refuse, as for a locked pod.
        self.rig.sandbox.call("PATCH", f"/v2/{collection}/{self.rig.live(address)['id']}", body)

    @precondition(lambda self: len(self.revisions) > 1)
    @rule(back=st.integers(1, 5), token=TOKENS)
    def roll_back(self, back, token):
        number = max(len(self.revisions) - back, 1)
        target, last = self.revisions[number - 1], self.revisions[-1]
        self.rig.env(TOKEN=token)
        before, after, is_done = self.run("rollback", number)

        for name in (*VARIABLES, "token", "box"):
            if target[name] == last[name]:
                assert after[name] == before[name], name
            elif is_done and name != "token":
                assert after[name] == target[name], name
        assert all(after[name] == before[name] for name in ("workers", "api", "console"))
        assert set(before["customers"]) <= set(after["customers"])
        assert after["start"] == before["start"] or target["box"] != last["box"]
        self.by_flag -= {name for name in VARIABLES if after[name] != before[name]}


TestReleases = pytest.mark.slow(Releases.TestCase)
TestReleases.settings = settings(max_examples=25, stateful_step_count=12)
