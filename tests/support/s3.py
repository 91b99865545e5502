"""S3 servers on loopback: moto always, and a real MinIO when RPCTL_TEST_MINIO is the path of its binary."""

import os
import subprocess
import sys
import time
import uuid
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from http.client import HTTPConnection
from pathlib import Path

import pytest

from tests.support.ports import free_port

# Read now, because every test starts by clearing RPCTL_* and AWS_*.
MINIO = os.environ.get("RPCTL_TEST_MINIO")
ACCESS_KEY = "dummy-access-key"
SECRET_KEY = "dummy-secret-key"
REGION = "us-east-1"


@dataclass(frozen=True)
class Server:
    name: str
    port: int


@dataclass(frozen=True)
class S3:
    """A fresh bucket. `get`, `put` and `keys` look past the product, with keys relative to the prefix."""

    server: Server
    bucket: str
    prefix: str = "team/state"

    @property
    def url(self):
        return f"s3://{self.bucket}/{self.prefix}"

    @property
    def environ(self):
        return environ_for(self.server.port)

    @property
    def client(self):
        return _client(self.server.port)

    def get(self, key):
        return self.client.get_object(Bucket=self.bucket, Key=f"{self.prefix}/{key}")["Body"].read()

    def put(self, key, data):
        self.client.put_object(Bucket=self.bucket, Key=f"{self.prefix}/{key}", Body=data)

    def delete(self, key):
        self.client.delete_object(Bucket=self.bucket, Key=f"{self.prefix}/{key}")

    def keys(self):
        listed = self.client.list_objects_v2(Bucket=self.bucket).get("Contents", [])
        return sorted(entry["Key"].removeprefix(f"{self.prefix}/") for entry in listed)


def environ_for(port):
    return {
        "AWS_ACCESS_KEY_ID": ACCESS_KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        "AWS_REGION": REGION,
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_EC2_METADATA_DISABLED": "true",
    }


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    """Call it with "moto" or "minio". Each is started on first use and lasts for the session."""
    with ExitStack() as running:

        @cache
        def server(name):
            if name == "minio" and not MINIO:
                pytest.skip("set RPCTL_TEST_MINIO to the path of a minio binary to test against a real store")
            return running.enter_context(_serving(name, tmp_path_factory.mktemp(name)))

        yield server


@pytest.fixture(params=["moto", "minio"])
def s3(request, s3_server):
    return new_bucket(s3_server(request.param))


def new_bucket(server):
    bucket = S3(server, f"test-{uuid.uuid4().hex}")
    bucket.client.create_bucket(Bucket=bucket.bucket)
    return bucket


@cache
def _client(port):
    import boto3
    from botocore.config import Config

    return boto3.session.Session(ACCESS_KEY, SECRET_KEY, region_name=REGION).client(
        "s3", endpoint_url=f"http://127.0.0.1:{port}", config=Config(proxies={})
    )


@contextmanager
def _serving(name, folder):
    port = free_port()
    environ = {"PATH": os.environ.get("PATH", ""), "HOME": str(folder)}
    if name == "moto":
        command, ready_path = [sys.executable, "-P", Path(__file__).with_name("moto_server.py"), str(port)], "/"
        environ |= environ_for(port)
    else:
        command = [MINIO, "server", "--quiet", "--address", f"127.0.0.1:{port}", str(folder / "data")]
        ready_path = "/minio/health/cluster"
        environ |= {
            "MINIO_ROOT_USER": ACCESS_KEY,
            "MINIO_ROOT_PASSWORD": SECRET_KEY,
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
            "MINIO_CALLHOME_ENABLE": "off",
        }
    log = folder / "server.log"
    with log.open("wb") as output:
        process = subprocess.Popen(command, env=environ, stdin=subprocess.PIPE, stdout=output, stderr=output)
    with process:
        try:
            deadline = time.monotonic() + 60
            while not _answers(port, ready_path):
                assert process.poll() is None and time.monotonic() < deadline, f"{name} is down:\n{log.read_text()}"
                time.sleep(0.05)
            yield Server(name, port)
        finally:
            process.kill()


def _answers(port, path):
    connection = HTTPConnection("127.0.0.1", port, timeout=10)
    try:
        connection.request("GET", path)
        return connection.getresponse().status == 200
    except OSError:
        return False
    finally:
        connection.close()
