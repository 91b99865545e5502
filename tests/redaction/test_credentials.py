import json

import pytest

from runpod_iac._redaction import Redactor, looks_like_credential


@pytest.mark.parametrize(
    "name",
    [
        *("HF_TOKEN", "apiKey", "OPENAI_KEY", "DB_PASS", "PGPASSWORD", "AWS_SECRET_ACCESS_KEY", "SENTRY_DSN"),
        *("API_TOKENS", "ACCESS_TOKENS", "BASIC_AUTH", "LICENSEKEY", "DBPASS", "CONNECTION_STRING", "WALLET_MNEMONIC"),
    ],
)
def test_names_of_credentials(name):
    assert looks_like_credential(name, "x")


@pytest.mark.parametrize(
    "value",
    [
        "postgres://user:pw@host/db",
        "redis://:pw@host",
        "user:pw@tcp(host:3306)/db",
        "https://host/path?token=abc",
        "https://host/f?X-Amz-Signature=abc",
        "Server=db;Password=abc",
        "AccountName=a;AccountKey=abc",
        '{"client_secret": "abc"}',
        "hf_" + "a" * 20,
        "-----BEGIN PRIVATE KEY-----",
        "0f" * 20,
        "123e4567-e89b-42d3-a456-426614174000",
        "aB3dE6gH9/kL2nO5qR8+uV1xY4zA7bC0/eF3hI6j",
        "serve --api-key abc",
        "serve --hf_token abc",
        "curl -u user:pw https://host",
        "curl -H 'Authorization: Basic YWJj'",
        "echo root:pw | chpasswd",
        "docker login -u me -p abc",
        "mysql -h db -psecret",
        "gsk_" + "a" * 40,
        "local-" + "0f" * 20,
        "123456789:" + "a-b_c" * 7,
        "HF_AUTH=abc python run.py",
    ],
)
def test_shapes_of_credentials(value):
    assert looks_like_credential("", value)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("MODEL_NAME", "meta-llama/Meta-Llama-3.1-70B-Instruct"),
        ("MODEL", "TheBloke/CapybaraHermes-2.5-Mistral-7B-GPTQ"),
        ("MODEL_PATH", "/models/Qwen3/SomeLongFolderName/Version2/weights"),
        ("MAX_NEW_TOKENS", "512"),
        ("MAX_NUM_BATCHED_TOKENS", "8192"),
        ("TOKENIZER_MODE", "auto"),
        ("MODEL_REVISION", "0f" * 20),
        ("KEYWORDS", "a"),
        ("BYPASS_CACHE", "1"),
        ("URL", "https://example.com:8443/a?b=c"),
        ("", "vllm serve --max-num-batched-tokens 8192 --tokenizer x --api-key $KEY"),
        ("", "mkdir -p /data && python -u app.py"),
        ("", "ghcr.io/acme/app:v1@sha256:" + "0f" * 32),
    ],
)
def test_ordinary_settings(name, value):
    assert not looks_like_credential(name, value)


@pytest.mark.parametrize("escapings", [0, 1, 2])
def test_no_part_of_a_secret_outlives_redaction_when_secrets_overlap(escapings):
    secret = 'MARKER"SE\\CRET2\nline2yyy'
    args = echoed = json.dumps({"cmd": ["a", secret]})
    for _ in range(escapings):
        echoed = json.dumps(echoed)
    assert "CRET" not in Redactor([secret, args])(f"bad body {echoed}")
