"""The examples, the tutorial and the stacks in the docs, run as they are written."""

import re
import shlex
import shutil
import tomllib
from pathlib import Path

import pytest

from runpod_iac._kinds import KINDS
from tests.support.wheels import sdk_wheels, use_wheels

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TEST_INDEX = ROOT / "tests/README.md"
FAILING = "rollback"
WITH_AN_IMAGE, WITH_CODE = (ROOT / "docs/tutorial.md").read_text().split("## 8. ")


@pytest.fixture(autouse=True)
def examples(world):
    shutil.copytree(ROOT / "examples", world.folder / "examples", ignore=shutil.ignore_patterns(".rpctl"))
    world.env(HF_TOKEN="hf_example", GHCR_TOKEN="ghp_example")


def stacks_in_the_docs():
    """Each TOML block that names an image is a whole stack, apart perhaps from its [stack] table."""
    # The stacks of those pages need the account that they describe, and have tests of their own.
    for page in (page for page in PAGES if page.stem not in ("migrating", "state")):
        blocks = re.findall(r"```toml\n(.*?)```", page.read_text(), re.DOTALL)
        for number, text in enumerate(blocks, 1):
            tables = [table for kind in KINDS for table in tomllib.loads(text).get(kind, {}).values()]
            if any("image" in table for table in tables) and not text.startswith("# modules/"):
                yield pytest.param(text, id=f"{page.stem}-{number}")


def stages_of_the_examples():
    for path in sorted((ROOT / "examples").glob("*/stack.toml")):
        if any(path.parent.glob("*.py")):
            continue  # The tests of the runtime run those with code.
        stack = tomllib.loads(path.read_text())
        default = [] if stack["stack"].get("require_stage") else ["default"]
        for stage in [*default, *stack.get("stage", {})] if path.parent.name != FAILING else []:
            yield path.parent.name, stage.replace("*", "7")


def goes_up_and_down(world, path, *options):
    """It applies, plans empty, runs its tasks and is destroyed, given what it expects to be there."""
    text = path.read_text()
    stack = tomllib.loads(text)
    world.env(**{name: f"example-{name.lower()}" for name in re.findall(r"\$\{env\.(\w+)\}", text)})
    for secret in (table for table in stack.get("secret", {}).values() if "existing" in table):
        world.console("POST", "/v2/account/secrets", {"name": secret["existing"], "value": "example"})
    required = [name for name, value in stack.get("vars", {}).items() if value == {"required": True}]
    where = ["-f", path, "--state", "local", *options, *(f"--var={name}=abc" for name in required)]
    assert world.ok("validate", *where).err == ""
    world.apply(*where)
    for task in stack.get("task", {}):
        world.ok("run", f"task.{task}", *where)
    world.ok("destroy", "--yes", "--allow-delete", "*", *where)
    assert world.all("endpoint") == world.all("pod") == world.all("volume") == []


@pytest.mark.sampled(4)
@pytest.mark.parametrize(("example", "stage"), list(stages_of_the_examples()))
def test_an_example_applies_and_is_destroyed(world, example, stage):
    for file in (ROOT / "examples" / example).glob(".rpctl/sandbox/settings.toml"):
        for name, value in tomllib.loads(file.read_text()).items():
            setattr(world.settings, name, value)
    goes_up_and_down(world, Path("examples", example, "stack.toml"), "--stage", stage)


@pytest.mark.sampled(6)
@pytest.mark.parametrize("text", list(stacks_in_the_docs()))
def test_a_stack_in_the_docs_applies_and_is_destroyed(world, text):
    world.write(text)
    goes_up_and_down(world, Path("stack.toml"))


def test_the_example_of_two_stacks(world):
    platform, product = (("-f", f"examples/two-stacks/{name}.toml") for name in ("platform", "product"))
    for stack in (platform, product):
        assert world.ok("validate", *stack).err == ""
        world.apply(*stack)
    endpoint = world.one("endpoint")
    assert endpoint["networkVolumes"] == [world.one("volume")["id"]]
    assert world.one("secret")["name"] in endpoint["env"]["HF_TOKEN"]
    for stack in (product, platform):
        world.ok("destroy", "--yes", "--allow-delete", "*", *stack)
    assert world.all("endpoint") == world.all("volume") == []


@pytest.mark.parametrize("example", ["quickstart", "training", "vllm", "two-stacks"])
def test_the_commands_at_the_top_of_an_example(world, example):
    text = "".join(path.read_text() for path in sorted((ROOT / "examples" / example).glob("*.toml")))
    commands = re.findall(r"(?m)^#   .*rpctl (.*)", text)
    assert commands
    for command in commands:
        # A task's log reader can outlast its command, and must not follow a relative path into another test's folder.
        arguments = [world.folder / word if word.startswith("examples/") else word for word in shlex.split(command)]
        world.ok(*arguments, *(["--yes"] if command.startswith("apply") else []))


def test_the_first_command_of_the_readme(world):
    first = re.search(r"```sh\n(.*?)\n", (ROOT / "README.md").read_text())[1]
    arguments = shlex.split(first.partition("bin/rpctl ")[2])
    world.env(RUNPOD_API_KEY=None, HF_TOKEN=None, GHCR_TOKEN=None)
    assert "created" in world.ok(*arguments).text
    assert "No changes" in world.ok(*arguments).text


def test_the_failing_example_rolls_back(world):
    result = world.run("apply", "--yes", "-f", f"examples/{FAILING}")
    assert (result.code, result.err.splitlines()[-1]) == (3, "Changes rolled back.")
    assert [sent.method for sent in world.writes] == ["POST", "POST", "DELETE"]


def test_the_bad_image_is_rolled_back(world):
    world.apply("-f", "examples/bad-image")
    assert world.run("apply", "--yes", "-f", "examples/bad-image", "--var", "tag=v2-broken").code == 3
    assert world.one("endpoint")["image"].endswith(":v1")


def follow(world, chapters):
    """Runs the `console` blocks, in which each line after a command is in what it prints, and counts the commands.

    A `toml` block is the file that its first line names, or the stack file if it has a [stack] table. Any other is
    only a fragment. A `python` block is main.py. A command with --sandbox must send no request.
    """
    blocks = re.findall(r"```(toml|python|console)\n(.*?)```", chapters, re.DOTALL)
    if "--sandbox" in chapters:
        world.env(RUNPOD_API_KEY=None)
    commands = 0
    for language, text in blocks:
        if language != "console":
            named = re.match(r"# ([\w/]+\.toml)\n", text)
            if named or language == "python" or "[stack]" in text:
                world.write(text, named[1] if named else "stack.toml" if language == "toml" else "main.py")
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
            assert "--sandbox" not in arguments or world.requests == []
    return commands


@pytest.mark.slow
def test_the_tutorial(world):
    assert follow(world, WITH_AN_IMAGE) >= 10


@pytest.mark.slow
def test_the_tutorials_chapter_on_code(world, monkeypatch):
    use_wheels(monkeypatch, sdk_wheels())
    assert follow(world, WITH_CODE) >= 8


def anchors(page):
    """What GitHub makes of each heading."""
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_in_the_docs_lead_somewhere_and_the_readme_lists_every_page():
    readme, *pages = PAGES
    for page in [*PAGES, TEST_INDEX]:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            assert not anchor or anchor in anchors(target), (page.name, path, anchor)
    assert [page.name for page in pages if f"docs/{page.name}" not in readme.read_text()] == []


def test_every_test_that_the_docs_name_exists():
    text = "".join(page.read_text() for page in [*PAGES, TEST_INDEX])
    named = set(re.findall(r"(tests/[\w/]+\.py)::(\w+)", text))
    sources = {file: (ROOT / file).read_text() if (ROOT / file).exists() else "" for file, _ in named}
    assert sorted(f"{file}::{test}" for file, test in named if f"\ndef {test}(" not in sources[file]) == []


def test_each_difference_of_live_runpod_names_a_test():
    lines = TEST_INDEX.read_text().partition("## How live Runpod differs")[2].splitlines()
    rows = [line for line in lines if line.startswith("| ") and not line.startswith("| Topic |")]
    assert len(rows) >= 25
    assert [row for row in rows if not re.search(r"tests/[\w/]+\.py::test_\w+", row)] == []


@pytest.mark.slow
def test_the_release_in_the_readme(world):
    stack, commands = re.search(r"```toml\n(.*?)```\s+```sh\n(.*?)```", PAGES[0].read_text(), re.DOTALL).groups()
    world.write(stack)
    for line in commands.splitlines():
        _, *arguments = shlex.split(line, comments=True)
        world.ok(*arguments, "--sandbox", *(["--yes"] if arguments[0] == "apply" else []))
    assert "chat:v2@sha256:" in world.ok("history", "1", "--stage", "prod", "--sandbox").out
