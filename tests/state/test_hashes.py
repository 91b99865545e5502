"""The hashes in the state. They are part of its format, and none may give a secret away."""

import hashlib

import pytest

from runpod_iac._kinds import KINDS
from runpod_iac._state import hashes
from runpod_iac._state.document import Hashes, Memo
from runpod_iac._state.hashes import UNSURE, Hasher, fingerprint, is_fingerprint, plain_hash, with_salt

IMAGE, ENV, PORTS, LOCKED = map(KINDS["pod"].field, ["image", "env.TOKEN", "ports", "locked"])
VALUE = KINDS["secret"].field("value")


@pytest.fixture
def hashed(monkeypatch):
    """Makes the slow hash quick, and lists the texts that it is given."""
    texts = []
    monkeypatch.setattr(hashes, "SCRYPT_COST", 4)
    monkeypatch.setattr(hashes, "fingerprint", lambda text, salt: texts.append(text) or fingerprint(text, salt))
    return texts


@pytest.fixture
def hasher(hashed):
    return Hasher("salt")


def test_the_fingerprint_is_scrypt_with_fixed_settings():
    assert (
        fingerprint("é", "salt") == "scrypt:" + hashlib.scrypt("é".encode(), salt=b"salt", n=16384, r=8, p=1).hex()[:24]
    )


def test_the_plain_hash_is_sha256_of_json_with_sorted_keys():
    assert plain_hash({"b": [1], "a": "é"}) == hashlib.sha256(b'{"a": "\\u00e9", "b": [1]}').hexdigest()[:16]


def test_bytes_that_are_not_utf8_have_a_fingerprint_of_their_own(hasher):
    assert len({hasher.fingerprint(text) for text in ("a\udcff", "a\udcfe", "a?", "a")}) == 4


@pytest.mark.parametrize("ours", ["ours", None])
def test_a_foreign_env_value_never_gets_a_fast_unsalted_hash(hasher, ours):
    pair = hasher.pair(ENV, ours, "their-password", is_secret=False)
    assert pair == Hashes(plain_hash(ours) if ours else "", fingerprint("their-password", "salt"))
    assert pair.live != Hasher("pepper").pair(ENV, ours, "their-password", is_secret=False).live


def test_only_what_may_be_secret_gets_the_slow_hash(hasher):
    one, two, slow_one, slow_two = plain_hash("a:1"), plain_hash("a:2"), *map(hasher.fingerprint, ["a:1", "a:2"])
    assert hasher.pair(ENV, "a:1", "a:1", is_secret=False) == Hashes(one, one)
    assert hasher.pair(IMAGE, "a:1", "a:2", is_secret=False) == Hashes(one, two)
    assert hasher.pair(IMAGE, "a:1", "a:1", is_secret=True) == Hashes(slow_one, slow_one)
    assert hasher.pair(IMAGE, "a:1", "a:2", is_secret=True) == Hashes(slow_one, slow_two)
    # What Runpod shows for a value that cannot be read is only the time at which it was set.
    assert hasher.pair(VALUE, "a:1", "a:1", is_secret=True) == Hashes(slow_one, one)
    assert hasher.digest(["a", 1], slow=True) == fingerprint('["a", 1]', "salt")


def test_an_absent_or_default_value_has_no_hash(hasher):
    for value in (None, LOCKED.default):
        assert (hasher.applied(LOCKED, value, slow=False), hasher.live(LOCKED, value, slow=False)) == ("", "")
    assert all(hasher.pair(LOCKED, True, True, is_secret=False))


@pytest.mark.parametrize("is_secret", [False, True])
@pytest.mark.parametrize("moved_to_another_state", [False, True])
def test_a_value_has_moved_only_if_it_differs_from_what_was_hashed(hasher, is_secret, moved_to_another_state):
    pair = hasher.pair(IMAGE, "a:1", "a:2", is_secret)
    if moved_to_another_state:
        # A record that is handed on a second time keeps the salt of its first state.
        pair, hasher = Hashes(*(with_salt(with_salt(digest, "salt"), "second") for digest in pair)), Hasher("third")
    assert [hasher.applied_has_moved(IMAGE, value, pair) for value in ("a:1", "a:2", None)] == [False, True, True]
    assert [hasher.live_has_moved(IMAGE, value, pair) for value in ("a:1", "a:2", None)] == [True, False, True]
    assert all(is_fingerprint(digest) == is_secret for digest in pair)


def test_a_hash_from_another_state_is_worked_out_once_for_each_salt(hasher, hashed):
    for salt in ["first", "second"] * 2:
        assert not hasher.applied_has_moved(ENV, "a", Hashes(with_salt(fingerprint("a", salt), salt)))
    assert hashed == ["a", "a"]


def test_an_unsure_hash_matches_nothing(hasher):
    assert all(hasher.applied_has_moved(IMAGE, value, Hashes(UNSURE, UNSURE)) for value in (None, UNSURE, "a:1"))


def test_the_order_of_ports_on_runpod_is_no_move(hasher):
    ports = ["22/tcp", "80/http"]
    assert not hasher.live_has_moved(PORTS, ports[::-1], hasher.pair(PORTS, ports, ports, is_secret=False))


def test_one_slow_hash_stands_for_all_secrets_while_none_has_changed(hashed):
    memo = Hasher("salt", ["a", "b", "a"]).memo()
    assert memo == Memo(fingerprint('["a", "b"]', "salt"), [fingerprint(text, "salt") for text in "ab"])
    hashed.clear()
    again = Hasher("salt", ["a", "b"], memo)
    assert [again.fingerprint(text) for text in "ab"] == memo.fingerprints
    assert hashed == ['["a", "b"]']


def test_a_changed_secret_is_not_taken_from_the_memo(hashed):
    changed = Hasher("salt", ["a", "c"], Hasher("salt", ["a", "b"]).memo())
    hashed.clear()
    assert changed.fingerprint("c") == fingerprint("c", "salt")
    assert changed.fingerprint("a") == fingerprint("a", "salt")
    assert sorted(hashed) == ['["a", "c"]', "a", "c"]


def test_a_memo_that_was_cut_short_still_gives_right_fingerprints(hashed):
    memo = Hasher("salt", ["a", "b"]).memo()
    assert Hasher("salt", ["a", "b"], Memo(memo.together, memo.fingerprints[:1])).memo() == memo


def test_a_text_is_hashed_once_and_the_secrets_only_when_one_is_asked_for(hashed):
    hasher = Hasher("salt", ["a", "b"])
    assert hasher.fingerprint("other") == hasher.fingerprint("other")
    hasher.prepare(["other", "more", "more"])
    assert hashed == ["other", "more"]


def test_one_secret_needs_no_memo(hashed):
    assert Hasher("salt", ["a"]).memo() is None
