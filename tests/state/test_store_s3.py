import sys
import traceback

import pytest

from runpod_iac._errors import LockLostError, StateError
from runpod_iac._state.stores.s3.settings import read_settings, split_url
from runpod_iac._state.stores.s3.store import S3Store
from tests.support.ports import free_port
from tests.support.s3 import ACCESS_KEY, SECRET_KEY, environ_for

KEYS = {"AWS_ACCESS_KEY_ID": ACCESS_KEY, "AWS_SECRET_ACCESS_KEY": SECRET_KEY}
only_moto = pytest.mark.parametrize("s3", ["moto"], indirect=True)


def open_store(s3, **variables):
    return S3Store(s3.url, "chat", "prod", s3.environ | variables)


def save(store, *versions):
    with store.lock(0, pytest.fail):
        for version in versions:
            store.write(version)


def refusal(action, *args):
    """The text of the StateError that is raised, which must be fit to show, traceback and all."""
    with pytest.raises(StateError) as caught:
        action(*args)
    everything = "".join(traceback.format_exception(caught.value, limit=0))
    for unfit in (ACCESS_KEY, SECRET_KEY, "dummy-token", "Debug source", "<Error>"):
        assert unfit not in everything
    assert caught.value.remedy
    return str(caught.value)


def test_layout(s3):
    store = open_store(s3)
    save(store, b"one", b"two")
    store.write_revision("1", b"")
    assert s3.keys() == ["chat/prod.history/1.json", "chat/prod.json", "chat/prod.json.backup", "chat/prod.lock"]
    assert (store.location, store.backup_location) == (f"{s3.url}/chat/prod.json", f"{s3.url}/chat/prod.json.backup")
    assert s3.get("chat/prod.json") == b"two"


@pytest.mark.parametrize(
    ("url", "prefix"), [("s3://b1", ""), ("s3://b1/", ""), ("s3://b1/a", "a/"), ("s3://b1/.a/b-c/", ".a/b-c/")]
)
def test_urls(url, prefix):
    assert split_url(url) == ("b1", prefix)


@pytest.mark.parametrize(
    "url",
    ["", "s3://", "s3:///a", "s3:/b", "gs://b/a", "s3://b//a", "s3://b/../a", "s3://b c", f"s3://me:{SECRET_KEY}@b/a"],
)
def test_malformed_urls(url):
    assert "s3://bucket/prefix" in refusal(split_url, url)


@pytest.mark.parametrize(
    ("variables", "endpoint"),
    [
        ({"AWS_ENDPOINT_URL": "", "AWS_REGION": ""}, "https://s3.us-east-1.amazonaws.com"),
        ({"AWS_DEFAULT_REGION": "eu-west-1"}, "https://s3.eu-west-1.amazonaws.com"),
        ({"AWS_DEFAULT_REGION": "eu-west-1", "AWS_REGION": "cn-north-1"}, "https://s3.cn-north-1.amazonaws.com.cn"),
        ({"AWS_ENDPOINT_URL": "https://a.example", "AWS_ENDPOINT_URL_S3": "https://b.example/"}, "https://b.example"),
        ({"AWS_ENDPOINT_URL": "http://localhost:9000\n"}, "http://localhost:9000"),
        ({"AWS_ENDPOINT_URL": "http://[::1]:9000"}, "http://[::1]:9000"),
    ],
)
def test_endpoints(variables, endpoint):
    assert read_settings(KEYS | variables).endpoint == endpoint


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"AWS_ENDPOINT_URL": "http://store.example"}, "loopback only"),
        ({"AWS_ENDPOINT_URL_S3": "http://127.0.0.1.example"}, "loopback only"),
        ({"AWS_ENDPOINT_URL": "localhost:9000"}, "not a valid URL"),
        ({"AWS_ENDPOINT_URL": "https://store.example:port"}, "not a valid URL"),
        ({"AWS_ENDPOINT_URL": f"https://me:{SECRET_KEY}@store.example"}, "not a valid URL"),
        ({"AWS_REGION": "eu west"}, "region's name"),
        ({"AWS_SECRET_ACCESS_KEY": ""}, "AWS_SECRET_ACCESS_KEY is not set"),
        ({"AWS_SESSION_TOKEN": "dummy-token\nmore"}, "line break"),
    ],
)
def test_bad_variables(variables, expected):
    assert expected in refusal(read_settings, KEYS | variables)


@pytest.mark.parametrize(
    "variables",
    [
        {},
        {"AWS_PROFILE": "work", "AWS_EC2_METADATA_DISABLED": "true"},
        {"AWS_WEB_IDENTITY_TOKEN_FILE": "token"},
        {"AWS_CONTAINER_CREDENTIALS_FULL_URI": "http://127.0.0.1/role"},
    ],
)
def test_instance_metadata_is_never_a_fallback(variables):
    assert "no credentials" in refusal(read_settings, variables)


@pytest.mark.parametrize(
    ("variables", "options"),
    [
        ({"AWS_EC2_METADATA_DISABLED": "false"}, {}),
        ({"AWS_WEB_IDENTITY_TOKEN_FILE": "t", "AWS_ROLE_ARN": "r"}, {"web_identity_token_file": "t", "role_arn": "r"}),
        ({"AWS_CONTAINER_CREDENTIALS_RELATIVE_URI": "/v2"}, {"container_credentials_relative_uri": "/v2"}),
    ],
)
def test_roles(variables, options):
    settings = read_settings(variables)
    assert (settings.keys, settings.role_options) == (None, options)


@only_moto
def test_the_given_variables_outrank_those_of_the_process(relay, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("AWS_SESSION_TOKEN", "another")
    tokens = []
    relay.interfere = lambda request: tokens.append(request.headers.get("x-amz-security-token"))
    relay.open().read()
    relay.open(AWS_SESSION_TOKEN="dummy-token").read()
    assert tokens == [None, "dummy-token"]


def test_without_obstore(monkeypatch):
    monkeypatch.setitem(sys.modules, "obstore.exceptions", None)
    store = S3Store("s3://bucket", "chat", "prod", environ_for(free_port()))
    assert "runpod-iac[s3]" in refusal(store.read)
    assert "runpod-iac[s3]" in refusal(save, store)


def test_a_missing_bucket_is_not_mistaken_for_no_state(s3):
    store = S3Store("s3://no-such-bucket/state", "chat", "prod", s3.environ)
    for action in (store.read, store.stages, lambda: store.read_revision("1"), lambda: save(store)):
        assert "there is no bucket `no-such-bucket`" in refusal(action)


def test_an_unreachable_store(quick_retries):
    store = S3Store("s3://bucket", "chat", "prod", environ_for(free_port()))
    assert "no usable answer came from http://127.0.0.1" in refusal(store.read)
    assert "no usable answer" in refusal(save, store)


@pytest.mark.parametrize("s3", ["minio"], indirect=True)
@pytest.mark.parametrize("name", KEYS)
def test_wrong_credentials(s3, name):
    store = open_store(s3, **{name: KEYS[name] + "-wrong"})
    assert "refused the credentials" in refusal(store.read)
    assert "refused the credentials" in refusal(save, store)


@only_moto
@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        ((403, "SignatureDoesNotMatch"), "refused the credentials"),
        ((400, "ExpiredToken"), "refused the credentials"),
        ((401, "Unauthorized"), "refused the credentials"),
        ((403, "AccessDenied"), "s3:ListBucket"),
        ((403, "RequestTimeTooSkewed"), "clock"),
        ((301, "PermanentRedirect"), "AWS_REGION to the bucket's region"),
        ((404, ""), "no bucket"),
        ((503, "SlowDown"), "answered 503 SlowDown"),
        ((None, ""), "no usable answer"),
    ],
)
def test_failures_are_explained(relay, fault, expected):
    relay.interfere = lambda request: fault
    store = relay.open(AWS_SESSION_TOKEN="dummy-token")
    for action in (store.read, store.stages, lambda: save(store)):
        assert expected in refusal(action)


@only_moto
@pytest.mark.parametrize("header", ["If-None-Match", "If-Match"])
def test_a_store_that_ignores_a_condition_is_refused(s3, relay, header):
    def drop_condition(request):
        request.headers.pop(header.lower(), None)

    relay.interfere = drop_condition
    assert f"ignores {header}," in refusal(save, relay.open(), b"one")
    assert s3.keys() == []


@only_moto
def test_a_store_that_rejects_conditions_is_refused(relay):
    relay.interfere = lambda request: (501, "NotImplemented") if "if-match" in request.headers else None
    assert "does not implement conditional writes" in refusal(save, relay.open())


@pytest.mark.slow
@pytest.mark.parametrize("answer", [(500, "InternalError"), (None, "")])
def test_a_lost_answer_to_any_write_is_recognised(s3, relay, answer):
    seen = set()

    def lose_each_first_answer(request):
        if request.method == "PUT" and (request.path, request.body) not in seen:
            seen.add((request.path, request.body))
            relay.forward(request)
            return answer
        return None

    relay.interfere = lose_each_first_answer
    save(relay.open(), b"one", b"two")
    save(open_store(s3))
    assert (s3.get("chat/prod.json"), s3.get("chat/prod.json.backup")) == (b"two", b"one")


def test_a_write_whose_connection_breaks_is_sent_again(s3, relay):
    seen = set()

    def drop_each_first_try(request):
        if request.method == "PUT" and (request.path, request.body) not in seen:
            seen.add((request.path, request.body))
            return None, ""
        return None

    relay.interfere = drop_each_first_try
    save(relay.open(), b"one", b"two")
    assert s3.get("chat/prod.json") == b"two"


@pytest.mark.parametrize("failing", [".lock", ".backup", ".json"])
def test_a_write_that_fails_midway_leaves_the_state_and_can_be_followed(relay, failing):
    store = relay.open()
    with store.lock(0, pytest.fail):
        store.write(b"one")
        relay.interfere = lambda request: (500, "InternalError") if request.puts(failing) else None
        assert "500" in refusal(store.write, b"two")
        assert store.read() == b"one"
        relay.heal()
        store.write(b"three")
    assert store.read() == b"three"


@pytest.mark.parametrize("landing", [".lock", ".json"])
def test_a_write_that_landed_unseen_does_not_block_the_next(relay, landing):
    def land_and_go_down(request):
        if request.puts(landing):
            relay.forward(request)
            relay.interfere = lambda request: (503, "SlowDown")
            return 503, "SlowDown"
        return None

    store = relay.open()
    with store.lock(0, pytest.fail):
        store.write(b"one")
        relay.interfere = land_and_go_down
        refusal(store.write, b"two")
        relay.heal()
        store.write(b"three")
    assert store.read() == b"three"


def test_the_next_holder_completes_a_write_left_in_doubt(s3, relay):
    store = relay.open()
    save(store, b"one")
    relay.interfere = lambda request: (500, "InternalError") if request.puts(".json") else None
    refusal(save, store, b"two")
    refusal(save, store)  # A successor that cannot complete it passes it on.
    save(open_store(s3))
    assert (s3.get("chat/prod.json"), s3.get("chat/prod.json.backup")) == (b"two", b"one")


@pytest.mark.parametrize("versions", [(), (b"one",)])
def test_a_state_written_behind_the_lock_is_not_overwritten(s3, versions):
    store = open_store(s3)
    save(store, *versions)
    with store.lock(0, pytest.fail):
        s3.put("chat/prod.json", b"by hand")
        with pytest.raises(LockLostError, match="someone else"):
            store.write(b"two")
        with pytest.raises(LockLostError):
            store.ensure_held()
    save(store)
    assert store.read() == b"by hand"


def test_a_neighbour_that_may_not_be_listed_hides_no_other(s3, relay):
    for stack in ("closed", "open"):
        s3.put(f"{stack}/prod.json", b"state")
    relay.interfere = lambda request: (403, "AccessDenied") if "closed" in request.path else None
    found = relay.open().neighbours()
    assert next(found)[1].stack == "open"
    with pytest.raises(StateError, match="closed"):
        next(found)
