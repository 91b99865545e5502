"""The git store among real repositories: their settings, their shapes, and remotes that fail."""

import json
import os
import random
import shutil
import threading

import pytest

from runpod_iac._errors import StateError
from runpod_iac._state.stores.git.checkout import NEEDS_GIT
from runpod_iac._state.stores.git.layout import ref_name
from runpod_iac._state.stores.git.remote import Remote
from tests.support.git import STATE_REF, basic, git

TOKEN = "ghs_MARKERtoken0123"
A, B = "a" * 64, "b" * 64


def save(store, data=b"one"):
    with store.lock(0, pytest.fail):
        store.write(data)


def refusal(action, *arguments):
    with pytest.raises(StateError) as caught:
        action(*arguments)
    return str(caught.value)


def everything_in(folder):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()}


def script(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def with_commits(origin):
    (origin.folder / "deploy").mkdir()
    for version in "12":
        (origin.folder / "deploy" / "stack.toml").write_text(version)
        git(origin.folder, "add", ".")
        git(origin.folder, "commit", "-m", version)
    git(origin.folder, "tag", "-a", "v1", "-m", "v1")
    git(origin.folder, "push", "origin", "main")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("origin", "options"),
    [("path", "--depth=1"), ("http", "--depth=1"), ("http", "--filter=blob:none")],
    indirect=["origin"],
)
def test_no_file_of_a_clone_or_its_worktree_changes(origin, options):
    with_commits(origin)
    git(origin.path, "config", "uploadpack.allowFilter", "true")
    clone, branches = origin.root / "work" / "clone", origin.refs()
    git(origin.root, "clone", options, origin.url if origin.server else origin.path.as_uri(), clone)
    git(clone, "worktree", "add", "../tree")
    git(clone, "config", "--add", "remote.origin.fetch", "+refs/*:refs/remotes/all/*")
    git(clone, "config", "remote.origin.mirror", "true")
    before = everything_in(clone.parent)
    save(origin.open(folder=clone / "deploy"), b"one")
    in_the_worktree = origin.open(folder=clone.parent / "tree" / "deploy")
    assert (in_the_worktree.read(), in_the_worktree.written_elsewhere()) == (b"one", None)
    save(in_the_worktree, b"two")
    assert (origin.open().read(), origin.open().written_elsewhere()) == (b"two", "deploy/")
    assert everything_in(clone.parent) == before
    assert origin.refs() == branches | {STATE_REF: origin.refs()[STATE_REF]}
    assert not list((origin.root / "tmp").iterdir())


def test_no_hook_identity_or_signature_is_used(hosted, monkeypatch):
    ran = hosted.root / "ran"
    for hooks in (hosted.root / "hooks", hosted.folder / ".git" / "hooks"):
        for name in ("pre-push", "reference-transaction", "pre-commit", "post-commit", "pre-auto-gc"):
            script(hooks / name, f"touch {ran}; exit 1")
    settings = {
        "core.hooksPath": hosted.root / "hooks",
        "user.useConfigOnly": "true",
        "commit.gpgSign": "true",
        "push.gpgSign": "true",
        "push.pushOption": "ci.skip",
        "gpg.program": hosted.root / "hooks" / "pre-push",
        "core.autocrlf": "true",
        "safe.bareRepository": "explicit",
        "color.ui": "always",
    }
    for key, value in settings.items():
        git(hosted.root, "config", "--global", key, value)
    # As when a hook of another repository runs rpctl.
    monkeypatch.setenv("GIT_DIR", "elsewhere")
    monkeypatch.setenv("GIT_NAMESPACE", "other")
    save(hosted.open(), b"one\r\n")
    assert hosted.open().read() == b"one\r\n"
    assert not ran.exists()


def test_a_relative_remote_is_found_from_a_subfolder(on_disk):
    folder = on_disk.clone(url="../origin.git") / "a" / "b"
    folder.mkdir(parents=True)
    save(on_disk.open(folder=folder))
    assert on_disk.get() == b"one"


def test_a_repository_may_use_sha256(on_disk):
    git(on_disk.root, "init", "--bare", "--object-format=sha256", "new.git")
    git(on_disk.root, "init", "--object-format=sha256", "new")
    git(folder := on_disk.root / "new", "remote", "add", "origin", "../new.git")
    save(on_disk.open(folder=folder))
    assert on_disk.open(folder=folder).read() == b"one"


@pytest.mark.sampled(1)
@pytest.mark.parametrize(
    "where", ["config", "includeIf", "global", "environment", "helper", "askpass", "url", "insteadOf"]
)
def test_the_users_own_credentials_are_used(hosted, where, monkeypatch):
    """actions/checkout leaves a header in the config, or since version 6 in a file that the config includes."""
    credentials, folder = f"x-access-token:{TOKEN}", hosted.folder
    header = (f"http.{hosted.url.removesuffix('origin.git')}.extraheader", f"AUTHORIZATION: {basic(credentials)}")
    with_token = hosted.url.replace("//", f"//{credentials}@")
    if where == "includeIf":
        git(folder, "config", "--file", hosted.root / "credentials", *header)
        git(folder, "config", f"includeIf.gitdir:{folder}/.git.path", hosted.root / "credentials")
    elif where == "askpass":
        answer = f'case "$1" in Username*) echo x-access-token;; *) echo {TOKEN};; esac'
        # Newer gits skip the program if this is false, so with an older one the program does that itself.
        askpass = script(hosted.root / "askpass", f"git config credential.interactive || {answer}")
        monkeypatch.setenv("GIT_ASKPASS", str(askpass))
    elif where == "environment":
        git(folder, "config", "http.userAgent", "the repository's")
        for number, (key, value) in enumerate([header, ("http.userAgent", "the environment's")]):
            monkeypatch.setenv(f"GIT_CONFIG_KEY_{number}", key)
            monkeypatch.setenv(f"GIT_CONFIG_VALUE_{number}", value)
        monkeypatch.setenv("GIT_CONFIG_COUNT", "2")
    else:
        settings = {
            "config": header,
            "global": ("--global", *header),
            "helper": ("credential.helper", f"!f() {{ echo username=x-access-token; echo password={TOKEN}; }}; f"),
            "url": ("remote.origin.url", with_token),
            "insteadOf": (f"url.{with_token}.insteadOf", hosted.url),
        }
        git(folder, "config", *settings[where])
    hosted.server.interfere = lambda request: None if request.is_signed(credentials) else 401
    save(hosted.open())
    assert hosted.open().read() == b"one"
    assert hosted.server.pushes[0].headers["User-Agent"] != "the repository's"


def test_missing_credentials_are_an_error_and_not_a_question(hosted, monkeypatch):
    monkeypatch.setenv("SSH_ASKPASS", str(script(hosted.root / "dialog", f"touch {hosted.root}/asked")))
    hosted.server.interfere = lambda request: 401
    assert "never lets git ask" in refusal(hosted.open().read)
    assert not (hosted.root / "asked").exists()


def test_ssh_gets_no_terminal_to_ask_on(on_disk):
    """The stand-in for ssh opens no connection."""
    ssh = script(on_disk.root / "ssh", 'echo "$(ps -o sid= -p $$) Permission denied (publickey)." >&2; exit 255')
    git(on_disk.folder, "config", "core.sshCommand", ssh)
    git(on_disk.folder, "config", "remote.origin.url", "git@127.0.0.1:acme/chat.git")
    said = refusal(on_disk.open().read)
    assert "SSH agent" in said and f" {os.getsid(0)} " not in said


@pytest.mark.sampled(3)
@pytest.mark.parametrize("credentials", [f"ada:{TOKEN}", TOKEN, f"{TOKEN}:x", f"ada:{TOKEN}%40x"])
@pytest.mark.parametrize("status", [401, 404, 0])
def test_no_credential_of_the_url_is_shown(hosted, credentials, status, monkeypatch):
    monkeypatch.setenv("GIT_TRACE", "1")
    git(hosted.folder, "config", "remote.origin.url", hosted.url.replace("//", f"//{credentials}@") + f"?t={TOKEN}")
    hosted.server.interfere = lambda request: status
    said = refusal(hosted.open().read)
    assert "Cannot read the state from the git remote origin" in said and "MARKER" not in said


def test_no_credential_is_shown_when_the_server_quotes_it(hosted):
    git(hosted.folder, "config", "remote.origin.url", hosted.url.replace("//", f"//ada:{TOKEN}@"))
    script(hosted.path / "hooks" / "pre-receive", f"echo 'no {TOKEN} {basic(f'ada:{TOKEN}')} \033[2J'; exit 1")
    said = refusal(save, hosted.open())
    assert "pre-receive hook declined" in said and "no *** basic ***" in said and "\033" not in said


@pytest.mark.sampled(1)
@pytest.mark.parametrize("status", [0, 403, 404, 500])
def test_a_remote_that_fails_is_never_an_empty_state(hosted, status):
    store = hosted.open()
    hosted.server.interfere = lambda request: status
    for action in (store.read, store.stages, store.bundles, lambda: store.read_revision("1"), lambda: save(store)):
        assert "Cannot read the state from the git remote origin" in refusal(action)


def test_a_folder_that_is_gone_is_never_an_empty_state(on_disk):
    shutil.rmtree(on_disk.path)
    assert "does not appear to be a git repository." in refusal(on_disk.open().read)


@pytest.mark.slow
def test_a_read_outlasts_a_brief_failure(hosted):
    save(hosted.open())
    answers = iter([502, 0])
    hosted.server.interfere = lambda request: next(answers, None)
    assert hosted.open().read() == b"one"


def test_a_remote_that_hangs_is_given_up(hosted):
    wake = threading.Event()
    hosted.server.interfere = lambda request: wake.wait(60) and 0
    assert "no answer within 0.5 s" in refusal(
        lambda: Remote(hosted.folder, "origin").fetch("refs/rpctl/*", seconds=0.5)
    )
    wake.set()


@pytest.mark.slow
def test_a_read_only_remote_is_read_and_not_locked(hosted):
    save(hosted.open())
    hosted.server.interfere = lambda request: 403 if request.wants_to_write else None
    assert hosted.open().read() == b"one"
    assert "contents: write" in refusal(save, hosted.open())


@pytest.mark.slow
def test_a_push_url_must_lead_to_the_same_repository(hosted):
    git(hosted.folder, "config", "remote.origin.pushurl", hosted.path)
    save(hosted.open())
    git(hosted.root, "init", "--bare", "fork.git")
    git(hosted.folder, "config", "remote.origin.pushurl", hosted.root / "fork.git")
    for _ in range(2):
        assert "pushurl" in refusal(save, hosted.open("dev"))


def test_what_is_missing_is_named(on_disk, monkeypatch):
    assert "Did you mean `origin`?" in refusal(on_disk.open(remote="orign").read)
    assert 'state = "git:origin"' in refusal(on_disk.open(remote="state").read)
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(on_disk.root))
    assert "not in a git repository" in refusal(on_disk.open(folder=on_disk.root / "tmp").read)
    monkeypatch.setattr("tempfile.tempdir", str(on_disk.root / "gone"))
    assert "TMPDIR" in refusal(on_disk.open().read)
    (on_disk.folder / ".git" / "config").write_text("[broken")
    assert "Git cannot use the repository" in refusal(on_disk.open().read)
    monkeypatch.setenv("PATH", str(on_disk.root / "tmp"))
    assert "`git` program is not installed" in refusal(on_disk.open().read)


def test_a_git_that_ignores_settings_in_the_environment_is_too_old(on_disk, monkeypatch):
    old = script(on_disk.root / "bin" / "git", f'unset GIT_CONFIG_COUNT; exec {shutil.which("git")} "$@"')
    monkeypatch.setenv("PATH", f"{old.parent}{os.pathsep}{os.environ['PATH']}")
    assert NEEDS_GIT in refusal(on_disk.open().read)
    assert not list((on_disk.root / "tmp").iterdir())


def test_a_commit_that_rpctl_did_not_write_is_left_alone(on_disk):
    on_disk.put({"README": b""})
    before = on_disk.refs()
    assert "did not write it" in refusal(on_disk.open().read)
    assert "did not write it" in refusal(save, on_disk.open())
    assert on_disk.refs() == before


@pytest.mark.slow
def test_every_name_has_a_ref_of_its_own(on_disk):
    names = ["app", "App", "my app", "my-app", "a..b", "a.lock", "a.", "-x", "é" * 100, "é" * 99, "a" * 100, "a/b", "*"]
    assert len({ref_name(name).casefold() for name in names}) == len(names)
    for name in names:
        git(on_disk.root, "check-ref-format", ref := f"refs/rpctl/{ref_name(name)}/{ref_name(name)}/state")
        assert ref.count("/") == 4 and len(ref) < 200
    for stack, stage in [("My app.lock", "Prod"), ("My app.lock", "prod"), ("my app.lock", "Prod")]:
        save(on_disk.open(stage, stack), f"{stack} {stage}".encode())
    store = on_disk.open("Prod", "My app.lock")
    assert list(store.stages()) == ["Prod", "prod"]
    ((_, other),) = store.neighbours()
    assert (other.read(), list(other.stages())) == (b"my app.lock Prod", ["Prod"])


@pytest.mark.slow
def test_all_stages_and_their_revisions_take_one_fetch(hosted):
    for stage in ("dev", "prod"):
        with (store := hosted.open(stage)).lock(0, pytest.fail):
            store.write_revision("1", b"revision")
            store.write(b"state")
    stages = hosted.open().stages()
    hosted.server.interfere = lambda request: 403
    assert [(each.read(), each.read_revision("1")) for each in stages.values()] == [(b"state", b"revision")] * 2


@pytest.mark.slow
def test_a_push_carries_only_what_changed_and_the_remote_keeps_no_old_commit(hosted):
    store, large = hosted.open(), random.Random(0).randbytes(100_000)
    with store.lock(0, pytest.fail):
        store.write_bundle(A, large)
        store.write_revision("1", large[::-1])
        store.write(b"one")
        store.write(b"two")
    # The lock, the bundle, the revision with the first state, the second state, and the release.
    assert [len(push.body) // 100_000 for push in hosted.server.pushes] == [0, 1, 1, 0, 1]
    assert git(hosted.path, "rev-list", "--count", STATE_REF) == b"1\n"


@pytest.mark.slow
@pytest.mark.parametrize(("origin", "is_atomic"), [("http", "true"), ("path", "false")], indirect=["origin"])
def test_the_refs_of_unused_bundles_are_deleted(origin, is_atomic):
    git(origin.path, "config", "receive.advertiseAtomic", is_atomic)
    origin.put({"code.bundle": b"left by a killed run"}, "refs/rpctl/chat/prod/code/0123")
    origin.put({"mine": b""}, branch := "refs/heads/refs/rpctl/chat/prod/code/mine")
    store = origin.open()
    with store.lock(0, pytest.fail):
        store.write_bundle(A, b"a")
        store.write_bundle(B, b"b")
    assert len(origin.refs()) == 5
    with store.lock(0, pytest.fail):
        store.delete_bundle(A)
    assert (len(origin.refs()), store.bundles(), store.read_bundle(B)) == (3, {B}, b"b")
    assert branch in origin.refs()


@pytest.mark.slow
def test_a_remote_that_allows_only_fast_forwards_still_frees_the_lock(on_disk):
    for setting in ("receive.denyNonFastForwards", "receive.denyDeletes"):
        git(on_disk.path, "config", setting, "true")
    script(on_disk.path / "hooks" / "update", "case $2 in 000000000*) ;; *) git merge-base --is-ancestor $2 $3;; esac")
    for data in (b"one", b"two"):
        save(on_disk.open(), data)
    assert on_disk.get() == b"two"


@pytest.mark.slow
def test_a_remote_that_refuses_deletes_still_frees_the_lock(on_disk):
    store = on_disk.open()
    save(store)
    store.write_bundle(A, b"a")
    script(on_disk.path / "hooks" / "pre-receive", "! grep -q code/")
    with store.lock(0, pytest.fail):
        store.delete_bundle(A)
    assert json.loads(on_disk.get("lock.json"))["released"]
    with store.lock(0, pytest.fail):
        store.write_bundle(B, b"b")
        assert "declined" in refusal(store.write, b"names the bundle")
    assert (store.read(), store.bundles()) == (b"one", set())
