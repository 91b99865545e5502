"""The lock file's commits, and what the hub is asked for them."""

import json

import pytest
import tomli

from tests.support.hub import TOKEN, Hub, Huge
from tests.weights.stacks import ENDPOINT, FILES, MODEL, NO_VOLUME, commits

SECRET = '[secret.hf]\nvalue = "${env.MY_TOKEN}"\n'


def locked(world):
    return tomli.loads((world.folder / "stack.lock").read_text()).get("weights", [])


def selecting(patterns):
    return ENDPOINT.replace(f'"{MODEL}"', f'{{ repo = "{MODEL}", {patterns} }}')


def test_a_plan_needs_no_hub_while_the_lock_is_up_to_date(world, hub):
    world.write(ENDPOINT)
    world.env(RUNPOD_API_KEY=None)
    assert f"+ {MODEL} {hub.first[:12]} (7 KB)" in world.ok("lock").out
    assert [(each["commit"], each["size"]) for each in locked(world)] == [(hub.first, 7014)]
    hub.requests.clear()
    assert "up to date" in world.ok("lock").out
    world.env(RUNPOD_API_KEY="rpa_another0123456789")
    world.apply()
    assert not hub.requests


def test_only_an_upgrade_moves_the_commit(world, hub):
    world.deploy(ENDPOINT)
    second = hub.push(MODEL, {"config.json": "moved"})
    world.deploy(selecting('exclude = "onnx/"'))
    assert [(each["commit"], each["size"]) for each in locked(world)] == [(hub.first, 3014)]
    assert f"{hub.first[:12]} (3 KB) -> {second[:12]}" in world.ok("lock", "--upgrade").out
    assert [each["commit"] for each in locked(world)] == [second]


def test_stages_share_a_commit_and_lock_drops_what_is_unused(world, hub):
    hub.push("acme/other", FILES)
    world.write(ENDPOINT + '[stage.prod]\n[stage.big.endpoint.api]\nweights = "acme/other"\n')
    world.ok("lock")
    assert [each["used_by"] for each in locked(world)] == [
        ["big endpoint.api"],
        ["default endpoint.api", "prod endpoint.api"],
    ]
    world.edit('weights = "acme/other"', "weights = []")
    assert "- acme/other" in world.ok("lock").out
    assert [each["repo"] for each in locked(world)] == [MODEL]


def test_requirements_and_weights_share_the_file(world):
    world.deploy(NO_VOLUME)
    world.deploy(NO_VOLUME + 'requirements = ["httpx"]')
    text = (world.folder / "stack.lock").read_text()
    assert "httpx==1.0" in text and len(locked(world)) == 1


def test_a_target_asks_only_for_its_own(world, hub):
    world.write(ENDPOINT)
    world.apply("--target", "volume.models")
    assert not hub.requests


@pytest.mark.parametrize("damage", [("size = 7014", "size = -1"), ('commit = "', 'commit = "../'), ("repo =", "x =")])
def test_a_damaged_entry_is_refused_and_an_upgrade_mends_it(world, damage):
    world.deploy(ENDPOINT)
    world.edit(*damage, file="stack.lock")
    assert "damaged" in world.refused("plan")
    world.ok("lock", "--upgrade")
    assert world.changes() == {}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (ENDPOINT.replace(MODEL, "acme/missing"), "does not exist, or it is private"),
        (ENDPOINT.replace(MODEL, "acme/gated"), "it is gated"),
        (ENDPOINT.replace(MODEL, "acme/gated") + 'env.HF_TOKEN = "${env.WRONG}"', "HF_TOKEN has no access"),
        (ENDPOINT.replace(MODEL, f"{MODEL}@v9"), "no branch, tag or commit `v9`"),
        (selecting('include = "*.gguf"'), '"*.gguf" matches no file'),
        (selecting('include = ["*.json", "*.safetensor"]'), '"*.safetensor" matches no file'),
        (selecting('exclude = "*"'), "leaves no file"),
        (ENDPOINT.replace(MODEL, "acme/escaping"), "leads out of the repository"),
        (ENDPOINT + 'env.HF_ENDPOINT = "hub"', "not the address of a hub"),
        (ENDPOINT + 'env.HF_ENDPOINT = "http://127.0.0.1:9"', "127.0.0.1"),
    ],
)
def test_the_plan_stops_with_the_cause(world, hub, text, cause):
    hub.push("acme/gated", FILES, access="gated")
    hub.push("acme/escaping", {"../../x": "x"})
    hub.push(MODEL, {"model.safetensors": Huge(10**9)})
    world.env(WRONG="not-the-right-token")
    world.write(text)
    error = world.refused("plan")
    assert cause in error and "stack.toml:" in error


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ((200, b"<html>Log in to the wifi</html>", {}), "not that of a Hugging Face hub"),
        ((200, b'{"sha": "../x", "siblings": []}', {}), "not that of a Hugging Face hub"),
        ((200, b'{"sha": "%s", "siblings": []}' % (b"a" * 40), {}), "has no files"),
        ((503, b"", {}), "HTTP 503"),
        ((429, b"", {}), "With HF_TOKEN the limit is higher"),
        ((307, b"", {"Location": "/again"}), "redirects more than"),
    ],
)
def test_odd_answers(world, hub, answer, cause):
    hub.next_answers = [answer] * 20
    world.write(ENDPOINT)
    assert cause in world.refused("plan")


def test_a_passing_fault_is_retried_and_a_rate_limit_does_not_make_a_model_private(world, hub):
    hub.next_answers = [(502, b"", {}), (429, b"", {"Retry-After": "3600"})]
    world.env(HF_TOKEN=TOKEN)
    world.deploy(ENDPOINT)
    assert "needs_token" not in locked(world)[0]


def test_a_pattern_that_this_model_does_not_need_is_only_a_note(world):
    world.write(selecting('include = ["*.json", "*.safetensors", "*.model"]'))
    assert '"*.model" matches no file' in world.ok("plan").text


def test_a_renamed_repository_is_followed(world, hub):
    hub.renamed["tiny"] = MODEL
    world.deploy(ENDPOINT.replace(MODEL, "tiny"))
    assert commits(world.live("endpoint.api")) == [hub.first]


def test_the_resources_own_hub_comes_before_the_shells(world, hub):
    with Hub() as mirror:
        mirror.push(MODEL, FILES)
        commit = mirror.push(MODEL, {"config.json": "mirrored"})
        world.deploy(ENDPOINT + f'env.HF_ENDPOINT = "{mirror.url}"')
    assert commits(world.live("endpoint.api")) == [commit] and not hub.requests


@pytest.mark.parametrize("access", ["gated", "private"])
@pytest.mark.parametrize("token", ["${env.MY_TOKEN}", "${secret.hf.ref}", "{{ RUNPOD_SECRET_app-hf }}"])
def test_a_token_is_used_and_never_kept(world, hub, access, token):
    hub.repos[MODEL].access = access
    world.env(MY_TOKEN=TOKEN)
    world.write(SECRET + ENDPOINT + f'env.HF_TOKEN = "{token}"')
    shown = world.ok("plan", "--out", "plan.json", "--verbose").text + world.ok("apply", "plan.json").text
    assert commits(world.live("endpoint.api")) == [hub.first]
    assert TOKEN not in shown + world.on_disk() + world.ok("history", "1").text
    assert not hub.tokens_at_storage


def test_a_token_that_only_runpod_knows_needs_the_shells(world, hub):
    hub.repos[MODEL].access = "private"
    world.console("POST", "/v2/account/secrets", {"name": "hf", "value": TOKEN})
    world.write(ENDPOINT + 'env.HF_TOKEN = "{{ RUNPOD_SECRET_hf }}"')
    assert "set HF_TOKEN in your shell" in world.refused("plan")
    world.env(HF_TOKEN=TOKEN)
    world.apply()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_lock_file_as_windows_saves_it_is_read_and_is_no_part_of_the_code(world, hub, encoding):
    world.deploy(NO_VOLUME.replace('"src"', '"."').replace('"main:', '"src.main:'))
    lock, hub.is_down = world.folder / "stack.lock", True
    lock.write_text(lock.read_text(), encoding=encoding, newline="\r\n")
    assert world.changes() == {}


def test_a_hub_that_fails_is_not_taken_to_let_anyone_read_a_gated_model(world, hub):
    listing = json.dumps({"sha": hub.first, "gated": "auto", "siblings": [{"rfilename": "config.json", "size": 2}]})
    hub.next_answers = [(200, listing.encode(), {}), *[(503, b"", {})] * 20]
    world.write(ENDPOINT)
    assert "HTTP 503" in world.refused() and not (world.folder / "stack.lock").exists()
