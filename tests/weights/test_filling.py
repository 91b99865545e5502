"""The program that fills and prunes a volume, with the real hub client."""

import hashlib
import os
import threading
from pathlib import Path

import pytest

from tests.support.hub import TOKEN
from tests.weights.stacks import FILES, MODEL, finished, pinned, volume_job

pytestmark = pytest.mark.slow


def cache(volume, weights):
    return volume / ".rpctl/weights/sets" / weights.id


def loaded(volume, weights):
    """The files that the hub's client finds for `main` when it is offline."""
    repo = cache(volume, weights) / f"models--{weights.repositories[0].repo.replace('/', '--')}"
    snapshot = repo / "snapshots" / (repo / "refs/main").read_text()
    return {str(path.relative_to(snapshot)): path.read_bytes() for path in snapshot.rglob("*") if not path.is_dir()}


def files_on(volume):
    return sorted(str(path.relative_to(volume)) for path in volume.rglob("*") if not path.is_dir())


def test_no_file_is_fetched_twice_and_each_release_sees_its_own(hub, volume):
    old, new = pinned(hub.first), pinned(hub.push(MODEL, {"config.json": "two"}), exclude=("onnx/",))
    copy = pinned(hub.push("acme/copy", {"same.safetensors": FILES["model.safetensors"]}), "acme/copy")
    finished(volume_job(volume, "prod", old))
    finished(volume_job(volume, "staging", new, copy))
    assert sorted(hub.downloads) == ["config.json", "config.json", "model.onnx", "model.safetensors"]
    assert not list(Path.home().rglob("*.safetensors")) and not os.listdir(volume / ".rpctl/weights/drafts")
    hub.is_down = True
    finished(volume_job(volume, "preview", old))
    moved = volume.rename(volume.with_name("elsewhere"))
    assert loaded(moved, old) == FILES | {"config.json": b'{"version": 1}'}
    assert loaded(moved, new) == {"config.json": b"two", "model.safetensors": FILES["model.safetensors"]}


def test_a_killed_fetch_is_not_whole_and_the_next_goes_on(hub, volume):
    weights, started, release = pinned(hub.first, exclude=("onnx/",)), threading.Event(), threading.Event()

    def stall(name, data):
        if name == "model.safetensors":
            started.set()
            release.wait()
        return data

    hub.on_download = stall
    first = volume_job(volume, "prod", weights)
    assert started.wait(120)
    first.kill()
    finished(first, -9)
    release.set()
    assert not cache(volume, weights).exists()
    finished(volume_job(volume, "prod", weights))
    assert loaded(volume, weights)["model.safetensors"] == FILES["model.safetensors"]
    assert not list(volume.rglob(hashlib.sha256(FILES["model.safetensors"]).hexdigest() + ".*"))


def test_two_fills_and_a_prune_at_once(hub, volume):
    weights, started, release = pinned(hub.first), threading.Event(), threading.Event()
    hub.on_download = lambda name, data: data if name == "config.json" else (started.set(), release.wait(), data)[-1]
    first = volume_job(volume, "prod", weights)
    assert started.wait(120)
    second = volume_job(volume, "staging", weights)
    assert "Fetching" in second.stderr.readline()
    finished(volume_job(volume, "preview", keep=[]))
    release.set()
    for process in (first, second):
        finished(process)
    assert len(hub.downloads) == len(loaded(volume, weights)) == 3


def test_a_fault_that_passes_is_waited_out_and_no_other(hub, volume):
    hub.next_answers = [(429, b"", {"Retry-After": 0})]
    hub.storage_faults = 1
    weights = pinned(hub.first, include=("model.safetensors",))
    assert (
        finished(volume_job(volume, "prod", weights)).count("Trying again") == 2 and len(loaded(volume, weights)) == 1
    )
    hub.next_answers = [(400, b"", {"X-Error-Message": f"bad token {TOKEN}"})]
    log = finished(volume_job(volume, "prod", pinned(hub.first), env={"env.HF_TOKEN": TOKEN}), 1)
    assert "bad token ***" in log and "Trying again" not in log


def test_other_bytes_than_the_hub_lists_are_never_kept(hub, volume):
    hub.on_download = lambda name, data: data[::-1] if name == "model.safetensors" else data
    assert "other bytes for model.safetensors" in finished(volume_job(volume, "prod", pinned(hub.first)), 1)
    assert not cache(volume, pinned(hub.first)).exists()
    assert FILES["model.safetensors"][::-1] not in [path.read_bytes() for path in volume.rglob("blobs/*")]


def test_pruning_removes_only_what_nobody_claims(hub, volume):
    old, new = pinned(hub.first), pinned(hub.push(MODEL, {"model.safetensors": b"two"}))
    finished(volume_job(volume, "prod", old, new))
    finished(volume_job(volume, "staging", old))
    foreign = ["data.csv", ".rpctl/weights/blobs/notes.txt", f".rpctl/weights/sets/{old.id}/models--x/y"]
    for name in foreign:
        (volume / name).parent.mkdir(exist_ok=True)
        (volume / name).write_text("mine")
    hub.is_down = True
    assert "Removed 0 " in finished(volume_job(volume, "prod", keep=[new.id]))
    assert len(loaded(volume, old)) == 3
    assert "Removed 1 " in finished(volume_job(volume, "staging", keep=[]))
    assert len(loaded(volume, new)) == 3
    finished(volume_job(volume, "prod", keep=[]))
    assert files_on(volume) == sorted([*foreign, ".rpctl/weights/locks/claims"])


def test_a_gated_model_needs_the_resources_token(hub, volume):
    hub.repos[MODEL].access = "gated"
    assert "Check HF_TOKEN" in finished(volume_job(volume, "prod", pinned(hub.first)), 1)
    env = {"env.HF_TOKEN": TOKEN, "env.HF_HUB_OFFLINE": "1"}
    assert TOKEN not in finished(volume_job(volume, "prod", pinned(hub.first), env=env))
    assert len(loaded(volume, pinned(hub.first))) == 3
    assert not any(TOKEN.encode() in (volume / name).read_bytes() for name in files_on(volume))
