"""rpctl uses parts of botocore that are not documented. They must do what its documented client does."""

import subprocess
import sys

import botocore.session
import httpx
import pytest
from botocore.config import Config

from runpod_iac._api.gateway import protocol
from tests.support.s3 import ACCESS_KEY, SECRET_KEY

URL, NAME = "http://127.0.0.1:9", "a b+c&d,e$f=~*/100%25 #é?\x1b"
UPLOAD = {"Key": NAME, "UploadId": "a+b/c="}
REQUESTS = {
    "GetObject": {"Key": NAME, "Range": "bytes=1-", "ChecksumMode": "ENABLED"},
    "PutObject": {"Key": NAME},
    "DeleteObject": {"Key": NAME},
    "ListObjectsV2": {"Prefix": NAME, "Delimiter": "/", "ContinuationToken": "a+b/c=", "EncodingType": "url"},
    "ListMultipartUploads": {"Prefix": ""},
    "CreateMultipartUpload": {"Key": NAME},
    "UploadPart": {"PartNumber": 2, **UPLOAD},
    "CompleteMultipartUpload": {"MultipartUpload": {"Parts": [{"PartNumber": 1, "ETag": '"a"'}]}, **UPLOAD},
    "AbortMultipartUpload": UPLOAD,
}


class Built(Exception):
    """It carries a request out of the client before that is sent."""


def test_each_request_is_the_one_that_botocores_client_builds():
    def catch(request, **_):
        raise Built(request)

    config = Config(proxies={}, s3={"addressing_style": "path"}, retries={"total_max_attempts": 1})
    client = botocore.session.Session().create_client(
        "s3", "eu-ro-1", endpoint_url=URL, aws_access_key_id=ACCESS_KEY, aws_secret_access_key=SECRET_KEY, config=config
    )
    client.meta.events.register("before-send", catch)
    methods = {operation: method for method, operation in client.meta.method_to_api_mapping.items()}
    signer = protocol.Signer(ACCESS_KEY, SECRET_KEY, "eu-ro-1")
    for operation, params in REQUESTS.items():
        with pytest.raises(Built) as built:
            getattr(client, methods[operation])(Bucket="volume", **params)
        theirs, ours = (
            built.value.args[0],
            protocol.request(URL, signer, operation, {"Bucket": "volume", **params}, None),
        )
        assert (ours.method, ours.url) == (theirs.method, theirs.url)
        assert ours.content == (theirs.body if isinstance(theirs.body, bytes) else b"")
        for name in ("Range", "x-amz-checksum-mode", "x-amz-content-sha256"):
            assert httpx.Headers(ours.headers).get(name) == httpx.Headers(dict(theirs.headers)).get(name)


def test_the_bodys_checksums_are_signed_and_no_header_that_a_proxy_may_change():
    body, params = protocol.Body(b"", 1, b"md5", "sha"), {"Bucket": "volume", "Key": "a"}
    signer = protocol.Signer(ACCESS_KEY, SECRET_KEY, "eu-ro-1")
    put = protocol.request(URL, signer, "PutObject", params, body).headers
    get = protocol.request(URL, signer, "GetObject", params | {"Range": "bytes=1-"}, None).headers
    assert put["X-Amz-Content-SHA256"] == "sha"
    assert "SignedHeaders=content-md5;host;x-amz-content-sha256;x-amz-date," in put["Authorization"]
    assert "SignedHeaders=host;x-amz-content-sha256;x-amz-date," in get["Authorization"]


@pytest.mark.slow
def test_a_plan_loads_botocore_only_to_send_a_request():
    script = (
        "import sys, runpod_iac._plan.code, runpod_iac._apply.steps.upload;"
        "from runpod_iac._deploy.volume_files import KEY_NAMES, VolumeFiles;"
        "VolumeFiles(dict.fromkeys(KEY_NAMES, 'dummy')).ensure_usable();"
        "sys.exit('botocore' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
