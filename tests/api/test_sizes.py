"""Size limits and endless listings. The endless ones run in a process whose memory is capped."""

import gzip
import itertools
import json
import subprocess
import sys
import zlib

import pytest

from runpod_iac._api.bodies import MIB
from runpod_iac._api.client import Limits
from runpod_iac._api.errors import ApiError, NotSentError, TooLargeError, UnclearError
from tests.api.servers import PODS, Web, head, reply

CAPPED = """
import resource, sys
resource.setrlimit(resource.RLIMIT_AS, (400 * 2**20,) * 2)
from runpod_iac._api.client import Api
from runpod_iac._api.errors import ApiError
from runpod_iac._clock import SkippingClock
from runpod_iac._redaction import Redactor
api = Api(sys.argv[1], "key", clock=SkippingClock(), redact=Redactor())
try:
    api.listing("/v2/pods", "pods")
except ApiError as error:
    print(error.message)
"""


def endless_body(web):
    return itertools.chain([head()], itertools.repeat(bytes(MIB)))


def endless_error(web):
    return itertools.chain([head("400 Bad")], itertools.repeat(b"<script>" * 2**14))


def bomb_of(mebibytes):
    """After a full flush each block stands alone, so one can be repeated without compressing it again."""
    packer = zlib.compressobj(wbits=-15)
    return (packer.compress(bytes(MIB)) + packer.flush(zlib.Z_FULL_FLUSH)) * mebibytes


def bomb(web):
    yield reply(bomb_of(1000), content_encoding="deflate")


def bomb_in_a_bomb(web):
    yield reply(gzip.compress(bomb_of(4000)), content_encoding="deflate, gzip")


def empty_objects(web):
    yield reply(b'{"pods": [' + b"{}," * 8 * MIB + b"{}]}")


def pages_of(items):
    def page(web):
        number = len(web.requests)
        yield reply({"pods": items(number), "pagination": {"nextCursor": f"c{number}", "hasNextPage": True}})

    return page


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (endless_body, "larger than the limit of 32 MiB"),
        (bomb, "larger than the limit of 32 MiB"),
        (bomb_in_a_bomb, "larger than the limit of 32 MiB"),
        (empty_objects, "larger than the limit of 32 MiB"),
        (endless_error, "HTTP 400"),
        (pages_of(lambda page: [{"id": f"{page}-{n}"} for n in range(1000)]), "after 50,000 items"),
        (pages_of(lambda page: [{"id": page, "env": "x" * 4 * MIB}]), "after 64 MiB"),
        (pages_of(lambda page: [{"id": page, "env": [[]] * 100_000}]), "after 64 MiB"),
    ],
)
def test_an_answer_too_large_for_memory_is_refused(keep, answer, message):
    command = [sys.executable, "-c", CAPPED, keep(Web(answer)).url]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert message in done.stdout, done.stderr


@pytest.mark.sampled(2)
@pytest.mark.parametrize(
    ("items", "requests"), [(lambda page: [], 25), (lambda page: [{"id": "a"}], 26), (lambda page: [page], 1000)]
)
def test_a_listing_that_never_ends_is_refused(keep, connect, items, requests):
    web = keep(Web(pages_of(items)))
    with pytest.raises(ApiError, match="had not ended after"):
        connect(web).listing(PODS, "pods")
    assert len(web.requests) == requests


def raw_deflate(data):
    return zlib.compress(data)[2:-4]


@pytest.mark.parametrize(
    ("encoding", "pack"),
    [
        ("gzip", gzip.compress),
        ("GZip", gzip.compress),
        ("deflate", zlib.compress),
        ("deflate", raw_deflate),
        ("identity", bytes),
        ("gzip, gzip", lambda data: gzip.compress(gzip.compress(data))),
    ],
)
def test_a_compressed_answer_is_read_whole(keep, connect, encoding, pack):
    body = {"numbers": list(range(50_000)), "text": "x" * MIB}
    web = keep(Web(reply(pack(json.dumps(body).encode()), content_encoding=encoding)))
    assert connect(web).get(PODS) == body


@pytest.mark.parametrize(
    ("encoding", "data"), [("gzip", b"{}"), ("gzip", gzip.compress(b"{}", mtime=0)[:-4]), ("gzip, gzip, gzip", b"{}")]
)
def test_an_answer_that_cannot_be_decompressed_is_in_doubt(keep, connect, encoding, data):
    with pytest.raises(UnclearError, match="compressed"):
        connect(keep(Web(reply(data, content_encoding=encoding)))).send("POST", PODS, {})


def test_the_limit_is_exact_and_a_write_over_it_is_in_doubt(keep, connect):
    web = keep(Web(reply(bytes(1000))))
    api = connect(web)
    with api.exchange("GET", web.url, limits=Limits(size=1000)) as response:
        assert response.read() == bytes(1000)
    for method, error in (("GET", TooLargeError), ("POST", UnclearError)):
        with pytest.raises(error, match="limit of 999 bytes"):
            api.send(method, PODS, limits=Limits(size=999))


def test_large_bytes_go_both_ways_over_tls_as_they_are(site, connect):
    data = bytes(range(256)) * 4096
    site.answer = reply(data)
    with connect(site).exchange("POST", site.url, data, headers={"authorization": "Theirs"}) as response:
        assert response.read() == data
    assert site.requests[0].endswith(b"\r\n\r\n" + data)
    assert (site.requests[0].lower().count(b"authorization"), b"Theirs" in site.requests[0]) == (1, True)


@pytest.mark.parametrize("headers", [{"X": "a\r\nY: b"}, {"X Y": "a"}, {"Content-Length": "1"}])
def test_a_request_that_is_not_valid_http_is_not_sent(keep, connect, headers):
    web = keep(Web())
    with pytest.raises(NotSentError, match="header"), connect(web).exchange("POST", web.url, b"abc", headers=headers):
        pass
    assert web.requests == []
