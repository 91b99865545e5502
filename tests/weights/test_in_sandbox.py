"""Applies that really fill a volume, and workers that really load from it."""

import re
import shlex
import shutil
import tempfile
from pathlib import Path

import pytest

from tests.support.foreign_host import processes_with
from tests.support.hub import TOKEN
from tests.support.wheels import LOCAL_PYTHON, sdk_wheels, use_wheels
from tests.support.world import World
from tests.weights.stacks import MODEL, VOLUME

pytestmark = pytest.mark.slow
EXAMPLE = Path(__file__).parents[2] / "examples/weights"


@pytest.fixture
def world(tmp_path, hub, monkeypatch):
    for name in ("tmp", "project"):
        (tmp_path / name).mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    monkeypatch.setattr(tempfile, "tempdir", None)
    with World(tmp_path / "project") as world:
        yield world
    assert not processes_with(f"{tmp_path}/tmp/rpctl-sandbox-")


def embeddings(**vectors):
    import numpy as np
    from safetensors.numpy import save

    tensors = {"embeddings.word_embeddings.weight": np.array(list(vectors.values()), "float32")}
    return {"vocab.txt": "\n".join(vectors), "model.safetensors": save(tensors), "pytorch_model.bin": "not fetched"}


def test_from_init_to_an_answer_with_apply_alone_and_back(world, hub, monkeypatch):
    use_wheels(monkeypatch, sdk_wheels())
    repo = "sentence-transformers/all-MiniLM-L6-v2"
    first = hub.push(repo, embeddings(cat=[1, 0], cats=[1, 0.1], dog=[1, 0.5], car=[0, 1]))
    place = "examples/weights"
    world.ok("init", "--code", "-f", place)
    for name in ("stack.toml", "main.py"):
        shutil.copy(EXAMPLE / name, world.folder / place)
    apply, invoke = map(shlex.split, re.findall(r"(?m)^#   rpctl (.*)", (EXAMPLE / "stack.toml").read_text()))
    world.ok(*apply, "--yes")
    assert sorted(hub.downloads) == ["model.safetensors", "vocab.txt"]

    second = hub.push(repo, embeddings(cat=[1, 0], cats=[1, 0.5], dog=[1, 0.1], car=[0, 1]))
    world.ok("lock", "--upgrade", *apply[1:])
    world.ok(*apply, "--yes")
    assert world.ok(*invoke).json() == {"similar": ["dog", "cats", "car"], "commit": second}

    hub.is_down = True
    world.ok("rollback", "--yes", "--skip-checks", *apply[1:])
    assert world.ok(*invoke).json() == {"similar": ["cats", "dog", "car"], "commit": first}
    assert len(hub.downloads) == 3


def test_a_gated_model_is_fetched_with_the_shells_token_which_no_file_gets(world, hub):
    hub.repos[MODEL].access = "gated"
    world.env(HF_TOKEN=TOKEN)
    world.write("import os\nprint(os.listdir(os.environ['HF_HUB_CACHE']), os.environ)", "main.py")
    world.write(
        VOLUME
        + f"""
[secret.hf]
value = "${{env.HF_TOKEN}}"

[task.show]
code = "main.py"
python = "{LOCAL_PYTHON}"
image = "python:slim"
command = "python main.py"
cpu = "cpu5c-2"
volumes = {{ models = "/models" }}
weights = "{MODEL}"
env.HF_TOKEN = "${{secret.hf.ref}}"
"""
    )
    world.ok("apply", "--yes", "--sandbox")
    printed = world.ok("run", "task.show", "--sandbox").text
    assert "['models--acme--tiny']" in printed and TOKEN not in printed + world.on_disk()
