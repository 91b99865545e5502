"""Runs the checks of whether rpctl can work with this machine, this key and this account."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from runpod_iac._commands.doctor import account, objects
from runpod_iac._commands.doctor.probe import run
from runpod_iac._commands.doctor.probe.scratch import check_leftovers
from runpod_iac._commands.doctor.report import Check, Report, skip
from runpod_iac._commands.doctor.setup import Setup
from runpod_iac._deploy.session import Session


def run_checks(session: Session, *, with_probe: bool, show: Callable[[Check], None]) -> Report:
    report = Report(show, sandbox=session.settings.sandbox)
    # Advised commands repeat each --var, whose value may end up in an env variable.
    report.hide(f"{name}={value}" for name, value in session.settings.vars.items())
    setup = Setup(session, report)
    report.run("stack", setup.check_stack)
    report.run("state", setup.check_state)
    has_origin = report.run("network", setup.check_network)
    has_key = report.run("key", setup.check_key)
    if not (has_origin and has_key and report.run("account", setup.check_account)):
        report.add("runpod", skip("Nothing else can be checked until Runpod accepts a key."))
        return report
    api = setup.api
    listings = objects.Listings(api)
    report.run("organization", partial(account.check_organization, api))
    report.run("scopes", partial(listings.check_scopes, setup.needed_kinds))
    report.run("catalog", partial(account.check_catalog, api))
    report.run("quota", partial(account.check_quota, api, listings.objects))
    report.run("balance", partial(account.check_balance, api))
    report.run("ownership", setup.check_ownership)
    report.run("objects", listings.check_understood)
    report.run("import", listings.check_import)
    report.run("leftovers", partial(check_leftovers, listings.objects))
    if with_probe:
        run.run(api, report, setup.needed_kinds, listings.objects)
    return report
