"""What a container loads, on a host that shares nothing with the sandbox, and with the real hub client."""

import os
import subprocess
import sys

import pytest

from runpod_iac._code.bootstrap import weights as bootstrap
from runpod_iac._code.bootstrap.weights_store import advice_on
from tests.support.foreign_host import ForeignHost, bundle_of, carried, make_image
from tests.support.wheels import sdk_wheels
from tests.weights.stacks import FILES, MODEL, finished, pinned, volume_job

LOAD = f"""
from huggingface_hub import hf_hub_download, snapshot_download
print("loaded", open(hf_hub_download("{MODEL}", "config.json")).read(), snapshot_download("{MODEL}")[-40:])
"""


def with_code(weights, hub, source=LOAD, **more):
    return carried(bundle_of({"main.py": source}), has_weights=True, **more) | weights.env | {"HF_ENDPOINT": hub.url}


@pytest.fixture
def host(tmp_path):
    with ForeignHost(tmp_path / "host") as host:
        yield host


@pytest.mark.slow
def test_an_image_loads_its_own_commit_through_env_alone(hub, volume):
    old = pinned(hub.first, mount=volume)
    new = pinned(hub.push(MODEL, {"config.json": "two"}, ref="v2"), mount=volume, revision="v2")
    finished(volume_job(volume, "prod", old, new))
    hub.push(MODEL, {"config.json": "main has moved"})
    hub.requests.clear()
    by_tag = f'{LOAD}hf_hub_download("{MODEL}", "config.json", revision="v2")'
    for weights, program, config in ((old, LOAD, FILES["config.json"]), (new, by_tag, "two")):
        env = os.environ | {"HF_HOME": "/nowhere"} | weights.env
        printed = subprocess.check_output([sys.executable, "-c", program], env=env, text=True)
        assert printed == f"loaded {config} {weights.repositories[0].commit}\n"
    assert not hub.requests


@pytest.mark.slow
def test_code_reads_ahead_and_keeps_the_models_that_were_cached(hub, volume, host):
    weights = pinned(hub.first, mount=volume)
    finished(volume_job(volume, "prod", weights))
    cached = volume / ".cache/huggingface/hub/models--acme--earlier"
    for name, text in {"refs/main": "a" * 40, f"snapshots/{'a' * 40}/vocab.txt": "words"}.items():
        (cached / name).parent.mkdir(parents=True)
        (cached / name).write_text(text)
    hub.is_down = True
    source = LOAD + 'print(open(hf_hub_download("acme/earlier", "vocab.txt")).read())'
    assert host.run(with_code(weights, hub, source, cache_volume=str(volume)), "python", "main.py") == 0, host.log
    assert f'loaded {{"version": 1}} {hub.first}\nwords' in host.log and "of weights ahead" in host.log


@pytest.mark.slow
def test_code_mends_a_volume_and_cannot_move_what_others_load(hub, volume, host):
    weights = pinned(hub.first, mount=volume)
    finished(volume_job(volume, "prod", weights))
    max(volume.rglob("blobs/*"), key=os.path.getsize).unlink()
    hub.downloads.clear()
    moved = hub.push(MODEL, {"config.json": "main has moved"})
    assert host.run(with_code(weights, hub) | {"HF_HUB_OFFLINE": "0"}, "python", "main.py") == 0, host.log
    assert hub.downloads[0] == "model.onnx" and moved in host.log
    assert [path.read_text() for path in volume.rglob("refs/main")] == [hub.first]


@pytest.mark.slow
def test_with_no_volume_each_container_fetches_the_pinned_commit(hub, host):
    hub.push(MODEL, {"config.json": "main has moved"})
    assert host.run(with_code(pinned(hub.first, include=("*.json",)), hub), "python", "main.py") == 0, host.log
    assert f'loaded {{"version": 1}} {hub.first}' in host.log and hub.downloads == ["config.json"]


@pytest.mark.slow
def test_an_image_with_no_hub_client_gets_one_for_the_download_alone(hub, tmp_path):
    source = """
    import importlib.util, os
    print(importlib.util.find_spec("huggingface_hub"), os.listdir(os.environ["HF_HUB_CACHE"]))
    """
    with ForeignHost(tmp_path / "host", [sdk_wheels()], make_image(tmp_path / "image")) as host:
        assert host.run(with_code(pinned(hub.first), hub, source), "python", "main.py") == 0, host.log
        assert "None ['models--acme--tiny']" in host.log


@pytest.mark.slow
def test_a_failed_fetch_is_a_start_up_error(hub, host):
    hub.repos[MODEL].access = "private"
    assert host.run(with_code(pinned(hub.first), hub), "python", "main.py") == 1
    assert "Couldn't fetch the weights: the hub denied access" in host.log and "Traceback" not in host.log


def test_the_advice_for_a_model_that_is_not_listed():
    error = OSError("We couldn't connect.")
    assert advice_on(error) == ""
    error.__cause__ = type("LocalEntryNotFoundError", (Exception,), {})()
    assert "Add that model or file to `weights`" in advice_on(error)


def test_reading_ahead_takes_one_format_in_order_and_stops_at_the_budget():
    sizes = {"b.safetensors": 100 << 20, "a.safetensors": 70 << 20, "a.bin": 70 << 20, "onnx/a.onnx": 1}
    files = [{"repo": MODEL, "name": name, "path": name, "blob": name, "size": size} for name, size in sizes.items()]
    parts = [(blob[0], start >> 20, end >> 20) for blob, start, end in bootstrap.parts_to_read(files, 80 << 20)]
    assert parts == [("a", 0, 64), ("a", 64, 70), ("b", 0, 10)]
    assert bootstrap.parts_to_read(files[2:3], 1) == [("a.bin", 0, 1)]


@pytest.mark.parametrize(
    ("files", "free"),
    [
        ({"memory.max": "5000\n", "memory.stat": "anon 1000\nanon_thp 7\nfile 3000\n"}, 4000),
        ({"memory.max": "max\n"}, 102400),
        ({"memory/memory.limit_in_bytes": "5000", "memory/memory.stat": "rss 1\ntotal_rss 2000\n"}, 3000),
        ({"memory/memory.limit_in_bytes": "9223372036854771712"}, 102400),
    ],
)
def test_the_containers_limit_counts_and_not_the_hosts_memory(tmp_path, files, free):
    (tmp_path / "memory").mkdir()
    for name, text in (files | {"meminfo": "MemTotal: 900 kB\nMemAvailable:     100 kB\n"}).items():
        (tmp_path / name).write_text(text)
    assert bootstrap.free_memory(str(tmp_path), str(tmp_path / "meminfo")) == free
