from contextlib import ExitStack, closing

import pytest

from tests.deploy.pins.mocks import Registry, Site


@pytest.fixture
def keep():
    """Closes what it is given when the test ends."""
    with ExitStack() as stack:
        yield lambda thing: stack.enter_context(closing(thing))


@pytest.fixture
def registry(keep):
    return keep(Registry())


@pytest.fixture
def site(keep):
    """Another origin, such as a token service or a store of blobs."""
    return keep(Site())
