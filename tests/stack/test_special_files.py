"""No link, pipe or device can make a load hang."""

import os
import threading

import pytest

from runpod_iac._errors import StackError
from runpod_iac._stack import limits
from runpod_iac._stack.read.files import environment, read_text
from tests.stack.samples import ENDPOINT, POD

pytestmark = pytest.mark.skipif(os.name == "nt", reason="Windows has no such files")


def including(pattern):
    return f'[stack]\nname = "app"\ninclude = ["{pattern}"]\n'


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(limits, "PIPE_SECONDS", 0.05)
    monkeypatch.setattr(limits, "PIPE_WRITER_SECONDS", 0.01)


@pytest.mark.parametrize(
    "pattern", ["d/**/*.toml", "d/**", "d/**/**/**/*.toml", "d/" + "*/" * 25 + "**/*.toml", "{}/d/**/*.toml"]
)
def test_an_include_over_a_loop_of_links_ends_and_still_follows_links(world, loaded, pattern):
    world.write(POD, "d/one/pod.toml")
    world.write(ENDPOINT, "elsewhere/endpoint.toml")
    world.write("not TOML", "d/.hidden/x.toml")
    for name, target in {"a": ".", "b": ".", "one/up": "..", "out": "../elsewhere", "self.toml": "self.toml"}.items():
        (world.folder / "d" / name).symlink_to(target)
    os.mkfifo(world.folder / "d" / "pipe.toml")
    assert loaded(including(pattern.format(world.folder))).resources.keys() == {"pod.a", "endpoint.a"}


def test_an_include_that_searches_too_far_is_refused(world, problems, monkeypatch):
    world.write(POD, "a/b/c/d/pod.toml")
    monkeypatch.setattr(limits, "FOLDERS", 3)
    assert "3 folders" in problems(including("**/*.toml"))[0].message


@pytest.mark.parametrize("arguments", [(), ("--env-file", "pipe"), ("-f", "pipe")])
def test_a_pipe_that_nothing_writes_to_is_refused(world, impatient, arguments):
    world.write(POD + 'env.A = "${file:pipe}"')
    os.mkfifo(world.folder / "pipe")
    assert "nothing is writing to it" in world.refused("plan", *arguments)


def test_a_pipe_that_never_ends_is_refused(tmp_path, impatient):
    os.mkfifo(tmp_path / "pipe")
    writer = os.open(tmp_path / "pipe", os.O_RDWR)
    os.write(writer, b"A=1")
    with pytest.raises(StackError, match="did not end"):
        environment([tmp_path / "pipe"])
    os.close(writer)


def test_a_pipe_is_read_and_gives_the_same_a_second_time(tmp_path, monkeypatch):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=("A=1",), daemon=True).start()
    assert environment([pipe], {}) == {"A": "1"}
    monkeypatch.setattr(limits, "PIPE_WRITER_SECONDS", 0.01)
    assert environment([pipe], {}) == {"A": "1"}


def test_devices(problems, loaded):
    assert "over the limit" in problems(POD + 'env.A = "${file:/dev/zero}"')[0].message
    assert loaded(POD + 'env.A = "${file:/dev/null}"').resources["pod.a"].values["env.A"] == ""


def test_any_line_ends_are_read(tmp_path):
    (tmp_path / "text").write_bytes(b"a\r\r\nb" + b"\r" * 200_000 + b"c")
    assert read_text(tmp_path / "text", limits.VALUE_SIZE) == "a\nb" + "\n" * 200_000 + "c"


def test_an_empty_file_is_named_as_the_cause(world, problems):
    world.write("", "token.txt")
    (problem,) = problems('[secret.a]\nvalue = "${file:token.txt}"')
    assert (problem.line, problem.message) == (2, "`value`: its secret is empty")


@pytest.mark.parametrize("text", ["MARKER-token\n\n", "MARKER-token \n"])
def test_blank_space_after_a_token_draws_a_warning(world, text):
    world.write(text, "token.txt")
    world.write('[secret.a]\nvalue = "${file:token.txt}"')
    assert "ends with a space or a line end" in world.ok("plan").text
