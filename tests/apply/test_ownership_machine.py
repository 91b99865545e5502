"""Whatever two stages, a second stack, a clone that lags and a person at the console do, rpctl deletes only what it
may, reverts nothing that another of them deployed, and keeps the ids it can.

The verdicts come from `ownership_model` and the raw account. The state file is read only to learn which id is at which
address, and whether a run made a revision.
"""

import itertools
import json
import re
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import event, note, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from runpod_iac._deploy.recording import provenance
from runpod_iac._git import ask_git
from tests.apply.faults import FAULTS
from tests.apply.ownership_model import USED, USERS, Deployed, Revision, Stage, Table, console_body, remaining_users
from tests.apply.rig import KILLED, Rig
from tests.apply.stacks import failing
from tests.support.git import git
from tests.support.world import COLLECTIONS


class Command(NamedTuple):
    verb: str
    number: int = 0
    """For a rollback, which of the revisions."""
    allow_delete: bool = False
    is_doomed: bool = False
    """Its last step is refused."""
    keeps_failure: bool = False
    fault: tuple | None = None


def rarely(one_in):
    return st.sampled_from([False] * (one_in - 1) + [True])


PICK = st.sampled_from(range(12))
STAGE = st.sampled_from(["default", "default", "default", "prod", "next"])
KIND = st.sampled_from([*USERS, *USED])
PROTECT = st.sampled_from([None, False, True])
FAULT = st.sampled_from([None] * 18 + [*itertools.product([0, 1, 2], ["refusal", "kill-before", "kill-after"])])
VERB = st.sampled_from(["apply"] * 6 + ["rollback"] * 3 + ["destroy"])
COMMAND = st.builds(Command, VERB, PICK, rarely(4), rarely(4), rarely(3), FAULT)
THEN = st.lists(COMMAND, max_size=2)


def pick(choices, which):
    choices = list(choices)
    return choices[which % len(choices)] if choices else None


class Ownership(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.exit = ExitStack()
        self.rig = self.exit.enter_context(Rig(worker_quota=None, volume_min_age=0, pod_start=0))
        self.rig.skip_wire_checks()
        self.rig.env(TOKEN="token-one")
        self.stages = {
            "default": Stage("default"),
            "prod": Stage("prod"),
            "next": Stage("default", "next", "next.toml"),
        }
        self.has_git = False
        self.numbers = itertools.count()

    def teardown(self):
        self.exit.close()

    # Looking

    def state(self, stage):
        path = self.rig.folder / ".rpctl" / f"{Path(stage.file).stem}.{stage.name}.state.json"
        return json.loads(path.read_text()) if path.exists() else {"resources": {}}

    def ids_at(self, stage):
        return {address: record["id"] for address, record in self.state(stage)["resources"].items()}

    def retired(self, stage):
        return {entry["record"]["id"] for entry in self.state(stage).get("retired", [])}

    def new_revision(self, stage):
        return next(
            (r["number"] for r in self.state(stage).get("history", []) if r["number"] not in stage.revisions), 0
        )

    def others(self, stage):
        return [each for each in self.stages.values() if each is not stage]

    def held_elsewhere(self, stage):
        return {id for each in self.others(stage) for id in each.held}

    def free_key(self, stage, kind):
        """Keys are few, so that one address comes to stand for several objects over time."""
        taken = {key for each in stage.tables if each.kind == kind for key in (each.key, each.renamed_from)}
        return next(key for key in map("k{}".format, itertools.count()) if key not in taken)

    # Running and judging

    def write(self, stage, is_doomed=False):
        """Each stage is deployed from its own version of the file, as from a branch."""
        text = "".join(each.toml(stage.declared) for each in stage.tables)
        text += failing(*(each.address for each in stage.declared)) * is_doomed
        # A name that is written under a stage is used as it is, with no stage added to it.
        text = "[stage.prod]\n" + re.sub(r"(?m)^\[", f"[stage.{stage.name}.", text)
        self.rig.write(f'{text}\n[stack]\nname = "{stage.stack}"\n', stage.file)
        if self.has_git:
            git(self.rig.folder, "commit", "--all", "--allow-empty", "--message", "Edit the stack")
            stage.commits.append(git(self.rig.folder, "rev-parse", "HEAD").decode().strip())

    def rpctl(self, stage, *arguments, is_doomed=False):
        self.write(stage, is_doomed)
        arguments = (*arguments, "--stage", stage.name, "-f", stage.file)
        result = self.rig.run(*arguments)
        self.rig.clock.sleep(60)
        note(f"$ rpctl {' '.join(map(str, arguments))}  # {result.code}\n{result.text}")
        event(f"{arguments[0]} exits {result.code}")
        return result

    def run(self, stage, commands):
        for command in commands:
            self.deploy(stage, command)

    def deploy(self, stage, command, adoptable=()):
        rig, arguments, revision = self.rig, [command.verb], None
        if command.verb == "rollback":
            if not (number := pick(reversed(stage.revisions), command.number + 1)):
                return None
            arguments, revision = ["rollback", number], stage.revisions[number]
        arguments += ["--yes", "--parallelism", 1, *["--allow-delete", "*"] * command.allow_delete]
        arguments += ["--no-rollback"] * (command.keeps_failure and command.verb == "apply") + ["--adopt"] * bool(
            adoptable
        )
        before, ids_at, was_unfinished = rig.objects(), self.ids_at(stage), self.state(stage).get("pending")
        today = {id: each for id, each in stage.tables_by_id(ids_at).items() if id in before}
        stage.unclaimed -= {*today, *(revision.objects if revision else ())}
        if was_unfinished:
            # An address may be about to stand for an object that the state file does not show yet.
            today = {id: each for id, each in today.items() if each.protect is False}
        if command.fault:
            rig.at_write(command.fault[0], FAULTS[command.fault[1]](rig))
        result = self.rpctl(stage, *arguments, is_doomed=command.is_doomed and command.verb == "apply")
        after = rig.objects()
        if result.code == 1:
            assert rig.writes == []
            return result.code

        # A rollback takes back what its revision managed, as it is told to.
        takes = {*adoptable, *(revision.held if revision else ())} - self.held_elsewhere(stage)
        may_delete = stage.held | (takes if adoptable else set())
        protected = {id for id in before if stage.is_protected(id, today.get(id), revision)}
        for id in before.keys() - after.keys():
            assert id in may_delete, f"{id} is not this stage's"
            assert id not in stage.borrowed | (revision.borrowed if revision else set()), f"{id} is borrowed"
            assert id in stage.created or not revision, f"a rollback deleted {id}, which this stage did not create"
            if not command.allow_delete:
                assert id not in protected, f"{id} is protected"
                assert id not in stage.unclaimed or command.verb == "destroy", f"{id} was only just handed over"
                updated = {sent.path.rpartition("/")[2] for sent in rig.writes}
                assert remaining_users(before[id], before, after, updated) == [], f"{id} is in use"
        for id in before.keys() - stage.held - takes:
            assert not any(id in sent.path for sent in rig.writes), f"{id} is not this stage's, and was written to"
        if result.code == 0 and revision:
            self.assert_went_back(stage, revision, before, after)
        elif result.code == 0 and command.verb == "apply" and not was_unfinished:
            ids_now = self.ids_at(stage)
            for id, each in today.items():
                assert ids_now[each.address] == id or not each.fits(before[id]), f"{id} was replaced for nothing"
                if ids_now[each.address] not in before:
                    stage.replaced[ids_now[each.address]] = id

        self.learn_holdings(stage, before, after, takes, revision, result)
        self.learn_protection(stage, command, protected, revision, result)
        if number := self.new_revision(stage):
            self.learn_revision(stage, number, revision, ids_at, after)
        return result.code

    def assert_went_back(self, stage, revision, before, after):
        ids_at, elsewhere = self.ids_at(stage), self.held_elsewhere(stage)
        for id, then in revision.objects.items():
            assert id in after or id not in before, f"the rollback deleted {id}, which its revision holds"
            # An address that was given to somebody's own object since stays with that object.
            if id in before and id not in elsewhere and ids_at.get(then.address) in {id, None, *stage.created}:
                assert id in ids_at.values(), f"the rollback did not go back to {id}"
                assert after[id].get("image") == then.image

    def learn_holdings(self, stage, before, after, takes, revision, result):
        new, in_state = after.keys() - before.keys(), {*self.ids_at(stage).values(), *self.retired(stage)}
        stage.created |= new
        stage.held = (stage.held | new | (takes & in_state)) & after.keys()
        assert in_state & after.keys() <= stage.held, "the state holds what it was never given"
        if not self.state(stage).get("pending"):
            borrowed = stage.borrowed | (revision.borrowed if revision else set())
            assert stage.held - in_state <= borrowed, "an object dropped out of the state"
        let_go = (stage.borrowed | (revision.borrowed if revision else set())) - in_state
        stage.held -= let_go if result is not KILLED or let_go & before.keys() else set()

    def learn_protection(self, stage, command, protected, revision, result):
        # A delete that was allowed and did not go through needs no second permission.
        stage.protected -= {id for id in self.retired(stage) if command.allow_delete or id not in protected}
        if command.verb == "apply" and (result.code == 0 or self.new_revision(stage)):
            for id, each in stage.tables_by_id(self.ids_at(stage)).items():
                stage.protected = stage.protected - {id} | ({id} if each.protects else set())
        elif command.verb == "apply" and result.code != 3:
            # What a run that did not commit has recorded is not known, so only what both agree on counts.
            stage.protected -= {id for id, each in stage.tables_by_id(self.ids_at(stage)).items() if not each.protects}
        elif revision and result.code != 3:
            then = {each.address: each.protected for each in revision.objects.values()}
            for address, id in self.ids_at(stage).items():
                is_protected = revision.objects[id].protected if id in revision.objects else then.get(address)
                if id in revision.objects and is_protected and result.code == 0:
                    stage.protected.add(id)
                elif not is_protected or id not in revision.objects:
                    stage.protected.discard(id)

    def learn_revision(self, stage, number, went_back_to, ids_before, after):
        ids_at = self.ids_at(stage)
        wanted = set(stage.tables_by_id(ids_at))
        if went_back_to:
            addresses = {each.address for each in went_back_to.objects.values()}
            wanted = {
                *went_back_to.objects,
                *(id for at, id in ids_at.items() if at in addresses and id in stage.created),
            }
        objects = {
            id: Deployed(address, id in stage.protected, after[id].get("image"))
            for address, id in ids_at.items()
            if id in wanted and id in after
        }
        stage.revisions[number] = Revision(objects, (went_back_to or stage).borrowed, set(ids_at.values()))
        stage.moved_back = {at: id for at, id in ids_before.items() if went_back_to and at not in ids_at}

    # Editing the file

    def declare(self, stage, kind, name=None, **fields):
        links = [next((each for each in stage.declared if each.kind == used), None) for used in USED]
        name = name or f"ours{next(self.numbers)}"
        stage.tables.append(
            new := Table(kind, self.free_key(stage, kind), name, links=[*filter(None, links)], **fields)
        )
        return new

    @initialize(protections=st.lists(PROTECT, min_size=5, max_size=5), has_git=rarely(3), handed=st.none() | PICK)
    def begin(self, protections, has_git, handed):
        for stage in self.stages.values():
            self.write(stage)
        # Asking git doubles the time of a command, so most examples do without.
        if has_git:
            self.has_git = True
            self.rig.patch.setattr(provenance, "ask_git", ask_git)
            git(self.rig.folder, "init", "--template=", "--initial-branch=main")
            git(self.rig.folder, "add", "--all")
        stage = self.stages["default"]
        for kind, protect in zip([*USED, *USERS], protections, strict=True):
            self.declare(stage, kind, protect=protect)
        self.deploy(stage, Command("apply"))
        assert len(stage.held) == 5
        if handed is not None:
            self.hand_over("default", handed, handed // 3, handed % 3 == 0, handed % 4 == 0, [], [Command("apply")])

    @rule(name=STAGE, kind=KIND, protect=PROTECT, then=THEN)
    def add(self, name, kind, protect, then):
        self.declare(self.stages[name], kind, protect=protect)
        self.run(self.stages[name], then)

    @rule(name=STAGE, which=PICK, then=THEN)
    def remove(self, name, which, then):
        stage = self.stages[name]
        stage.tables = [each for each in stage.tables if each is not pick(stage.tables, which)]
        self.run(stage, then)

    @rule(name=STAGE, which=PICK, what=st.sampled_from(["tag", "variant", "enabled"]), protect=PROTECT, then=THEN)
    def change(self, name, which, what, protect, then):
        if each := pick(self.stages[name].tables, which):
            setattr(each, what, type(getattr(each, what))(not getattr(each, what)))
            each.protect = protect
        self.run(self.stages[name], then)

    @rule(name=STAGE, which=PICK, protect=PROTECT, verb=st.sampled_from(["destroy", "rollback"]), then=THEN)
    def set_protect_and_try_to_delete(self, name, which, protect, verb, then):
        if each := pick(self.stages[name].tables, which):
            each.protect = protect
        self.run(self.stages[name], [Command(verb, which), *then])

    @rule(name=STAGE, which=PICK, protect=PROTECT, protect_later=PROTECT, then=THEN)
    def replace_and_go_back(self, name, which, protect, protect_later, then):
        """The state, the file and the revision can then each say something else about the new object."""
        stage = self.stages[name]
        if each := pick(stage.tables, which):
            each.variant, each.protect = 1 - each.variant, protect
            self.deploy(stage, Command("apply", allow_delete=True))
            each.protect = protect_later
        self.run(stage, [Command("rollback"), *then])

    @rule(name=STAGE, which=PICK, by_state_mv=st.booleans(), then=THEN)
    def rename(self, name, which, by_state_mv, then):
        stage = self.stages[name]
        if each := pick(stage.tables, which):
            key = self.free_key(stage, each.kind)
            if not by_state_mv:
                each.key, each.renamed_from = key, each.key
            elif self.rpctl(stage, "state", "mv", each.address, f"{each.kind}.{key}").code == 0:
                stage.moved_back = {each.address: self.ids_at(stage)[f"{each.kind}.{key}"]}
                each.key, each.renamed_from = key, None
        self.run(stage, then)

    @rule(name=STAGE, which=PICK, then=THEN)
    def switch_to_or_from_existing(self, name, which, then):
        stage = self.stages[name]
        if each := pick(stage.tables, which):
            each.existing = None if each.existing else self.ids_at(stage).get(each.address)
        self.run(stage, then)

    # Taking over and handing over

    @rule(name=STAGE, which=PICK, then=THEN)
    def borrow(self, name, which, then):
        if raw := pick(reversed(self.rig.objects().values()), which):
            self.declare(self.stages[name], raw["kind"], raw["name"], existing=raw["id"])
        self.run(self.stages[name], then)

    def not_held_by(self, stage, which):
        return pick((raw for id, raw in reversed(self.rig.objects().items()) if id not in stage.held), which)

    @rule(name=STAGE, kind=st.none() | KIND, which=PICK, command=COMMAND, then=THEN)
    def adopt(self, name, kind, which, command, then):
        stage = self.stages[name]
        if raw := self.make_by_hand(kind, which, USED) if kind else self.not_held_by(stage, which):
            self.declare(stage, raw["kind"], raw["name"])
            names = {(each.kind, each.full_name) for each in stage.declared if not each.existing}
            namesakes = {id for id, each in self.rig.objects().items() if (each["kind"], each["name"]) in names}
            self.deploy(stage, command._replace(verb="apply"), adoptable=namesakes)
        self.run(stage, then)

    @rule(name=STAGE, kind=st.none() | KIND, which=PICK, then=THEN)
    def import_one(self, name, kind, which, then):
        stage = self.stages[name]
        if raw := self.make_by_hand(kind, which, USED) if kind else self.not_held_by(stage, which):
            id, address, before = raw["id"], f"{raw['kind']}.{self.free_key(stage, raw['kind'])}", self.rig.objects()
            result = self.rpctl(stage, "import", address, id)
            assert (self.rig.writes, self.rig.objects().keys()) == ([], before.keys())
            if result.code == 0 and raw["kind"] in ("secret", "registry"):
                # Their values cannot be read, so an import only borrows them.
                self.declare(stage, raw["kind"], raw["name"], existing=id)
                self.learn_import(stage, address, None)
            elif result.code == 0:
                assert id not in self.held_elsewhere(stage)
                self.declare(stage, raw["kind"], raw["name"])
                self.learn_import(stage, address, raw)
        self.run(stage, then)

    def learn_import(self, stage, address, raw):
        last = pick(stage.revisions.values(), -1) or Revision({}, set(), set())
        objects = {id: each for id, each in last.objects.items() if each.address != address}
        if raw:
            id, is_protected = raw["id"], raw["kind"] == "volume"
            stage.held.add(id)
            stage.created.discard(id)
            stage.protected = stage.protected - {id} | ({id} if is_protected else set())
            objects[id] = Deployed(address, is_protected, raw.get("image"))
        # An import also writes an `existing` table for whatever the object uses.
        text = (self.rig.folder / stage.file).read_text().rpartition("[stack]")[2]
        named = set(re.findall(r'existing = "(.*)"', text))
        borrowed = {id for id, each in self.rig.objects().items() if named & {id, each["name"]}}
        if number := self.new_revision(stage):
            objects = {id: each for id, each in objects.items() if id not in borrowed}
            stage.revisions[number] = Revision(
                objects, (last.borrowed | borrowed) - objects.keys(), last.held | stage.held
            )

    @rule(name=STAGE, which=PICK, to=PICK, keeps_table=rarely(3), is_early=rarely(3), then=THEN, then_there=THEN)
    def hand_over(self, name, which, to, keeps_table, is_early, then, then_there):
        stage, other = self.stages[name], pick(self.others(self.stages[name]), to)
        each = pick(stage.tables, which)
        id = self.ids_at(stage).get(each.address) if each else None
        taker = ["--to-stage", other.name, *(["--to-stack", other.stack] if other.stack != stage.stack else [])]
        if id and self.rpctl(stage, "state", "mv", each.address, *taker).code == 0:
            other.held.add(id)
            other.unclaimed.add(id)
            other.created.discard(id)
            other.protected = other.protected - {id} | (stage.protected & {id})
            stage.held.discard(id)
            if not is_early and not any(there.address == each.address for there in other.tables):
                other.tables.append(Table(each.kind, each.key, each.name, each.tag, each.variant, protect=each.protect))
            if not keeps_table:
                stage.tables.remove(each)
        self.run(stage, then)
        self.run(other, then_there)

    # A second clone

    @precondition(lambda self: self.has_git)
    @rule(name=STAGE, which=PICK, kind=st.sampled_from(USERS), commit=PICK)
    def apply_from_a_clone_that_lags(self, name, which, kind, commit):
        """Whatever that apply does is rewound, so the model need not learn it."""
        rig, stage = self.rig, self.stages[name]
        if not (commit := pick(reversed(stage.commits), commit)):
            return
        self.declare(stage, kind)
        if each := pick((each for each in stage.tables if each.kind in USERS), which):
            each.tag = next(self.numbers) + 2
        if self.deploy(stage, Command("apply", allow_delete=True)) != 0:
            return
        moment, before, deployed = rig.moment(), rig.objects(), stage.tables_by_id(self.ids_at(stage))
        with tempfile.TemporaryDirectory() as clone:
            git(clone, "init", "--template=")
            git(clone, "fetch", rig.folder, commit)
            git(clone, "checkout", commit)
            Path(clone, ".rpctl").symlink_to(rig.folder / ".rpctl")
            # The flag lifts protection, and must not also lift this refusal.
            result = rig.run(
                "apply", "--yes", "--allow-delete", "*", "--stage", stage.name, "-f", Path(clone, stage.file)
            )
        note(f"$ rpctl apply --stage {stage.name}  # from {commit} of {stage.file}: {result.code}\n{result.text}")
        event(f"a clone that lags is {'' if '--allow-older' in result.err else 'not '}refused for it")
        after = rig.objects()
        for id in {*deployed, *self.held_elsewhere(stage)} & before.keys():
            assert id in after, f"the clone that lags deleted {id}"
            assert after[id].get("image") == before[id].get("image"), f"the clone that lags reverted {id}"
        rig.rewind(moment)

    # The console

    def make_by_hand(self, kind, which, using):
        objects = self.rig.objects().values()
        used = {each: pick((raw for raw in objects if raw["kind"] == each), which) for each in using}
        body = console_body(kind, f"theirs{next(self.numbers)}", used)
        id = self.rig.console("POST", f"/v2/{COLLECTIONS[kind]}", body)["id"]
        self.rig.clock.sleep(60)
        return self.rig.objects()[id]

    @rule(name=STAGE, kind=KIND, which=PICK, using=st.sets(st.sampled_from(USED), min_size=1), then=THEN)
    def create_in_the_console(self, name, kind, which, using, then):
        self.make_by_hand(kind, which, sorted(using))
        self.run(self.stages[name], then)

    @rule(name=STAGE, which=PICK, then=THEN)
    def delete_in_the_console(self, name, which, then):
        if raw := pick((raw for raw in self.rig.objects().values() if raw["kind"] in USERS), which):
            self.rig.console("DELETE", f"/v2/{COLLECTIONS[raw['kind']]}/{raw['id']}")
            self.rig.clock.sleep(60)
        self.run(self.stages[name], then)


TestOwnership = pytest.mark.slow(Ownership.TestCase)
TestOwnership.settings = settings(max_examples=20, stateful_step_count=12)
