"""A pytest plugin that leaves the slow tests out unless a path or `-m` is given."""

import hashlib
from collections import defaultdict

import pytest


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: left out of the quick run")
    config.addinivalue_line("markers", "sampled(count): all but this many of the test's cases are slow")
    if config.args_source is not pytest.Config.ArgsSource.ARGS and not config.option.markexpr:
        config.option.markexpr = "not slow"


# It runs first because `-m` must see the marks that it adds.
@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    cases_by_test = defaultdict(list)
    for item in items:
        if _needs_minio(item):
            item.add_marker("slow")
        if item.get_closest_marker("sampled") and not item.get_closest_marker("slow"):
            cases_by_test[item.parent, item.originalname].append(item)
    for cases in cases_by_test.values():
        (count,) = cases[0].get_closest_marker("sampled").args
        # A hash spreads the sample over all parameters, and picks the same cases in every process and every run.
        cases.sort(key=lambda case: hashlib.sha256(case.name.encode()).digest())
        for case in cases[count:]:
            case.add_marker("slow")


def _needs_minio(item):
    """Such a case repeats one that runs against moto. It is skipped on most machines, so it makes a poor sample."""
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
    return any(isinstance(value, str) and value == "minio" for value in parameters)
