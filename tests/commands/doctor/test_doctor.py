import os
from pathlib import Path

import httpx
import pytest

from runpod_iac._cli.app import run
from runpod_iac._drafts import corrections
from tests.commands.doctor.helpers import answering, examine, named, rewriting, said
from tests.support.s3 import s3, s3_server  # noqa: F401
from tests.support.world import API_KEY, refuse

STACK = """
[secret.token]
value = "${env.TOKEN}"
[volume.data]
size = 10
data_center = "EU-RO-1"
[endpoint.api]
image = "acme/api:1"
gpu = "L40S"
command = "serve MARKERcommand"
env = { MODE = "MARKERenv", TOKEN = "${secret.token.ref}" }
[pod.dev]
image = "acme/dev:1"
gpu = "L40S"
"""


@pytest.fixture
def deployed(world):
    world.env(TOKEN="MARKERsecret")
    world.deploy(STACK)
    return world


def test_with_no_stack_it_only_reads_and_leaves_no_file(world):
    world.console("POST", "/v2/templates", {"name": "t", "image": "a:1"})
    checks = examine(world)
    assert named(checks, "fail") == named(checks, "warn") == []
    assert {"key", "scopes", "organization", "quota", "balance", "network", "objects", "import"} <= {
        *named(checks, "ok")
    }
    assert {sent.method for sent in world.requests} == {"GET"}
    assert os.listdir(world.folder) == []
    assert world.ok("doctor").out.endswith("Nothing failed.\n")


def test_with_a_stack_it_needs_no_secret_and_changes_nothing(deployed):
    deployed.env(TOKEN=None)
    before = deployed.on_disk()
    checks = examine(deployed)
    assert named(checks, "ok") == list(checks)
    assert "An import of 4 objects" in said(checks, "import")
    assert "take 3 of the quota of 10" in said(checks, "quota")
    assert (deployed.writes, deployed.on_disk()) == ([], before)


@pytest.mark.slow
def test_a_short_secret_does_not_garble_the_counts(deployed):
    deployed.env(TOKEN="4")
    assert "holds 4 resources" in said(examine(deployed), "state")


@pytest.mark.slow
def test_on_the_sandbox_it_needs_no_key(world):
    world.env(RUNPOD_API_KEY=None, TOKEN="MARKERsecret")
    world.deploy(STACK, "--sandbox")
    checks = examine(world, "--sandbox", "--probe")
    assert (named(checks, "fail"), world.requests) == ([], [])
    assert {"ownership", "import", "probe.template.update", "probe.cleanup"} <= {*named(checks, "ok")}
    assert world.changes("--sandbox") == {}


def test_the_report_holds_nothing_private(deployed):
    deployed.console("PUT", "/v2/account/ssh-keys", {"keys": ["ssh-ed25519 AAAA MARKER@example.com"]})
    deployed.env(HTTPS_PROXY="http://me:MARKERproxy@127.0.0.1:9", RUNPOD_API_BASE_URL="https://127.0.0.1:9")
    echo = f"{API_KEY} MARKERsecret of MARKER@example.com at https://u:MARKER@host in {Path.home()}/x"
    deployed.on("GET", "/v2/billing/balance", refuse(400, echo))
    deployed.on("GET", "/v2/pods", rewriting(lambda body: body["pods"][0].update(env=["MARKERlist"])), times=None)
    deployed.edit("[pod.dev]", '[vars]\nx = ""\n[pod.dev]\nports = ["MARKERport"]')
    result = deployed.run("doctor", "--json", "--var", "x=MARKERvar")
    assert {"stack", "balance", "objects"} <= {c["name"] for c in result.json()["checks"] if c["status"] == "fail"}
    assert "from HTTPS_PROXY" in result.out
    for private in ("MARKER", "sandbox.invalid", str(Path.home())):
        assert private not in result.text


@pytest.mark.parametrize(
    ("variables", "name", "cause"),
    [
        ({"RUNPOD_API_KEY": None}, "key", "rpctl login"),
        ({"RUNPOD_API_KEY": "rpa_expired"}, "account", "rpctl login"),
        ({"RUNPOD_API_KEY": "rps_other"}, "account", "S3"),
        ({"RUNPOD_API_BASE_URL": "https://rest.runpod.io/v1"}, "network", "REST v1"),
        (
            {"RUNPOD_API_BASE_URL": "https://127.0.0.1:9", "HTTPS_PROXY": "gopher://127.0.0.1:9"},
            "network",
            "HTTPS_PROXY",
        ),
    ],
)
def test_without_a_way_in_it_names_the_one_cause(world, variables, name, cause):
    world.settings.api_key = API_KEY
    world.env(**variables)
    checks = examine(world)
    assert (named(checks, "fail"), cause in said(checks, name), "scopes" in checks) == ([name], True, False)


def test_a_403_from_cloudflare_is_not_a_missing_scope(world):
    world.on("GET", ".*", lambda request, forward: httpx.Response(403, text="error code: 1010"), times=None)
    checks = examine(world)
    assert (named(checks, "fail"), "Cloudflare" in said(checks, "account")) == (["account"], True)


def test_a_missing_scope_fails_only_if_the_stack_needs_it(world):
    scopes = ("pods", "volumes", "secrets", "account", "catalog", "billing", "membership")
    world.settings.denied_scopes = {f"{scope}:read" for scope in scopes}
    world.deploy('[endpoint.api]\nimage = "a:1"\ngpu = "ADA_24"')
    checks = examine(world)
    assert (named(checks, "fail"), named(checks, "warn")) == ([], ["account", "catalog"])
    assert "import" in named(checks, "ok")
    world.edit("[stack]", '[task.t]\nimage = "a:1"\ngpu = "L40S"\ncommand = "true"\n[stack]')
    checks = examine(world)
    assert (named(checks, "fail"), "pods:read and pods:write" in said(checks, "scopes")) == (["scopes"], True)


def test_a_listing_that_is_down_fails(world):
    world.on("GET", "/v2/clusters", refuse(500), times=None)
    assert named(examine(world), "fail") == ["scopes"]


@pytest.mark.parametrize(
    ("handler", "status"),
    [
        (answering({"balanceAmount": 0, "billingMode": "PREPAID"}), "fail"),
        (answering({"balanceAmount": -5, "billingMode": "POSTPAID"}), "ok"),
        (answering({"balanceAmount": 20.5, "billingMode": "PREPAID"}), "warn"),
        (answering({"balanceAmount": 48, "billingMode": "PREPAID"}), "ok"),
        (answering({"balanceAmount": None}), "warn"),
        (refuse(404), "skip"),
    ],
)
def test_the_balance_at_two_dollars_an_hour(world, handler, status):
    world.on("GET", "/v2/account/limits", rewriting(lambda body: body["spendRate"].update(current=2)), times=None)
    world.on("GET", "/v2/billing/balance", handler)
    assert [check["status"] for check in examine(world)["balance"]] == [status]


@pytest.mark.slow
def test_the_limits(deployed):
    deployed.settings.worker_quota = 3
    assert "full: endpoints take 3 of 3" in said(examine(deployed), "quota")
    limits = {"spendRate": {"limit": 80, "current": 84}, "serverlessWorkers": {"limit": None}}
    deployed.on("GET", "/v2/account/limits", answering(limits))
    assert [check["status"] for check in examine(deployed)["quota"]] == ["ok", "warn"]
    deployed.on("GET", "/v2/account/limits", answering({"workers": 5}))
    assert named(examine(deployed), "fail") == ["quota"]


def test_an_organisation(world):
    world.settings.organization_id = "org_acme"
    assert "Developer in the organisation org_acme" in said(examine(world), "organization")
    world.deploy('[ssh_key.me]\npublic_key = "ssh-ed25519 AAAA"\n[template.t]\nimage = "a:1"')
    world.env(RUNPOD_API_KEY="rpa_colleague")
    assert "ownership" in named(examine(world), "ok")


def test_an_object_that_cannot_be_read_is_named_with_its_field(world):
    for name in ("good", "odd"):
        odd = world.console("POST", "/v2/templates", {"name": name, "image": "a:1"})
    world.on("GET", "/v2/templates", rewriting(lambda body: body["templates"][0].update(env=["A=1"])), times=None)
    checks = examine(world)
    assert named(checks, "fail") == ["objects"]
    assert f"template {odd['id']}, because of its `env` (list)" in said(checks, "objects")
    assert "An import of 1 object " in said(checks, "import")


def test_what_an_import_would_leave_out_is_a_warning(world):
    world.console("POST", "/v2/templates", {"name": "t", "image": "a:1"})
    world.on("GET", "/v2/templates", rewriting(lambda body: body["templates"][0].update(category="TPU")), times=None)
    checks = examine(world)
    assert (named(checks, "warn"), "without category" in said(checks, "import")) == (["import"], True)


def test_a_check_that_breaks_is_reported_without_its_text(deployed, capsys):
    def broken(*arguments):
        raise KeyError("MARKER")

    deployed.patch.setattr(corrections, "correct_drafts", broken)
    assert run(["doctor"]) == 1
    out = capsys.readouterr().out
    assert ("Unexpected KeyError at" in out, "1 check failed" in out, "MARKER" in out) == (True, True, False)


@pytest.mark.slow
def test_the_state(deployed):
    deployed.console("DELETE", f"/v2/pods/{deployed.one('pod')['id']}")
    assert "no longer has: pod.dev" in said(examine(deployed), "ownership")
    deployed.settings.account_id = "user_another"
    assert named(examine(deployed), "fail") == ["ownership"]
    deployed.state_path().write_text("{")
    assert named(examine(deployed), "fail") == ["state"]


def test_a_stack_file_or_a_store_that_cannot_be_used(world):
    assert named(examine(world, "-f", "missing.toml"), "fail") == ["stack"]
    assert named(examine(world, "--state", "ftp://bucket"), "fail") == ["state"]
    world.write("[stack]\nname = ")
    checks = examine(world)
    assert (named(checks, "fail"), "stack.toml:2" in said(checks, "stack")) == (["stack"], True)
    assert "scopes" in named(checks, "ok")


def test_settings_that_other_tools_would_read_otherwise(world):
    config = Path.home() / ".runpod" / "config.toml"
    config.parent.mkdir()
    config.write_text('apikey = "rpa_one"')
    config.chmod(0o644)
    world.write("RUNPOD_API_KEY=rpa_two", ".env")
    world.env(RUNPOD_API_KEY=None, RUNPOD_API_BASE_URL=None, RUNPOD_API_URL="http://127.0.0.1:9/v1")
    checks = examine(world)
    assert "does not read RUNPOD_API_URL" in said(checks, "network")
    assert ("chmod 600" in said(checks, "key"), "--env-file .env" in said(checks, "key")) == (True, True)


@pytest.mark.slow
def test_a_bucket_is_tried_with_no_stack_and_not_written(world, s3):  # noqa: F811
    world.env(**s3.environ)
    checks = examine(world, "--state", s3.url)
    assert (named(checks, "fail"), "no state yet at s3://" in said(checks, "state"), s3.keys()) == ([], True, [])
    assert named(examine(world, "--state", "s3://no-such-bucket"), "fail") == ["state"]
