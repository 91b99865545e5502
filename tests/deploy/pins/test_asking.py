"""How a registry is asked: logins, redirects, rate limits and odd answers."""

import json
import socket
import sys
import threading

import httpx
import pytest
import trustme

from runpod_iac._api.client import Api
from runpod_iac._api.network.pool import Pool
from runpod_iac._api.registries.docker_config import DockerConfig
from runpod_iac._api.registries.logins import Login, parse_challenges
from runpod_iac._api.registries.manifests import resolve_digest
from runpod_iac._api.registries.repository import RegistryError, Repository
from runpod_iac._clock import SkippingClock
from runpod_iac._kinds.field_types.images import Reference
from runpod_iac._redaction import Redactor
from tests.api.servers import tls_context
from tests.deploy.pins.mocks import AMD64, ARM64, BASIC, OCI, PASSWORD, TOKEN, USER, Registry
from tests.deploy.pins.stacks import docker_config, pinned, planned_image, with_login
from tests.support.registries import DIGEST
from tests.support.stacks import ENDPOINT, notes

EXISTING = '[registry.hub]\nexisting = "shared"\n'


@pytest.fixture
def image(world, registry):
    world.write(pinned(registry))
    return registry.push("acme/app:v1")


def borrow_credential(world, registry):
    world.console("POST", "/v2/registries", {"name": "shared", "username": "u", "password": "p"})
    world.write(EXISTING + pinned(registry, extra='registry = "hub"'))


# Requests


def test_each_distinct_image_is_asked_for_once_and_all_side_by_side(world, registry):
    together = threading.Barrier(3, timeout=60)
    registry.on("HEAD", lambda request: (together.wait(), registry.usual(request))[1])
    for name in ("a:latest", "b:v1", "c:v1"):
        registry.push(name)
    images = ["a", "a:latest", "b:v1", "b:v1", "c:v1"]
    world.write("".join(pinned(registry, each, "workers.max = 1", f"endpoint.e{n}") for n, each in enumerate(images)))
    world.ok("plan")
    assert len(registry.asked("HEAD")) == len(registry.asked("GET .*/manifests/")) == 3


def test_a_plan_with_no_change_pulls_no_manifest(world, registry, image):
    world.apply()
    registry.on("GET .*/manifests/", (429, {}, b""))
    registry.requests.clear()
    assert world.changes() == {}
    assert [each.method for each in registry.asked("/acme/")] == ["HEAD"]


def test_a_tag_that_moves_between_two_requests_is_judged_by_the_digest(world, registry, image):
    registry.on("HEAD", lambda request: (registry.usual(request), registry.push("acme/app:v1", ARM64))[0])
    assert planned_image(world) == image


def test_every_image_that_cannot_be_pinned_is_reported(world, registry):
    registry.push("acme/app:arm", ARM64)
    images = ["acme/app:arm", "acme/app:never", "acme/App:v1"]
    world.write("".join(pinned(registry, each, table=f"endpoint.e{n}") for n, each in enumerate(images)))
    error = world.refused()
    assert all(
        text in error for text in ("stack.toml:2: endpoint.e0", "linux/arm64", "the tag was not found", "lower case")
    )


def test_a_registry_that_is_down_is_an_error_and_not_no_changes(world, registry, image, keep):
    world.apply()
    held = keep(socket.socket())
    held.bind(("127.0.0.1", 0))
    registry.on("", (503, {}, b""))
    assert "HTTP 503" in world.refused("plan", "--detailed-exitcode")
    world.edit(registry.host, f"127.0.0.1:{held.getsockname()[1]}")
    error = world.refused("plan")
    assert "cannot pin" in error
    assert "Runpod's status page" not in error


@pytest.mark.parametrize("answer", [(429, {"Retry-After": 5}, b""), (429, {}, b""), (502, {}, b"<html>")])
def test_a_passing_refusal_is_waited_out(world, registry, image, answer):
    registry.on("/manifests/", answer, times=2)
    assert planned_image(world) == image
    assert world.clock.ahead >= 1.9 * answer[1].get("Retry-After", 0)


def test_a_rate_limit_that_lasts_stops_the_plan_at_once(world, registry, image):
    registry.on("GET .*/manifests/", (429, {"Retry-After": 3600}, b""))
    error = world.refused()
    assert "rate limit" in error
    assert "Try again in 3600 seconds. A login has a higher limit" in error
    assert len(registry.asked("GET .*/manifests/")) == 1


@pytest.mark.parametrize("header", [None, "", "md5:abc", 'sha256:"; x'])
def test_without_a_usable_digest_header_the_manifest_is_hashed(world, registry, image, header):
    headers = {} if header is None else {"Docker-Content-Digest": header}
    registry.on("/manifests/", lambda request: (200, headers, registry.usual(request)[2]))
    assert planned_image(world) == image


@pytest.mark.parametrize("status", [400, 405, 501])
def test_a_registry_that_takes_no_head(world, registry, image, status):
    registry.on("HEAD", (status, {}, b""))
    assert planned_image(world) == image


@pytest.mark.sampled(7)
@pytest.mark.parametrize(
    ("pattern", "answer", "said"),
    [
        ("/manifests/", (200, {}, b"<html>Log in to the guest network</html>"), "not the manifest of an image"),
        ("/manifests/", (200, {}, b"[" * 100_000), "not the manifest of an image"),
        ("/manifests/", (200, {}, b" " * (9 << 20)), "larger than the limit"),
        ("/manifests/", (200, {}, {"schemaVersion": 1, "fsLayers": []}), "schema 1"),
        ("/manifests/", (200, {}, {"manifests": []}), "no image for linux/amd64"),
        ("/manifests/", (200, {}, {"manifests": [1, {"platform": []}, {"digest": "../x"}]}), "no image for linux"),
        ("/manifests/", (200, {}, {"manifests": [{"platform": {"os": "\x1b[2J", "architecture": 1}}]}), "amd64\n"),
        ("/manifests/", (200, {}, {"config": {"digest": "../../x"}}), "names no configuration"),
        ("GET .*/manifests/", (200, {}, {"manifests": []}), "does not match its digest"),
        ("/manifests/", (418, {}, b""), "HTTP 418"),
        ("/manifests/", (401, {}, b""), "needs a login"),
        ("/manifests/", (401, {"WWW-Authenticate": "Bearer"}, b""), "token service that is not an https address"),
        ("/manifests/", (307, {}, b""), "redirects to a place that is not"),
        ("/manifests/", (307, {"Location": "v1"}, b""), "redirects more than 5 times"),
        ("/blobs/", (404, {}, b""), "not its configuration"),
        ("/blobs/", (200, {}, b"{}"), "does not match its digest"),
        ("/blobs/", (500, {}, b""), "HTTP 500"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_odd_answer_stops_the_plan_with_a_reason(world, registry, image, pattern, answer, said):
    registry.on(pattern, answer)
    assert said in world.refused()


def test_windows_on_amd64_will_not_do(world, registry, image):
    registry.push("acme/app:v1", ["windows/amd64", ARM64, "unknown/unknown"])
    assert "only for windows/amd64, linux/arm64\n" in world.refused()


@pytest.mark.parametrize(("platforms", "code"), [(AMD64, 0), (ARM64, 1), ([ARM64, AMD64], 0)])
def test_an_index_entry_with_no_platform_is_read(world, registry, image, platforms, code):
    inner = registry.push("acme/app:inner", platforms).partition("@")[2]
    registry.put("acme/app", {"schemaVersion": 2, "mediaType": OCI[0], "manifests": [{"digest": inner}]}, "v1")
    assert world.run("plan").code == code


def test_a_registry_on_loopback_may_have_tls(world, keep):
    authority = trustme.CA()
    registry = keep(Registry(tls_context(authority.issue_cert("127.0.0.1"))))
    image = registry.push("acme/app:v1")
    world.write(pinned(registry))
    assert "certificate" in world.refused()
    authority.cert_pem.write_to_path(world.folder / "ca.pem")
    world.env(SSL_CERT_FILE=str(world.folder / "ca.pem"))
    assert planned_image(world) == image


# Logins


def test_a_public_image_needs_only_an_anonymous_token(world, registry, site, image):
    registry.need_token(site, is_private=False)
    docker_config(world, auths={registry.host: {"auth": BASIC.split()[1]}})
    assert planned_image(world) == image
    assert [each.query for each in site.requests] == [
        {"service": ["the.registry"], "scope": ["repository:acme/app:pull"]}
    ]
    assert site.credentials == set()


def test_the_password_goes_to_the_token_service_and_nothing_follows_a_redirect(world, registry, site, image, keep):
    blobs = keep(Registry())
    blobs.stored = registry.stored
    registry.need_token(site)
    registry.on("/blobs/", lambda request: (307, {"Location": f"{blobs.url}{request.path}?sig=MARKER"}, b""))
    world.write(with_login(world, registry))
    result = world.apply("--verbose")
    assert world.one("endpoint")["image"] == image
    assert (site.credentials, registry.credentials, blobs.credentials) == ({BASIC}, {f"Bearer {TOKEN}"}, set())
    assert blobs.requests
    assert "MARKER" not in result.text + world.on_disk()


def test_a_host_that_is_redirected_to_cannot_ask_for_the_password(world, registry, site, image):
    registry.need_password()
    registry.on("/blobs/", (307, {"Location": f"{site.url}/blob"}, b""))
    site.on("", (401, {"WWW-Authenticate": f'Bearer realm="{site.url}/token"'}, b""))
    world.write(with_login(world, registry))
    world.refused()
    assert (site.credentials, site.asked("/token")) == (set(), [])


def test_a_password_is_not_sent_for_the_image_of_another_resource(world, registry, image, keep):
    other = keep(Registry())
    other.need_password()
    world.write(with_login(world, registry) + pinned(other, table="endpoint.other"))
    assert "link a `registry`" in world.refused()
    assert other.credentials == registry.credentials == set()


def test_a_token_that_has_expired_is_renewed(world, registry, site, image):
    registry.need_token(site, is_private=False)
    registry.on("/blobs/", (401, {"WWW-Authenticate": registry.challenge}, b""), times=1)
    assert (planned_image(world), len(site.requests)) == (image, 2)


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        ((403, {}, {"errors": [{"code": "DENIED", "message": PASSWORD}]}), "it is private, or it was never pushed"),
        ((200, {}, b"<html>"), "gave no token"),
        ((200, {}, {"token": "two\nlines"}), "gave no token"),
        ((429, {}, b""), "rate limit"),
        ((200, {}, {"access_token": TOKEN}), "1 to create"),
    ],
)
def test_answers_of_a_token_service(world, registry, site, image, answer, said):
    registry.need_token(site)
    site.on("/token", answer)
    text = world.run("plan").text
    assert said in text
    assert "MARKER" not in text


def test_dockers_login_finds_an_image_that_runpod_could_not_pull(world, registry, site, image):
    registry.need_token(site)
    assert "link a `registry`" in world.refused()
    docker_config(world, auths={f"http://{registry.host}/v2/": {"username": USER, "password": PASSWORD}})
    assert "Runpod cannot pull it unless a `registry` is linked" in notes(world)


@pytest.mark.parametrize(("password", "code"), [("${env.UNSET:-placeholder}", 0), ("${env.REGISTRY_PASSWORD}", 1)])
def test_dockers_login_stands_in_for_a_fallback_and_not_for_a_wrong_password(world, registry, image, password, code):
    registry.need_password()
    docker_config(world, auths={registry.host: {"auth": BASIC.split()[1]}})
    world.write(with_login(world, registry, "wrong-password").replace("${env.REGISTRY_PASSWORD}", password))
    assert world.run("plan").code == code


def test_a_public_image_with_an_existing_credential_needs_no_login(world, registry, image):
    borrow_credential(world, registry)
    assert planned_image(world) == image


@pytest.mark.parametrize("key", ["credsStore", "credHelpers"])
def test_a_credential_helper_is_asked(world, registry, image, key):
    registry.need_password()
    borrow_credential(world, registry)
    docker_config(world, **{key: "test" if key == "credsStore" else {registry.host: "test"}})
    assert "docker-credential-test, which is not on the PATH" in world.refused()
    answer = json.dumps({"Username": USER, "Secret": PASSWORD})
    script = f"import sys\nassert (sys.argv[1:], input()) == (['get'], {registry.host!r})\nprint({answer!r})"
    world.write(f"#!{sys.executable} -S\n{script}", "bin/docker-credential-test")
    (world.folder / "bin/docker-credential-test").chmod(0o700)
    world.patch.setenv("PATH", str(world.folder / "bin"), prepend=":")
    assert planned_image(world) == image
    world.edit("print(", "sys.exit(", "bin/docker-credential-test")
    error = world.refused()
    assert "docker-credential-test gave no login" in error
    assert "MARKER" not in error


def test_an_identity_token_is_exchanged(world, registry, site, image):
    registry.need_token(site)
    site.on("POST /token", (200, {}, {"access_token": TOKEN}))
    borrow_credential(world, registry)
    docker_config(world, auths={registry.host: {"identitytoken": "refresh-me"}})
    assert planned_image(world) == image
    assert b"grant_type=refresh_token&refresh_token=refresh-me" in site.requests[0].body


@pytest.mark.parametrize(
    "text", ["{", "[]", '{"auths": 1, "credsStore": "../x"}', '{"auths": {"HOST": {"auth": "é"}}}']
)
def test_a_damaged_docker_config_gives_the_remedy(world, registry, image, text):
    registry.need_password()
    borrow_credential(world, registry)
    docker_config(world)
    world.write(text.replace("HOST", registry.host), "docker/config.json")
    assert f"docker login {registry.host}" in world.refused()


def test_docker_hubs_login_has_a_key_of_its_own(world):
    hub = "https://index.docker.io/v1/"
    docker_config(world, auths={f"{hub}access-token": {"password": "other"}, hub: {"auth": BASIC.split()[1]}})
    config = DockerConfig({"DOCKER_CONFIG": str(world.folder / "docker")}, 1)
    assert (config.login("docker.io"), config.login("ghcr.io")) == (Login(USER, PASSWORD), None)


def test_challenges_are_read_in_any_legal_spelling():
    headers = [
        'Basic realm="a, b=c"',
        r'bearer Realm = "https://x/t?a=1,b" ,service=reg.io:5000,scope="r:\"a:pull,push"',
    ]
    assert parse_challenges(headers) == {
        "basic": {"realm": "a, b=c"},
        "bearer": {"realm": "https://x/t?a=1,b", "service": "reg.io:5000", "scope": 'r:"a:pull,push'},
    }


# Registries elsewhere, through a transport that opens no socket


def test_a_look_up_that_is_not_for_loopback_ends_in_the_suites_mock(world):
    world.patch.setattr(Pool, "send", lambda *arguments: pytest.fail("it left the mock"))
    world.write(ENDPOINT.replace("acme/", "registry.test/") + "pin = true")
    assert planned_image(world) == f"registry.test/app@{DIGEST}"


def asked_for(image, *answers):
    """The URLs that are asked, and the error with which the look-up ends."""
    urls, left = [], list(answers)

    def handle(request):
        urls.append(str(request.url))
        return left.pop(0) if left else httpx.Response(404)

    api = Api("", "", clock=SkippingClock(), redact=Redactor(), transport=httpx.MockTransport(handle))
    host, path, tag, _ = Reference.of(image).in_full()
    with pytest.raises(RegistryError) as raised:
        resolve_digest(Repository(api, host, path, Login(USER, PASSWORD), list), tag, lambda digest: False)
    return urls, raised.value.message


@pytest.mark.parametrize(
    ("image", "url"),
    [
        ("ubuntu", "registry-1.docker.io/v2/library/ubuntu/manifests/latest"),
        ("docker.io/ubuntu:24.04", "registry-1.docker.io/v2/library/ubuntu/manifests/24.04"),
        ("index.docker.io/acme/app:v1", "registry-1.docker.io/v2/acme/app/manifests/v1"),
        ("GHCR.io/acme/team/app:v1", "ghcr.io/v2/acme/team/app/manifests/v1"),
        ("registry.test:5000/app:v1", "registry.test:5000/v2/app/manifests/v1"),
        ("localhost.test/app:v1", "localhost.test/v2/app/manifests/v1"),
    ],
)
def test_a_registry_elsewhere_is_asked_over_https(image, url):
    assert asked_for(image)[0] == [f"https://{url}"]


@pytest.mark.parametrize("place", ["http://auth.test/t", "http://127.0.0.1:9/t", "https://u:p@auth.test/", "file:///t"])
def test_a_registry_elsewhere_cannot_lead_to_plain_http(place):
    for status, headers in ((401, {"WWW-Authenticate": f'Bearer realm="{place}"'}), (307, {"Location": place})):
        urls, message = asked_for("registry.test/app", httpx.Response(status, headers=headers))
        assert len(urls) == 1
        assert "not an https address" in message


def test_a_registry_that_never_answers_runs_out_of_time(world, registry, image, keep):
    silent = keep(socket.create_server(("127.0.0.1", 0)))
    world.edit(registry.host, f"127.0.0.1:{silent.getsockname()[1]}")
    assert "timed out" in world.refused("plan", "--request-timeout", "0.2s")
