"""The S3 client's limits, proxies and certificates, against raw servers on loopback."""

import signal
import subprocess
import sys
import threading
from datetime import timedelta

import certifi
import pytest

from runpod_iac._errors import StateError
from runpod_iac._state.stores.s3 import bucket
from tests.api.servers import HttpProxy, Web, head, reply
from tests.support.s3 import environ_for

META = {"etag": '"a"', "last_modified": "Wed, 21 Oct 2015 07:28:00 GMT"}


def bucket_at(web):
    return bucket.Bucket("b", environ_for(web.port) | {"AWS_ENDPOINT_URL": web.url})


def listing(keys, more=False):
    entry = "<Contents><Key>{}</Key><Size>1</Size><LastModified>2015-10-21T07:28:00Z</LastModified></Contents>"
    token = "<NextContinuationToken>more</NextContinuationToken>" if more else ""
    return reply(f"<ListBucketResult>{''.join(map(entry.format, keys))}{token}</ListBucketResult>".encode())


def trickling(web):
    yield head(content_length=10**6, **META)
    yield from web.trickle()


@pytest.fixture
def store(site):
    site.answer = reply(b"state", **META)
    return site


def test_an_object_over_the_limit_is_not_read(keep):
    with pytest.raises(StateError, match="larger than the limit of 256 MiB"):
        bucket_at(keep(Web(head(content_length=2**40, **META)))).get("k")


def test_what_could_not_be_read_back_is_not_written(keep, monkeypatch):
    monkeypatch.setattr(bucket, "MAX_OBJECT_BYTES", 3)
    web = keep(Web())
    with pytest.raises(StateError, match="larger than the limit"):
        bucket_at(web).swap("k", b"four", None)
    assert web.requests == []


def test_an_answer_that_trickles_ends(keep, monkeypatch):
    monkeypatch.setattr(bucket, "REQUEST_TIMEOUT", timedelta(seconds=0.1))
    monkeypatch.setitem(bucket.RETRIES, "max_retries", 0)
    with pytest.raises(StateError, match="no usable answer"):
        bucket_at(keep(Web(trickling))).get("k")


def test_a_listing_with_endless_objects_is_refused(keep, monkeypatch):
    monkeypatch.setattr(bucket, "MAX_LISTED", 1500)
    with pytest.raises(StateError, match="more than 1,500 objects"):
        bucket_at(keep(Web(listing(["f/a"] * 1000, more=True)))).etags("f/")


@pytest.mark.parametrize("what", ["etags", "folders"])
def test_a_listing_with_endless_empty_pages_ends(keep, monkeypatch, what):
    monkeypatch.setattr(bucket, "READ_SECONDS", 0.1)
    web = keep(Web(listing([], more=True)))
    with pytest.raises(StateError, match="had not ended"):
        getattr(bucket_at(web), what)("f/")
    web.answer = listing([])


def test_sizes_leaves_out_what_lies_deeper(keep):
    assert bucket_at(keep(Web(listing(["f/a", "f/b/c"])))).etags("f/").keys() == {"a"}


def test_ctrl_c_ends_a_read(keep):
    asked = threading.Event()
    web = keep(Web(lambda web: asked.set() or trickling(web)))
    script = f"""
from datetime import timedelta
from runpod_iac._state.stores.s3 import bucket
bucket.REQUEST_TIMEOUT, bucket.READ_SECONDS = timedelta(hours=1), 3600
bucket.Bucket("b", {environ_for(web.port)}).get("k")
"""
    with subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.DEVNULL) as process:
        try:
            assert asked.wait(60)
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == -signal.SIGINT
        finally:
            process.kill()


def test_a_proxy_is_read_as_for_the_api(store, keep, monkeypatch):
    proxy = keep(HttpProxy(b"me:p@s/s"))
    monkeypatch.setenv("ALL_PROXY", f"me:p@s/s@localhost:{proxy.port}")
    assert bucket_at(store).get("k").data == b"state"
    monkeypatch.setenv("NO_PROXY", f"fd00::/64 localhost:{store.port}")
    assert bucket_at(store).get("k").data == b"state"
    assert (proxy.connections, store.connections) == (1, 2)


def test_a_store_on_plain_http_is_never_reached_through_a_proxy(keep, monkeypatch):
    proxy, web = keep(HttpProxy()), keep(Web(reply(b"state", **META)))
    for name in ("http_proxy", "ALL_PROXY"):
        monkeypatch.setenv(name, proxy.url)
    assert bucket_at(web).get("k") == bucket.Bucket("b", environ_for(web.port)).get("k")
    assert proxy.connections == 0


def test_a_socks_proxy_is_refused_with_a_remedy(store, monkeypatch, closed_port):
    monkeypatch.setenv("ALL_PROXY", f"socks5h://localhost:{closed_port}")
    with pytest.raises(StateError, match=r"(?s)SOCKS.*Add localhost to NO_PROXY"):
        bucket_at(store).get("k")


def test_curls_bundle_is_trusted(store, authority_file, tmp_path, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE")
    (tmp_path / "ca.pem").write_text(certifi.contents() + authority_file.read_text())
    monkeypatch.setenv("CURL_CA_BUNDLE", str(tmp_path / "ca.pem"))
    assert bucket_at(store).get("k").data == b"state"
