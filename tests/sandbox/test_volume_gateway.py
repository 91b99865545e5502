"""The S3 gateway of `sandbox serve --run-code`."""

import httpx
import pytest

from runpod_iac._sandbox import Sandbox
from runpod_iac._sandbox.volume_gateway import WithVolumeGateway


def signed(key):
    return {"Authorization": f"AWS4-HMAC-SHA256 Credential={key}/20260101/eu-ro-1/s3/aws4_request, Signature=0"}


@pytest.fixture
def gateway():
    sandbox = Sandbox()
    volume = sandbox.call("POST", "/v2/network-volumes", {"name": "a", "size": 10, "dataCenter": "EU-RO-1"}).json()
    transport = WithVolumeGateway(sandbox, "the-key")
    with httpx.Client(transport=transport, base_url="http://127.0.0.1/s3/", headers=signed("the-key")) as client:
        yield client, volume["id"], sandbox.volume_folder(volume["id"])


def test_a_file_lands_in_the_folder_that_workers_mount(gateway):
    client, volume, folder = gateway
    url = f"{volume}/.rpctl/code/a.bundle"
    assert client.get(url).status_code == 404
    assert client.put(url, content=b"code").status_code == 200
    assert client.get(url).content == (folder / ".rpctl/code/a.bundle").read_bytes() == b"code"
    assert client.delete(url).status_code == 204
    assert client.get(url).status_code == 404


def test_it_writes_only_with_its_key_and_only_inside_a_volume(gateway):
    client, volume, folder = gateway
    assert client.put(f"{volume}/a", headers=signed("guess")).status_code == 403
    assert client.put(f"{volume}/%2E%2E/a").status_code == 400
    assert client.put("other/a").status_code == 404
    assert list(folder.parent.rglob("*")) == [folder]
