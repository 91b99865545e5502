"""What a pull writes for each kind of change in the console, and what it leaves."""

import io
import os

import pytest

from runpod_iac._terminal import flow, terminal
from tests.commands.pull.helpers import API, change, pull, text


def test_only_the_value_changes(world):
    world.deploy(API + "workers = {min=0,  max=2}   # enough\n")
    change(world, "endpoint.api", workers={"max": 5})
    assert pull(world) == ["-workers = {min=0,  max=2}   # enough", "+workers = {min=0,  max=5}   # enough"]
    assert "+workers = {min=0,  max=5}" in world.said
    assert "Pulled 1 change into stack.toml" in world.said
    assert "run `rpctl apply` to record it" in world.said
    state = world.state_path().read_bytes()
    assert pull(world) == []
    assert world.said == "Nothing to pull.\n"
    assert world.state_path().read_bytes() == state


@pytest.mark.sampled(3)
@pytest.mark.parametrize(
    ("declared", "body", "lines"),
    [
        ("", {"workers": {"min": 1}}, ["+workers.min = 1"]),
        ("", {"timeout": 90_000}, ['+job_timeout = "90s"']),
        ("", {"name": "chat"}, ['+name = "chat"']),
        ("", {"flashboot": "FLASHBOOT"}, ["+flashboot = true"]),
        ("", {"scaling": {"type": "QUEUE_DELAY", "queueDelay": 2.5}}, ["+scaling = { queue_delay = 2.5 }"]),
        ("", {"gpu": {"pools": ["AMPERE_80", "ADA_24"]}}, ['-gpu = "ADA_24"', '+gpu = ["AMPERE_80", "ADA_24"]']),
        ('command = ["a"]', {"args": "b"}, ['-command = ["a"]', '+command = ["b"]']),
        ('command = ["a"]', {"args": "b c"}, ['-command = ["a"]', '+command = "b c"']),
        ("", {"args": "echo ${HOME} $${x} ${var.y}"}, ['+command = "echo $${HOME} $$${x} $${var.y}"']),
        ("", {"env": {"a.b": 'say "hi"'}}, ["""+env."a.b" = 'say "hi"'"""]),
        ("", {"env": {"A": "é\u202e\x85\x1b\U000e0041"}}, [r'+env.A = "é\u202e\u0085\u001b\U000e0041"']),
        ("env.N = 1", {"env": {"N": "2"}}, ["-env.N = 1", "+env.N = 2"]),
        ("env.N = 1", {"env": {"N": "02"}}, ["-env.N = 1", '+env.N = "02"']),
        ("env.N = 0.90", {"env": {"N": "0.80"}}, ["-env.N = 0.90", "+env.N = 0.80"]),
        ("env.N = 'a'", {"env": {"N": ""}}, ["-env.N = 'a'", "+env.N = ''"]),
        ("env.N = 1 # why", {"env": {"N": None}}, ["-env.N = 1 # why", "+# why"]),
        (
            "env = { A = 1, B = 2 }",
            {"env": {"A": None, "C": "c"}},
            ["-env = { A = 1, B = 2 }", '+env = { B = 2, C = "c" }'],
        ),
        ("ports = [\n  '80/http', # web\n]", {"ports": ["80/http", "81/http"]}, ["+  '81/http',"]),
        ('script = "ls"', {"args": "serve"}, ['-script = "ls"', '+command = "serve"']),
        (
            'command = ["a", 1]',
            {"args": '{"cmd":["a","1","b c"]}'},
            ['-command = ["a", 1]', '+command = ["a", 1, "b c"]'],
        ),
        (
            'idle_timeout = "20s"',
            {"scaling": {"type": "REQUEST_COUNT", "requestCount": 2}},
            ['-idle_timeout = "20s"', "+scaling = { request_count = 2 }"],
        ),
    ],
)
def test_each_kind_of_value(world, declared, body, lines):
    world.deploy(f"{API}{declared}\n")
    change(world, "endpoint.api", **body)
    assert pull(world) == lines


def test_a_volume_that_grew_although_no_plan_can_be_made(world):
    world.deploy('[volume.data]\nsize = 20\ndata_center = "EU-RO-1"\n')
    change(world, "volume.data", size=50)
    world.refused("plan")
    assert pull(world) == ["-size = 20", "+size = 50"]


def test_a_pod_that_was_stopped(world):
    world.deploy('[pod.box]\nimage = "acme/box:1"\ngpu = "L40S"\nrunning = true\n')
    world.console("POST", f"/v2/pods/{world.one('pod')['id']}/action", {"action": "stop"})
    assert pull(world) == ["-running = true", "+running = false"]


@pytest.mark.slow
def test_links_by_key_and_to_what_the_stack_lacks(world, console):
    world.deploy(API + '\n[volume.data]\nsize = 20\ndata_center = "EU-RO-1"\n')
    registry = console.make("registry", "hub")
    change(world, "endpoint.api", networkVolumes=[world.one("volume")["id"]], registry=registry)
    assert pull(world) == ['+registry = "hub"', '+volumes = ["data"]', "+[registry.hub]", '+existing = "hub"']
    world.apply()
    world.edit("api:1", "api:2")
    world.apply()
    world.ok("rollback", "--yes")
    assert (world.one("endpoint")["image"], world.one("endpoint")["registry"]) == ("acme/api:1", registry)


def test_a_volume_that_was_taken_off_leaves_its_data_centre(world):
    world.deploy(API + 'volumes = ["data"]\n[volume.data]\nsize = 20\ndata_center = "EU-RO-1"\n')
    change(world, "endpoint.api", networkVolumes=[])
    assert pull(world) == ['-volumes = ["data"]', '+data_centers = ["EU-RO-1"]']


def test_a_placeholder_becomes_a_reference(world, console):
    world.env(S="MARKER-secret")
    world.deploy(API + '[secret.hf]\nvalue = "${env.S}"\n')
    console.make("secret", "other")
    env = {"HF_TOKEN": "{{ RUNPOD_SECRET_app-hf }}", "B": "{{ RUNPOD_SECRET_other }}"}
    change(world, "endpoint.api", env=env)
    assert pull(world) == ['+env.B = "{{ RUNPOD_SECRET_other }}"', '+env.HF_TOKEN = "${secret.hf.ref}"']


def test_no_secret_is_written_or_shown(world):
    world.env(S="MARKER-secret")
    declared = 'env = { A = "${env.S}", B = "${secret.hf.ref}", C = "c" }\n[secret.hf]\nvalue = "${env.S}"\n'
    world.deploy(API + declared)
    env = {"A": "MARKER-a", "B": "MARKER-b", "C": "x MARKER-secret", "DB_PASSWORD": "MARKER-hunter2", "OK": "fine"}
    env |= {"COPY": "MARKER-hunter2", "URL": "postgres://me:MARKER@db", "hf_MARKERabcdefghijklmnop": "1"}
    change(world, "endpoint.api", env=env, args="serve --api-key MARKER-key")
    change(world, "secret.hf", value="MARKER-rotated")
    assert pull(world, left=["endpoint.api", "secret.hf"])[1].endswith('C = "c", OK = "fine" }')
    assert "MARKER" not in world.said + world.on_disk()
    for named in ("(env.A): the stack takes it from a secret", "(env.DB_PASSWORD)", "(command)", "secret.hf (value)"):
        assert named in world.said


def test_what_was_deleted_is_named(world):
    world.deploy(API)
    world.console("DELETE", f"/v2/serverless/{world.one('endpoint')['id']}")
    assert pull(world, left=["endpoint.api"]) == []
    assert "endpoint.api: it was deleted" in world.said
    assert "1 change could not be pulled. Drift remains." in world.said


@pytest.mark.slow
def test_an_added_credential_is_named_and_is_no_drift(world):
    world.deploy(API)
    change(world, "endpoint.api", env={"DB_PASSWORD": "MARKER-hunter2"})
    assert pull(world) == []
    assert "(env.DB_PASSWORD): it may hold a credential. Add it by hand" in world.said
    assert world.said.endswith("1 change could not be pulled.\n")


@pytest.mark.slow
def test_pending_edits_stay_pending(world):
    world.deploy(API + "workers.max = 2\nenv = { A = 1, B = 2 }\n")
    change(world, "endpoint.api", workers={"max": 9, "min": 1})
    for old, new in (("api:1", "api:2"), ("max = 2", "max = 4\nprotect = true"), (", B = 2", "")):
        world.edit(old, new)
    assert pull(world, left=["endpoint.api"]) == ["+workers.min = 1"]
    assert "(workers.max): the stack has an edit of its own" in world.said
    causes = {each["path"]: each["cause"] for each in world.changes()["endpoint.api"]["fields"]}
    assert causes == {"image": "edit", "workers.max": "both", "env.B": "edit"}


def test_a_value_that_does_not_fit_a_pending_edit_is_left(world):
    world.deploy(API)
    change(world, "endpoint.api", workers={"min": 2}, timeout=60_000)
    world.edit("gpu =", "workers.max = 1\ngpu =")
    assert pull(world, left=["endpoint.api"]) == ['+job_timeout = "1m"']
    assert "(workers.min): the stack would not be valid" in world.said


def test_a_value_that_the_policy_forbids_is_left(world):
    world.deploy(API + '[policy]\nimages = ["acme/*"]\n')
    change(world, "endpoint.api", image="evil/api:1", workers={"max": 5})
    assert pull(world, left=["endpoint.api"]) == ["+workers.max = 5"]
    assert "(image): the next plan would be refused" in world.said
    assert "rpctl apply" not in world.said


@pytest.mark.parametrize(("image", "is_pulled"), [("acme/api:2", True), ("evil/api:1", False)])
def test_only_a_new_refusal_stops_a_pull(world, image, is_pulled):
    world.deploy(API)
    world.write(API + '[policy]\nimages = ["acme/*"]\nrequire_check = true\n')
    change(world, "endpoint.api", image=image)
    world.refused("plan")
    assert world.run("pull", "--yes").code == (0 if is_pulled else 4)
    assert (image in text(world)) == is_pulled


def test_what_is_ignored_and_what_runpod_adds_is_no_change(world):
    world.deploy(API + 'ignore = ["workers.max", "env.A"]\n')
    change(world, "endpoint.api", workers={"max": 5}, env={"A": "a", "RUNPOD_X": "x"})
    assert pull(world) == []


def test_it_says_when_runpod_may_have_made_the_change(world):
    world.deploy(API)
    change(world, "endpoint.api", workers={"max": 0})
    assert pull(world) == ["+workers.max = 0"]
    assert "Runpod does this to idle endpoints" in world.said


def test_it_says_when_the_edit_is_a_variable_that_was_not_given(world):
    world.deploy('[vars]\ntag = "1"\n' + API.replace(":1", ":${var.tag}"), "--var", "tag=2")
    change(world, "endpoint.api", image="acme/api:3")
    result = world.run("pull", "--yes")
    assert result.code == 4 and "--var tag=2" in result.out and "Pulled" not in result.out
    said = " ".join(result.out.split())
    assert "Pull again with `--var tag=2`" in said and "edit of its own" not in said
    assert pull(world, "--var", "tag=2")


def test_addresses_and_globs(world):
    world.deploy(API + API.replace("api]", "web]"))
    for address in ("endpoint.api", "endpoint.web"):
        change(world, address, workers={"max": 5})
    assert "Did you mean" in world.refused("pull", "endpoint.apo", "--yes")
    assert pull(world, "*.a?i", left=["endpoint.web"]) == ["+workers.max = 5"]


def test_a_resource_that_is_about_to_move(world):
    world.deploy(API)
    change(world, "endpoint.api", env={"A": "a"})
    world.edit("[endpoint.api]", '[endpoint.new]\nrenamed_from = "api"')
    assert pull(world, left=["endpoint.new"]) == ['+env.A = "a"']


def test_drift_is_offered_a_pull(world):
    world.deploy(API + "[stage.prod]\n", "--stage", "prod")
    world.edit("api:1", "api:2")
    assert "pull" not in world.ok("plan", "--stage", "prod").text.replace(str(world.folder), "")
    change(world, "endpoint.api", "prod", workers={"max": 5})
    assert "rpctl pull --stage prod" in world.ok("plan", "--stage", "prod").out
    assert "```sh\nrpctl pull --stage prod\n```" in world.ok("plan", "--markdown", "--stage", "prod").out
    assert "rpctl pull --stage prod" in world.ok("status", "--stage", "prod").out
    assert "rpctl pull endpoint.api --stage prod" in world.refused("plan", "--fail-on-drift", "--stage", "prod")


# Asking and saving


@pytest.fixture
def drifted(world):
    world.deploy(API)
    change(world, "endpoint.api", workers={"max": 5})
    return world.on_disk()


def test_it_asks(world, drifted):
    assert "Pass --yes" in world.refused("pull")
    world.patch.setattr(terminal, "is_terminal", lambda stream: isinstance(stream, io.TextIOWrapper))
    world.patch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"n\ny\n")))
    assert "Cancelled" in world.refused("pull")
    assert world.on_disk() == drifted
    assert "Write this?" in world.ok("pull").err
    assert world.changes() == {}


def test_a_file_that_changed_meanwhile_is_not_overwritten(world, drifted):
    state = world.state_path().read_bytes()
    world.patch.setattr(flow, "confirm", lambda question: world.edit("api:1", "api:2"))
    assert "changed during the pull" in world.refused("pull")
    assert "api:2" in text(world)
    assert "workers" not in text(world)
    assert world.state_path().read_bytes() == state


def test_a_failed_save_leaves_the_file_and_the_drift(world, drifted):
    before, replace = text(world), os.replace

    def replacing(source, target):
        if str(target).endswith("stack.toml"):
            raise OSError(28, "No space left on device")
        replace(source, target)

    world.patch.setattr(os, "replace", replacing)
    assert "No space left" in world.refused("pull", "--yes")
    assert text(world) == before
    assert world.changes()["endpoint.api"]["fields"][0]["cause"] == "drift"


def test_a_link_and_a_mode_stay(world, drifted):
    link, real = world.folder / "stack.toml", world.folder / "real.toml"
    link.rename(real)
    link.symlink_to(real)
    real.chmod(0o640)
    pull(world)
    assert link.is_symlink()
    assert real.stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize("mark", ["", "\ufeff"], ids=["no mark", "mark"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_the_saved_form_stays(world, drifted, encoding, mark):
    lines = [mark + "stack.name = 'app' # é", "[endpoint.api]", "\timage='acme/api:1'", "\tgpu='ADA_24'"]
    (path := world.folder / "stack.toml").write_bytes("\r\n".join(lines).encode(encoding))
    world.ok("pull", "--yes")
    assert path.read_bytes() == "\r\n".join([*lines, "\tworkers.max=5"]).encode(encoding)


def test_a_credential_that_was_taken_off_and_typed_into_the_image(world):
    world.env(S="MARKER-secret")
    secrets = '[registry.r]\nusername = "me"\npassword = "${env.S}"\n[secret.s]\nvalue = "${env.S}"\n'
    world.deploy(API + 'registry = "r"\n' + secrets)
    change(world, "endpoint.api", registry="", image="me:MARKER-pw@ghcr.io/acme/api:2")
    change(world, "secret.s", description="Rotate in May")
    assert pull(world, left=["endpoint.api"]) == ['-registry = "r"', '+description = "Rotate in May"']
    assert "MARKER" not in world.said + world.on_disk()


def test_only_what_breaks_the_cost_cap_is_left(world):
    world.deploy('[stack]\nname = "app"\nmax_hourly_cost = 12\n' + API + API.replace("api]", "web]"))
    for address in ("endpoint.api", "endpoint.web"):
        change(world, address, workers={"max": 30}, env={"A": "a"})
    assert pull(world, left=["endpoint.api", "endpoint.web"]) == ['+env.A = "a"'] * 2


def test_after_an_import(world, console):
    for kind in ("endpoint", "cluster"):
        console.make(kind, f"my-{kind}", env={"HF_TOKEN": "MARKER-token"})
    world.ok("import", "--all")
    change(world, "endpoint.my-endpoint", workers={"max": 5})
    change(world, "cluster.my-cluster", name="renamed")
    assert pull(world) == ["+workers.max = 5", '-name = "my-cluster"', '+name = "renamed"']
    assert "MARKER" not in world.said + world.on_disk()
