import json
import textwrap

import pytest

from tests.support.console import ECR_IMAGE, SSH_KEY, actions, imported, tables, text
from tests.support.world import refuse


def test_a_whole_account_becomes_a_tidy_file(world, console):
    console.make("secret", "HF_TOKEN")
    registry = console.make("registry", "GitHub packages")
    console.make("ecr_delegation", "app")
    console.add_ssh_key()
    volume = console.make("volume", "Model weights")
    shared = console.make("global_volume", "app-shared")
    console.make("template", "Notebook", ports=["8888/http"], mounts={"persistent": {"size": 20, "path": "/workspace"}})
    console.make(
        "endpoint",
        "Chat API",
        registry=registry,
        networkVolumes=[volume],
        gpu={"pools": ["ADA_48_PRO", "ADA_24"], "excludedTypes": ["NVIDIA L40", "NVIDIA RTX 6000 Ada Generation"]},
        workers={"min": 1, "max": 5, "idleTimeout": 120},
        timeout=600_000,
        flashboot="FLASHBOOT",
        env={"MODEL": "Qwen/Qwen3-8B", "HF_TOKEN": "{{ RUNPOD_SECRET_HF_TOKEN }}", "DB": "postgres://a:MARKER@db/x"},
    )
    console.make(
        "pod",
        "dev",
        startSsh=True,
        dataCenterIds=["US-KS-2"],
        args='bash -c "sleep infinity"',
        mounts={"global": [{"volumeId": shared, "path": "/shared"}]},
    )
    console.make("cluster", "train", dataCenterIds=["US-KS-2"], env={"EPOCHS": "3", "WANDB_API_KEY": "MARKER"})
    world.write('[stack]\nname = "app"\n')
    world.clock.sleep(60)

    result = imported(world)

    assert text(world) == textwrap.dedent(f"""\
        [stack]
        name = "app"

        [secret.hf_token]
        # Used and never changed: Runpod does not give out its value.
        existing = "HF_TOKEN"

        [registry.github-packages]
        # Used and never changed: Runpod does not give out its password.
        existing = "GitHub packages"

        [ecr_delegation.app]
        name = "app"
        arn = "arn:aws:ecr:us-east-2:123456789012:repository/app"

        [ssh_key.ada-laptop]
        public_key = "{SSH_KEY}"

        [volume.model-weights]
        name = "Model weights"
        size = 50
        data_center = "EU-RO-1"
        type = "standard"

        [global_volume.shared]

        [template.notebook]
        name = "Notebook"
        image = "acme/base:1"
        disk = 10
        ports = ["8888/http"]
        persistent_disk = {{ size = 20 }}
        ssh = true
        jupyter = true

        [endpoint.chat-api]
        name = "Chat API"
        image = "acme/api:1"
        disk = 10
        registry = "github-packages"
        gpu = ["L40S", "ADA_24"]
        workers = {{ min = 1, max = 5 }}
        idle_timeout = "2m"
        job_timeout = "10m"
        flashboot = true
        volumes = ["model-weights"]

        [endpoint.chat-api.env]
        HF_TOKEN = "${{secret.hf_token.ref}}"
        MODEL = "Qwen/Qwen3-8B"
        # Env kept on Runpod only (it may hold a credential): DB

        [pod.dev]
        name = "dev"
        image = "acme/box:1"
        command = 'bash -c "sleep infinity"'
        disk = 20
        gpu = "L40S"
        data_centers = ["US-KS-2"]
        global_volume = {{ shared = "/shared" }}

        [cluster.train]
        name = "train"
        image = "acme/train:1"
        disk = 10
        type = "training"
        gpu = "H200 SXM"
        gpu_count = 8
        pods = 2
        data_centers = ["US-KS-2"]

        [cluster.train.env]
        EPOCHS = "3"
        # Env kept on Runpod only (it may hold a credential): WANDB_API_KEY
        """)
    assert "MARKER" not in world.on_disk() + result.text
    assert "pod.dev: Runpod does not report cuda" in result.out
    assert world.state()["resources"]["volume.model-weights"]["protect"]
    assert "warning" not in world.ok("validate").text.lower()


def test_an_edit_after_import_keeps_the_id_and_the_credentials(world, console):
    id = console.make("endpoint", "api", env={"API_TOKEN": "MARKER"})
    imported(world)
    world.edit("[endpoint.api]", '[endpoint.api]\nenv.MODE = "fast"')
    world.apply()
    live = world.one("endpoint")
    assert (live["id"], live["env"]["API_TOKEN"], live["env"]["MODE"]) == (id, "MARKER", "fast")


@pytest.mark.slow
def test_a_second_import_adds_nothing_and_a_third_only_what_is_new(world, console):
    console.make("secret", "token")
    console.make("pod", "box")
    imported(world)
    before = world.on_disk()
    assert "Nothing to import" in imported(world).out
    assert world.on_disk() == before
    console.make("pod", "box")
    imported(world)
    assert list(tables(world)["pod"]) == ["box", "box-2"]


def test_an_empty_account_starts_no_file(world):
    assert "Nothing to import" in world.ok("import", "--all").out
    assert not (world.folder / "stack.toml").exists()


def test_a_new_folder_is_made(world, console):
    console.make("volume", "data")
    world.ok("import", "--all", "-f", "My Infra")
    assert world.changes("-f", "My Infra") == {}
    assert 'name = "my-infra"' in (world.folder / "My Infra" / "stack.toml").read_text()


def test_links_that_leave_the_selection_are_existing(world, console):
    volume = console.make("volume", "data")
    console.make("secret", "used")
    console.make("secret", "unused")
    console.make("endpoint", "chat-a", networkVolumes=[volume], env={"KEY": "{{ RUNPOD_SECRET_used }}"})
    console.make("endpoint", "other")
    console.make("pod", "chat-pod")
    imported(world, "--all", "--kind", "endpoint", "--match", "chat-*")
    assert tables(world)["volume"] == {"data": {"existing": volume}}
    assert list(tables(world)["secret"]) == ["used"]
    assert list(world.state()["resources"]) == ["endpoint.chat-a"]

    assert "remove that table" in world.ok("import", "volume.data", volume).out
    assert "is declared as `existing`" in world.refused("import", "volume.other", volume)
    world.edit("[volume.data]\n", "")
    world.edit(f'existing = "{volume}"\n', "")
    imported(world, "volume.data", volume)
    assert tables(world)["volume"]["data"]["size"] == 50


def test_an_implied_dependency_on_a_later_import_is_recorded(world, console):
    console.make("ecr_delegation", "app")
    console.make("endpoint", "api", image=ECR_IMAGE)
    imported(world, "--all", "--kind", "endpoint")
    imported(world)
    assert world.state()["resources"]["endpoint.api"]["dependencies"] == ["ecr_delegation.app"]


def test_a_kind_that_may_not_be_listed_is_left_out(world, console):
    registry = console.make("registry", "hub")
    pod = console.make("pod", "box")
    console.make("endpoint", "api", registry=registry)
    world.settings.denied_scopes = ["pods:read", "secrets:read"]
    assert "Couldn't list each pod" in imported(world).out
    assert tables(world)["endpoint"]["api"]["ignore"] == ["registry"]
    assert "pods:read" in world.refused("import", "pod.box", pod)


def test_a_failed_listing_writes_nothing(world, console):
    console.make("volume", "data")
    world.on("GET", "/v2/pods", refuse(500), times=None)
    world.refused("import", "--all")
    assert not (world.folder / "stack.toml").exists()


def test_without_the_catalog(world, console):
    console.make("endpoint", "api", gpu={"pools": ["AMPERE_48"], "excludedTypes": ["NVIDIA A40"]})
    console.make("pod", "box")
    world.settings.denied_scopes = ["catalog:read", "account:read"]
    imported(world)
    assert tables(world)["endpoint"]["api"]["ignore"] == ["gpu"]
    assert tables(world)["pod"]["box"]["gpu"] == "NVIDIA L40S"


def test_the_pods_of_a_cluster_are_not_pods_of_their_own(world, console):
    cluster = console.make("cluster", "train")
    member = world.console("GET", f"/v2/clusters/{cluster}/pods")["pods"][0]["id"]
    imported(world)
    assert "pod" not in tables(world)
    assert "no pod of its own" in world.refused("import", "pod.member", member)


def test_one_resource_by_id_or_name(world, console):
    first, _ = console.make("pod", "twin"), console.make("pod", "twin")
    console.make("volume", "data")
    assert "Give the id of one" in world.refused("import", "pod.mine", "twin")
    imported(world, "pod.mine", first)
    imported(world, "volume.mine", "data")
    assert list(world.state()["resources"]) == ["pod.mine", "volume.mine"]
    assert "already" in imported(world, "pod.mine", first).out


DECLARED = """
    [secret.token]
    value = "${env.TOKEN}"

    [pod.box]
    name = "box"
    image = "acme/box:1"
    gpu = "L40S"
    ssh = true

    [pod.needy]
    image = "acme/box:1"
    gpu = "L40S"
    env.KEY = "${env.KEY}"
"""


def test_a_declared_address_is_only_bound(world, console):
    world.write(DECLARED)
    before, id = text(world), console.make("pod", "box")
    assert "ssh; taken to match" in world.ok("import", "pod.box", id).out
    assert text(world) == before
    assert "no value for env.KEY" in world.refused("import", "pod.needy", console.make("pod", "other"))
    world.env(TOKEN="t", KEY="k")
    assert actions(world) == {"secret.token": "create", "pod.needy": "create"}


def test_all_binds_what_a_table_already_names(world, console):
    console.make("endpoint", "api")
    console.make("pod", "twin")
    console.make("pod", "twin")
    imported(world)
    before = text(world)
    world.state_path().unlink()
    assert "rpctl import pod.twin ID" in world.ok("import", "--all").out
    assert (text(world), list(world.state()["resources"])) == (before, ["endpoint.api"])


def test_an_address_whose_object_is_gone_can_be_bound_again(world, console):
    old = console.make("pod", "box")
    imported(world)
    world.console("DELETE", f"/v2/pods/{old}")
    imported(world, "pod.box", console.make("pod", "box"))


def test_refusals_change_nothing(world, console):
    mine, other = console.make("pod", "mine"), console.make("pod", "other")
    world.write('[stack]\nname = "app"\n[pod.off]\nenabled = false\n')
    imported(world, "pod.mine", mine)
    before = world.on_disk()
    for arguments, said in [
        ((), "or --all"),
        (("pod.x",), "or --all"),
        (("--all", "pod.x", other), "or --all"),
        (("pod.x", other, "--kind", "pod"), "narrow --all"),
        (("--all", "--kind", "pods"), "Did you mean `pod`"),
        (("task.x", other), "not a kind that can be imported"),
        (("pod", other), "KIND.KEY"),
        (("pod.x", "nothing"), "no pod of its own"),
        (("pod.x", mine), 'renamed_from = "mine"'),
        (("pod.mine", other), "state rm pod.mine"),
        (("pod.off", other), "another key"),
        (("pod.x[0]", other), "another key"),
    ]:
        assert said in world.refused("import", *arguments)
    assert world.on_disk() == before


def test_binding_a_cluster_before_its_volume_never_replaces_it(world, console):
    volume = console.make("volume", "data")
    cluster = console.make("cluster", "train", mounts={"network": [{"volumeId": volume, "path": "/data"}]})
    world.clock.sleep(60)
    imported(world)
    world.state_path().unlink()
    world.ok("import", "cluster.train", cluster)
    imported(world, "volume.data", volume)


def test_a_task_that_is_running_is_not_taken_for_a_pod(world, console):
    console.make("volume", "data")
    imported(world)
    task = {"address": "task.job", "record": {"id": console.make("pod", "job"), "name": "job"}}
    world.state_path().write_text(json.dumps(world.state() | {"tasks": [task]}))
    assert "Nothing to import" in world.ok("import", "--all").out


def test_an_existing_secret_can_be_managed_later(world, console):
    id = console.make("secret", "HF_TOKEN")
    user = console.make("endpoint", "api", env={"HF_TOKEN": "{{ RUNPOD_SECRET_HF_TOKEN }}"})
    imported(world)
    world.edit('existing = "HF_TOKEN"', 'name = "HF_TOKEN"\nvalue = "${env.HF_TOKEN}"')
    world.env(HF_TOKEN="new")
    world.apply("--adopt")
    assert [sent.path for sent in world.writes] == [f"/v2/account/secrets/{id}", f"/v2/serverless/{user}"]


def test_what_runpod_does_not_report_can_be_declared_by_importing_again(world, console):
    id = console.make("pod", "box", startSsh=True)
    imported(world)
    world.ok("state", "rm", "pod.box")
    world.edit("[pod.box]", "[pod.box]\nssh = true")
    imported(world, "pod.box", id)
