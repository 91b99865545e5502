"""Unpacking, installing and caching, seen through commands on a host that is not the sandbox."""

import json
import shutil
import signal

import pytest

from runpod_iac._code.bundle import BundleFile
from tests.support.foreign_host import bundle_of, carried, until
from tests.support.wheels import make_wheel

SHOW = {"show.py": "import tiny; print('tiny', tiny.__version__, tiny.__file__)"}


@pytest.mark.slow
def test_a_command_runs_in_the_codes_folder_with_its_packages_and_exit_code(host):
    make_wheel(host.folder / "wheels", "tiny", "1.0")
    script = "#!/bin/sh\nPYTHONPATH=elsewhere python show.py && yes | head -1 && exit $1"
    assert host.run(carried(bundle_of(SHOW | {"run.sh": script}, "tiny==1.0")), "./run.sh", "7") == 7
    assert "tiny 1.0" in host.log and "Broken pipe" not in host.log
    assert list((host.folder / "home").iterdir()) == []


@pytest.mark.parametrize("is_queue", [False, True])
def test_a_command_gets_signals(host, is_queue):
    script = "trap 'exit 5' TERM; echo up; while sleep 0.05; do :; done"
    host.start(carried(bundle_of({})), "sh", "-c", script, is_queue=is_queue)
    until(lambda: "up" in host.log)
    host.process.send_signal(signal.SIGTERM)
    assert host.process.wait(60) == 5


def test_a_program_that_does_not_exist_exits_with_127(host):
    assert host.run(carried(bundle_of({})), "no-such-program") == 127
    assert "Couldn't run no-such-program" in host.log


def test_a_command_that_fails_on_a_queue_fails_the_job(host):
    host.start(carried(bundle_of({"handler.py": "import nothing_like_it"})), "python", "handler.py")
    assert "No module named 'nothing_like_it'" in host.ask(n=1)["error"]


@pytest.mark.slow
def test_a_failed_install_fails_the_job_with_the_installers_words(host):
    host.start(carried(bundle_of({}, "absent==1.0"), "function", "main:run"))
    report = json.loads(host.ask(n=1)["error"])
    assert report["error_message"] == "The requirements could not be installed."
    assert "absent==1.0" in report["error_traceback"]


@pytest.mark.slow
def test_the_images_packages_are_not_installed_again(host, tmp_path):
    image = tmp_path / "image"
    for name in ("torch-2.4.1+cu124", "Some_Tool-1.0+local", "tiny-0.9"):
        (image / f"{name}.dist-info").mkdir(parents=True)
    (image / "tiny.py").write_text("__version__ = '0.9'")
    make_wheel(host.folder / "wheels", "tiny", "1.0", requires=["torch"])
    bundle = bundle_of(SHOW, "some-tool==1.0", "tiny==1.0", from_image=["torch==2.8.0"])
    assert host.run(carried(bundle) | {"PYTHONPATH": str(image)}, "python3", "show.py") == 0, host.log
    assert "Installing 1 package." in host.log and "tiny 1.0" in host.log


@pytest.mark.slow
def test_an_image_without_torch_gets_it_with_what_it_needs(host):
    make_wheel(host.folder / "wheels", "torch", "2.8.0", requires=["tiny"])
    make_wheel(host.folder / "wheels", "tiny", "1.0")
    assert host.run(carried(bundle_of(SHOW, from_image=["torch==2.8.0"])), "python3", "show.py") == 0, host.log


@pytest.mark.slow
def test_pins_for_another_python_give_way_to_versions_that_fit(host):
    make_wheel(host.folder / "wheels", "tiny", "1.0")
    make_wheel(host.folder / "wheels", "tiny", "2.0", tag="cp399-none-any")
    make_wheel(host.folder / "wheels", "tiny", "3.0")
    assert host.run(carried(bundle_of(SHOW, "tiny==2.0"), python="3.99"), "python3", "show.py") == 0, host.log
    assert "tiny 1.0" in host.log and "The pins are for Python 3.99" in host.log


@pytest.mark.slow
def test_a_wheel_in_the_bundle_is_installed_again_when_it_changes(host, tmp_path):
    for word in ("first", "second"):
        wheel = make_wheel(tmp_path / "own", "tiny", "1.0", source=f"print({word!r})")
        bundle = bundle_of(SHOW, "tiny==1.0", options=["--find-links code/own"])
        bundle.files[f"own/{wheel.name}"] = BundleFile.of(wheel.read_bytes())
        assert host.run(carried(bundle), "python3", "show.py") == 0, host.log
        assert word in host.log


@pytest.mark.slow
def test_packages_are_kept_on_a_volume_and_a_bad_cache_only_costs_an_install(host, tmp_path):
    make_wheel(host.folder / "wheels", "tiny", "1.0", source="MARK = 'intact'")
    (volume := tmp_path / "volume").mkdir()

    def installs_on_a_new_machine():
        shutil.rmtree(host.folder / "tmp")
        (host.folder / "tmp").mkdir()
        assert host.run(carried(bundle_of(SHOW, "tiny==1.0"), cache_volume=str(volume)), "python3", "show.py") == 0
        return "Installing" in host.log

    assert [installs_on_a_new_machine() for _ in range(2)] == [True, False]
    (cache,) = (volume / ".rpctl/packages").iterdir()
    cache.write_bytes(cache.read_bytes().replace(b"intact", b"broken"))
    assert [installs_on_a_new_machine() for _ in range(2)] == [True, False]
    shutil.rmtree(volume / ".rpctl")
    (volume / ".rpctl").write_text("nothing can be written under a file, even by root")
    assert installs_on_a_new_machine() and "Couldn't keep the packages" in host.log


def test_a_bundle_on_a_volume_must_be_there_and_have_its_digest(host, tmp_path):
    bundle, path = bundle_of({"a.txt": "right"}), tmp_path / "code.bundle"
    env = carried(bundle, path=str(path))
    assert host.run(env, "cat", "a.txt") == 1 and "Couldn't read the bundle" in host.log
    for wrong in (bundle.archive[:-20], bundle_of({"a.txt": "wrong"}).archive):
        path.write_bytes(wrong)
        assert host.run(env, "cat", "a.txt") == 1 and "is damaged" in host.log
    path.write_bytes(bundle.archive)
    assert (host.run(env, "cat", "a.txt"), host.log) == (0, "right")


def test_a_path_that_leaves_the_folder_is_not_written(host):
    assert host.run(carried(bundle_of({"../../escaped": ""})), "true") == 1
    assert not list(host.folder.rglob("escaped"))
