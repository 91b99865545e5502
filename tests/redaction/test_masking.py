"""What the masking finds, and what it leaves alone."""

import base64
import html
import json
import shlex
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runpod_iac._redaction import Redactor, credentials, matching
from runpod_iac._redaction.masker import Masker
from runpod_iac._redaction.streamed import StreamedText

ODD = "QZ1 <p&ss>/w\"ö'rd\\QZ2"
TOKEN = "hf_QZabcdefghijklmnopqrstuvwxyz0123"
LONG = "".join(f"{number * 7919:x}" for number in range(200))


def each_kind(*secrets):
    redact = Redactor(secrets)
    return [redact, redact.in_own_text, redact.in_data]


@pytest.mark.parametrize(
    "spell",
    [
        str,
        json.dumps,
        lambda text: json.dumps(json.dumps([text], ensure_ascii=False)),
        lambda text: json.dumps(text).replace("/", "\\/"),
        lambda text: json.dumps(text, ensure_ascii=False).translate({38: r"\u0026", 60: r"\u003c", 62: r"\u003e"}),
        repr,
        lambda text: repr(text.encode()),
        shlex.quote,
        html.escape,
        quote,
        quote_plus,
        lambda text: text[:3] + "\x1b[1;31m" + text[3:9] + "\x1b[0m\x1b[K" + text[9:],
        lambda text: text[:3] + r"\x1b[31m" + text[3:],
        lambda text: text[:5] + "\u200b" + text[5:],
    ],
)
def test_spellings(spell):
    for mask in each_kind(ODD):
        masked = mask(f"before {spell(ODD)} after")
        assert "QZ" not in masked
        assert masked.startswith("before ") and masked.endswith(" after")


@pytest.mark.parametrize("user", ["a", "ab", "abc"])
def test_in_a_basic_header(user):
    header = base64.b64encode(f"{user}:{TOKEN}".encode()).decode()
    assert len(Redactor([TOKEN]).in_own_text(header).replace("(secret)", "")) <= 10


@pytest.mark.parametrize(("secret", "length"), [(TOKEN, 16), (TOKEN, 30), (LONG, 64), (LONG, 70), (LONG, 500)])
@pytest.mark.parametrize("ending", ["", "...", '" and more'])
def test_cut_short(secret, length, ending):
    for mask in each_kind(secret):
        assert mask(f"got {secret[:length]}{ending}") == f"got (secret){ending}"


def test_a_short_start_counts_only_before_an_ellipsis():
    assert Redactor([TOKEN])(f"{TOKEN[:9]}... {TOKEN[:9]}") == f"(secret)... {TOKEN[:9]}"


@pytest.mark.parametrize(
    ("secret", "other"),
    [
        ("meta-llama/Llama-3.1-8B", "meta-llama/Llama-3.1-70B"),
        ("https://api.example.com/v2/abc/run", "https://api.example.com/v2/abc"),
        ("https://api.example.com/v2/abc/run", "https://api.example.com/v2/xyz"),
    ],
)
def test_a_value_that_only_starts_alike_is_left(secret, other):
    assert [mask(other) for mask in each_kind(secret)] == [other] * 3


def test_base64_that_starts_like_a_secret_file_is_left_in_data():
    image = LONG[:90] + "Z" * 100
    assert Redactor([LONG]).in_data(image) == image


def test_the_lines_of_a_file_and_the_password_of_a_url_count_alone():
    redact = Redactor(["first-QZ-line\n  second-QZ-line\n", "postgres://me:QZ%40password@db/shop"])
    assert redact("second-QZ-line, QZ@password") == "(secret), (secret)"


@pytest.mark.parametrize("secret", ["1", "0.69", "true", "api", "v1", "create", "endpoint", "password", "production"])
def test_own_text_is_not_garbled(secret):
    text = "+ create endpoint.api: 1 to create at $0.69, app:v1, password = true. Run `rpctl apply --stage production`."
    assert Redactor([secret], names=["production"]).in_own_text(text) == text


def test_short_secrets_by_kind_of_text():
    text = "pin 7 of 17, hunter2, \x1b[7;1mhunter22"
    assert [mask(text) for mask in each_kind("7", "hunter2")] == [
        "pin (secret) of 17, (secret), \x1b[7;1m(secret)2",
        "pin 7 of 17, (secret), \x1b[7;1mhunter22",
        text,
    ]


def test_json_keeps_its_keys_ids_and_structure():
    masker = Masker()
    masker.learn(["format_version", "ku3jultxavac2v", "heartbeat", TOKEN])
    data = {"format_version": 1, "event": "heartbeat", "id": "ku3jultxavac2v", "after": {"id": TOKEN, TOKEN: [2]}}
    assert masker.value(data) == data | {"after": {"id": "(secret)", "(secret)": [2]}}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("RUNPOD_API_KEY", f" {TOKEN}\n"),
        ("AWS_SECRET_ACCESS_KEY", TOKEN),
        ("https_proxy", f"http://me:{TOKEN}@127.0.0.1:1"),
        ("ALL_PROXY", f"me:{TOKEN}@127.0.0.1:bad"),
        ("AWS_ENDPOINT_URL", f"https://{TOKEN}@127.0.0.1"),
    ],
)
def test_credentials_in_the_environment(name, value):
    assert TOKEN in credentials.in_environment({name: value})


SECRETS = st.lists(st.text("abc", min_size=8, max_size=200), min_size=1, max_size=60)


@given(SECRETS, st.data())
@settings(max_examples=60)
def test_every_character_of_every_secret_is_covered(secrets, data):
    text = "".join(data.draw(st.lists(st.sampled_from(secrets) | st.text("abc ", max_size=9), max_size=6)))
    for matcher in each_kind(*secrets)[1:]:
        covered = {place for start, end in matcher.spans(text) for place in range(start, end)}
        for secret in secrets:
            for start in (at for at in range(len(text)) if text.startswith(secret, at)):
                assert covered >= set(range(start, start + len(secret)))


@pytest.mark.slow
@given(st.lists(st.integers(1, 90), min_size=1, max_size=8))
@settings(max_examples=40)
def test_chunk_boundaries_change_nothing(sizes):
    text = f"hf_ {TOKEN}, {LONG} and {TOKEN[:9]}\x1b[0m{TOKEN[9:]} hf_Q"
    streamed, shown, at = StreamedText(Redactor([TOKEN, LONG]).in_data), "", 0
    while at < len(text):
        size = sizes[at % len(sizes)]
        streamed.add(text[at : at + size])
        shown, at = shown + streamed.take(streamed.ready), at + size
    streamed.end()
    assert shown + streamed.take(streamed.ready) == "hf_ (secret), (secret) and (secret) hf_Q"


def test_the_work_does_not_grow_with_the_number_of_secrets(monkeypatch):
    comparisons, real = [], matching._common_prefix_length
    monkeypatch.setattr(matching, "_common_prefix_length", lambda *pair: comparisons.append(1) or real(*pair))
    counts = []
    for lines in (10, 1000):
        redact = Redactor(["\n".join(f"setting_number_{number} = {number}" for number in range(lines))])
        comparisons.clear()
        redact("setting_number_1x is a word\n" * 50)
        counts.append(len(comparisons))
    assert 0 < counts[1] <= 2 * counts[0]
