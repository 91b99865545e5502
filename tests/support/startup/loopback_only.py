"""Keeps a Python process, and every Python process that it starts, from reaching any host but loopback.

It needs only the standard library, since a child may be another Python with none of our packages. It cannot reach a
child that runs with -I, -E or -S, nor native code with sockets of its own, so tests give those a loopback address.
"""

import inspect
import ipaddress
import os
import socket
import subprocess
from functools import wraps

FOLDER = os.path.dirname(os.path.abspath(__file__))


def refuse_unless_loopback(host):
    host = host.decode() if isinstance(host, bytes) else host
    try:
        allowed = host in ("localhost", None) or ipaddress.ip_address(host).is_loopback
    except ValueError:
        allowed = False
    if not allowed:
        raise AssertionError(f"tests may only reach loopback, not {host!r}")


def guard_method(method):
    """For the methods of a socket whose last argument is an address."""

    @wraps(method)
    def guarded(self, *arguments):
        if self.family in (socket.AF_INET, socket.AF_INET6):
            refuse_unless_loopback(arguments[-1][0])
        return method(self, *arguments)

    return guarded


def guard_look_up(look_up):
    @wraps(look_up)
    def guarded(host, *arguments, **options):
        refuse_unless_loopback(host)
        return look_up(host, *arguments, **options)

    return guarded


def guard_children(start):
    """Python imports `sitecustomize` from PYTHONPATH as it starts, so this folder is put there for every child."""
    signature = inspect.signature(start)

    @wraps(start)
    def guarded(*arguments, **options):
        call = signature.bind(*arguments, **options)
        given = call.arguments.get("env")
        environ = dict(os.environ if given is None else given)
        paths = [path for path in str(environ.get("PYTHONPATH", "")).split(os.pathsep) if path]
        if FOLDER not in paths:
            call.arguments["env"] = environ | {"PYTHONPATH": os.pathsep.join([*paths, FOLDER])}
        return start(*call.args, **call.kwargs)

    return guarded


def install():
    for name in ("connect", "connect_ex", "sendto"):
        setattr(socket.socket, name, guard_method(getattr(socket.socket, name)))
    for name in ("getaddrinfo", "gethostbyname", "gethostbyname_ex"):
        setattr(socket, name, guard_look_up(getattr(socket, name)))
    subprocess.Popen.__init__ = guard_children(subprocess.Popen.__init__)
