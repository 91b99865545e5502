import copy
import json

import pytest

from runpod_iac._address import Address


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("endpoint.api", ((), "endpoint", "api", None)),
        ("pod.worker[12]", ((), "pod", "worker", 12)),
        ("endpoint.customer[acme-eu]", ((), "endpoint", "customer", "acme-eu")),
        ("module.a.module.b[x].pod.naïve[007]", (("a", "b[x]"), "pod", "naïve", "007")),
    ],
)
def test_an_address_knows_its_parts_and_is_still_its_text(text, parts):
    address = Address(text)
    assert (address.module, address.kind, address.key, address.instance) == parts
    assert Address.of(*parts[1:], module=parts[0]) == address == json.loads(json.dumps(address)) == text
    assert copy.deepcopy(address).key == address.key


@pytest.mark.parametrize("text", ["", "api", "pod.", "pod.a.b", "pod.a[]", "pod.a[0", "pod.a b", "pod.a\n"])
def test_what_is_no_address(text):
    assert Address.parse(text) is None
    with pytest.raises(ValueError, match="not an address"):
        Address(text)


@pytest.mark.parametrize(
    ("pattern", "matches"),
    [
        ("*", True),
        ("pod.w", True),
        ("pod.w[1]", True),
        ("p?d.*", True),
        ("*.w", True),
        ("pod.w[0]", False),
        ("pod", False),
    ],
)
def test_globs(pattern, matches):
    assert Address("pod.w[1]").matches([pattern]) is matches


def test_many_stars_do_not_backtrack():
    assert not Address("pod." + "a" * 250).matches(["*a" * 60 + "b"])
