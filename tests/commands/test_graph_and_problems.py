"""The offline commands that other programs read: `graph` and `validate --json`."""

import re

import pytest

STACK = """
[secret.token]
value = "${env.TOKEN}"

[volume._data_]
existing = "shared"

[module.end]
source = "service.toml"
for_each = ["a", "b"]
vars = { volume = "${volume._data_}" }

[pod.web]
image = "acme/web:1"
gpu = "L4"
env = { T = "${secret.token.ref}", URL = "${module.end[a].url}?key=${env.TOKEN}" }

[task.train]
image = "acme/train:1"
gpu = "L4"
command = "true"
depends_on = ["pod.web"]
"""
SERVICE = """
[vars]
volume = ""

[endpoint.api]
image = "acme/api:1"
gpu = "L4"
volumes = ["${var.volume}"]

[output]
url = "${endpoint.api.url}"
"""
A, B = "module.end[a].endpoint.api", "module.end[b].endpoint.api"
VOLUME = "volume._data_ (existing)"
EDGES = {(A, VOLUME), (B, VOLUME), ("pod.web", "secret.token"), ("pod.web", A), ("task.train", "pod.web")}


@pytest.fixture
def offline(world):
    world.env(RUNPOD_API_KEY=None, TOKEN=None)
    world.write(STACK)
    world.write(SERVICE, "service.toml")
    yield world
    assert world.requests == []


def edges(text):
    found = re.findall(r'(n\d+)(?:\(?\[| \[label=)"(.*)"', text)
    labels = {id: re.sub(r"#(\d+);", lambda match: chr(int(match[1])), label) for id, label in found}
    return {(labels[user], labels[need]) for user, need in re.findall(r"(n\d+) --?> (n\d+)", text)}


def test_mermaid_has_every_edge_and_a_subgraph_for_each_module(offline):
    text = offline.ok("graph").out
    assert text.startswith("flowchart LR\n")
    assert edges(text) == EDGES
    assert re.search(r'subgraph m\d \["module\.end\[a\]"\]\n +n\d\["module\.end\[a\]\.endpoint\.api"\]\n +end\n', text)
    assert "volume.#95;data#95;" in text


def test_dot_has_the_same(offline):
    text = offline.ok("graph", "--dot").out
    assert edges(text) == EDGES
    assert (text.count("subgraph cluster_"), text.count("{"), text.count("}")) == (2, 3, 3)


def test_a_glob_selects_resources_with_what_they_need(offline):
    assert edges(offline.ok("graph", "module.*[b]").out) == {(B, VOLUME)}
    assert "matches nothing" in offline.refused("graph", "cluster.*")


def test_a_missing_variable_is_mentioned_and_a_mistake_is_an_error(offline):
    offline.write("[vars]\ntag = { required = true }\n" + STACK.replace("web:1", "web:${var.tag}"))
    result = offline.ok("graph")
    assert (edges(result.out), "may be missing" in result.err) == (EDGES, True)
    offline.edit("pod.web]", "pod.site]")
    assert "pod.web is not declared" in offline.refused("graph")


def test_validate_gives_located_errors_and_warnings_as_json(offline):
    assert offline.ok("validate", "--json").json() == {"format_version": 1, "valid": True, "problems": []}
    offline.edit("acme/web:1", "acme/web:${env.TAG}")
    (warning,) = offline.ok("validate", "--json").json()["problems"]
    assert [warning[key] for key in ("severity", "file", "line", "address")] == ["warning", "stack.toml", 13, "pod.web"]
    offline.edit('gpu = "L4"', 'gpu = "L4"\nimgae = "x"', "service.toml")
    result = offline.run("validate", "--json")
    (error,) = result.json()["problems"]
    assert (result.code, result.json()["valid"], result.err) == (1, False, "")
    assert [error[key] for key in ("severity", "file", "line")] == ["error", "service.toml", 7]
    assert "image" in error["remedy"]


@pytest.mark.parametrize("arguments", [("-f", "absent.toml"), ("--env-file", "absent.env"), ("--stage", "absent")])
def test_validate_prints_json_whatever_is_wrong(offline, arguments):
    result = offline.run("validate", "--json", *arguments)
    assert (result.code, result.json()["problems"][0]["severity"]) == (1, "error")
