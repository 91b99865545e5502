"""A credential in a file of the code is refused before anything is sent or stored."""

import json
import pickle
import re

import pytest

from runpod_iac._code.bundler import Bundler
from tests.code.shipping.helpers import ENDPOINT, kept

TOKEN = "hf_QZk3vTn8LwPb5XcRj2MhYd7GsFa9UeNq4K"
NOTEBOOK = json.dumps({"cells": [{"outputs": [{"text": [f"logged in\n{TOKEN}\n"]}]}]}, indent=1)


@pytest.mark.parametrize(
    ("place", "data"),
    [
        ("train.ipynb:7", NOTEBOOK.encode()),
        ("db.py:2", b"import os\nURL = 'postgres://app:QZhunter@db/shop'\n"),
        ("key.py:1", b'KEY = """-----BEGIN PRIVATE KEY-----\n' + b"QZ" * 32 + b'\n"""'),
        ("run.ps1:2", f"\n$t = '{TOKEN}'".encode("utf-16")),
        ("args.bin", pickle.dumps({"hub_token": TOKEN})),
    ],
)
def test_it_is_named_by_its_file_and_line(world, place, data):
    world.write(ENDPOINT)
    (world.folder / "src" / place.partition(":")[0]).write_bytes(data)
    for command in ("validate", "plan --out plan.json", "apply --yes"):
        error = world.refused(*command.split())
        assert f"src/{place}: endpoint.api: this file holds" in error and "QZ" not in error
    assert kept(world) == [] and not (world.folder / "plan.json").exists()


def test_a_password_in_the_requirements_reaches_no_lock_file(world):
    world.write(ENDPOINT + 'requirements = "r.txt"')
    world.write("--extra-index-url https://me:QZpass@127.0.0.1:9/simple\nalpha", "r.txt")
    for command in ("validate", "lock", "plan"):
        assert "the requirements hold a password in a URL" in world.refused(command)
    assert "QZ" not in world.on_disk(but=["r.txt"])
    world.edit("QZpass", "${INDEX_PASSWORD}", "r.txt")
    world.edit("env.MODE", 'env.INDEX_PASSWORD = "${env.INDEX_PASSWORD}"\nenv.MODE')
    world.env(INDEX_PASSWORD="QZpassword")
    world.apply()
    assert "QZ" not in world.on_disk()


def test_a_short_password_of_the_stack_is_found_between_quotes(world):
    world.env(DB_PASSWORD="hunter2")
    world.write("connect(password='hunter2')", "src/db.py")
    world.write(ENDPOINT + 'env.P = "${env.DB_PASSWORD}"')
    assert "db.py:1" in world.refused()


def test_a_task_is_refused_too(world):
    world.write('[task.t]\ncode = "src"\ncommand = "python main.py"\ngpu = "L40S"')
    world.write(NOTEBOOK, "src/train.ipynb")
    assert "train.ipynb:7" in world.refused("run", "task.t")


@pytest.mark.parametrize("code", ["src", "src/main.py"])
def test_the_advice_for_what_is_no_secret_deploys_it(world, code):
    world.write(ENDPOINT.replace('"src"', f'"{code}"'))
    world.edit("app =", f"# {TOKEN}\napp =", "src/main.py")
    line, file = re.search(r"add the line `(.*?)` to (\S+)\.", " ".join(world.refused().split())).groups()
    world.write(line, file)
    world.apply()
    assert len(kept(world)) == 1


@pytest.mark.slow
def test_code_that_already_runs_is_left_alone_and_is_not_copied(world):
    world.write(NOTEBOOK, "src/train.ipynb")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Bundler, "refuse_credentials", lambda *_: None)
        world.deploy(ENDPOINT)
    assert world.changes() == {}
    world.edit("max = 1", "max = 2")
    world.apply()
    next(world.folder.glob(".rpctl/*/*.bundle")).unlink()
    world.edit("max = 2", "max = 3")
    assert "train.ipynb:7" in world.refused()
    assert kept(world) == []
