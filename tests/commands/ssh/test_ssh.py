import os
import socket
import threading

import pytest

from tests.commands.helpers import POD, edited

ONE_POD = "/v2/pods/[^/]+"


@pytest.fixture
def ssh_calls(world):
    """The arguments that a stand-in for ssh was run with. It is all there is on PATH."""
    program, record = world.folder / "bin" / "ssh", world.folder / "arguments"
    program.parent.mkdir()
    program.write_text(f'#!/bin/sh\nprintf "%s\\n" "$@" > "{record}"\nexit 7\n')
    program.chmod(0o755)
    world.env(PATH=str(program.parent))
    return lambda: record.read_text().splitlines() if record.exists() else None


@pytest.fixture
def port():
    """A port on loopback that refuses connections until it is told to listen."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield bound


def test_it_polls_through_nulls_and_runs_ssh_without_a_shell(world, ssh_calls):
    world.deploy(POD)
    world.on("GET", ONE_POD, edited(lambda pod: pod.update(ssh=None, runtime=None)), times=2)
    world.on("GET", ONE_POD, edited(lambda pod: pod["ssh"].update(direct=None)), times=2)
    assert world.run("ssh", "pod.box", "--", "ls", "-l", "a b; $(x)").code == 7
    direct = world.one("pod")["ssh"]["direct"]
    assert ssh_calls() == ["-p", str(direct["port"]), "--", f"root@{direct['host']}", "ls", "-l", "a b; $(x)"]


def test_print_shows_the_command_and_runs_nothing(world, ssh_calls):
    world.deploy(POD)
    assert world.ok("ssh", "pod.box", "--print", "--", "echo", "a b").out.endswith(".invalid echo 'a b'\n")
    assert ssh_calls() is None


def test_it_falls_back_to_the_proxy(world):
    world.deploy(POD)
    world.on("GET", ONE_POD, edited(lambda pod: pod["ssh"].update(direct=None)), times=None)
    result = world.ok("ssh", "pod.box", "--print", "--", "true")
    assert "@ssh.sandbox.invalid" in result.out
    assert "interactive shell" in result.err


@pytest.mark.parametrize("odd", [{"host": "-oX=y"}, {"username": "-oX=y"}, {"host": "a b"}, {"port": "-v"}])
def test_an_address_cannot_pass_for_an_option(world, ssh_calls, odd):
    world.deploy(POD)
    world.on("GET", ONE_POD, edited(lambda pod: pod["ssh"]["direct"].update(odd)))
    assert "not one" in world.refused("ssh", "pod.box")
    assert ssh_calls() is None


def test_the_wait_is_bounded_and_a_stopped_pod_is_not_waited_for(world, ssh_calls):
    world.deploy(POD)
    world.on("GET", ONE_POD, edited(lambda pod: pod.update(ssh=None)), times=None)
    assert "no SSH address after 30s" in world.refused("ssh", "pod.box", "--wait-timeout", "30s")
    world.console("POST", f"/v2/pods/{world.one('pod')['id']}/action", {"action": "stop"})
    assert "EXITED" in world.refused("ssh", "pod.box")


def test_it_waits_through_a_pull_for_the_direct_address(world):
    world.deploy(POD)
    world.settings.pod_start, world.settings.old_runtime_for = 200, 0
    world.edit_live("pod.box", image="acme/box:v9")
    result = world.ok("ssh", "pod.box", "--print")
    assert "root@" in result.out
    assert "pull its image" in result.err


def test_it_does_not_use_the_address_from_before_a_restart(world):
    world.deploy(POD)
    old = world.ok("ssh", "pod.box", "--print").out
    world.edit_live("pod.box", image="acme/box:v9")
    new = world.ok("ssh", "pod.box", "--print").out
    assert new != old
    assert f"-p {world.one('pod')['ssh']['direct']['port']} " in new


def test_a_community_pod_with_no_public_address_is_reached_by_the_proxy(world):
    world.deploy(POD + 'cloud = "community"')
    result = world.ok("ssh", "pod.box", "--print", "--", "true")
    assert "@ssh.sandbox.invalid" in result.out
    assert "no public address" in result.err


def greet_once(port):
    with port.accept()[0] as connection:
        connection.sendall(b"SSH-2.0-test\r\n")


def test_it_waits_until_the_ssh_server_listens(world, ssh_calls, port):
    reads = []

    def listen_at_the_fifth_read(pod):
        pod["ssh"]["direct"].update(host="127.0.0.1", port=port.getsockname()[1])
        reads.append(ssh_calls())
        if len(reads) == 5:
            port.listen()
            threading.Thread(target=greet_once, args=[port], daemon=True).start()

    world.deploy(POD)
    world.on("GET", ONE_POD, edited(listen_at_the_fifth_read), times=None)
    result = world.run("ssh", "pod.box")
    assert (result.code, reads) == (7, [None] * 5)
    assert "start its SSH server" in result.err


def test_ssh_is_run_in_the_end_although_no_server_listens(world, ssh_calls, port):
    world.deploy(POD)
    closed = {"host": "127.0.0.1", "port": port.getsockname()[1]}
    world.on("GET", ONE_POD, edited(lambda pod: pod["ssh"]["direct"].update(closed)), times=None)
    assert world.run("ssh", "pod.box", "--wait-timeout", "20s").code == 7
    world.clock.sleep(600)
    assert "Waiting" not in world.run("ssh", "pod.box").err


def test_a_failure_of_ssh_says_how_to_forget_the_old_host_key(world, ssh_calls):
    world.deploy(POD)
    (world.folder / "bin" / "ssh").write_text("#!/bin/sh\nexit 255\n")
    direct = world.one("pod")["ssh"]["direct"]
    assert f"ssh-keygen -R '[{direct['host']}]:{direct['port']}'" in world.run("ssh", "pod.box").err


def test_without_ssh_it_says_what_to_install(world, ssh_calls):
    world.deploy(POD)
    os.remove(world.folder / "bin" / "ssh")
    assert "OpenSSH" in world.refused("ssh", "pod.box")


def test_the_sandbox_never_runs_ssh(world, ssh_calls):
    world.write(POD)
    world.ok("apply", "--yes", "--sandbox")
    result = world.ok("ssh", "pod.box", "--sandbox")
    assert result.out.startswith("ssh ")
    assert "was not run" in result.err
    assert ssh_calls() is None
