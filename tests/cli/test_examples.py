"""The examples and the tutorial, run as they are written."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def examples(world):
    shutil.copytree(ROOT / "examples", world.folder / "examples", ignore=shutil.ignore_patterns(".rpctl"))
    world.env(HF_TOKEN="hf_example", GHCR_TOKEN="ghp_example")


@pytest.mark.parametrize(
    "arguments",
    [
        "quickstart",
        "vllm",
        "vllm --stage prod",
        "vllm --stage pr-7",
        "training",
        "bad-image",
        "github-actions --state local --stage pr-7 --var tag=abc",
    ],
)
def test_an_example_applies_and_is_destroyed(world, arguments):
    where = ["-f", *f"examples/{arguments}".split()]
    assert world.ok("validate", *where).err == ""
    world.apply(*where)
    world.ok("destroy", "--yes", "--allow-delete", "*", *where)
    assert world.all("endpoint") == world.all("pod") == world.all("volume") == []


def test_the_failing_example_rolls_back(world):
    result = world.run("apply", "--yes", "-f", "examples/rollback")
    assert (result.code, result.err.splitlines()[-1]) == (3, "Changes rolled back.")
    assert [sent.method for sent in world.writes] == ["POST", "POST", "DELETE"]


def test_the_bad_image_is_rolled_back(world):
    world.apply("-f", "examples/bad-image")
    assert world.run("apply", "--yes", "-f", "examples/bad-image", "--var", "tag=v2-broken").code == 3
    assert world.one("endpoint")["image"].endswith(":v1")


def test_the_tutorial(world):
    """A `toml` block is the stack file. In a `console` block, each line after a command is in what it prints."""
    blocks = re.findall(r"```(toml|console)\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL)
    world.env(RUNPOD_API_KEY=None)
    commands = 0
    for language, text in blocks:
        if language == "toml":
            world.write(text)
            continue
        for command, *shown in (part.splitlines() for part in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]):
            program, *arguments = shlex.split(command)
            if program == "export":
                world.env(**dict(pair.split("=") for pair in arguments))
                continue
            result, commands = world.run(*arguments), commands + 1
            assert (result.code == 0) == (not any(line.startswith("Error") for line in shown)), result.text
            for line in shown:
                assert re.search(".*".join(map(re.escape, line.split("..."))), result.text), (line, result.text)
    assert commands >= 10
    assert world.requests == []


def test_links_in_the_docs_lead_somewhere_and_the_readme_lists_every_page():
    pages = sorted((ROOT / "docs").glob("*.md"))
    for page in [ROOT / "README.md", *pages]:
        for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), (page.name, target)
    assert [page.name for page in pages if f"docs/{page.name}" not in (ROOT / "README.md").read_text()] == []
