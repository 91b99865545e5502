"""A world that can be killed and rewound, and that holds each run to what the account really shows."""

import copy
import json
import re
import shutil
from collections import Counter

from runpod_iac._apply.run import Run
from runpod_iac._kinds import KINDS
from runpod_iac._state import person
from tests.apply.faults import Killed
from tests.support.world import COLLECTIONS, Result, World

KILLED = Result(-9, "", "")
_WRITE_ONLY = ("value", "username", "password")
_MOVES_BY_ITSELF = {"version", "runtime", "valueLastUpdatedAt", "updatedAt", "actions", "pods", "network", "primary"}
_OF_ONE_OBJECT = {"createdAt", "startedAt", "requestUrls", "ssh", "globalNetworking", "createdByUserId"}


def _without(keys, raw):
    return {key: value for key, value in raw.items() if key not in keys}


class Rig(World):
    def __init__(self, folder=None, **settings):
        super().__init__(folder, **settings)
        self.running = None
        self._write_only = {}
        self._faults = {}
        self._write_count = 0
        self._at_death = None

    def __enter__(self):
        real = Run.__init__

        def remembered(run, *arguments):
            real(run, *arguments)
            self.running = run

        self.patch.setattr(Run, "__init__", remembered)
        # Who runs a command does not bear on what is tested here, and asking git takes a tenth of a run's time.
        self.patch.setattr(person, "ask_git", lambda *arguments: None)
        return super().__enter__()

    # Faults

    def at_write(self, index, handler):
        """Let `handler` answer the next command's write of this number, counted from 0."""
        self._faults[index] = handler

    def handle_request(self, request):
        handler = None
        with self._lock:
            if self._at_death is not None:
                raise Killed
            if request.method != "GET" and request.url.path.startswith("/v2/"):
                handler = self._faults.pop(self._write_count, None)
                self._write_count += 1
        try:
            return handler(request, lambda: self._forward(request)) if handler else self._forward(request)
        except Killed:
            with self._lock:
                self._at_death = self._files() if self._at_death is None else self._at_death
            raise

    def _forward(self, request):
        response = super().handle_request(request)
        if response.is_success and request.content and re.search("/secrets|/registries", request.url.path):
            sent, id = json.loads(request.content), response.json()["id"]
            self._write_only[id] = self._write_only.get(id, {}) | {key: sent[key] for key in _WRITE_ONLY if key in sent}
        return response

    def run(self, *arguments):
        self._write_count = 0
        try:
            return super().run(*arguments)
        except Killed:
            self._put_files(self._at_death)
            return KILLED
        finally:
            self._at_death, self._faults = None, {}

    def skip_wire_checks(self):
        self._checked.handle_request = self.sandbox.handle_request

    # Rewinding

    def _files(self):
        paths = (self.folder / ".rpctl").rglob("*")
        return {path: path.read_bytes() for path in paths if path.suffix in (".json", ".bundle")}

    def _put_files(self, files):
        shutil.rmtree(self.folder / ".rpctl", ignore_errors=True)
        for path, content in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)

    def moment(self):
        return copy.deepcopy(self.sandbox._account), dict(self._write_only), self._files()

    def rewind(self, moment):
        self.sandbox._account, self._write_only = copy.deepcopy(moment[0]), dict(moment[1])
        self._put_files(moment[2])
        self.heal()

    # The account, past the product

    def objects(self):
        """By id. An SSH key's id is its text."""
        found = {key: {"kind": "ssh_key"} for key in self.console("GET", "/v2/account/ssh-keys")["keys"]}
        for kind in COLLECTIONS:
            for raw in self.all(kind):
                found[raw["id"]] = _without(_MOVES_BY_ITSELF, raw) | self._write_only.get(raw["id"], {})
                found[raw["id"]] |= {"kind": kind, "name": re.sub(r"--[0-9a-f]{6}$", "", raw["name"])}
        return found

    def state_or_blank(self):
        return self.state() if self.state_path().exists() else {"resources": {}}

    def tracked(self):
        state = self.state_or_blank()
        records = [*state["resources"].values(), *(entry["record"] for entry in state.get("retired", []))]
        return {record["id"] for record in records}

    def unfinished(self):
        return [intent for intent in self.state_or_blank().get("pending", []) if intent["action"] != "watch"]


def shape(objects):
    """The objects with names in place of ids, so that two accounts can be compared."""
    shapes = Counter()
    for id, raw in objects.items():
        text = json.dumps(_without(_OF_ONE_OBJECT, raw) | {"id": id}, sort_keys=True)
        text = re.sub(r'("RUNPOD_API_KEY"|"PUBLIC_KEY"): "[^"]*"', r"\1", text)
        # After a kill it is not known whether a secret was written, so it is written again and its users are rolled.
        text = re.sub(r'"RPCTL_RESTARTED_AT": "[^"]*", ', "", text)
        for other, named in objects.items():
            text = text.replace(other, f"{named['kind']}:{named['name']}") if "name" in named else text
        shapes[text] += 1
    return shapes


def differing(before, after):
    return {id for id in before.keys() | after.keys() if before.get(id) != after.get(id)}


def _state_id(id):
    return KINDS["ssh_key"].name_of({"public_key": id}) if " " in id else id


def assert_truthful(rig, result, before):
    """What the exit code and the list of leftovers say of the account is so, and nothing new is untracked."""
    now, tracked = rig.objects(), rig.tracked()
    announced = Counter(intent["address"].partition(".")[0] for intent in rig.unfinished())
    unrecorded = Counter(now[id]["kind"] for id in now.keys() - before.keys() if _state_id(id) not in tracked)
    assert unrecorded <= announced
    if result is KILLED:
        return
    outcome, changed = result.events()[-1], set(map(_state_id, differing(before, now)))
    left = outcome["leftovers"]
    assert result.code == outcome["exit_code"]
    assert ("Changes rolled back." in result.err) == (result.code == 3)
    assert bool(left) == (result.code in (4, 5)), result.err
    assert all(each["address"] in result.err and (each["id"] or "") in result.err for each in left)
    if result.code in (3, 4):
        assert changed <= {each["id"] for each in left}, result.err
        assert {each["id"] for each in left if "may have been" not in each["message"]} <= changed, result.err
    else:
        assert result.code in (0, 5), result.err
        assert {each["id"] for each in left} <= set(map(_state_id, now)) & tracked
    if result.code != 4:
        assert rig.unfinished() == []


def assert_all_tracked(rig, strangers=()):
    assert rig.tracked() == set(map(_state_id, rig.objects().keys() - set(strangers)))
    assert rig.unfinished() == []
    assert not rig.state_or_blank().get("retired")


def without_leftovers(objects, result):
    left = {each["id"] for each in result.events()[-1]["leftovers"]}
    return {id: raw for id, raw in objects.items() if _state_id(id) not in left}
