"""The block on other hosts. It is tried on stand-ins, so that even a broken block would send nothing."""

import socket
import subprocess
import sys
from types import SimpleNamespace

import pytest

from tests.support.startup.loopback_only import guard_look_up, guard_method

IS_GUARDED = (
    "import socket as s;"
    "print(all(hasattr(f, '__wrapped__') for f in (s.getaddrinfo, s.socket.connect, s.socket.connect_ex)))"
)


def output_of(script, **options):
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True, **options).stdout


@pytest.mark.parametrize(
    ("host", "is_allowed"),
    [("localhost", True), ("127.0.0.2", True), ("::1", True), ("192.0.2.1", False), ("a.invalid", False), ("", False)],
)
def test_only_loopback_gets_through(host, is_allowed):
    reached = []
    connect = guard_method(lambda self, address: reached.append(address[0]))
    look_up = guard_look_up(reached.append)
    for attempt in (lambda: connect(SimpleNamespace(family=socket.AF_INET), (host, 1)), lambda: look_up(host)):
        if is_allowed:
            attempt()
        else:
            with pytest.raises(AssertionError, match="only reach loopback"):
                attempt()
    assert reached == ([host, host] if is_allowed else [])


@pytest.mark.parametrize("env", [None, {}, {"PYTHONPATH": "elsewhere"}])
def test_a_child_is_guarded_whatever_its_environment(env):
    assert output_of(IS_GUARDED, env=env) == "True\n"


def test_so_is_a_child_of_that_child():
    assert (
        output_of(f"import subprocess, sys; subprocess.run([sys.executable, '-c', {IS_GUARDED!r}], env={{}})")
        == "True\n"
    )
