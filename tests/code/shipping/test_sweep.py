"""Every fault at every write of a release of code. The endpoint then runs wholly the old code or wholly the new."""

import pytest

from runpod_iac._code.carrier import launch_in
from tests.apply.faults import FAULTS
from tests.apply.rig import KILLED, Rig, assert_all_tracked, assert_truthful
from tests.code.shipping.helpers import LARGE_ENDPOINT, Gateway, kept, running, without_uv, write_code
from tests.support.world import refuse

# Refusing the template's write makes a run undo the release.
STACK = LARGE_ENDPOINT + '[template.last]\nimage = "last:1"\ndepends_on = ["endpoint.api"]\n'
# A run treats both signals alike, as the sweep of every kind shows.
SWEPT = [fault for fault in FAULTS if fault != "sigterm"]
RELEASES = {1: (1, "predict", "one"), 2: (2, "other", "two")}


class Release:
    """A stack that is about to go from one release to the next, or to get its first."""

    def __init__(self, rig, *, is_large, is_first):
        self.rig, self.gateway, self.is_large = rig, Gateway(rig), is_large
        without_uv(rig)
        rig.skip_wire_checks()
        write_code(rig, large=is_large)
        rig.write(STACK)
        if not is_first:
            rig.apply()
        self._start = rig.moment(), dict(self.gateway.files), kept(rig)
        write_code(rig, 2)
        for old, new in (("main:predict", "main:other"), ('"one"', '"two"'), ("last:1", "last:2")):
            rig.edit(old, new)

    def rewind(self):
        self.rig.rewind(self._start[0])
        self.gateway.files = dict(self._start[1])
        self.gateway.listen()

    def live(self):
        return [
            (running(raw, self.gateway.files), launch_in(raw["env"]).entry.partition(":")[2], raw["env"]["MODE"])
            for raw in self.rig.all("endpoint")
        ]

    def apply(self, *, is_undone):
        rig, before, released = self.rig, self.rig.objects(), self.live()
        if is_undone:
            rig.on("POST|PATCH", "/v2/templates.*", refuse(400), times=None)
        result = rig.run("apply", "--yes", "--json")
        writes = len(rig.writes)
        assert_truthful(rig, result, before)
        assert self.live() in {0: [[RELEASES[2]]], 3: [released]}.get(result.code, [released, [RELEASES[2]]])
        named = {f"/{each['volume']}/{each['key']}" for each in rig.state_or_blank().get("uploads", [])}
        assert self.gateway.files.keys() <= named
        return result, writes

    def assert_next_apply_finishes(self):
        rig = self.rig
        rig.heal()
        self.gateway.listen()
        rig.apply()
        assert self.live() == [RELEASES[2]]
        assert_all_tracked(rig)
        needed = sorted({digest for revision in rig.state()["history"] for digest in revision["bundles"]})
        assert kept(rig) == needed
        assert sorted(path[-71:-7] for path in self.gateway.files) == (needed if self.is_large else [])


@pytest.fixture
def rig(tmp_path):
    with Rig(tmp_path) as rig:
        yield rig


@pytest.mark.sampled(2)
@pytest.mark.parametrize("fault", SWEPT)
@pytest.mark.parametrize("journey", ["env", "volume", "new-volume"])
def test_a_fault_at_any_write_to_runpod(rig, journey, fault):
    release = Release(rig, is_large=journey != "env", is_first=journey == "new-volume")
    # This run makes every write of the release, and then every write of its undo.
    result, writes = release.apply(is_undone=True)
    assert result is not KILLED and writes >= 3
    for index in range(writes):
        release.rewind()
        rig.at_write(index, FAULTS[fault](rig))
        release.apply(is_undone=True)
        release.assert_next_apply_finishes()


@pytest.mark.sampled(3)
@pytest.mark.parametrize("fault", SWEPT)
@pytest.mark.parametrize("method", ["PUT", "DELETE"])
def test_a_fault_at_the_upload_or_at_its_undo(rig, method, fault):
    release = Release(rig, is_large=True, is_first=False)
    # An upload is sent again after an unclear answer, so those faults are also tried on every attempt.
    for times in (1, None) if fault.startswith(("5xx", "lost")) else (1,):
        release.rewind()
        release.gateway.fail(method, FAULTS[fault](rig), times)
        result, _ = release.apply(is_undone=method == "DELETE")
        assert method in {sent.method for sent in rig.requests}
        if result.code == 3 and method == "PUT":
            assert len(release.gateway.files) == 1
        release.assert_next_apply_finishes()
