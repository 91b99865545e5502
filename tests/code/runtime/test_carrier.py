import ast
import hashlib
import inspect
import json
import os
import random
import re
import subprocess
import sys
from pathlib import Path

import pytest

from runpod_iac._code import bootstrap, bootstrap_program, carrier
from runpod_iac._code.bootstrap import sdk
from runpod_iac._code.bootstrap.reporting import StartError
from runpod_iac._code.bundle import Bundle, BundleFile
from runpod_iac._commands.invoke.batch.packing import RESULT_REFUSED, START_FAILED


def shipped(program):
    return ast.literal_eval(ast.parse(program).body[0].value)


# A change to the bootstrap's code needs a new version once it has been released. Add its hash, and keep the others.
# While a version is being built and has not been released, None may stand in for its hash.
HASHES = {1: "39e0a367ad71ca8d", 2: "db8becc8f93e22a0"}
ENTRY_FIELDS = tuple(bootstrap_program.MODULES_BY_ENTRY)
PATHS = sorted(Path(bootstrap.__file__).parent.glob("*.py"))
USUAL = {name for each in ENTRY_FIELDS for name in shipped(bootstrap_program.program(each))}
OPTIONAL = sorted({path.stem for path in PATHS} - USUAL)


def launch(**more):
    return carrier.Launch(digest="d" * 64, entry="main:run", concurrency=3, **{"entry_field": "function"} | more)


def test_the_bootstrap_changes_only_with_its_version():
    sources = "".join(bootstrap_program.program(each, OPTIONAL) for each in ENTRY_FIELDS)
    assert HASHES[carrier.BOOTSTRAP_VERSION] in (None, hashlib.sha256(sources.encode()).hexdigest()[:16])


def test_a_container_gets_only_the_modules_that_it_uses():
    queue, app, command = (shipped(bootstrap_program.program(each)).keys() for each in ("handler", "app", ""))
    assert {"jobs", "sdk", "loading", "apt"} <= queue and not {"web", "placeholder", "command"} & queue
    assert "placeholder" in app and not {"jobs", "sdk", "command"} & app
    assert not {"worker", "loading", "serving"} & command
    assert {"web", "loading"} <= shipped(bootstrap_program.program("", ["web"])).keys()


def test_the_bootstrap_needs_only_the_standard_library_of_python_3_8():
    for path in PATHS:
        for node in ast.walk(ast.parse(path.read_text(), feature_version=(3, 8))):
            names = [each.name for each in node.names] if isinstance(node, ast.Import) else []
            names += [node.module] if isinstance(node, ast.ImportFrom) and not node.level else []
            assert {name.partition(".")[0] for name in names} <= sys.stdlib_module_names, path.name


def meaning(source):
    """The syntax tree, without docstrings and the annotations of functions. Private names are numbered."""
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.arg | ast.FunctionDef | ast.AsyncFunctionDef):
            node.annotation = node.returns = None
        if isinstance(getattr(node, "body", None), list):
            node.body = [
                each
                for each in node.body
                if not isinstance(getattr(each, "value", None), ast.Constant) or not isinstance(each, ast.Expr)
            ]
    numbers = {}
    return re.sub(r"(?<=')_[^\W_]\w*", lambda name: f"_{numbers.setdefault(name[0], len(numbers))}", ast.dump(tree))


def test_shortening_the_bootstrap_keeps_its_meaning():
    sent = {}
    for entry_field in ENTRY_FIELDS:
        sent |= shipped(bootstrap_program.program(entry_field, OPTIONAL))
    for path in PATHS:
        assert meaning(sent[path.stem]) == meaning(path.read_text()), path.name


@pytest.mark.parametrize("version", HASHES)
def test_what_each_bootstrap_deployed_is_still_read(version):
    fixture = Path(__file__).parents[2] / f"fixtures/bootstrap-{version}.json"
    found = carrier.launch_in(json.loads(fixture.read_text()))
    bundle = Bundle.from_bytes(found.archive)
    assert found.bootstrap_version == version and list(bundle.files) == ["main.py"]
    assert found == carrier.Launch(digest=bundle.digest, entry_field="handler", entry="main:run", python="3.12")


@pytest.mark.parametrize("entry_field", ENTRY_FIELDS)
def test_the_largest_bundle_stays_within_runpods_limits_and_reads_back(entry_field):
    archive = os.urandom(45_000)
    assert carrier.encoded_size(archive) == carrier.MAX_SIZE_IN_ENV
    env = carrier.env_of(sent := launch(entry_field=entry_field, archive=archive, cache_volume="/runpod-volume"))
    assert len(env) <= 6 and all(map(carrier.is_carrier_key, env))
    assert not set("$`{<>&'\"\\ ") & set(env["RPCTL_CODE_0"])
    assert max(map(len, env.values())) < 32_000 and len(json.dumps(env)) < carrier.MAX_ENV_SIZE
    assert len(" ".join(carrier.START)) < 200
    assert (carrier.launch_in(env), carrier.launch_in(env).archive) == (sent, archive)
    assert carrier.user_command(carrier.start_words(["a b", ""])) == ["a b", ""]
    assert carrier.user_command(["python3", "-c", "pass"]) is None


@pytest.mark.parametrize("entry_field", ENTRY_FIELDS)
def test_the_room_that_weights_leave_can_be_filled(entry_field):
    fields = {"entry_field": entry_field, "has_weights": True, "cache_volume": "/runpod-volume"}
    room = carrier.room_for_archive(launch(**fields))
    env = carrier.env_of(sent := launch(**fields, archive=os.urandom(room // 4 * 3)))
    assert room >= 52_000 and len(json.dumps(env)) < carrier.MAX_ENV_SIZE and carrier.launch_in(env) == sent


def test_another_bootstrap_is_the_same_launch():
    env = carrier.env_of(launch(path="/runpod-volume/a.bundle"))
    env |= {"RPCTL_CODE_BOOT": "other", "RPCTL_CODE": env["RPCTL_CODE"].replace('"version":2', '"version":99')}
    assert carrier.launch_in(env) == launch(path="/runpod-volume/a.bundle")


@pytest.mark.parametrize("key", ["RPCTL_CODE", "RPCTL_CODE_BOOT", "RPCTL_CODE_0"])
def test_a_carrier_that_lacks_a_key_is_none(key):
    env = carrier.env_of(launch(archive=b"abc"))
    assert carrier.launch_in(env | {key: ""}) is None
    del env[key]
    assert carrier.launch_in(env) is None


def test_the_largest_code_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(carrier, "MAX_ENV_SIZE", 70_000)
    data = random.Random(0).randbytes(44_000)
    bundle = Bundle({"data": BundleFile.of(data)})
    env = carrier.env_of(carrier.Launch(digest=bundle.digest, archive=bundle.archive))
    assert "dense" in env["RPCTL_CODE"]
    words = [sys.executable, *carrier.start_words(["cat", "data"])[1:]]
    assert subprocess.check_output(words, env=env | {"PATH": os.defpath, "TMPDIR": str(tmp_path)}) == data


def test_the_bootstrap_sends_the_texts_by_which_a_batch_knows_its_failures():
    assert StartError.of(ValueError("no")).text.startswith(START_FAILED)
    assert RESULT_REFUSED in inspect.getsource(sdk)
