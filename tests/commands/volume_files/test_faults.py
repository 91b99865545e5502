"""`ls` and `cp` against each fault of the gateway, and when they are cut off."""

import hashlib
import os
import re
import signal
import threading
import tracemalloc

import httpx
import pytest

from runpod_iac._api.gateway import local_file
from tests.commands.volume_files.helpers import LARGE, PART, error, operation, read, stack, under, write
from tests.support import process
from tests.support.s3 import ACCESS_KEY, SECRET_KEY

MANY = {f"{folder}/{number}": b"x" for folder in "ab" for number in range(7)}


def rewriting(pattern, replacement):
    def handler(request, forward):
        answer = forward()
        return httpx.Response(answer.status_code, content=re.sub(pattern, replacement, answer.read()))

    return handler


def with_headers(**headers):
    def handler(request, forward):
        (answer := forward()).headers.update(headers)
        return answer

    return handler


def breaking_after(count):
    def handler(request, forward):
        def pieces():
            yield answer.read()[:count]
            raise httpx.ReadError("reset")

        answer = forward()
        return httpx.Response(answer.status_code, headers=answer.headers, content=pieces())

    return handler


def damaging(request, forward):
    answer = forward()
    return httpx.Response(answer.status_code, headers=answer.headers, content=b"?" + answer.read()[1:])


@pytest.mark.parametrize(
    "fault",
    [
        lambda *_: error(524),
        lambda *_: error(403, "AccessDenied"),
        lambda *_: error(200, "InternalError"),
        lambda request, forward: (forward(), error(524))[1],
    ],
    ids=["timeout", "denied", "error-after-200", "answer-lost"],
)
def test_each_request_of_an_upload_may_fail(world, volume, fault):
    for name in ("list", "put", "create", "part", "complete", "abort"):
        volume.on(name, fault)
    write(world.folder / "d", files := {"large": LARGE, "small": b"1"})
    assert volume.cp("d", "volume.data:") == (2, 0) and volume.sent.count("complete") <= 2
    assert {path: data for path, data in volume.files.items() if not path.endswith("/key")} == under("d", files)


@pytest.mark.parametrize("name", ["put", "complete"])
@pytest.mark.parametrize("source", ["d", "d/f"])
def test_an_upload_that_the_gateway_loses_is_sent_again_or_reported(world, volume, name, source):
    data = LARGE if name == "complete" else b"new"
    write(world.folder, {"d/f": data})
    write(volume.folder, old := {"d/f": bytes(len(data))})
    volume.on(name, lambda *_: httpx.Response(200), None)
    result = volume.run("cp", source, f"volume.data:{source}")
    assert result.code == 1 and "the volume does not hold it" in result.err and volume.files == old
    volume.on(name, lambda *_: httpx.Response(200))
    assert volume.cp(source, f"volume.data:{source}") == (1, 0) and volume.files == {"d/f": data}


def test_a_join_that_outlasts_the_proxy_is_waited_for_and_not_repeated(world, volume):
    def finish_late(request, forward):
        if volume.sent.count("stat") == 6:
            joins[0]()
        return forward()

    joins = []
    volume.on(
        "complete",
        lambda _, forward: joins.append(forward) or error(*[(524,), (404, "NoSuchUpload")][len(joins) > 1]),
        2,
    )
    volume.on("stat", finish_late, None)
    write(world.folder, {"f": LARGE})
    assert volume.cp("f", "volume.data:f") == (1, 0) and volume.sent.count("create") == 1
    assert volume.files == {"f": LARGE}


def test_a_gateway_whose_etags_mean_nothing_is_verified_by_reading_back_and_skips_nothing(world, volume):
    volume.on("list", rewriting(rb"<ETag>.*?</ETag>", b"<ETag>1</ETag>"), None)
    volume.on("stat", with_headers(etag="1"), None)
    write(world.folder / "d", {"large": LARGE, "small": b"1"})
    for _ in range(2):
        assert volume.cp("d", "volume.data:") == (2, 0) and volume.sent.count("get") == 2


def test_a_file_that_another_tool_sent_in_parts_is_skipped(world, volume):
    write(world.folder, {"f": LARGE})
    volume.cp("f", "volume.data:")
    world.patch.setattr(local_file, "_USUAL_PART_BYTES", [PART])
    world.patch.setattr(local_file, "PART_BYTES", 2 * PART)
    assert volume.cp("f", "volume.data:") == (0, 1)


def test_parts_of_any_file_are_few_and_small_enough():
    for size in (17 * 2**20, 16 * 10**9, 20 * 10**9, 700 * 10**9, 4096 * 10**9):
        assert 16 * 2**20 <= local_file.part_size(size) <= 500 * 10**6 and size / local_file.part_size(size) <= 10_000


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        (lambda *_: error(507, "InsufficientStorage"), "free space"),
        (lambda *_: error(524), "answered 524"),
        (with_headers(etag="0" * 32), "damaged"),
        (lambda request, forward: os.truncate("f", 5) or forward(), "changed while it was being copied"),
    ],
    ids=["full", "timeout", "damaged", "changed"],
)
def test_a_failed_upload_leaves_no_parts_and_the_old_file(world, volume, fault, expected):
    write(world.folder, {"f": LARGE})
    write(volume.folder, {"f": b"old"})
    volume.on("part", fault, None)
    result = volume.run("cp", "f", "volume.data:")
    assert result.code == 1 and expected in result.err and volume.files == {"f": b"old"}


def test_the_parts_of_a_run_that_could_not_clean_up_go_with_the_next(world, volume):
    write(world.folder, {"f": LARGE})
    volume.on("complete", lambda *_: error(400, "MalformedXML"), None)
    volume.on("abort", lambda *_: error(502), None)
    assert "may stay on the volume until it is copied again" in volume.run("cp", "f", "volume.data:").err
    assert len(volume.files) == 5
    volume.heal()
    assert volume.cp("f", "volume.data:") == (1, 0) and volume.files == {"f": LARGE}


def test_a_gateway_that_fails_every_file_ends_the_copy_early(world, volume):
    write(world.folder / "d", {str(number): b"x" for number in range(40)})
    volume.on("put", lambda *_: error(507), None)
    result = volume.run("cp", "d", "volume.data:", "--parallelism", 1)
    assert (result.code, volume.sent.count("put")) == (1, 8) and "40 files of 40 left" in result.err


def test_names_that_the_gateway_refuses_keep_no_other_file_back(world, volume):
    write(world.folder / "d", {f"a,b/{number}": b"x" for number in range(9)} | {"z": b"1"})
    volume.on("put", lambda *_: error(403, "SignatureDoesNotMatch"), 9)
    assert volume.run("cp", "d", "volume.data:", "--parallelism", 1).code == 1 and volume.files == {"d/z": b"1"}


def test_an_empty_folder_is_made_where_the_gateway_takes_no_folder_as_a_key(world, volume):
    write(world.folder, {"d/none": None})
    volume.on("put", lambda *_: error(400, "InvalidArgument"))
    volume.cp("d", "volume.data:")
    assert volume.files == {"d/none": None}


@pytest.mark.parametrize("ignores_range", [False, True])
def test_a_download_that_breaks_off_goes_on(world, volume, ignores_range):
    def handler(request, forward):
        if ignores_range:
            request.headers.pop("Range", None)
        ranges.append(request.headers.get("Range"))
        return breaking_after(1000)(request, forward) if len(ranges) < (3 if ignores_range else 15) else forward()

    ranges = []
    write(volume.folder, {"f": LARGE})
    volume.on("get", handler, None)
    volume.cp("volume.data:f", "out/")
    assert read(world.folder / "out") == {"f": LARGE} and ranges[-1] == (None if ignores_range else "bytes=14000-")


@pytest.mark.parametrize("fault", [damaging, breaking_after(0)], ids=["damaged", "broken"])
@pytest.mark.parametrize("data", [b"small", LARGE], ids=["md5", "sha256"])
def test_a_failed_download_leaves_the_old_file_and_nothing_else(world, volume, fault, data):
    write(world.folder, {"f": data, "out/f": b"old"})
    volume.cp("f", "volume.data:")
    volume.on("get", fault, None)
    assert volume.run("cp", "volume.data:f", "out").code == 1 and read(world.folder / "out") == {"f": b"old"}
    volume.on("get", fault)
    assert volume.cp("volume.data:f", "out") == (1, 0) and read(world.folder / "out") == {"f": data}


def test_a_file_that_a_pod_rewrites_during_its_download_is_never_a_mix(world, volume):
    def rewrite(request, forward):
        answer = breaking_after(1000)(request, forward)
        pieces = iter(answer.stream)
        first = next(pieces)
        write(volume.folder, {"f": LARGE[::-1]})
        return httpx.Response(
            200, headers={"ETag": answer.headers["ETag"]}, content=(each for part in ([first], pieces) for each in part)
        )

    write(world.folder, {"f": LARGE})
    volume.cp("f", "volume.data:")
    volume.on("get", rewrite)
    volume.cp("volume.data:f", "out")
    assert (world.folder / "out").read_bytes() == LARGE[::-1]


def test_a_get_may_have_a_sha256_as_its_etag(world, volume):
    write(volume.folder, {"f": b"1"})
    volume.on("get", with_headers(etag=hashlib.sha256(b"1").hexdigest()), None)
    volume.on("stat", with_headers(etag=hashlib.sha256(b"1").hexdigest()), None)
    assert volume.cp("volume.data:f", ".") == (1, 0)
    assert volume.cp("volume.data:f", ".") == volume.cp("f", "volume.data:") == (0, 1)


@pytest.mark.parametrize(
    "fault",
    [
        lambda *_: httpx.Response(200),
        rewriting(rb"</Contents>.*", b""),
        rewriting(rb"<NextContinuationToken>.*</NextContinuationToken>", b""),
        lambda *_: error(524),
    ],
    ids=["empty", "cut", "no-token", "timeout"],
)
def test_a_listing_is_whole_despite_bad_pages(either_volume, fault):
    volume = either_volume
    write(volume.folder, MANY)
    volume.faults.page_size = volume.faults.slow_from_files = 3
    volume.on("list", fault, 3)
    assert volume.ls("volume.data", "-R") == sorted(["a", "b", *MANY])


def test_names_are_asked_for_encoded_from_a_server_that_replaces_control_characters(volume):
    write(volume.folder, {"a+ \x1b/b": b"1"})
    volume.on("list", rewriting(rb"&#x1b;", "\ufffd".encode()), None)
    assert volume.ls("volume.data") == ["a+ \x1b"] and volume.ls("volume.data:a+ \x1b") == ["a+ \x1b/b"]


def test_a_token_that_is_refused_leads_to_a_listing_of_each_level(volume):
    def refuse_token(request, forward):
        is_refused = "continuation-token" in request.url.params and "delimiter" not in request.url.params
        return error(400, "InvalidArgument") if is_refused else forward()

    write(volume.folder, MANY)
    volume.faults.page_size = 3
    volume.on("list", refuse_token, None)
    assert volume.ls("volume.data", "-R") == sorted(["a", "b", *MANY])


def test_a_folder_that_the_gateway_refuses_to_list_is_not_taken_for_empty(world, volume):
    def refuse(request, forward):
        is_refused = request.url.params["prefix"].startswith("b") or "delimiter" not in request.url.params
        return error(400, "InvalidArgument") if is_refused else forward()

    write(volume.folder, MANY)
    volume.on("list", refuse, None)
    assert "InvalidArgument" in world.refused("cp", "volume.data:", "out")
    write(world.folder, {"d/b/new": b"1"})
    assert volume.cp("d/.", "volume.data:") == (1, 0)


def test_a_token_that_never_moves_is_passed_by_the_last_key(either_volume):
    def without_token(request, forward):
        return forward(
            httpx.Request("GET", request.url.copy_remove_param("continuation-token"), headers=request.headers)
        )

    write(either_volume.folder, MANY)
    either_volume.faults.page_size = 3
    either_volume.on("list", without_token, None)
    assert either_volume.ls("volume.data", "-R") == sorted(["a", "b", *MANY])


def test_a_listing_that_never_moves_is_an_error_and_copies_nothing(world, volume):
    def first_page(request, forward):
        url = request.url.copy_remove_param("continuation-token").copy_remove_param("start-after")
        return forward(httpx.Request("GET", url, headers=request.headers))

    write(volume.folder, MANY)
    volume.faults.page_size = 3
    volume.on("list", first_page, None)
    assert "keeps repeating one page" in world.refused("cp", "volume.data:", "out") and not os.path.exists("out")


@pytest.mark.parametrize("answer", [(403, "AccessDenied"), (404, "NoSuchKey"), (400, "InvalidArgument")])
def test_a_file_is_found_though_the_gateway_calls_it_missing(world, volume, answer):
    write(volume.folder, {"f": b"1"})
    volume.on("stat", lambda *_: error(*answer), None)
    assert volume.cp("volume.data:f", "f") == (1, 0) and volume.cp("f", "volume.data:g") == (1, 0)


@pytest.mark.parametrize("code", ["AccessDenied", "SignatureDoesNotMatch"])
def test_a_refused_key_is_not_taken_for_a_missing_file(world, volume, code):
    for name in ("stat", "list"):
        volume.on(name, lambda *_: error(403, code), None)
    assert "are an S3 API key of this account" in world.refused("ls", "volume.data:f")
    assert "are an S3 API key of this account" in world.refused("cp", ".", "volume.data:") and volume.files == {}


@pytest.mark.slow
def test_a_real_s3_server_takes_odd_names_and_parts_in_little_memory(world, s3):
    world.deploy(stack())
    bucket = world.one("volume")["id"]
    s3.client.create_bucket(Bucket=bucket)
    tree = {"a b+c&d,e$f/100% #1": b"1", "é\x1b": b"2", "empty": b"", "none": None, "large": os.urandom(2**20) * 40}
    write(world.folder / "src", tree)
    with process.served(world) as variables, world.patch.context() as patch:
        patch.setattr("runpod_iac._deploy.session.network", lambda: (None, world.clock))
        world.env(**variables, RPCTL_VOLUME_S3_URL=s3.environ["AWS_ENDPOINT_URL"])
        world.env(RUNPOD_S3_ACCESS_KEY_ID=ACCESS_KEY, RUNPOD_S3_SECRET_ACCESS_KEY=SECRET_KEY)
        world.ok("ls", "volume.data")
        tracemalloc.start()
        try:
            counts = [
                world.ok("cp", "--json", *paths).json()["copied"]
                for paths in 2 * [("src", "volume.data:"), ("volume.data:src", "back")]
            ]
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert counts == [4, 4, 0, 0] and read(world.folder / "back") == tree and peak < 10_000_000
    assert not s3.client.list_multipart_uploads(Bucket=bucket).get("Uploads")


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "kill"])
@pytest.mark.parametrize("is_upload", [True, False], ids=["up", "down"])
def test_a_run_that_is_cut_off_leaves_no_half_file_and_the_next_continues(world, volume, number, is_upload):
    def stall(request, forward):
        def pieces():
            yield b"x" * 100_000
            reached.set()
            ended.wait(30)

        if operation(request) == "part" and b"partNumber=2" in request.url.query:
            list(pieces())
            return error(524)
        return httpx.Response(200, content=pieces()) if request.url.path.endswith("/z") and not is_upload else forward()

    reached, ended, files = threading.Event(), threading.Event(), {"a": b"1", "z": bytes(17 * 2**20)}
    source, target = (world.folder, volume.folder) if is_upload else (volume.folder, world.folder)
    paths = ("src", "volume.data:dst") if is_upload else ("volume.data:src", "dst")
    write(source / "src", files)
    volume.on("part" if is_upload else "get", stall, None)
    with process.served(world) as variables:
        variables["RPCTL_VOLUME_S3_URL"] = variables["RUNPOD_API_BASE_URL"] + "/s3"
        with process.start(world.folder, variables, "cp", *paths, "--parallelism", 1) as running:
            assert reached.wait(60)
            running.send_signal(number)
            _, errors = running.communicate(timeout=60)
        ended.set()
    assert not (target / "dst/z").exists()
    if number == signal.SIGINT:
        assert running.returncode == 130 and "again to continue" in errors
        assert read(target / "dst") == {"a": b"1"} and not (volume.folder / ".s3compat_uploads").exists()
    volume.heal()
    world.patch.setattr(local_file, "PART_BYTES", 16 * 2**20)
    assert volume.cp(*paths) == (1, 1) and read(target / "dst") == files
    assert not (volume.folder / ".s3compat_uploads").exists()
