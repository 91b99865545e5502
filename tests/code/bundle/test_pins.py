"""Resolving requirements, and the lock file. The real uv runs, on a folder of wheels."""

import subprocess
import threading
import tomllib
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from runpod_iac._code.images import provided_by
from runpod_iac._code.indexes import uv_settings
from runpod_iac._code.requirements import Requirements
from runpod_iac._code.spec import CodeError
from runpod_iac._version import __version__
from tests.code.bundle.helpers import bundler_for, spec_for, write
from tests.support.wheels import LOCAL_PYTHON, make_wheel, sdk_wheels, use_wheels


@pytest.fixture(autouse=True)
def wheels(tmp_path, monkeypatch):
    folder = tmp_path / "wheels"
    make_wheel(folder, "alpha", "1.0", ["beta", "windows-only; sys_platform == 'win32'"])
    for name in ("beta", "gamma", "nvidia-cublas"):
        make_wheel(folder, name, "1.0")
    for version in ("1.7.9", "1.12.0", "2.4.0"):
        make_wheel(folder, "runpod", version)
    make_wheel(folder, "model", "1.0", ["torch>=2", "beta"])
    make_wheel(folder, "torch", "2.9.0", ["nvidia-cublas", "beta"])
    use_wheels(monkeypatch, folder)
    return folder


@pytest.fixture
def pins(tmp_path):
    def run(*requirements, stage="default", upgrade=False, **fields):
        bundler = bundler_for(tmp_path, stage, stages=["prod"], upgrade=upgrade)
        return bundler.pins(spec_for(tmp_path, **{"requirements": requirements} | fields))

    return run


def test_the_lock_is_stable_text_that_names_no_index(pins, tmp_path):
    assert pins("Alpha", entry_field="function").install == ("alpha==1.0", "beta==1.0", "runpod==1.12.0")
    assert (tmp_path / "stack.lock").read_text() == (
        "# Written by rpctl. Commit this file, and do not edit it.\nversion = 2\n"
        f'written_by = "{__version__}"\n\n[[pins]]\n'
        'used_by = [\n    "default endpoint.api",\n]\npython = "3.12"\ntarget = "cpu"\n'
        'requirements = [\n    "alpha",\n    "runpod",\n]\nimage = "python:3.12.12-slim-bookworm"\nsdk = "1.12.0"\n'
        'install = [\n    "alpha==1.0",\n    "beta==1.0",\n    "runpod==1.12.0",\n]\n'
    )


def test_an_up_to_date_lock_runs_nothing_however_the_requirements_are_written(pins, tmp_path, monkeypatch):
    first, before = pins("alpha>=1,<2", "gamma"), (tmp_path / "stack.lock").stat()
    write(tmp_path, {"r.txt": "# Ours\r\nGAMMA  # too\r\n-r sub/more.txt".encode("utf-16")})
    write(tmp_path, {"sub/more.txt": "alpha >= 1, <2 \\\n  --hash=sha256:00\n-r ../r.txt"})
    write(tmp_path, {"pyproject.toml": "[project]\ndependencies = ['gamma', 'alpha>=1,<2']"})
    monkeypatch.delattr(subprocess, "run")
    assert pins(requirements="r.txt") == pins(requirements="pyproject.toml", stage="pr-7") == first
    assert (tmp_path / "stack.lock").stat().st_mtime_ns == before.st_mtime_ns


def test_only_an_upgrade_moves_pins_and_the_image(pins, wheels, tmp_path):
    pins("alpha")
    lock = tmp_path / "stack.lock"
    lock.write_text(lock.read_text().replace("3.12.12", "3.12.1"))
    make_wheel(wheels, "beta", "2.0")
    added = pins("alpha", "gamma")
    assert added.install == ("alpha==1.0", "beta==1.0", "gamma==1.0")
    assert added.default_image == "python:3.12.1-slim-bookworm"
    upgraded = pins("alpha", "gamma", upgrade=True)
    assert ("beta==2.0" in upgraded.install, upgraded.default_image) == (True, "python:3.12.12-slim-bookworm")
    assert len(tomllib.loads(lock.read_text())["pins"]) == 1


def test_another_stage_keeps_its_pins(pins, tmp_path, monkeypatch):
    pins("alpha")
    in_prod = pins("alpha", stage="prod")
    pins("gamma")
    bundler_for(tmp_path).forget_others([])
    monkeypatch.delattr(subprocess, "run")
    assert pins("alpha", stage="prod") == in_prod
    assert "gamma" not in (tmp_path / "stack.lock").read_text()


def test_the_images_torch_is_used_and_holds_the_version(pins):
    on_gpu = pins("model", has_gpu=True)
    assert (on_gpu.install, on_gpu.from_image) == (("beta==1.0", "model==1.0"), ("torch==2.13.0",))
    assert "torch2130" in on_gpu.default_image
    own = pins("model", image="acme/worker:1")
    assert (own.install, own.from_image, own.default_image) == (on_gpu.install, ("torch==2.9.0",), None)
    assert {"torch==2.9.0", "nvidia-cublas==1.0"} < set(pins("model").install)


def notes_in(folder):
    return tomllib.loads((folder / "stack.lock").read_text())["pins"][0].get("notes", [])


def test_another_torch_is_installed_with_the_companions_that_fit_it(pins, wheels):
    for name, version in [("torchvision", "0.24.0"), ("torchaudio", "2.9.0"), ("torchaudio", "2.11.0")]:
        make_wheel(wheels, name, version)
    found = pins("torch==2.9.0", has_gpu=True)
    assert found.install[1:] == ("nvidia-cublas==1.0", "torch==2.9.0", "torchaudio==2.9.0", "torchvision==0.24.0")
    assert not found.from_image


def test_the_lock_says_what_the_images_torch_holds_back_and_its_advice_works(pins, wheels, tmp_path):
    for version, torch in (("1.0", "torch"), ("2.0", "torch==2.14.0")):
        make_wheel(wheels, "model", version, [torch, f"kernels=={version}"])
        make_wheel(wheels, "kernels", version, ["torch"])
    make_wheel(wheels, "torch", "2.14.0")
    for requirements in (["model"], ["model", "gamma"]):
        assert "model==1.0" in pins(*requirements, has_gpu=True).install
        [note] = notes_in(tmp_path)
        assert note.startswith("model 1.0 is held back by the image's torch 2.13.0. Require model>=2.0 ")
    assert pins("model>=2.0", has_gpu=True).install == ("kernels==2.0", "model==2.0", "torch==2.14.0")
    assert not notes_in(tmp_path)


def test_a_package_that_loads_cuda_12_from_the_image_gets_an_image_that_has_it(pins, wheels):
    make_wheel(wheels, "ctranslate2", "4.9.5")
    make_wheel(wheels, "whisper", "1.0", ["ctranslate2"])
    assert "-cu1300-" in pins("gamma", has_gpu=True).default_image
    assert "-cu1281-" in pins("gamma", "whisper", has_gpu=True).default_image


def test_onnxruntime_and_the_image_get_the_same_cuda(pins, wheels):
    for version in ("1.26.0", "1.32.0"):
        make_wheel(wheels, "onnxruntime-gpu", version)
    make_wheel(wheels, "ctranslate2", "4.9.5")
    for asked, python, version, cuda in [
        (["onnxruntime-gpu"], "3.12", "1.32.0", "cu1300"),
        (["onnxruntime-gpu<1.27"], "3.12", "1.26.0", "cu1281"),
        (["onnxruntime-gpu", "ctranslate2"], "3.12", "1.26.0", "cu1281"),
        (["onnxruntime-gpu"], "3.11", "1.26.0", "cuda12.8"),
    ]:
        found = pins(*asked, has_gpu=True, python=python, upgrade=True)
        assert found.install[-1] == f"onnxruntime-gpu=={version}" and cuda in found.default_image


@pytest.mark.parametrize("asked", ["torch==2.9.0", "strict"])
def test_a_pinned_torch_can_replace_that_of_an_unknown_image(pins, wheels, asked):
    make_wheel(wheels, "strict", "1.0", ["torch>=2.9,<2.10"])
    make_wheel(wheels, "torchvision", "0.24.0")
    make_wheel(wheels, "torchaudio", "2.9.0")
    found = pins(asked, "beta", image="acme/worker:1")
    assert found.from_image == ("nvidia-cublas==1.0", "torch==2.9.0", "torchaudio==2.9.0", "torchvision==0.24.0")
    assert {"beta==1.0", *found.from_image} <= set(found.install)


@pytest.mark.parametrize(("asked", "sdk"), [("runpod", "1.12.0"), ("runpod~=1.7.0", "1.7.9"), ("runpod>=2", "2.4.0")])
def test_the_sdk_is_a_tested_one_unless_the_user_asks_for_another(pins, tmp_path, asked, sdk):
    assert pins(asked, entry_field="handler").install == (f"runpod=={sdk}",)
    assert len(notes_in(tmp_path)) == (sdk != "1.12.0")


@pytest.mark.parametrize(
    ("image", "torch"),
    [
        ("runpod/pytorch:1.0.3-cu1300-torch291-ubuntu2404", "2.9.1+cu130"),
        ("runpod/pytorch:2.4.0-py3.11-cuda12.4.1-devel-ubuntu22.04", "2.4.0+cu124"),
        ("docker.io/pytorch/pytorch:2.10.0-cuda12.8-cudnn9-runtime", "2.10.0+cu128"),
        ("acme/pytorch:2.4.0-cuda12.4", None),
    ],
)
def test_the_torch_that_a_tag_promises(image, torch):
    assert provided_by(image).get("torch") == torch


def test_constraints_and_the_stacks_python_decide(pins, wheels, tmp_path):
    make_wheel(wheels, "beta", "2.0", tag="cp313-cp313-manylinux_2_17_x86_64")
    assert (pins("beta").install, pins("beta>0", python="3.13", upgrade=True).install) == (
        ("beta==1.0",),
        ("beta==2.0",),
    )
    write(tmp_path, {"r.txt": "beta\n-c c.txt", "c.txt": "beta<2\ngamma==1"})
    assert pins(requirements="r.txt", python="3.13").install == ("beta==1.0",)


def test_the_users_index_options_are_kept_and_the_machines_are_not(pins, tmp_path, monkeypatch):
    make_wheel(tmp_path / "src/vendor", "private", "1.0")
    monkeypatch.setenv("TOKEN", "hunter2hunter2")
    index = "--extra-index-url http://me:${TOKEN}@127.0.0.1:9/simple"
    write(tmp_path, {"src/r.txt": f"{index}\n-f ./vendor\nprivate\nbeta"})
    assert pins(requirements="src/r.txt", code="src").options == ("--find-links code/vendor",)
    assert index in (tmp_path / "stack.lock").read_text()
    assert not any(text in (tmp_path / "stack.lock").read_text() for text in ("hunter2", str(tmp_path)))


def test_pips_settings_count_where_uv_has_none(tmp_path):
    write(tmp_path, {"pip.conf": "[global]\nindex_url = http://127.0.0.1:1/a\nfind-links =\n wheels\n /no/such"})
    environ = {"PIP_CONFIG_FILE": str(tmp_path / "pip.conf"), "PIP_FIND_LINKS": f"{tmp_path} /no/such"}
    nothing, asks = (
        Requirements(spec_for(tmp_path, requirements=r)).read() for r in [(), ("-i http://127.0.0.1:1/c",)]
    )
    env = uv_settings(nothing, environ)[1]
    assert (env["UV_DEFAULT_INDEX"], env["UV_FIND_LINKS"]) == ("http://127.0.0.1:1/a", tmp_path.as_uri())
    environ["UV_DEFAULT_INDEX"] = "http://127.0.0.1:1/b"
    assert [uv_settings(each, environ)[1]["UV_DEFAULT_INDEX"][-1] for each in (nothing, asks)] == ["b", "c"]


@pytest.mark.parametrize(
    ("requirement", "expected"),
    [
        ("missing", "do not resolve.*missing"),
        ("beta>=5", "do not resolve.*beta"),
        ("mac-only", "not made for Linux.*mac-only.*sys_platform"),
        ("source-only", "failed to build.*source-only"),
        ("numpy 2", "not valid"),
        ("requirements.txt", "is a file"),
        ("-e .", "holds no package"),
        ("x @ git+file:///no/such/repository", "git repository"),
        ("beta --index-url http://127.0.0.1:9/simple", "on a line of its own"),
        ("a\n--pre", "line break"),
        ("--frobnicate", "not valid"),
        ("-r gone.txt", "does not exist"),
    ],
)
def test_bad_requirements_are_refused_and_no_lock_is_written(pins, wheels, tmp_path, requirement, expected):
    make_wheel(wheels, "mac-only", "1.0", tag="py3-none-macosx_11_0_arm64")
    write(wheels, {"source_only-1.0.tar.gz": ""})
    with pytest.raises(CodeError, match=f"(?s){expected}"):
        pins(requirement, entry_field="function")
    assert not (tmp_path / "stack.lock").exists()


@pytest.mark.parametrize(
    ("name", "text", "expected", "line"),
    [
        ("r.txt", "beta\n\nbeta=1", "not valid", 3),
        ("pyproject.toml", "\n[project", "invalid TOML", 2),
        ("pyproject.toml", "[tool.ruff]", "lists no", 0),
        ("pyproject.toml", "[project]\ndependencies = 'beta'", "wrong type", 0),
        ("pyproject.toml", "[tool.poetry.dependencies]\nbeta = '*'", "poetry export", 0),
        ("pyproject.toml", "project.name = 'a'\ntool.poetry.dependencies.beta = '*'", "poetry export", 0),
        ("pyproject.toml", "project.dependencies = ['beta']\ntool.pdm.source = [{name = 'a'}]", "pdm export", 0),
        ("pyproject.toml", "project.requires-python = '>=3.13'", 'Set python = "3.13"', 0),
        ("Pipfile", "[packages]", "pipenv requirements", 0),
    ],
)
def test_a_fault_in_a_file_of_requirements_has_its_place(pins, tmp_path, name, text, expected, line):
    write(tmp_path, {name: text})
    with pytest.raises(CodeError, match=expected) as caught:
        pins(requirements=name)
    assert (caught.value.file.endswith(name), caught.value.line) == (True, line)


def test_a_damaged_lock_is_replaced_only_on_request_and_another_programs_never(pins, tmp_path):
    first, lock = pins("beta"), tmp_path / "stack.lock"
    lock.write_text("<<<<<<< HEAD\n" + lock.read_text())
    with pytest.raises(CodeError, match="rpctl lock --upgrade"):
        pins("beta")
    assert pins("beta", upgrade=True) == first
    newer = lock.read_text().replace("version = 2", "version = 3").replace(__version__, "9.1")
    for text, expected in (newer, "rpctl 9.1 wrote it"), ("x", "did not write"):
        lock.write_text(text)
        with pytest.raises(CodeError, match=expected):
            pins("beta", upgrade=True)
        assert lock.read_text() == text


def test_the_real_sdk_resolves(pins, monkeypatch):
    use_wheels(monkeypatch, sdk_wheels())
    names = {pin.partition("==")[0] for pin in pins(entry_field="handler", python=LOCAL_PYTHON).install}
    assert {"runpod", "aiohttp"} < names


@pytest.fixture
def index(tmp_path, monkeypatch):
    """A package index on loopback that pip is set up to use, with a password. The package `down` gives an error."""
    make_wheel(tmp_path / "served/simple/delta", "delta", "1.0")

    class Handler(SimpleHTTPRequestHandler):
        def send_head(self):
            return self.send_error(503) if "down" in self.path else super().send_head()

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path / "served")) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("PIP_INDEX_URL", f"http://me:hunter2@127.0.0.1:{server.server_port}/simple")
        monkeypatch.setenv("UV_HTTP_RETRIES", "0")
        monkeypatch.delenv("PIP_NO_INDEX")
        monkeypatch.delenv("UV_OFFLINE")
        yield
        server.shutdown()


def test_the_machines_index_is_used_and_neither_recorded_nor_its_password_shown(pins, index, tmp_path):
    assert pins("delta").install == ("delta==1.0",)
    assert "127.0.0.1" not in (tmp_path / "stack.lock").read_text()
    with pytest.raises(CodeError, match="Check the network") as caught:
        pins("down")
    assert "hunter2" not in str(caught.value)


def test_a_developers_stage_hands_its_pins_over(pins, wheels, tmp_path):
    tried = pins("beta", stage="dev-ada")
    make_wheel(wheels, "beta", "2.0")
    assert pins("beta") == tried == pins("beta", stage="dev-ada")
    assert "dev-ada" not in (tmp_path / "stack.lock").read_text()
