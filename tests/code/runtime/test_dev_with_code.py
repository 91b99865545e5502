"""What `dev` does about code, with none of it run."""

import pytest

from runpod_iac._commands.dev import loop
from runpod_iac._commands.dev.file_watcher import FileWatcher
from tests.support.stacks import rewriting
from tests.support.wheels import sdk_wheels, use_wheels


def test_only_files_that_would_be_bundled_count_as_saves(tmp_path):
    (stack := tmp_path / "stack.toml").write_text("")
    (old := tmp_path / "old.py").write_text("")
    watcher = FileWatcher(stack, [])
    watcher.mark()
    watcher.follow_code(lambda: [tmp_path, *tmp_path.glob("*.py")])

    def changed():
        watcher.changed()
        return watcher.changed()

    (tmp_path / ".old.py.swp").write_text("")
    assert changed() == [] and watcher.is_unchanged
    old.rename(new := tmp_path / "new.py")
    assert changed() == [new, old] and not watcher.is_unchanged
    watcher.mark()
    assert changed() == []


@pytest.mark.parametrize("flag_lags", [False, True])
def test_old_workers_that_stay_are_scaled_away(world, monkeypatch, flag_lags):
    if flag_lags:
        world.on("GET", ".*/workers", rewriting(lambda worker: worker.update(isStale=False)), times=None)
    use_wheels(monkeypatch, sdk_wheels())
    world.settings.stale_for = 3600
    world.write("def run(): return 1", "main.py")
    world.write('[endpoint.api]\ncode = "main.py"\nfunction = "main:run"\ngpu = "L4"\nworkers = { min = 1, max = 1 }')
    saves = [[], ["main.py"]]

    def save(*arguments):
        world.write("def run(): return 2", "main.py")
        return saves.pop()

    monkeypatch.setattr(loop.Development, "_stream_until_saved", save)
    assert "workers with the old code" in world.ok("dev", "--yes", "--keep", "--stage", "dev-a").err
    workers = world.console("GET", f"/v2/serverless/{world.one('endpoint')['id']}/workers")["workers"]
    assert [worker["isStale"] for worker in workers] == [False]
