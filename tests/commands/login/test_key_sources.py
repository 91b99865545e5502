"""A key or an origin means what it means in the tool that it was copied from, or is refused with the cause."""

import os
from pathlib import Path

import pytest

from runpod_iac._api.credentials import find_key, find_origin
from runpod_iac._errors import RpctlError

PROFILE = '[default]\r\napi_key = "rpa_right"\r\n'


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(data, name="~/.runpod/config.toml"):
    path = Path(os.path.expanduser(name))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data if isinstance(data, bytes) else data.encode())


def refusal(environ=None, profile=None):
    with pytest.raises(RpctlError) as raised:
        find_key(environ or {}, profile)
    assert "rpa_SECRET" not in str(raised.value)
    return str(raised.value)


@pytest.mark.parametrize(
    "config",
    [
        "apikey = 'rpa_right'\napiurl = 'https://api.runpod.io/graphql'",
        'apiKey = "rpa_right"',
        'apikey = ""\n[default]\napi_key = "rpa_right"',
        'apikey = "rpa_right"\n[default]\napi_key = ""',
        'apiKey = "rpa_right"\n[default]\napi_key = " "',
        'apikey = "rpa_right"\n[default]',
        'apikey = "rpa_right"\n[work]\napi_key = "rpa_wrong"',
        'apikey = "rpa_right"\napiKey = "rpa_wrong"',
        '[default]\napi_key = " Bearer rpa_right "',
        *(PROFILE.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")),
    ],
)
def test_the_layouts_of_the_key_file(config):
    write(config)
    assert find_key({}, None) == find_key({"RUNPOD_API_KEY": " "}, None) == "rpa_right"
    assert find_key({"RUNPOD_API_KEY": "rpa_variable"}, None) == "rpa_variable"
    assert find_key({"RUNPOD_API_KEY": "rpa_variable"}, "default") == "rpa_right"


@pytest.mark.parametrize(
    "value",
    [
        *('"rpa_right"', "'rpa_right'", "\u201crpa_right\u201d", "rpa_right\r\n", "\ufeffrpa_right"),
        *("Bearer rpa_right", "Authorization: bearer rpa_right", "RUNPOD_API_KEY=rpa_right"),
    ],
)
def test_what_is_copied_along_with_a_key(value):
    assert find_key({"RUNPOD_API_KEY": value}, None) == "rpa_right"


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        *((value, "reference") for value in ("${KEY}", "${{ secrets.KEY }}", "%KEY%", "{{ RUNPOD_SECRET_k }}")),
        ("<your key>", "placeholder"),
        ("rpa_SECRET\u2026", "masked"),
        ("rpa_SECRET # prod", "space"),
        ("rpa_SECRET\x1b[201~", "characters"),
    ],
)
def test_a_value_that_is_no_key(value, cause):
    message = refusal({"RUNPOD_API_KEY": value})
    assert (cause in message, "RUNPOD_API_KEY" in message) == (True, True)


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ('api_key = "rpa_SECRET"', "`api_key` at the top"),
        ('[default]\napikey = "rpa_SECRET"', "`apikey` under [default]"),
        ('apikey = "rpa_SECRET"\n[default]\napiKey = "rpa_SECRET2"', "`apiKey` under [default]"),
        ('apikey = ""\n[default]\napi_key = ""', "has no `api_key`"),
        ('[work]\napi_key = "rpa_SECRET"', "no --profile chose one of the others (work)"),
        ('[default]\napi_key = ["rpa_SECRET"]', "not text"),
        ("\napikey: rpa_SECRET", "Line 2"),
        (b"apikey = '\xff'", "UTF-8"),
    ],
)
def test_a_key_file_that_no_tool_would_read_that_way(config, cause):
    write(config)
    assert cause in refusal()


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("~/.runpod.yaml", "apikey: rpa_SECRET", "old runpodctl"),
        ("~/.config/runpod/credentials.toml", 'api_key = "rpa_SECRET"', "old Flash"),
        (".env", "export RUNPOD_API_KEY='rpa_SECRET'", "--env-file .env"),
    ],
)
def test_a_key_in_a_file_that_only_another_tool_reads(name, text, cause):
    write(text, name)
    assert cause in refusal()


def test_a_misnamed_variable_or_profile():
    assert "RUNPOD_TOKEN is set" in refusal({"RUNPOD_TOKEN": "rpa_SECRET"})
    write('[work]\napi_key = "rpa_SECRET"')
    assert "Did you mean `work`" in refusal({"RUNPOD_API_KEY": "rpa_SECRET"}, "wrok")


@pytest.mark.parametrize(
    ("value", "origin"),
    [
        ("", "https://api.runpod.io"),
        ('"https://api.runpod.io/v2/"', "https://api.runpod.io"),
        ("https://gateway.example/runpod/v1", "https://gateway.example/runpod/v1"),
    ],
)
def test_an_origin(value, origin):
    assert find_origin({"RUNPOD_API_BASE_URL": value}) == origin


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("https://api.runpod.io/graphql?api_key=rpa_SECRET", "GraphQL"),
        ("https://rest.runpod.io/v1", "REST v1"),
        ("https://api.runpod.ai/v2", "takes jobs"),
        ("https://api.runpod.io/v2/pods", "has a path"),
        ("https://gateway.example/?key=rpa_SECRET", "query"),
        ("api.runpod.io", "https://"),
    ],
)
def test_the_address_of_another_runpod_service(value, cause):
    with pytest.raises(RpctlError, match=cause) as raised:
        find_origin({"RUNPOD_API_BASE_URL": value})
    assert "SECRET" not in str(raised.value)
