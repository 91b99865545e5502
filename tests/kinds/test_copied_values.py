"""A value means what it means in the tool that it was copied from, or is refused with the cause."""

import random
import re

import pytest
import tomli_w

from runpod_iac._kinds import KINDS
from runpod_iac._kinds.field_types import env, images
from runpod_iac._kinds.field_types.scalars import BadValueError
from tests.support.stacks import ENDPOINT, POD, notes
from tests.support.world import refuse

DIGEST = "sha256:" + "0a" * 32
A40, A6000 = "NVIDIA A40", "NVIDIA RTX A6000"


def stack(kind, **values):
    hardware = {} if "cpu" in values or kind == "template" else {"gpu": "RTX 4090"}
    return tomli_w.dumps({kind: {"it": {"image": "acme/app:v1"} | hardware | values}})


@pytest.mark.parametrize(
    ("gpu", "pools", "excluded"),
    [
        (["AMPERE_48", "-NVIDIA A40"], ["AMPERE_48"], [A40]),
        ("AMPERE_48,-NVIDIA A40", ["AMPERE_48"], [A40]),
        (["-a40", "ampere_48"], ["AMPERE_48"], [A40]),
        (["AMPERE_48", "–A40"], ["AMPERE_48"], [A40]),
        (["ADA_24", "-NVIDIA A40"], ["ADA_24"], None),
        (["AMPERE_48", "ADA_24", "-RTX 4090"], ["AMPERE_48"], None),
        (["AMPERE_48", "ADA_24", "-AMPERE_48"], ["ADA_24"], None),
        ("AMPERE_16, ADA_24,", ["AMPERE_16", "ADA_24"], None),
    ],
)
def test_a_minus_excludes_a_gpu_on_an_endpoint(world, gpu, pools, excluded):
    world.deploy(stack("endpoint", gpu=gpu))
    live = world.one("endpoint")["gpu"]
    assert (live["pools"], live.get("excludedTypes")) == (pools, excluded)


def test_a_minus_needs_no_catalog_with_a_full_id(world):
    world.on("GET", "/v2/catalog/.*", refuse(403), times=None)
    world.deploy(stack("endpoint", gpu=["AMPERE_48", "-NVIDIA A40"]))
    assert world.one("endpoint")["gpu"]["excludedTypes"] == [A40]


@pytest.mark.parametrize("wanted", ["AMPERE_48", "any"])
def test_a_pod_never_stays_on_an_excluded_gpu(world, wanted):
    world.deploy(stack("pod", gpu="A40"))
    world.deploy(stack("pod", gpu=[wanted, "-RTX A6000"]))
    assert world.writes == []
    world.deploy(stack("pod", gpu=[wanted, "-NVIDIA A40"]))
    assert world.one("pod")["gpu"]["id"] != A40


@pytest.mark.parametrize("kind", ["endpoint", "pod"])
@pytest.mark.parametrize(
    ("gpu", "said"),
    [("-A40", "only says what to leave out"), ("A40,-A40", "leaves out every card"), ("A40,-A4O", 'no GPU "A4O"')],
)
def test_a_minus_that_cannot_be_meant_is_one_error(world, kind, gpu, said):
    world.write(stack(kind, gpu=gpu))
    errors = world.refused()
    assert said in errors
    assert errors.count("Error") == 1


@pytest.mark.sampled(3)
@pytest.mark.parametrize(
    ("kind", "path", "items"),
    [
        ("pod", "ports", ["80/http", "22/tcp"]),
        ("pod", "gpu", ["RTX 4090", "A40"]),
        ("endpoint", "data_centers", ["EU-RO-1", "US-KS-2"]),
        ("endpoint", "cpu", ["cpu5c-4", "cpu3c-2-4"]),
        ("endpoint", "cuda", ["12.4", "12.8"]),
        ("template", "cuda", ["12.4", "12.8"]),
    ],
)
def test_commas_make_a_list(world, kind, path, items):
    world.deploy(stack(kind, **{path: ",".join(items)}))
    for spelling in (items, [", ".join(items)]):
        world.write(stack(kind, **{path: spelling}))
        assert world.changes() == {}


@pytest.mark.sampled(7)
@pytest.mark.parametrize(
    ("image", "said"),
    [
        ("ghcr.io/AcmeLabs/app:V1", '"ghcr.io/acmelabs/app:V1"'),
        ("AcmeLabs/app", '"acmelabs/app"'),
        ("app:fix/login", '"app:fix-login"'),
        ("acme/app:1.0+cu12", '"acme/app:1.0-cu12"'),
        ("app:${tag}", "${var.tag}"),
        ("app:$TAG", "${var.TAG}"),
        ("app:sha256:ab", '"app@sha256:" followed by all 64 digits'),
        (f"app:v1:{DIGEST}", f'"app:v1@{DIGEST}"'),
        (f"app@{DIGEST[7:]}", f'"app@{DIGEST}"'),
        ("app@v1", '"app:v1"'),
        (DIGEST, "the id of a local image"),
        ("ghcr.io//app", '"ghcr.io/app"'),
        ("docker pull acme/app:v1", '"acme/app:v1"'),
        ("FROM python:3.12 AS base", '"python:3.12"'),
        ("docker://acme/app", '"acme/app"'),
        ("https://hub.docker.com/r/acme/app/tags", '"acme/app"'),
        ("hub.docker.com/_/python", '"python"'),
        ("https://github.com/Acme/repo/pkgs/container/app", '"ghcr.io/acme/app"'),
        ("me:MARKER@ghcr.io/acme/app", "A password goes in a [registry]"),
    ],
)
def test_a_bad_image_is_refused_with_the_likely_fix(world, image, said):
    world.write(stack("endpoint", image=image))
    errors = world.refused()
    assert said in errors
    assert "stack.toml:2" in errors
    assert "MARKER" not in errors


@pytest.mark.parametrize("image", ["ghcr.io/${env.OWNER}/app", "docker pull ${env.OWNER}/app"])
def test_the_fix_of_a_secret_image_is_not_shown(world, image):
    world.env(OWNER="MARKER")
    world.write(stack("endpoint", image=image))
    assert "marker" not in (world.refused() + world.run("validate").text).lower()


@pytest.mark.parametrize(
    "image",
    ["x", "a__b/c--d/e.f:_T.1-", "localhost:5000/a", "Reg.IO/a:1", "[::1]:5000/a", f"a:1@{DIGEST}", "registry:2"],
)
def test_a_good_image_has_no_fault(image):
    assert images.fault(image) is None


@pytest.mark.slow
def test_images_follow_the_grammar_and_every_fix_does():
    name, label = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*", r"[a-zA-Z0-9](?:[a-zA-Z0-9-]*[a-zA-Z0-9])?"
    host = rf"(?:{label}(?:\.{label})+(?::\d+)?|{label}:\d+)/"
    # As in Docker, a first part with a dot in it is a host.
    grammar = re.compile(rf"(?:{host}|(?![^/:]*\.[^/:]*/)){name}(?:/{name})*(?::\w[\w.-]*)?(?:@{DIGEST})?", re.ASCII)
    chance, valid = random.Random(1), 0
    for _ in range(10_000):
        text = "".join(chance.choices([*"aaaab1A._-//::@ $é", f"@{DIGEST}"], k=chance.randrange(1, 9)))
        valid += (is_valid := images.fault(text) is None)
        assert is_valid == bool(grammar.fullmatch(text)), text
        if fix := re.fullmatch(r'Did you mean "(.*)"\?', images.remedy(text)):
            assert grammar.fullmatch(fix[1]), text
    assert valid > 500


@pytest.mark.parametrize(
    ("values", "said"),
    [
        (
            {"ports": ["8080:8000"]},
            'HOST:CONTAINER form, and Runpod chooses the outside port itself; write "8000/http"',
        ),
        ({"ports": [8000]}, 'write "8000/http" or "8000/tcp"'),
        ({"ports": ["8000-8010/tcp"]}, "is a range"),
        ({"ports": ["443/https"]}, '"443/http"'),
        ({"ports": ["66000/tcp"]}, "above the highest port"),
        ({"ports": ["70000/http"]}, "above the highest port"),
        ({"disk": "1TB"}, "about 1000"),
        ({"disk": "100Gi"}, "not in GB"),
        ({"disk": "2048m"}, "not in GB"),
        ({"cuda": "12.4.1"}, "MAJOR.MINOR"),
        ({"cuda": ">=12"}, "MAJOR.MINOR"),
        ({"persistent_disk": {"size": 10, "path": "/data:ro"}}, "Docker's form"),
        ({"script": ["a", "b"]}, "For several lines"),
        ({"env": {"A": "{ RUNPOD_SECRET_x }"}}, "misspells the placeholder"),
        ({"env": {"A": "{{ RUNPOD_SECRET_x }"}}, "misspells the placeholder"),
        ({"env": {"A": "{{ runpod_secret_x }}"}}, "misspells the placeholder"),
        ({"env": {"A": "{{ RUNPOD_SECRETS_x }}"}}, "misspells the placeholder"),
        ({"env": {"A": "{{ RUNPOD_SECRET.x }}"}}, "misspells the placeholder"),
        ({"env": {"A": "a\0b"}}, "NUL"),
    ],
)
def test_what_runpod_cannot_do_is_refused_with_the_cause(world, values, said):
    world.write(stack("pod", **values))
    assert said in world.refused()
    assert said in world.run("validate").err


def test_a_udp_port_is_refused_when_it_is_written(world):
    world.write(stack("pod", ports=["53/udp"]))
    assert "Runpod has no UDP" in world.refused()
    assert "stack.toml:4: pod.it" in world.ok("validate").err


def test_a_symmetric_port_and_docker_s_size_are_taken(world):
    world.deploy(stack("pod", ports=["70000/tcp"], disk="30g"))
    assert (world.one("pod")["ports"], world.one("pod")["disk"]) == (["70000/tcp"], 30)


@pytest.mark.parametrize(
    ("key", "value", "said"),
    [
        ("HF_TOKEN", "hf_abc123", "seems to hold a credential"),
        ("PGPASSWORD", "hunter2", "seems to hold a credential"),
        ("PATH", "/opt/bin:$PATH", "expands nothing"),
        ("CACHE", "$HOME/cache", "expands nothing"),
        ("PORT", "${PORT:-80}", "expands nothing"),
        ("A", "${{ secrets.TOKEN }}", "a form that Runpod ignores"),
        ("A", "RUNPOD_SECRET_x", "a form that Runpod ignores"),
    ],
)
def test_env_that_is_probably_a_mistake_draws_a_warning(world, key, value, said):
    world.write(stack("endpoint", env={key: value}))
    assert said in notes(world)
    warnings = world.ok("validate").err
    assert said in warnings
    assert value not in warnings


@pytest.mark.parametrize("value", ["hf_abcdefghijklmnopqrstuvwx", "postgres://me:hunter2@db/shop"])
def test_env_that_is_certainly_a_credential_is_refused_without_quoting_it(world, value):
    world.write(stack("endpoint", env={"ANYTHING": value}))
    result = world.run("plan")
    assert result.code == 1
    assert "would be stored in clear" in result.err
    assert value not in result.text


def test_ordinary_env_draws_none(world):
    world.env(TOKEN="hf_abcdefghijklmnopqrstuvwx")
    values = {
        "HF_TOKEN": "${env.TOKEN}",
        "API_KEY": "${secret.s.ref}",
        "OTHER_TOKEN": "{{ RUNPOD_SECRET_app-s }}",
        "TOKENIZER": "meta-llama/Llama-3.1-8B",
        "MAX_TOKENS": 4096,
        "EOS_TOKEN": "end",
        "USE_AUTH_TOKEN": True,
        "SORT_KEY": "name",
        "HF_TOKEN_PATH": "/run/token",
        "REVISION": "0a" * 20,
        "PUBLIC_KEY": "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIExampleExample000",
        "CHAT_TEMPLATE": "{{ message }} costs $5",
    }
    world.write('[secret.s]\nvalue = "${env.TOKEN}"\n' + stack("endpoint", env=values))
    assert "env." not in notes(world)
    assert world.ok("validate").err == ""


@pytest.mark.parametrize(("value", "said"), [("MARKER\r", "a line end"), ('"MARKER"', "quotes around it")])
@pytest.mark.parametrize("table", ['[secret.s]\nvalue = "${env.K}"', ENDPOINT + 'env.K = "${env.K}"'])
def test_a_slip_in_a_hidden_value_is_pointed_out(world, table, value, said):
    world.env(K=value)
    world.write(table)
    assert said in notes(world)
    assert "MARKER" not in notes(world)


@pytest.mark.parametrize(
    ("table", "said"),
    [
        ('[ssh_key.k]\npublic_key = "-----BEGIN OPENSSH PRIVATE KEY-----\\nMARKER"', "It is a private key"),
        ('[ssh_key.k]\npublic_key = "~/.ssh/id_ed25519.pub"', "${file:PATH}"),
        ('[ssh_key.k]\npublic_key = "ssh-rsa AAAA\\nssh-rsa BBBB"', "several keys"),
        (
            '[ecr_delegation.e]\narn = "123456789012.dkr.ecr.us-east-2.amazonaws.com/team/app:v1"',
            "arn:aws:ecr:us-east-2:123456789012:repository/team/app",
        ),
    ],
)
def test_keys_and_arns(world, table, said):
    world.write(table)
    errors = world.refused("validate")
    assert said in errors
    assert "MARKER" not in errors


def test_validate_says_a_shared_mistake_once_and_names_its_stage(world):
    world.write(POD + 'count = 3\n[stage.prod]\npod.box.command = "a && b"\n[stage.test]')
    warnings = world.ok("validate").err
    assert warnings.count("Warning") == 1
    assert "stack.toml:6" in warnings
    assert "(stage prod)" in warnings


@pytest.mark.slow
def test_no_text_crashes_the_rules_for_env_or_the_image_parser():
    chance = random.Random(2)
    parts = [*"${} :/@'\n\0é", "{{", "}}", "RUNPOD_SECRET_", "hf_", "A", "://", "docker pull "]
    for _ in range(5000):
        text = "".join(chance.choices(parts, k=chance.randrange(1, 10)))
        findings = [*env.mistakes("env.A", text), *env.EnvValue().remarks("env.A", text, chance.random() < 0.5)]
        assert all(finding.path == "env.A" for finding in findings)
        try:
            assert images.Image().parse(text) == (text.strip() or None)
        except BadValueError as error:
            assert "is not an image reference" in error.message


@pytest.mark.sampled(2)
@pytest.mark.parametrize("unit", ["a", "a-", "1.", " ", "'", "\\\n", "{{ ", "${", "://a:", "{{RUNPOD_SECRET_"])
def test_a_very_long_value_is_read_to_its_end(unit):
    """A pattern that took quadratic time would keep this test running for many minutes."""
    text = "a" + unit * (100_000 // len(unit)) + "\0"
    findings = list(KINDS["pod"].refuse_writing({"command": text, "env.A": text}))
    assert {finding.path for finding in findings if "NUL" in finding.message} == {"command", "env.A"}
    assert not env.is_typed_credential("A", text)
    assert images.fault(text)
