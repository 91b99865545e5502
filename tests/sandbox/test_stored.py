import signal
import subprocess
import sys
from pathlib import Path

import pytest

from runpod_iac._errors import RpctlError
from runpod_iac._sandbox import StoredSandbox, reset
from tests.sandbox.driver import MINIMAL

WRITE_THEN_DIE = """
import os, pathlib, signal, sys
from runpod_iac._sandbox import StoredSandbox
for number in range(40):
    if number % 10 == 0:
        sandbox = StoredSandbox(pathlib.Path(sys.argv[1]))
    sandbox.call("POST", "/v2/templates", {"name": f"{sys.argv[2]}{number}", "image": "app"}).raise_for_status()
os.kill(os.getpid(), signal.SIGKILL)
"""


def create(sandbox, collection, name="a"):
    return sandbox.call("POST", f"/v2/{collection}", {"name": name, **MINIMAL[collection]}).raise_for_status().json()


def test_the_account_and_its_time_are_kept(tmp_path):
    first = StoredSandbox(tmp_path)
    made = {collection: create(first, collection)["id"] for collection in MINIMAL}
    first.clock.sleep(1000)
    for later in (StoredSandbox(tmp_path), StoredSandbox(tmp_path, skip_waits=False)):
        assert {collection: later.objects(collection)[0]["id"] for collection in MINIMAL} == made
        assert later.settings.account_id == first.settings.account_id
        assert later.clock.ahead == first.clock.ahead > 0
        assert later.objects("pods")[0]["status"] == "RUNNING"
    assert (tmp_path / ".gitignore").read_text() == "*\n"
    assert {(tmp_path / name).stat().st_mode & 0o777 for name in ("account.json", "account.journal")} == {0o600}


def test_secrets_never_reach_the_disk(tmp_path):
    sandbox = StoredSandbox(tmp_path)
    create(sandbox, "registries")
    sandbox.call("PATCH", f"/v2/account/secrets/{create(sandbox, 'account/secrets')['id']}", {"value": "marker-2"})
    assert not any(b"marker" in path.read_bytes() for path in tmp_path.iterdir())


def test_processes_share_a_folder_and_a_kill_loses_nothing(tmp_path):
    watcher = StoredSandbox(tmp_path)
    writers = [subprocess.Popen([sys.executable, "-c", WRITE_THEN_DIE, tmp_path, prefix]) for prefix in "ab"]
    assert [writer.wait() for writer in writers] == [-signal.SIGKILL] * 2
    assert len(watcher.objects("templates")) == 80


def test_a_torn_last_write_is_dropped(tmp_path):
    sandbox = StoredSandbox(tmp_path)
    create(sandbox, "templates", "before")
    with (tmp_path / "account.journal").open("ab") as journal:
        journal.write(b'[["templates",')
    create(sandbox, "templates", "after")
    assert [template["name"] for template in StoredSandbox(tmp_path).objects("templates")] == ["before", "after"]


@pytest.mark.parametrize("damage", ["", "{}", "[]", '{"format": 1, "rows": [["pods", "x", 1]]}'])
def test_reset_mends_a_damaged_account_and_keeps_the_settings(tmp_path, damage):
    (tmp_path / "settings.toml").write_text('worker_quota = false\nout_of_stock = ["NVIDIA A40"]')
    (tmp_path / "state").mkdir()
    old_account = StoredSandbox(tmp_path).settings.account_id
    (tmp_path / "account.json").write_text(damage)
    with pytest.raises(RpctlError, match="rpctl sandbox reset"):
        StoredSandbox(tmp_path)
    reset(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["settings.toml"]
    settings = StoredSandbox(tmp_path).settings
    assert (settings.worker_quota, settings.out_of_stock) == (None, {"NVIDIA A40"})
    assert settings.account_id != old_account


@pytest.mark.parametrize(
    ("text", "message"),
    [("worker_qouta = 1", "Did you mean `worker_quota`"), ("page_size = 0", "1 to 1000"), ("= 1", "TOML")],
)
def test_bad_settings(tmp_path, text, message):
    (tmp_path / "settings.toml").write_text(text)
    with pytest.raises(RpctlError, match=message):
        StoredSandbox(tmp_path)


def test_a_relative_folder_stays_where_it_was_when_the_program_changes_directory(tmp_path, monkeypatch):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path)
    sandbox = StoredSandbox(Path("account"))
    monkeypatch.chdir(elsewhere)
    sandbox.call("POST", "/v2/global-volumes", {"name": "a"})
    assert list(elsewhere.iterdir()) == []
    assert len(StoredSandbox(tmp_path / "account").objects("global-volumes")) == 1
