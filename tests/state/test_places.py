"""Reaching the state of another stack: by a URL, in a bucket or in a folder, and beside one's own."""

import json
import shutil

import pytest

from runpod_iac._errors import RpctlError
from runpod_iac._state.stores.places import open_store, open_to_read
from tests.support.git import basic, git, new_origin
from tests.support.s3 import new_bucket

TOKEN = "MARKERtoken0123"


def state_of(stack, **resources):
    return json.dumps({"stack": stack, "resources": resources}).encode()


def save(store, data):
    with store.lock(0, pytest.fail):
        store.write(data)


def read(place, folder, stack="chat", **options):
    return open_to_read(place, folder / "stack.toml", stack, "prod", {}, **options).read()


def refusal(place, folder, stack="chat"):
    with pytest.raises(RpctlError) as caught:
        read(place, folder, stack)
    return str(caught.value)


@pytest.mark.slow
def test_a_url_needs_no_checkout_and_no_right_to_push(hosted, tmp_path):
    save(hosted.open(), b"one")
    refs = hosted.refs()
    hosted.server.interfere = lambda request: pytest.fail("a push") if request.wants_to_write else None
    for place in (f"git:{hosted.url}", hosted.url, f"git:file://{hosted.path}", f"git:{hosted.path}"):
        assert read(place, tmp_path) == b"one"
    assert read("git:../origin.git", hosted.folder) == b"one"
    assert read(f"git:{hosted.url}", tmp_path, "another") is None
    assert (hosted.refs(), list(tmp_path.iterdir())) == (refs, [])


def test_a_urls_repository_may_use_another_hash_than_this_one(on_disk):
    for folder, bare in (("far.git", ["--bare"]), ("far", [])):
        git(on_disk.root, "init", "--template=", "--object-format=sha256", *bare, folder)
    git(on_disk.root / "far", "remote", "add", "origin", on_disk.root / "far.git")
    save(on_disk.open(folder=on_disk.root / "far"), b"one")
    assert read("git:../far.git", on_disk.folder) == b"one"


@pytest.mark.slow
def test_a_token_in_the_url_wins_over_that_of_the_checkout_and_never_shows(hosted):
    save(hosted.open(), b"one")
    git(hosted.folder, "config", "http.extraheader", f"AUTHORIZATION: {basic('job:own')}")
    hosted.server.interfere = lambda request: None if request.is_signed(f"ada:{TOKEN}") else 401
    place = "git:" + hosted.url.replace("://", f"://ada:{TOKEN}@")
    assert read(place, hosted.folder) == b"one"
    assert TOKEN not in open_to_read(place, hosted.folder / "stack.toml", "chat", "prod", {}).location
    hosted.server.interfere = lambda request: 403
    said = refusal(place, hosted.folder)
    assert hosted.url in said and TOKEN not in said


@pytest.mark.parametrize(
    "url",
    [
        "--upload-pack=touch ran:x",
        "ext::touch ran",
        "fd::3",
        "other://127.0.0.1/x",
        "ssh://-oProxyCommand=true/x",
        "ssh://ada@-oProxyCommand=true/x",
        "-oProxyCommand=true:x",
        "localhost:-x",
        "http://127.0.0.1/x\nurl=y",
        f"http://ada:{TOKEN} @127.0.0.1/x",
    ],
)
def test_a_url_is_never_an_option_or_a_command(url, tmp_path):
    with pytest.raises(RpctlError, match="not the URL of a git repository") as caught:
        open_to_read(f"git:{url}", tmp_path / "stack.toml", "chat", "prod", {})
    assert TOKEN not in str(caught.value)


def test_a_folders_state_is_found_by_the_stacks_name(tmp_path):
    platform, product = tmp_path / "platform", tmp_path / "product"
    product.mkdir()
    for stem, name in (("stack", "other"), ("infra", "chat")):
        save(open_store("local", platform / f"{stem}.toml", name, "prod", {}), state_of(name, a=1))
    before = sorted(platform.rglob("*"))
    for place in ("../platform", str(platform), "../platform/.rpctl"):
        assert read(place, product) == state_of("chat", a=1)
    assert sorted(platform.rglob("*")) == before
    assert 'No stack named "chta"' in refusal("../platform", product, "chta")
    assert "There is no folder" in refusal("../platfrom", product)
    (platform / "new.toml").write_text('[stack]\nname = "new"\n')
    assert read("../platform", product, "new") is None
    assert read("../platform", product, "new", sandbox=True) is None
    shutil.copy(platform / ".rpctl/infra.prod.state.json", platform / ".rpctl/twin.prod.state.json")
    assert "infra.toml and twin.toml" in refusal("../platform", product)


@pytest.fixture(params=["local", "git", "s3"])
def opener(request, tmp_path):
    """Opens a stack's own store in one shared place."""

    def at(place, folder, environ):
        return lambda stack, stage: open_store(place, folder / f"{stack}.toml", stack, stage, environ)

    if request.param == "git":
        with new_origin(tmp_path, "path") as origin:
            yield at("git", origin.folder, {})
    elif request.param == "s3":
        s3 = new_bucket(request.getfixturevalue("s3_server")("moto"))
        yield at(s3.url, tmp_path, s3.environ)
    else:
        yield at("local", tmp_path, {})


@pytest.mark.slow
def test_neighbours_are_every_stage_of_every_other_stack_and_destroyed_ones_are_asked_for(opener):
    live = [("chat", "prod"), ("web", "prod"), ("web", "eu"), ("chat-2", "dev")]
    for stack, stage in live:
        save(opener(stack, stage), state_of(stack, a=stage))
    for stack in ("chat", "web"):
        save(opener(stack, "pr-1"), state_of(stack))
    own = opener("chat", "prod")
    found = {(store.stack, stage): store.read() for stage, store in own.neighbours()}
    assert found == {(stack, stage): state_of(stack, a=stage) for stack, stage in live[1:]}
    with_destroyed = {(store.stack, stage): store.read() for stage, store in own.neighbours(destroyed=True)}
    assert with_destroyed == found | {("web", "pr-1"): state_of("web")}
    assert (list(own.stages()), list(own.stages(destroyed=True))) == (["prod"], ["pr-1", "prod"])
    save(own.of_stack("web", "pr-1"), state_of("web", b=1))
    assert opener("web", "pr-1").read() == state_of("web", b=1)
    assert list(own.of_stack("web").stages()) == ["eu", "pr-1", "prod"]


def test_writing_another_stacks_state_leaves_it_that_stacks(on_disk):
    (theirs := on_disk.folder / "web").mkdir()
    save(on_disk.open(stack="web", folder=theirs), b"one")
    save(on_disk.open().of_stack("web"), b"two")
    save(open_to_read(f"git:{on_disk.url}", on_disk.root / "stack.toml", "web", "prod", {}), b"three")
    store = on_disk.open(stack="web", folder=theirs)
    assert (store.read(), store.written_elsewhere()) == (b"three", None)
