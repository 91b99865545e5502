"""`weights` as a field: how it is written, planned, released, taken back and read from Runpod."""

import subprocess
import sys

import pytest

from tests.weights.stacks import ENDPOINT, MODEL, NO_VOLUME, POD, VOLUME, commits


def upgrade(world, hub):
    commit = hub.push(MODEL, {"model.safetensors": b"two%d" % len(hub.repos[MODEL].commits)})
    world.ok("lock", "--upgrade")
    return commit


@pytest.mark.parametrize(
    ("text", "address", "mount"), [(ENDPOINT, "endpoint.api", "/runpod-volume"), (POD, "pod.box", "/models")]
)
def test_an_image_is_given_its_own_cache_and_is_offline(world, hub, text, address, mount):
    world.deploy(text)
    env = world.live(address)["env"]
    assert commits(world.live(address)) == [hub.first]
    assert env["HF_HUB_CACHE"].startswith(f"{mount}/.rpctl/weights/sets/") and env["HF_HUB_OFFLINE"] == "1"
    assert env["TRANSFORMERS_CACHE"] == env["SENTENCE_TRANSFORMERS_HOME"] == env["HF_HUB_CACHE"]
    assert "HF_HUB" not in world.ok("status", "--detailed-exitcode").text


@pytest.mark.slow
def test_a_new_commit_is_a_release_and_a_rollback_is_exact(world, hub):
    world.deploy(ENDPOINT)
    before = world.live("endpoint.api")["env"]
    hub.push(MODEL, {"config.json": "moved"})
    assert world.changes() == {}
    second = upgrade(world, hub)
    change = world.changes()["endpoint.api"]
    assert [each["path"] for each in change["fields"]] == ["weights"] and change["effects"] == ["rolls-workers"]
    world.apply()
    assert commits(world.live("endpoint.api")) == [second]
    assert world.live("endpoint.api")["env"]["HF_HUB_CACHE"] != before["HF_HUB_CACHE"]
    shown = world.ok("history", "2").out
    assert hub.first in shown and second in shown
    hub.is_down = True
    (world.folder / "stack.lock").unlink()
    world.ok("rollback", "--yes")
    assert world.live("endpoint.api")["env"] == before


@pytest.mark.slow
def test_a_failed_release_gets_its_old_weights_back(world, hub):
    world.deploy(ENDPOINT + "check.input = { n = 1 }\ncanary = true\n")
    before = world.live("endpoint.api")["env"]
    second = upgrade(world, hub)
    world.edit("acme/serve:v1", "acme/serve:broken")
    assert world.run("apply", "--yes").code == 3
    (canary,) = [sent.body for sent in world.writes if (sent.method, sent.path) == ("POST", "/v2/serverless")]
    assert commits(canary) == [second]
    world.edit("canary = true", "")
    assert world.run("apply", "--yes").code == 3
    assert world.live("endpoint.api")["env"] == before


@pytest.mark.slow
def test_another_edit_keeps_them_and_removing_the_line_removes_them(world):
    world.deploy(ENDPOINT)
    before = world.live("endpoint.api")["env"]
    world.deploy(ENDPOINT + 'env.MODE = "fast"')
    assert world.live("endpoint.api")["env"] == before | {"MODE": "fast"}
    world.deploy(ENDPOINT.replace("weights =", "# "))
    assert list(world.live("endpoint.api")["env"]) == ["RUNPOD_API_KEY"]


def test_other_spellings_are_no_change(world, hub):
    world.deploy(ENDPOINT)
    for spelling in (
        f'"{MODEL}@main"',
        f'{{ repo = "{MODEL}" }}',
        f'["{MODEL}@{hub.first}"]',
        f'["{MODEL}", "{MODEL}"]',
    ):
        world.write(ENDPOINT.replace(f'["{MODEL}"]', spelling))
        assert world.changes() == {}


def test_a_saved_plan_keeps_its_commit(world, hub):
    world.write(ENDPOINT)
    world.ok("plan", "--out", "plan.json")
    upgrade(world, hub)
    hub.is_down = True
    world.ok("apply", "plan.json")
    assert commits(world.live("endpoint.api")) == [hub.first]


@pytest.mark.sampled(2)
@pytest.mark.parametrize("key", ["HF_HUB_CACHE", "HF_HUB_OFFLINE", "RPCTL_WEIGHTS"])
@pytest.mark.parametrize("value", ["0", None])
def test_an_edit_in_the_console_is_drift_of_the_field(world, key, value):
    world.deploy(ENDPOINT)
    before = world.live("endpoint.api")["env"]
    world.edit_live("endpoint.api", env={name: text for name, text in (before | {key: value}).items() if text})
    assert [(each["path"], each["cause"]) for each in world.changes()["endpoint.api"]["fields"]] == [
        ("weights", "drift")
    ]
    assert world.run("status", "--detailed-exitcode").code == 2
    pulled = world.run("pull", "--yes")
    assert pulled.code and "never read back" in pulled.text
    world.apply()
    assert world.live("endpoint.api")["env"] == before


def test_pull_takes_other_drift(world):
    world.deploy(ENDPOINT)
    world.edit_live("endpoint.api", workers={"max": 2})
    world.ok("pull", "--yes")
    assert world.changes() == {} and "HF_HUB" not in (world.folder / "stack.toml").read_text()


def test_import_writes_the_commit_that_runs(world, hub):
    world.deploy(ENDPOINT)
    hub.push(MODEL, {"config.json": "moved"})
    for path in (world.state_path(), world.folder / "stack.lock"):
        path.unlink()
    world.write("")
    world.ok("import", "--all")
    text = (world.folder / "stack.toml").read_text()
    assert f'commit = "{hub.first}"' in text and "HF_HUB" not in text
    assert not any(change["fields"] for change in world.changes().values())


@pytest.mark.slow
def test_an_import_that_binds_a_table_records_the_commit(world, hub):
    world.deploy(ENDPOINT)
    id = world.live("endpoint.api")["id"]
    world.ok("state", "rm", "endpoint.api")
    world.ok("import", "endpoint.api", id)
    upgrade(world, hub)
    assert [each["cause"] for each in world.changes()["endpoint.api"]["fields"]] == ["edit"]
    world.apply()
    world.ok("rollback", "2", "--yes")
    assert commits(world.live("endpoint.api")) == [hub.first]


def test_stages_and_templates(world, hub):
    tagged = hub.push(MODEL, {"config.json": "tagged"}, ref="refs/pr/1")
    template = '[template.base]\nimage = "acme/serve:v1"\nserverless = true\nenv.HF_HUB_OFFLINE = "1"\n'
    stage = f'[stage.next.endpoint.api]\nweights = "{MODEL}@refs/pr/1"\n'
    world.deploy(template + ENDPOINT.replace('image = "acme/serve:v1"', 'template = "base"') + stage)
    world.apply("--stage", "next")
    assert commits(world.live("endpoint.api")) == [hub.first]
    assert commits(world.live("endpoint.api", "next")) == [tagged]


@pytest.mark.slow
def test_a_promotion_does_not_bring_back_weights_that_were_rolled_back(world, hub):
    world.write(ENDPOINT + '[stack]\nname = "app"\nremember = ["tag"]\n[vars]\ntag = "v1"\n[stage.prod]\n[stage.next]')
    world.apply("--stage", "prod")
    upgrade(world, hub)
    world.apply("--stage", "next")
    promote = ("--stage", "prod", "--vars-from", "next")
    world.apply(*promote)
    world.ok("rollback", "--yes", "--stage", "prod")
    assert "weights that this stage has rolled back from" in world.refused("apply", "--yes", *promote)
    upgrade(world, hub)
    world.apply(*promote)


def test_a_container_that_may_reach_the_hub_is_warned_and_shares_no_cache(world):
    world.deploy(ENDPOINT)
    before = world.live("endpoint.api")["env"]
    assert "newest commit" in world.deploy(ENDPOINT + 'env.HF_HUB_OFFLINE = "0"').text
    env = world.live("endpoint.api")["env"]
    assert env["HF_HUB_OFFLINE"] == "0" and env["HF_HUB_CACHE"] != before["HF_HUB_CACHE"]


def test_hf_home_chooses_among_the_volumes_of_a_pod(world):
    text = VOLUME.replace("models", "data") + POD.replace('"/models" }', '"/models", data = "/data" }')
    world.deploy(text + 'env.HF_HOME = "/models/hf"')
    assert world.live("pod.box")["env"]["HF_HUB_CACHE"].startswith("/models/.rpctl/")
    world.deploy(text)
    assert world.live("pod.box")["env"]["HF_HUB_CACHE"].startswith("/data/.rpctl/")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ENDPOINT.replace('volumes = ["models"]', ""), "needs a volume"),
        ("[global_volume.all]\n" + NO_VOLUME + 'global_volume = "all"', "no links and no locks"),
        (ENDPOINT.replace("weights =", "# ") + 'env.RPCTL_WEIGHTS = "x"', "keeps `weights` in the variable"),
        (ENDPOINT + 'env.HF_HUB_CACHE = "/cache"', "sets HF_HUB_CACHE itself"),
        (ENDPOINT.replace(MODEL, "https://hub.example/acme/tiny"), "not the name of a Hugging Face model"),
        (ENDPOINT.replace(MODEL, "acme/../tiny"), "not the name"),
        (ENDPOINT.replace(MODEL, "acme/tiny@../../x"), "not a revision"),
        (ENDPOINT.replace(MODEL, "acme/tiny@"), "not a revision"),
        (ENDPOINT.replace(f'"{MODEL}"', f'"{MODEL}", "{MODEL}@v2"'), "listed twice"),
        (ENDPOINT.replace(f'"{MODEL}"', f'{{ repo = "{MODEL}", revison = "v2" }}'), "Did you mean `revision`"),
        (ENDPOINT.replace(f'"{MODEL}"', f'{{ repo = "{MODEL}", include = [1] }}'), "List patterns"),
        (ENDPOINT.replace(f'"{MODEL}"', '{ include = "*" }'), "no `repo`"),
        (ENDPOINT.replace(f'"{MODEL}"', "7"), "expected a repository"),
        (ENDPOINT.replace(MODEL, "acme/${volume.models.id}"), "cannot refer to a resource"),
        (ENDPOINT.replace(MODEL, "${env.MODEL}"), "built from a secret"),
    ],
)
def test_mistakes(world, hub, text, message):
    world.env(MODEL=MODEL)
    world.write(text)
    assert message in world.refused("plan")
    assert not hub.requests and not (world.folder / "stack.lock").exists()


@pytest.mark.slow
def test_a_stack_with_no_weights_imports_none_of_their_modules(world):
    world.write(ENDPOINT.replace("weights =", "# "))
    program = "import sys; from runpod_iac._cli.app import run; run(['plan', '--sandbox']); print(*sys.modules)"
    words = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert "runpod_iac._plan.planner" in words
    assert not [
        word
        for word in words
        if word.startswith(("runpod_iac.", "huggingface")) and ("weights" in word or "hub" in word)
    ]
