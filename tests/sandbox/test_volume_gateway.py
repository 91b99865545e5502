"""The sandbox's S3 gateway plays the faults that users report of Runpod's. boto3 is the client here."""

import hashlib
import threading
from base64 import b64encode

import boto3
import httpx
import pytest
from botocore.config import Config
from botocore.exceptions import ClientError, PaginationError

from runpod_iac._sandbox import Sandbox, Settings
from runpod_iac._sandbox.server import serve

KEY = "dummy-key"


@pytest.fixture(scope="module")
def served():
    sandbox = Sandbox(Settings(api_key=KEY))
    with serve(sandbox, 0) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        config = Config(proxies={}, retries={"total_max_attempts": 1}, signature_version="s3v4")
        session = boto3.session.Session(KEY, KEY, region_name="eu-ro-1")
        yield sandbox, session.client("s3", endpoint_url=f"{server.url}/s3", config=config)
        server.shutdown()


class Volume:
    def __init__(self, served, data_center="EU-RO-1"):
        self.sandbox, self.s3 = served
        self.faults = self.sandbox.gateway.faults = type(self.sandbox.gateway.faults)()
        body = {"name": "a", "size": 10, "dataCenter": data_center}
        self.id = self.sandbox.call("POST", "/v2/network-volumes", body).json()["id"]
        self.folder = self.sandbox.volume_folder(self.id)

    def __call__(self, operation, **params):
        return getattr(self.s3, operation)(Bucket=self.id, **params)

    def refusal(self, operation, **params):
        with pytest.raises(ClientError) as raised:
            self(operation, **params)
        return raised.value.response["Error"]["Code"]

    def raw(self, method, path, key=KEY):
        headers = {"Authorization": f"AWS4-HMAC-SHA256 Credential={key}/20260101/eu-ro-1/s3/aws4_request"}
        return self.sandbox.handle_request(httpx.Request(method, f"http://s/s3/{self.id}{path}", headers=headers))

    def start(self, *parts):
        upload = {"Key": "big", "UploadId": self("create_multipart_upload", Key="big")["UploadId"]}
        sent = [
            {"PartNumber": number, "ETag": self("upload_part", PartNumber=number, Body=data, **upload)["ETag"]}
            for number, data in zip((1, 3), parts, strict=False)
        ]
        return upload, {"MultipartUpload": {"Parts": sent}}

    def listed(self, **params):
        pages = self.s3.get_paginator("list_objects_v2").paginate(Bucket=self.id, **params)
        return [each["Key"] for page in pages for each in page.get("Contents", [])]


@pytest.fixture
def volume(served):
    return Volume(served)


def test_a_file_lands_in_the_folder_that_workers_mount_with_a_strict_mode_and_no_metadata(volume):
    volume("put_object", Key="a/b c+d", Body=b"code", Metadata={"mine": "1"})
    file = volume.folder / "a/b c+d"
    assert (file.read_bytes(), file.stat().st_mode & 0o777, file.parent.stat().st_mode & 0o027) == (b"code", 0o600, 0)
    got = volume("get_object", Key="a/b c+d", ChecksumMode="ENABLED")
    assert (got["Body"].read(), got["Metadata"]) == (b"code", {})
    assert got["ChecksumSHA256"] == b64encode(hashlib.sha256(b"code").digest()).decode()
    assert volume("get_object", Key="a/b c+d", Range="bytes=-2")["Body"].read() == b"de"
    volume("delete_object", Key="a/b c+d")
    assert volume.listed() == ["a/"]


def test_head_is_denied_for_missing_and_large_files_and_a_missing_file_is_a_bad_argument(volume):
    volume.faults.head_denied_from = 3
    (volume.folder / "small").write_text("12")
    (volume.folder / "large").write_text("123")
    assert volume("head_object", Key="small")["ContentLength"] == 2
    assert [volume.refusal("head_object", Key=key) for key in ("large", "missing")] == ["403", "403"]
    assert volume.refusal("get_object", Key="missing") == "InvalidArgument"


def test_a_recursive_listing_repeats_its_token_and_one_level_does_not(volume):
    volume.faults.page_size = 2
    for name in "abcde":
        (volume.folder / name).touch()
    with pytest.raises(PaginationError, match="same next token"):
        volume.listed()
    assert volume.listed(Delimiter="/") == list("abcde")


def test_another_gateway_lists_only_without_a_delimiter_an_encoding_and_a_slash(served):
    volume = Volume(served, "US-KS-2")
    asked = ["?list-type=2&delimiter=/", "?list-type=2&encoding-type=url", "/?list-type=2", "?list-type=2"]
    assert [volume.raw("GET", query).status_code for query in asked] == [400, 400, 400, 200]


def test_the_first_listing_of_many_mounted_files_times_out_and_the_next_has_their_md5s(volume):
    volume.faults.slow_from_files = 1
    for name in "ab":
        (volume.folder / name).write_text("x")
    assert volume.refusal("list_objects_v2") == "524"
    assert {each["ETag"] for each in volume("list_objects_v2")["Contents"]} == {f'"{hashlib.md5(b"x").hexdigest()}"'}


def test_parts_wait_on_the_volume_have_no_least_size_and_time_out(volume):
    volume.faults.max_body = volume.faults.slow_from_bytes = 3
    upload, parts = volume.start(b"12", b"3")
    assert all(key.startswith(".s3compat_uploads/") for key in volume.listed()) and volume.listed()
    assert [each["Size"] for each in volume("list_parts", **upload)["Parts"]] == [2, 1]
    assert volume.refusal("upload_part", PartNumber=2, Body=b"x", **upload) == "524"
    assert volume.refusal("upload_part", PartNumber=4, Body=b"1234", **upload) == "EntityTooLarge"
    assert volume.refusal("complete_multipart_upload", **upload, **parts) == "524"
    assert volume.listed() == ["big"] and (volume.folder / "big").read_bytes() == b"123"
    assert volume.refusal("complete_multipart_upload", **upload, **parts) == "NoSuchUpload"


def test_another_gateway_reports_success_for_an_upload_that_it_loses(served):
    volume = Volume(served, "US-KS-2")
    for is_there in (False, True):
        upload, parts = volume.start(b"1")
        volume("complete_multipart_upload", **upload, **parts)
        assert (volume.folder / "big").exists() == is_there


def test_a_full_volume_shows_only_when_it_is_written_to(volume):
    with (volume.folder / "sparse").open("wb") as file:
        file.truncate(10**10)
    upload, _ = volume.start()
    assert volume.refusal("upload_part", PartNumber=1, Body=bytes(2**20), **upload) == "InsufficientStorage"


def test_there_is_no_bulk_delete_no_presigned_url_and_no_gateway_in_some_data_centres(served, volume):
    assert volume.raw("POST", "?delete").status_code == 307
    url = volume.s3.generate_presigned_url("list_objects_v2", {"Bucket": volume.id})
    assert httpx.get(url, trust_env=False).status_code == 403
    assert Volume(served, "EU-FR-1").refusal("list_objects_v2") == "NoSuchBucket"


def test_it_works_only_with_its_key_and_only_inside_a_volume(volume, tmp_path):
    (tmp_path / "outside").write_text("x")
    (volume.folder / "link").symlink_to(tmp_path / "outside")
    assert volume.raw("PUT", "/a", key="guess").status_code == 403
    assert volume.raw("PUT", "/%2E%2E/a").status_code == volume.raw("GET", "/link").status_code == 400
    assert volume.listed() == [] and not (volume.folder.parent / "a").exists()
