"""A result is data: what is masked in it, and what stays intact."""

import base64
import io
import json
from contextlib import redirect_stderr, redirect_stdout

import httpx
import pytest

from runpod_iac._redaction.masker import masking
from runpod_iac._terminal import terminal
from runpod_iac._terminal.results import Results
from tests.support.stacks import ENDPOINT

TOKEN = "hf_MARKERabcdefghijklmnop"
BLOB = base64.b64encode(bytes(range(256)) * 3).decode()
NOTE = "A secret in the result is masked"


def shown(show, *, raw=False):
    """The bytes on stdout, and the text on stderr."""
    out = io.TextIOWrapper(io.BytesIO(), encoding="utf-8")
    with masking() as masker, redirect_stdout(out), redirect_stderr(io.StringIO()) as err:
        masker.learn([TOKEN, "1", "AAEC", "12345678"])
        terminal.use_masker(masker)
        with Results(raw=raw) as results:
            show(results)
    return out.buffer.getvalue(), err.getvalue()


def replied(chunks, *, streaming, raw=False, status=200, kind="text/plain"):
    response = httpx.Response(status, content=iter(chunks), headers={"Content-Type": kind})
    return shown(lambda results: results.reply(response, streaming=streaming), raw=raw)


def test_invoke_leaves_short_values_says_when_it_masks_and_has_raw(world):
    world.env(BATCH="1", PREFIX="AAEC", TOKEN=TOKEN)
    world.deploy(ENDPOINT + 'env = { A = "${env.BATCH}", B = "${env.PREFIX}", C = "${env.TOKEN}" }')
    data = {"image": BLOB, "path": "a/1/b", "count": "1"}
    result = world.ok("invoke", "api", "--input", json.dumps(data))
    assert (result.json()["echo"], NOTE in result.err) == (data, False)
    result = world.ok("invoke", "api", "--input", json.dumps(data | {"a": TOKEN, "b": TOKEN}))
    assert (result.json()["echo"], result.err.count(NOTE)) == (data | {"a": "(secret)", "b": "(secret)"}, 1)
    result = world.ok("invoke", "api", "--input", json.dumps({"a": TOKEN}), "--raw")
    assert (result.json()["echo"], NOTE in result.err) == ({"a": TOKEN}, False)


def test_an_output_is_data(world):
    # It has no shape by which a variable with this value would be refused.
    token = "MARKER-an-outputs-value"
    world.env(BATCH="1", TOKEN=token)
    outputs = '[vars]\nv = ""\n[output]\nshort = "a/1/b"\nlong = "${var.v}"\n'
    world.deploy(ENDPOINT + 'env = { A = "${env.BATCH}", C = "${env.TOKEN}" }\n' + outputs, "--var", f"v={token}")
    assert world.ok("output", "short")[1:] == ("a/1/b\n", "")
    result = world.ok("output", "long")
    assert (result.out, NOTE in result.err) == ("(secret)\n", True)
    assert world.ok("output", "long", "--raw")[1:] == (f"{token}\n", "")


def test_a_job_is_masked_across_its_chunks():
    texts = ["say h", "f_MARK", "", "ERabcdefghijk", "lmnop now", "then h", "ello", "hf_M"]
    chunks = [{"role": "assistant h", "tokens": [text]} for text in texts]
    out, err = shown(lambda results: [results.value(chunk, True) for chunk in chunks])
    lines = [json.loads(line) for line in out.splitlines()]
    assert [line["tokens"][0] for line in lines] == ["say (secret)", "", "", "", " now", "then h", "ello", "hf_M"]
    assert {line["role"] for line in lines} == {"assistant h"}
    assert err.count(NOTE) == 1


def test_a_chunk_that_cannot_start_a_secret_is_printed_at_once():
    def show(results):
        results.value("one.", True)
        terminal.out("between")

    assert shown(show)[0] == b'"one."\nbetween\n'


@pytest.mark.parametrize("streaming", [False, True])
def test_a_reply_is_masked_wherever_it_is_split(streaming):
    body = f"é 1 {TOKEN}\r\n{TOKEN[:7]}\x1b[0m{TOKEN[7:]} h".encode()
    chunks = [bytes([byte]) for byte in body]
    assert replied(chunks, streaming=streaming)[0] == "é 1 (secret)\n(secret) h\n".encode()
    assert replied(chunks, streaming=streaming, raw=True) == (body, "")


@pytest.mark.parametrize("streaming", [False, True])
def test_a_binary_reply_stays_intact(streaming):
    chunks = [b"RIFF\0\xff\r\n1", b" 12345678 ", bytes(range(256))]
    assert replied(chunks, streaming=streaming, kind="application/octet-stream") == (b"".join(chunks), "")


def test_a_json_reply_stays_json():
    out, _ = replied([json.dumps({"n": 12345678, "t": TOKEN}).encode()], streaming=False, kind="application/json")
    assert json.loads(out) == {"n": 12345678, "t": "(secret)"}


def test_the_body_of_an_error_is_no_result():
    assert replied([f"bad {TOKEN}".encode()], streaming=True, status=500) == (b"", "bad (secret)\n")
