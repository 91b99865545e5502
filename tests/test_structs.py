import importlib
import pkgutil
from functools import cached_property

import pytest
from msgspec import Struct
from msgspec.inspect import StructType, type_info
from msgspec.structs import astuple

import runpod_iac
from runpod_iac._address import Address
from runpod_iac._api.credentials import ApiKey
from runpod_iac._deploy.history.revisions import CONTENTS
from runpod_iac._deploy.saved_plan import SAVED_PLAN
from runpod_iac._events import Failure, Outcome
from runpod_iac._stack.model import Pieces, SecretText
from runpod_iac._state.state_file import STATE
from runpod_iac._structs import as_json, evolve


def test_a_repr_shows_no_secret():
    assert repr(Pieces(("a=", SecretText("MARKER", "env.A")))) == "Pieces(parts=('a=', <SecretText>))"
    assert repr(ApiKey("MARKER", "a file")) == "<ApiKey>"


def test_a_field_that_is_not_compared_counts_for_neither_equality_nor_the_hash():
    secret = SecretText("one", "env.A")
    same, other = evolve(secret, source="env.B"), evolve(secret, text="two")
    assert (secret == same, secret != same, secret == other, secret != other) == (True, False, False, True)
    assert len({secret, same, other}) == 2
    assert secret != ("one",)


def test_as_json_goes_through_every_level_and_keeps_defaults():
    (failure,) = as_json(Outcome("incomplete", failures=[Failure(Address("pod.a"), "no")]))["failures"]
    assert failure == {"address": "pod.a", "message": "no", "remedy": "", "logs": []}
    assert type(failure["address"]) is str


def structs_in(info):
    if isinstance(info, StructType):
        yield info.cls
    for part in astuple(info) if isinstance(info, Struct) else info if isinstance(info, tuple) else ():
        yield from structs_in(part)


@pytest.mark.parametrize("model", [STATE.model, CONTENTS.model, SAVED_PLAN.model])
def test_no_part_of_a_stored_format_drops_an_unknown_key(model):
    parts = set(structs_in(type_info(model)))
    assert len(parts) > 3
    assert [part for part in parts if not part.__struct_config__.forbid_unknown_fields] == []


def subclasses(base):
    return {each for child in base.__subclasses__() for each in (child, *subclasses(child))}


def test_every_struct_has_room_for_its_cached_properties_and_no_base_that_crashes_msgspec():
    for module in pkgutil.walk_packages(runpod_iac.__path__, "runpod_iac."):
        if not module.name.endswith("__main__") and ".bootstrap." not in module.name:
            importlib.import_module(module.name)
    structs = [each for each in subclasses(Struct) if each.__module__.startswith("runpod_iac.")]
    caching = [each for each in structs if any(isinstance(value, cached_property) for value in vars(each).values())]
    assert caching
    assert [each for each in caching if not each.__struct_config__.dict] == []
    mixins = {base for each in structs for base in each.__bases__ if not issubclass(base, Struct)}
    assert [base for base in mixins if base.__dictoffset__] == []
