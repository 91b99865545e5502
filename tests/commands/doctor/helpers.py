import httpx


def examine(world, *arguments):
    """The checks of `doctor --json`, by name. The exit code must agree with them."""
    result = world.run("doctor", "--json", *arguments)
    report, checks = result.json(), {}
    for check in report["checks"]:
        checks.setdefault(check["name"], []).append(check)
    assert result.code == (0 if report["ok"] else 1) == (1 if named(checks, "fail") else 0)
    return checks


def named(checks, status):
    return [name for name, found in checks.items() if any(check["status"] == status for check in found)]


def said(checks, name):
    return " ".join(f"{check['message']} {check['remedy']}" for check in checks[name])


def answering(body, status=200):
    return lambda request, forward: httpx.Response(status, json=body)


def rewriting(change):
    """A handler that passes Runpod's answer through `change`, which edits it in place."""

    def handler(request, forward):
        response = forward()
        if not response.is_success:
            return response
        body = response.json()
        change(body)
        return httpx.Response(response.status_code, json=body)

    return handler
