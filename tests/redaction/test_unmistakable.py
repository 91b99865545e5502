"""What has the unmistakable shape of a credential, and what only resembles one."""

import json
import random
import shlex
import string

import pytest

from runpod_iac._redaction import find_credential, looks_like_credential, may_be_secret
from runpod_iac._redaction.shapes import without_credentials

BODY = "QZk3vTn8LwPb5XcRj2MhYd7GsFa9UeNq4K"
PEM = f"-----BEGIN RSA PRIVATE KEY-----\n{BODY * 2}\n{BODY}==\n-----END RSA PRIVATE KEY-----\n"


@pytest.mark.parametrize(
    "text",
    [
        *(prefix + BODY for prefix in ("hf_", "rpa_", "ghp_", "github_pat_11A_", "glpat-", "sk-", "sk-ant-api03-")),
        *(prefix + BODY for prefix in ("xoxb-12-", "npm_", "pypi-AgE", "dckr_pat_", "sk_live_", "gsk_", "AIzaS")),
        "AKIA" + "QZK3VTN7LWPB5XCR",
        f"serve --token=hf_{BODY} --port 80",
        f"${{env.T:-hf_{BODY}}}",
        json.dumps(f"printed\nhf_{BODY}\n"),
        f"eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxMjM0In0.{BODY}",
        f"https://hooks.slack.com/services/T01/B02/{BODY}",
        "postgres://app:QZhunter@db/shop",
        "jdbc:postgresql://db/shop?user=app&password=QZhunter",
        "postgres://app:QZ1@localhost/shop",
        "redis://:QZ$1@10.0.0.1",
        "postgres://me@server:p@QZ@{host}/shop",
        f"https://{BODY}@github.com/a/b",
        f"postgres://app:{BODY}/x@db/a",
        f"postgres://app:${BODY}@db/a",
        f"user:{BODY}@tcp(db:3306)/a",
        f"AccountName=a;AccountKey={BODY * 2}==;",
        "postgres://app:QZtest123@127.0.0.1/shop",
        "Basic YTpiOmM6ZA==",
        "curl -H 'Authorization: Basic dXNlcjpwYXNz' https://host",
        f"Authorization=Bearer {BODY}",
        f'{{"Authorization": "Token {BODY}"}}',
        "Bearer QZ1234",
        PEM,
        json.dumps({"private_key": PEM}),
        PEM.replace("KEY-----\n", "KEY-----\nProc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,0F\n\n", 1),
    ],
)
def test_a_credential_is_found_and_hidden(text):
    assert find_credential(text)
    assert looks_like_credential("", text)
    assert "QZ" not in without_credentials(text) != text


@pytest.mark.parametrize(
    "text",
    [
        *("TOKENIZER", "HF_TOKEN", "hf_transfer", "hf_xxx", "hf_" + "x" * 34, "hf_hub_download_with_retries_v2"),
        *("hf_YourTokenGoesHere1234567890", "model = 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()", "hf_tokenizerconfig"),
        *("sk-no-key-required", "sk-learn-pipeline-v2-2024-final", "sk-ecdsa-sha2-nistp256@openssh.com AAAA"),
        *(f"task-{BODY}", f"pdf_hf_{BODY}", "xai-org/grok-1", "AKIAIOSFODNN7EXAMPLE", "ASIAPACIFICSOUTHEAST"),
        *("{{ RUNPOD_SECRET_x }}", "Bearer {{ RUNPOD_SECRET_x }}", "postgres://app:{{RUNPOD_SECRET_db}}@db/shop"),
        *(f"postgres://app:{each}@db" for each in ("${env.P}", "$P", "{pw}", "%s", "%(pw)s", "<pw>", "****")),
        *(f"postgres://app:{each}@db" for each in ("password", "DB_PASSWORD", "your_password", "(secret)", "app")),
        *("https://host:8443/@me", "https://host:8443?to=a@b.c", "docker://app:v1@sha256:0f", r"://(\w+):(\w+)@(.*)"),
        *("git+ssh://git@github.com:acme/app.git@v1", "https://${env.U:-me}@host", "ghcr.io/a/b:v1@sha256:0f"),
        *("Bearer $TOKEN", 'f"Bearer {token}"', "Bearer YOUR_API_KEY", "Bearer authentication/authorization"),
        *("Basic usage", "Basic Authentication", "Bearer test-token", "the token 0123456789abcdef0123 is next"),
        'if text.startswith("-----BEGIN PRIVATE KEY-----"):',
        '"-----BEGIN PRIVATE KEY-----\\n" + body + "\\n-----END PRIVATE KEY-----"',
        "-----BEGIN PRIVATE KEY-----\n...\n-----END PRIVATE KEY-----",
        PEM.replace("RSA PRIVATE KEY", "CERTIFICATE"),
        *("postgres://app:devpass@localhost/shop", "postgres://postgres:mysecretpassword@db", "a=1;password=b2"),
        *(f"mysql://db?password={each}" for each in ("${env.P}", "{password}", "%s", "")),
        *("postgresql://u:p@h/db", "postgresql://app:app_password@db:5432/app", "postgres://test:test123@localhost/t"),
        *("postgresql://user:s3cret@127.0.0.1/db", "http://user:pass123@proxy.example.com:8080"),
        *("sk-" + "1234567890abcdef" * 2, "user:password@tcp(db)/a", "%s:%s@tcp(%s)/a", "https://ann@github.com/a"),
        *(f"https://{'0f' * 16}@o1.ingest.sentry.io/1", "postgres://app:$POSTGRESQL_PWD_2@db", "https://h:80/A1b@c"),
        "0f" * 20,
        BODY,
    ],
)
def test_a_name_a_placeholder_or_a_reference_is_none(text):
    assert find_credential(text) is None


@pytest.mark.parametrize(
    ("prefix", "letters", "length"),
    [("hf_", "", 34), ("ghp_", string.digits, 36), ("glpat-", string.digits + "-_", 20), ("sk-", string.digits, 48)],
)
def test_random_keys_are_not_taken_for_words(prefix, letters, length):
    chance = random.Random(1)
    for _ in range(500):
        key = prefix + "".join(chance.choices(string.ascii_letters + letters, k=length))
        assert find_credential(f"TOKEN={key}"), key


@pytest.mark.parametrize(
    "command",
    [
        "sh -c 'mysql -u root -pQZ2026 && curl -u bob:QZ2027 x'",
        "mysqldump -u root -pQZ2026 shop",
        "curl -fsSu bob:QZ2027 x",
        "docker login -u bob -p QZ2026",
        "redis-cli -a QZ2026 ping",
    ],
)
def test_a_password_after_a_short_option_may_be_secret_and_is_hidden(command):
    for value in (command, shlex.split(command)):
        assert may_be_secret("command", value)
        assert "QZ" not in str(without_credentials(value))


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("command", "mysql -u root -p shop && serve -p 80"),
        ("command", ["python", "-u", "main.py", "--max-tokens", "9"]),
        ("image", "acme/api:v1@sha256:" + "0f" * 32),
        ("env.MAX_MODEL_LEN", "4096"),
        ("workers.max", 4),
    ],
)
def test_an_ordinary_value_is_no_secret(path, value):
    assert not may_be_secret(path, value)
