"""A state that is hidden, deleted or moved, and a remote that refuses a push."""

import json
import shlex
import shutil

import pytest

from runpod_iac._errors import StateError
from runpod_iac._state.stores.s3.store import S3Store
from tests.apply.stacks import APPLY, TEMPLATES, endpoint, template
from tests.support.git import git
from tests.support.s3 import new_bucket

TABLES = template() + endpoint(depends_on=["template.base"])
IN_GIT = '[stack]\nname = "app"\nstate = "git"\n'


@pytest.mark.parametrize("setting", ["transfer.hideRefs", "uploadpack.hideRefs"])
@pytest.mark.parametrize("is_deployed", [True, False])
@pytest.mark.slow
def test_a_remote_that_hides_the_refs_passes_no_gate_and_gets_no_second_copy(world, on_disk, setting, is_deployed):
    on_disk.clone(world.folder)
    world.write(IN_GIT + TABLES)
    if is_deployed:
        world.apply()
    git(on_disk.path, "config", setting, "refs/rpctl")
    for gate in ("status", "plan"):
        assert world.run(gate, "--detailed-exitcode").code != 0
    for command in (APPLY, (*APPLY, "--adopt"), ("destroy", "--yes", "--adopt")):
        assert "stop hiding refs/rpctl" in world.refused(*command)
    git(on_disk.path, "config", "--unset", setting)
    world.apply()
    assert len(world.all("endpoint")) == 1


@pytest.fixture(params=["git", "s3", "local"])
def delete_state(request, world):
    """The stack is written for that place."""
    if request.param == "git":
        origin = request.getfixturevalue("on_disk")
        origin.clone(world.folder)
        world.write(IN_GIT + TABLES)
        return lambda: git(origin.path, "update-ref", "-d", "refs/rpctl/app/default/state")
    if request.param == "s3":
        s3 = new_bucket(request.getfixturevalue("s3_server")("moto"))
        world.env(**s3.environ)
        world.write(f'[stack]\nname = "app"\nstate = "{s3.url}"\n' + TABLES)
        return lambda: [s3.delete(key) for key in s3.keys()]  # noqa: SIM118
    world.write(TABLES)
    return lambda: shutil.rmtree(world.folder / ".rpctl")


@pytest.mark.sampled(1)
def test_a_state_that_is_deleted_during_an_apply_is_said_to_be_gone(world, delete_state):
    def meanwhile(request, forward):
        delete_state()
        return forward()

    world.on("POST", TEMPLATES, meanwhile)
    result = world.run(*APPLY)
    assert result.code == 4, result.text
    assert "There is no state at" in result.err
    assert "keeps track" not in result.err and "picks up" not in result.err
    world.ok(*shlex.split(result.err.rpartition("run: rpctl")[2]), "--yes")
    assert (len(world.all("template")), len(world.all("endpoint")), world.changes()) == (1, 1, {})


@pytest.mark.slow
@pytest.mark.parametrize("source", ["git", "s3"])
def test_a_clone_that_missed_a_migration_starts_no_second_state(world, on_disk, s3_server, source):
    if source == "s3":
        s3 = new_bucket(s3_server("moto"))
        world.env(**s3.environ)
        source = s3.url
    on_disk.clone(world.folder)
    world.deploy(IN_GIT.replace("git", source) + TABLES)
    stale = on_disk.clone()
    shutil.copy(world.folder / "stack.toml", stale)
    world.ok("state", "migrate", "--to", "local")
    for command in (APPLY, (*APPLY, "--adopt"), ("destroy", "--yes", "--adopt")):
        assert "The state was moved away from" in world.refused(*command, "-f", stale)
    world.ok("state", "migrate", "--from", "local")
    assert world.changes("-f", stale) == {}
    world.ok("state", "migrate", "--to", "local")
    world.ok("destroy", "--yes", "--state", "local")
    world.apply("-f", stale)


@pytest.mark.slow
def test_the_last_release_takes_a_state_that_has_moved_for_one_that_it_cannot_read(on_disk, s3):
    """It would take no state for nothing deployed. It knows formats up to 2, and its own mark still reads as none."""
    for store in (on_disk.open(), S3Store(s3.url, "chat", "prod", s3.environ)):
        with store.lock(0, pytest.fail):
            store.write(b"one")
            store.retire()
        assert (store.read(), store.read_retired(), store.stages(destroyed=True)) == (None, b"one", {})
    assert [json.loads(data)["format_version"] for data in (on_disk.get(), s3.get("chat/prod.json"))] == [3, 3]
    on_disk.put({"lock.json": on_disk.get("lock.json"), "state.json.backup": b"one"})
    s3.put("chat/prod.json", b'{"retired": "0123456789abcdef"}\n')
    for store in (on_disk.open(), S3Store(s3.url, "chat", "prod", s3.environ)):
        assert (store.read(), store.read_retired()) == (None, b"one")


def refusal(origin, data=b"one"):
    store = origin.open()
    with pytest.raises(StateError) as caught, store.lock(0, pytest.fail):
        store.write(data)
    return caught.value


def test_a_rules_reason_is_shown_whole(origin):
    lines = [f"Rule {number}: {'commits must have verified signatures ' * 3}".strip() for number in range(12)]
    origin.hook("".join(f"echo '{line}'; echo\n" for line in ["GH013: Repository rule violations", *lines]) + "exit 1")
    error = refusal(origin)
    assert all(line in error.message for line in lines)
    assert "A rule or a hook" in error.remedy and "contents: write" not in error.remedy


@pytest.mark.parametrize("limit", ["pack", "file", "request"])
def test_a_push_that_is_too_large_is_called_so(hosted, limit):
    if limit == "pack":
        git(hosted.path, "config", "receive.maxInputSize", "100")
    elif limit == "file":
        hosted.hook("echo 'error: File code.bundle is 120.00 MB; this exceeds the file size limit of 100 MB'; exit 1")
    else:
        hosted.server.interfere = lambda request: 413 if request.is_push else None
    error = refusal(hosted)
    assert {"pack": "maximum allowed size", "file": "120.00 MB", "request": "413"}[limit] in error.message
    assert "too large" in error.remedy and "contents: write" not in error.remedy


@pytest.mark.parametrize(
    ("user", "reason", "advice"),
    [
        ("gitlab-ci-token", "", "Job token permissions"),
        ("ada", "You are not allowed to upload code.", "Job token permissions"),
        ("ada", "This repository was archived so it is read-only.", "Get that right"),
        ("ada", "Permission to acme/chat.git denied to github-actions[bot].", "contents: write"),
        ("ada", "Write access to repository not granted.", "contents: write"),
    ],
)
def test_a_denied_push_gets_the_advice_of_its_host(hosted, user, reason, advice):
    git(hosted.folder, "remote", "set-url", "origin", hosted.url.replace("://", f"://{user}:MARKERtoken@"))
    hosted.server.interfere = lambda request: (403, reason) if request.wants_to_write else None
    error = refusal(hosted)
    assert reason.rstrip(".") in error.message and advice in error.remedy
    assert ("contents: write" in error.remedy) == (advice == "contents: write")
    assert "MARKER" not in str(error)
