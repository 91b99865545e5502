"""What can happen to one request. Each is a handler for `World.on`, or for `Rig.at_write`."""

import signal
import threading

import httpx

from tests.support.world import problem, refuse


class Killed(BaseException):
    """Ends the command from inside the transport. What it writes on its way out is thrown away."""


def gateway_error(request, forward):
    return httpx.Response(502, html="<html><body><h1>Bad gateway</h1></body></html>")


def error_after_effect(request, forward):
    forward()
    return problem(500, "internal error")


def lose_answer(request, forward):
    forward()
    raise httpx.ReadTimeout("timed out")


def kill_before_effect(request, forward):
    raise Killed


def kill_after_effect(request, forward):
    forward()
    raise Killed


def meanwhile(action, then=lambda request, forward: forward()):
    """Something else happens while the request is on its way."""

    def handler(request, forward):
        action()
        return then(request, forward)

    return handler


def send_signal(rig, number):
    signal.pthread_kill(threading.main_thread().ident, number)
    assert rig.running.halt.wait(60)


FAULTS = {
    "refusal": lambda rig: refuse(400),
    "5xx-before": lambda rig: gateway_error,
    "5xx-after": lambda rig: error_after_effect,
    "lost-answer": lambda rig: lose_answer,
    "sigint": lambda rig: meanwhile(lambda: send_signal(rig, signal.SIGINT)),
    "sigterm": lambda rig: meanwhile(lambda: send_signal(rig, signal.SIGTERM)),
    "kill-before": lambda rig: kill_before_effect,
    "kill-after": lambda rig: kill_after_effect,
}
