"""`apt`, `setup`, source builds and the image's habits, seen through commands. `apt-get` is a stand-in."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from uv import find_uv_bin

from runpod_iac._code.bootstrap import command, image, sdk
from runpod_iac._code.bootstrap.packages import Packages
from runpod_iac._code.bootstrap.unpacking import Needs
from runpod_iac._code.bundle import Bundle, BundleFile
from runpod_iac._sandbox.running.environment import fixed_env, torch_advice
from tests.support.foreign_host import ForeignHost, bundle_of, carried, make_image
from tests.support.wheels import LOCAL_PYTHON, make_wheel, wheel_settings

APT_GET = """#!/bin/sh
echo "$*" >> "$HOME/apt.log"
for word; do
  case $word in
    Dir::Cache::archives=*) echo deb > "${word#*=}/fetched.deb" ;;
    no-such-package) echo "E: Unable to locate package $word" >&2; exit 100 ;;
    git) /bin/ln -s "$REAL_GIT" "${0%/*}/git" ;;
    build-essential) /bin/ln -s /bin/echo "${0%/*}/gcc" ;;
  esac
done
"""
BACKEND = """
import os, shutil, subprocess
def build_wheel(folder, *more, **named):
    subprocess.run(["gcc", "tiny.c"], check=True)
    return os.path.basename(shutil.copy("tiny-1.0-py3-none-any.whl", folder))
"""
SHOW = ("python", "-c", "import tiny; print('tiny is', tiny.MARK)")


@pytest.fixture
def programs(tmp_path):
    """The env of an image that has an apt-get, but no git and no compiler."""
    (folder := tmp_path / "programs").mkdir()
    (folder / "apt-get").write_text(APT_GET)
    (folder / "apt-get").chmod(0o755)
    for name in ("sh", "uname"):
        (folder / name).symlink_to(shutil.which(name))
    return folder


@pytest.fixture
def slim(host, programs):
    return {"PATH": f"{programs}:{host.python.parent}", "REAL_GIT": shutil.which("git")}


def apt_calls(host):
    log = host.folder / "home/apt.log"
    return log.read_text().splitlines() if log.exists() else []


@pytest.mark.slow
def test_apt_comes_before_setup_and_a_volume_spares_the_download(host, slim, tmp_path):
    setup = 'test -e "$HOME/apt.log"\npython -c "import own" > made'
    bundle = bundle_of({"src/own.py": "print('set up')"}, apt=["libfoo++1", "tool=1.0"], setup=setup)
    for _ in range(2):
        env = carried(bundle, cache_volume=str(tmp_path)) | slim
        assert host.run(env, "python", "-c", "print(open('made').read())") == 0, host.log
        assert "set up" in host.log
    update, install, from_volume = apt_calls(host)
    assert update.startswith("update") and " libfoo++1 tool=1.0 " in install
    assert from_volume.startswith("install") and "/fetched.deb" in from_volume and "tool" not in from_volume


@pytest.mark.parametrize(
    ("needs", "message", "words"),
    [
        ({"apt": ["no-such-package"]}, "apt could not install no-such-package.", "E: Unable to locate package"),
        ({"setup": "echo no model; (exit 4)\necho went on"}, "`setup` exited with 4.", "no model"),
    ],
)
def test_a_failure_fails_the_job_with_the_tools_last_lines(host, slim, needs, message, words):
    host.start(carried(bundle_of({}, **needs), "function", "main:run") | slim)
    report = json.loads(host.ask(n=1)["error"])
    assert report["error_message"] == message and words in report["error_traceback"].splitlines()[-1]


def test_the_sandbox_installs_neither_apt_packages_nor_the_images_and_says_so(host, slim):
    bundle = bundle_of({}, apt=["sh", "absent-tool"], from_image=["torch==2.8.0"])
    assert host.run(carried(bundle) | slim | fixed_env(host.folder, "runpod/pytorch:1"), "sh", "-c", ":") == 0
    assert "this machine lacks: absent-tool." in host.log and "--torch-backend cpu torch" in host.log
    assert apt_calls(host) == [] and "Installing" not in host.log


@pytest.mark.slow
def test_a_compiler_is_installed_when_the_code_first_calls_one_and_not_before(host, slim):
    env = carried(bundle_of({})) | slim
    assert host.run(env, "python", "-c", "import ctypes.util; ctypes.util.find_library('absent')") == 0
    assert apt_calls(host) == []
    assert host.run(env, "sh", "-c", "gcc one.c & gcc two.c; wait") == 0
    assert "one.c" in host.log and "two.c" in host.log
    assert ["build-essential" in call for call in apt_calls(host)] == [False, True]


@pytest.mark.parametrize(("has", "gets"), [("2.6.0+cu118", False), ("2.1.0", True)])
def test_a_pinned_torch_replaces_only_another_one(tmp_path, monkeypatch, has, gets):
    (tmp_path / f"torch-{has}.dist-info").mkdir()
    monkeypatch.setattr("sys.path", [str(tmp_path)])
    family = ["nvidia-cublas==1.0", "torch==2.6.0"]
    needs = Needs([], ["model==1.0", *family], family, [], "")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    assert Packages(needs, "", str(tmp_path))._lines == ["model==1.0", *(family if gets else [])]


@pytest.mark.slow
def test_the_command_for_a_cpu_torch_gives_the_sandbox_one(tmp_path):
    for name in ("torch", "torchvision", "torchaudio"):
        make_wheel(tmp_path / "wheels", name, "2.8.0+cpu")
    env = carried(bundle_of({}, from_image=["torch==2.8.0"])) | {"RPCTL_SANDBOX_IMAGE": "runpod/pytorch:1"}
    with ForeignHost(tmp_path, python=make_image(tmp_path / "own python")) as host:
        env["RPCTL_SANDBOX_TORCH_ADVICE"] = torch_advice(str(host.python))
        assert host.run(env, "python", "-c", "import torch") == 1
        words = shlex.split(re.search("For a CPU build, run: (.*)", host.log)[1])
        offline = wheel_settings(tmp_path / "wheels") | {"UV_NO_CACHE": "1"}
        subprocess.run([*words, "--no-index"], env=offline, check=True, capture_output=True)
        assert host.run(env, "python", "-c", "import torch") == 0 and "lacks" not in host.log


def test_an_sdk_that_lists_its_jobs_in_a_shared_file_gets_its_own(tmp_path, monkeypatch):
    class JobsProgress:
        _STATE_FILE = str(tmp_path / "volume/.runpod_jobs.pkl")

        def clear(self):
            Path(self._STATE_FILE).write_text("no jobs")

    monkeypatch.setitem(
        sys.modules, "runpod.serverless.modules.worker_state", SimpleNamespace(JobsProgress=JobsProgress)
    )
    monkeypatch.setattr(sdk, "_replace", lambda *arguments: None)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    sdk.adjust(uses_torch=False)
    assert "volume" not in JobsProgress._STATE_FILE and Path(JobsProgress._STATE_FILE).read_text() == "no jobs"


@pytest.mark.slow
def test_a_git_requirement_is_built_on_an_image_without_git_or_a_compiler(host, slim, tmp_path):
    make_wheel(repository := tmp_path / "repository", "tiny", "1.0", source="MARK = 'built'")
    (repository / "backend.py").write_text(BACKEND)
    (repository / "pyproject.toml").write_text(
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]'
    )
    for words in ("init", "add .", "-c user.name=a -c user.email=a@example.com commit -m first"):
        subprocess.run(["git", *words.split()], cwd=repository, check=True, capture_output=True)
    assert host.run(carried(bundle_of({}, f"tiny @ git+file://localhost{repository}")) | slim, *SHOW) == 0, host.log
    assert "tiny is built" in host.log and "build-essential" in apt_calls(host)[-1]


@pytest.mark.slow
@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_a_pin_that_is_tied_to_an_index_comes_from_no_other(host, slim, programs, tmp_path, installer):
    if installer == "uv":
        (programs / "uv").symlink_to(find_uv_bin())
    make_wheel(
        host.folder / "wheels",
        "tiny",
        "1.0",
        source="MARK = 'public'",
        tag=f"py{LOCAL_PYTHON.replace('.', '')}-none-any",
    )
    wheel = make_wheel(tmp_path / "private/tiny", "tiny", "1.0", source="from other import MARK")
    wheel.with_name("index.html").write_text(f'<a href="{wheel.name}">{wheel.name}</a>')
    other = make_wheel(tmp_path / "own", "other", "1.0", source="MARK = 'private'")
    bundle = bundle_of(
        {}, f"other @ file:///${{RPCTL_BUNDLE}}/code/my%20wheels/{other.name}", "tiny==1.0 --index own=${WHERE}/private"
    )
    bundle.files[f"my wheels/{other.name}"] = BundleFile.of(other.read_bytes())
    assert host.run(carried(bundle) | slim | {"WHERE": tmp_path.as_uri()}, *SHOW) == 0, host.log
    assert "tiny is private" in host.log and "pip is tried" not in host.log


def test_the_python_that_has_torch_is_used(host, programs, tmp_path):
    other = make_image(tmp_path / "other")
    (tmp_path / f"other/lib/python{LOCAL_PYTHON}/site-packages/torch.py").write_text("print('torch of the image')")
    (programs / "python").write_text(f'#!/bin/sh\nexec {other} "$@"')
    (programs / "python").chmod(0o755)
    env = carried(bundle_of({})) | {"PATH": f"{programs}:{host.python.parent}"}
    assert host.run(env, "python3", "-c", "import torch") == 0 and "torch of the image" in host.log


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, "VOLUME/.cache/huggingface"),
        ({"HF_HOME": "/workspace/.cache/huggingface/", "HF_HUB_ENABLE_HF_TRANSFER": "1"}, "VOLUME/.cache/huggingface"),
        ({"HF_HOME": "/models"}, "/models"),
        ({"XDG_CACHE_HOME": "/models"}, None),
    ],
)
def test_model_caches_go_to_the_volume_unless_env_names_a_place(tmp_path, monkeypatch, given, expected):
    monkeypatch.setenv("RPCTL_CODE_CACHE", str(tmp_path))
    monkeypatch.setenv("HOME", str(tmp_path))
    image.adapt(env := dict(given), str(tmp_path))
    assert env.get("HF_HOME") == (expected and expected.replace("VOLUME", str(tmp_path)))
    assert "HF_HUB_ENABLE_HF_TRANSFER" not in env


def test_models_that_are_built_into_the_image_stay_in_use(tmp_path, monkeypatch):
    monkeypatch.setenv("RPCTL_CODE_CACHE", str(tmp_path))
    monkeypatch.setenv("HOME", str(tmp_path))
    make_wheel(tmp_path / ".cache/huggingface/hub", "model", "1")
    image.adapt(env := {}, str(tmp_path))
    assert env == {"TORCH_HOME": f"{tmp_path}/.cache/torch"}


def test_a_pod_gets_the_images_ssh_and_jupyter_and_nothing_else_of_its_script(tmp_path, monkeypatch):
    names = ("start_nginx", "setup_ssh", "start_jupyter")
    script = "".join(f"{name}() {{\n    echo {name} >> {tmp_path}/log\n}}\n" for name in names) + "\n".join(names)
    (tmp_path / "start.sh").write_text(script)
    monkeypatch.setattr(subprocess, "Popen", lambda words, env: os.spawnvpe(os.P_WAIT, words[0], words, env))
    command.start_servers({"PUBLIC_KEY": "key", "PATH": os.environ["PATH"]}, str(tmp_path / "start.sh"))
    assert (tmp_path / "log").read_text().split() == ["setup_ssh", "start_jupyter"]


def test_a_script_that_windows_saved_runs_and_other_files_keep_their_bytes(host):
    files = {"s.sh": b"set -e\r\necho hi > made\r\n", "data.csv": b"a\r\n"}
    bundle = Bundle({name: BundleFile.of(data) for name, data in files.items()}, setup="sh s.sh")
    assert host.run(carried(bundle), "python", "-c", "print(open('made').read(), open('data.csv', 'rb').read())") == 0
    assert "hi\n b'a\\r\\n'" in host.log


def test_a_package_in_a_src_layout_knows_its_version_and_its_children_find_it(host):
    source = """
        import importlib.metadata, subprocess, sys
        def run():
            child = subprocess.check_output([sys.executable, "-c", "import my_app; print('found')"], text=True)
            print(importlib.metadata.version("my-app"), child)
        """
    files = {"pyproject.toml": '[project]\nname = "my-app"\nversion = "1.2"', "src/my_app/main.py": source}
    env = {"RPCTL_TASK_INPUT": "{}", "RPCTL_TASK_RESULT": f"token {host.folder}/result"}
    assert host.run(carried(bundle_of(files), "task", "my_app.main:run") | env) == 0 and "1.2 found" in host.log
