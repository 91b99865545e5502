"""In a git checkout, git decides which files are in a bundle."""

import pytest

from runpod_iac._code.spec import CodeError
from runpod_iac._code.walking import Walk
from runpod_iac._commands.dev.file_watcher import FileWatcher
from runpod_iac._deploy.code.secret_files import secret_files
from tests.code.bundle.helpers import MAIN, bundler_for, files_of, git, spec_for, write

POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'a' * 64}\nsize 12345\n"


def checkout(folder, tracked=(), untracked=(), **contents):
    """Make a repository with these empty files. `contents` has `gitignore` and `rpctlignore`."""
    write(folder, {f".{name}": text for name, text in contents.items()} | dict.fromkeys([*tracked, *untracked], ""))
    git(folder, "init")
    git(folder, "add", "--force", "--", *tracked)
    return folder


def add_submodule(folder, path):
    (folder / path).mkdir(parents=True, exist_ok=True)
    git(folder, "update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},{path}")


def test_a_tracked_file_is_shipped_although_gitignore_matches_it(tmp_path):
    tracked = ["labels.json", "data/tab\tbed.txt", "gone.py"]
    checkout(tmp_path, tracked, [" new.py", "out.json", "data/big.bin"], gitignore="*.json\ndata/")
    (tmp_path / "gone.py").unlink()
    assert set(files_of(tmp_path)) == {"labels.json", "data/tab\tbed.txt", " new.py"}


def test_a_checkout_that_git_cannot_read_is_refused_with_gits_words(tmp_path):
    checkout(tmp_path, ["labels.json"], gitignore="*.json")
    write(tmp_path, {".git/index": "damaged"})
    with pytest.raises(CodeError, match=r"git cannot list the files.*index"):
        files_of(tmp_path)


def test_what_only_this_clone_ignores_is_left_out(tmp_path):
    checkout(tmp_path, ["src/a.py"], ["src/notes.txt", "src/scratch/b.py"])
    write(tmp_path, {".git/info/exclude": "notes.txt\nscratch/"})
    assert set(files_of(tmp_path, "src")) == {"a.py"}
    assert set(files_of(tmp_path, "src/scratch")) == {"b.py"}


def test_tracking_ships_no_secret_and_nothing_that_rpctlignore_names(tmp_path):
    checkout(tmp_path, ["a.py", ".env", "tls.key", "keys/prod.txt", "docs/a.png"], gitignore="keys", rpctlignore="docs")
    write(tmp_path, {"stack.toml": "[stage.prod]\nsecret.a.value = '${file:keys/prod.txt}'"})
    assert set(files_of(tmp_path)) == {"a.py"}


@pytest.mark.parametrize("has_git", [True, False])
def test_rpctlignore_brings_back_what_git_ignores(tmp_path, monkeypatch, has_git):
    untracked = ["a.log", "b.log", "built/a.py", "built/c.log", "data/x/labels", "data/x/big", "data/y/big"]
    checkout(
        tmp_path, ["a.py"], untracked, gitignore="*.log\nbuilt\ndata", rpctlignore="!a.log\n!built\n!/data/x/labels"
    )
    if not has_git:
        monkeypatch.setenv("PATH", "")
    assert set(files_of(tmp_path)) == {"a.py", "a.log", "built/a.py", "data/x/labels"}


def test_a_list_of_folders_to_keep_leaves_their_files_to_git(tmp_path):
    untracked = ["src/data/big", "src/notes.txt", "other.py"]
    checkout(tmp_path, ["src/a.py", "src/data/.gitkeep"], untracked, gitignore="data/", rpctlignore="/*\n!/src")
    write(tmp_path, {".git/info/exclude": "notes.txt"})
    assert set(files_of(tmp_path)) == {"src/a.py", "src/data/.gitkeep"}


def test_a_folder_that_git_ignores_is_shipped_whole_when_code_names_it(tmp_path):
    checkout(tmp_path, ["dist/.gitkeep"], ["dist/app/a.py"], gitignore="dist/")
    assert set(files_of(tmp_path, "dist")) == {".gitkeep", "app/a.py"}


def test_wheels_that_the_requirements_name_are_shipped_from_an_ignored_folder(tmp_path):
    untracked = ["wheels/a.whl", "wheels/huge.whl", "wheels/build.log", "dist/x/b.whl", "dist/x/old.whl"]
    checkout(tmp_path, ["a.py"], untracked, gitignore="wheels/\ndist/\n*.whl", rpctlignore="huge.whl")
    walk = Walk(tmp_path, tmp_path / "stack.toml", (), secret_files, [tmp_path / "wheels", tmp_path / "dist/x/b.whl"])
    assert set(walk.read()) == {"a.py", "wheels/a.whl", "dist/x/b.whl"}


def test_links_to_folders_are_followed_or_ignored_as_outside_a_checkout(tmp_path):
    folder = checkout(tmp_path / "repo", ["a.py"], ["build/lib/b.py"], gitignore="build/\nmodels/")
    (folder / "lib").symlink_to("build/lib")
    (folder / "models").symlink_to(tmp_path)
    git(folder, "add", ".")
    assert set(files_of(folder)) == {"a.py", "lib/b.py"}


def test_an_lfs_pointer_is_refused_until_it_is_fetched_or_left_out(tmp_path):
    write(tmp_path, {"main.py": MAIN, "README.md": f"A pointer:\n{POINTER}", "m/a.onnx": POINTER, "m/b.onnx": POINTER})
    with pytest.raises(CodeError, match=r"(?s)m/a\.onnx is only a Git LFS pointer.*git lfs pull.*m/b\.onnx"):
        files_of(tmp_path)
    write(tmp_path, {"m/a.onnx": "weights", ".rpctlignore": "b.onnx"})
    assert set(files_of(tmp_path)) == {"main.py", "README.md", "m/a.onnx"}


@pytest.mark.parametrize("code", [".", "vendor", "vendor/lib"])
def test_an_empty_submodule_is_refused(tmp_path, code):
    add_submodule(checkout(tmp_path, ["a.py"]), "vendor/lib")
    with pytest.raises(CodeError, match="vendor/lib is a git submodule that is not checked out"):
        files_of(tmp_path, code)
    write(tmp_path, {".rpctlignore": "lib"})
    assert set(files_of(tmp_path)) == {"a.py"}


@pytest.mark.parametrize("is_submodule", [True, False])
def test_a_repository_inside_the_code_lists_its_own_files(tmp_path, is_submodule):
    checkout(tmp_path, ["a.py"], gitignore="*.json")
    checkout(tmp_path / "lib", ["b.py", "labels.json"], ["new.py", "mine.json", "a.log"], gitignore="*.log")
    if is_submodule:
        add_submodule(tmp_path, "lib")
    assert set(files_of(tmp_path)) == {"a.py", "lib/b.py", "lib/labels.json", "lib/new.py"}


def test_a_runpod_folder_is_shipped_only_if_it_holds_code_and_never_with_its_keys(tmp_path):
    write(tmp_path, dict.fromkeys(["a.py", ".runpod/hub.json", ".runpod/config.toml", ".runpod/ssh/RunPod-Key"], ""))
    assert set(files_of(tmp_path)) == {"a.py"}
    write(tmp_path, {".runpod/handler.py": MAIN})
    assert set(files_of(tmp_path)) == {"a.py", ".runpod/handler.py", ".runpod/hub.json"}
    assert set(files_of(tmp_path, ".runpod")) == {"handler.py", "hub.json"}


def test_what_a_batch_saves_is_not_code_unless_git_tracks_it_or_it_is_asked_for(tmp_path):
    saved = ["out.jsonl", "out.jsonl.rpctl", "out.jsonl.rpctl.lock", "starting.jsonl", "starting.jsonl.rpctl.lock"]
    write(tmp_path, dict.fromkeys(["a.py", "in.jsonl", *saved], ""))
    assert set(files_of(tmp_path)) == {"a.py", "in.jsonl"}
    checkout(tmp_path, ["out.jsonl"], rpctlignore="!starting.jsonl")
    assert set(files_of(tmp_path)) == {"a.py", "in.jsonl", "out.jsonl", "starting.jsonl"}


def test_dev_notices_a_file_that_git_starts_to_track_and_one_in_an_empty_folder(tmp_path):
    checkout(tmp_path, ["a.py"], ["labels.json"], gitignore="*.json")
    (tmp_path / "empty").mkdir()
    watcher = FileWatcher(tmp_path / "stack.toml", [])
    watcher.follow_code(lambda: bundler_for(tmp_path).watched(spec_for(tmp_path)))

    def saved():
        watcher.changed()
        return [path.name for path in watcher.changed()]

    git(tmp_path, "add", ".gitignore")
    assert saved() == []
    git(tmp_path, "add", "--force", "labels.json")
    assert saved() == ["labels.json"]
    write(tmp_path, {"empty/b.py": "", "empty/c.json": ""})
    assert saved() == ["b.py", "labels.json"]
