"""`runpod_iac.invoke`."""

import pytest

import runpod_iac as rp

STACK = """
[endpoint.api]
image = "acme/api:1"
gpu = "L40S"
env.TOKEN = "${env.TOKEN}"

[endpoint.bad]
image = "acme/broken:1"
gpu = "L40S"

[endpoint.web]
type = "load-balancer"
image = "acme/web:1"
gpu = "L40S"
"""


@pytest.fixture(autouse=True)
def deployed(world):
    world.env(TOKEN="a-long-secret")
    world.deploy(STACK)
    world.requests.clear()


def test_it_returns_the_output_and_prints_nothing(world, capsys):
    input = {"input": {"text": "caf\xe9"}}
    output = rp.invoke(rp.load(), "endpoint.api", input)
    assert [sent.body for sent in world.requests if sent.method == "POST"] == [{"input": input}]
    assert input in output.values()
    world.env(TOKEN=None)
    assert input in rp.invoke(world.folder, "api", input).values()
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("address", "input", "expected"),
    [
        ("endpoint.bad", {"a": 1}, "Job .* failed"),
        ("endpoint.apl", {"a": 1}, "Did you mean `endpoint.api`"),
        ("endpoint.web", {"a": 1}, "load balancer"),
        ("endpoint.api", {}, "is empty"),
        ("endpoint.api", '{"a": 1}', "not a JSON object"),
        ("endpoint.api", {"a": b"bytes"}, "cannot be sent as JSON"),
        ("endpoint.api", {"a": float("nan")}, "cannot be sent as JSON"),
    ],
)
def test_what_goes_wrong_is_an_rpctl_error(address, input, expected):
    with pytest.raises(rp.RpctlError, match=expected):
        rp.invoke("stack.toml", address, input)
