"""Files that stay out of a bundle because they are, or may be, secret."""

import pytest

from tests.code.bundle.helpers import MAIN, files_of, write

STAGES = '[stack]\nname = "app"\n[stage.prod]\n[stage."pr-*"]\n'
KEEPS = {"main.py": MAIN, "labels.json": "[]", "notes.txt": "", "docs/guide.txt": "", "keys/README.md": ""}


def secret(path):
    return f'[secret.s]\nvalue = "${{file:{path}}}"\n'


@pytest.mark.parametrize(
    ("stack", "hidden"),
    [
        (secret("keys/${stack.stage}.txt"), "keys/prod.txt keys/pr-7.txt keys/retired.txt"),
        (secret("${stack.stage}.txt"), "prod.txt pr-7.txt dev-ada.txt default.txt"),
        (secret("${stack.name}.json"), "app.json"),
        (secret("keys/${var.who}.txt") + '[vars]\nwho = "a"', "keys/a.txt keys/given.txt"),
        (secret("${var.f}") + '[vars]\nf = "a.txt"\n[stage.eu]\nvars.f = "deep/er/b.json"', "a.txt deep/er/b.json"),
        (secret("${var.d}/${stack.stage}.txt") + '[vars]\nd = "x/y"', "x/y/prod.txt x/y/other.txt"),
        (secret("${var.f[${stack.stage}]}") + '[vars.f]\nprod = "a.txt"\ndefault = "b.txt"', "a.txt b.txt"),
        (secret("${each.value.f}") + 'for_each = "${var.c}"\n[vars.c.a]\nf = "a.txt"\nb = "notes.txt"', "a.txt"),
        (secret("${each.key}.json") + '[stage.eu.secret.s]\nfor_each = ["acme"]', "acme.json"),
        (secret("${count.index}.txt"), "0.txt 3.txt"),
        (secret("${var.a}") + '[vars]\na = "${var.b}/x"\nb = "${var.a}"\n[stage.eu.vars]\nb = "c"', "c/x"),
        ('[vars]\nkey = "${env.K:-${ file: a[1].txt }}"', "a[1].txt"),
    ],
)
def test_no_file_that_a_stage_could_name_is_shipped(tmp_path, stack, hidden):
    write(tmp_path, {"stack.toml": STAGES + stack, **KEEPS, **dict.fromkeys(hidden.split(), "hunter2")})
    assert set(files_of(tmp_path)) == set(KEEPS)


def test_nor_one_of_a_module_an_included_file_or_another_stack(tmp_path):
    call = '[stage.eu.module.m]\nsource = "m"\nvars.f = "${var.f}"\n[vars]\nf = "passed.txt"'
    hidden = ["m/keys/prod.txt", "m/passed.txt", "included.txt", "db/password.txt"]
    files = {
        "stack.toml": STAGES.replace('"app"', '"app"\ninclude = ["more/eu.toml"]') + call,
        "m/module.toml": secret("keys/${stack.stage}.txt") + secret("${var.f}").replace(".s]", ".t]"),
        "more/eu.toml": secret("included.txt").replace("[secret", "[stage.prod.secret"),
        "db/stack.toml": STAGES + secret("password.txt"),
    }
    write(tmp_path, {"main.py": MAIN, **files, **dict.fromkeys(hidden, "hunter2")})
    (tmp_path / "alias").symlink_to("m/keys/prod.txt")
    assert {path for path in files_of(tmp_path) if not path.endswith(".toml")} == {"main.py"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("head", ['[stack]\nname = "db"', 'stack.name = "db"', 'stack = { name = "db" }'])
def test_another_stack_is_recognised_however_it_is_written_and_saved(tmp_path, head, encoding):
    write(tmp_path, {"main.py": MAIN, "stack.toml": STAGES, "note.txt": "hunter2", "sizes.toml": "stack.size = 8"})
    (tmp_path / "other.toml").write_text(f"{head}\n{secret('note.txt')}", encoding=encoding)
    assert set(files_of(tmp_path)) == {"main.py", "sizes.toml"}


def test_a_file_that_only_fits_the_pattern_goes_if_the_code_opens_it_or_it_is_asked_for(tmp_path):
    names = ["prod.txt", "system.txt", "asked.txt", "other.txt"]
    write(tmp_path, {f"text/{name}": "" for name in names})
    write(tmp_path, {"main.py": "open('text/system.txt'), 'prod.txt'", ".rpctlignore": "!asked.txt\n!prod.txt"})
    write(tmp_path, {"stack.toml": STAGES + secret("text/${stack.stage}.txt")})
    assert set(files_of(tmp_path)) == {"main.py", "text/system.txt", "text/asked.txt"}


def test_the_credential_files_of_tools_are_left_out(tmp_path):
    names = """
        .streamlit/secrets.toml .docker/config.json infra/terraform.tfstate terraform.tfstate.backup prod.auto.tfvars
        .terraform/providers/x .kube/config .cargo/credentials.toml .dvc/config.local kaggle.json .pgpass .npmrc
    """
    logins = {
        "web/.npmrc": "//registry.example/:_authToken=abc",
        ".yarnrc.yml": "npmAuthToken: abc",
        "pip.conf": "[global]\nindex-url = https://me:abc@index.example/simple",
    }
    write(tmp_path, {"main.py": MAIN, **dict.fromkeys(names.split(), "abc"), **logins})
    assert set(files_of(tmp_path)) == {"main.py"}


def test_their_neighbours_and_settings_with_no_login_stay(tmp_path):
    """Leaving one out would change the digest, and roll workers for nothing."""
    files = {
        ".streamlit/config.toml": "",
        "config.json": "{}",
        "main.tf": "",
        "prod.tfvars.example": "",
        "secrets.py": "",
        ".npmrc": "; CI sets it\nalways-auth=true\n//registry.example/:_authToken=${NPM_TOKEN}\n",
        "pip.conf": "[global]\nindex-url = https://index.example/simple\n",
    }
    assert set(files_of(write(tmp_path, files))) == set(files)


def test_a_file_whose_name_and_content_both_say_secret_is_left_out(tmp_path):
    hidden = {
        "secrets.toml": 'password = "hunter2"',
        "config/secrets.yaml": "db:\n  password: hunter2",
        ".secrets": "DB_PASSWORD=hunter2",
        "env.prod": "DB_PASSWORD=hunter2",
        "credentials.json": '{"client_secret": "hunter2"}',
        "token.json": '{"refresh_token": "hunter2"}',
    }
    shipped = {
        "main.py": MAIN,
        "secrets.py": "password = read()",
        "secrets.example.toml": 'password = "changeme"\napi_key = "<key>"',
        "env.yaml": "name: app\ndependencies: [numpy]",
        "envs/atari.yaml": "obs_key: pixel_values",
        "model/tokens.json": '{"eos_token": "end", "mask_token": "[MASK]"}',
    }
    write(tmp_path, {"stack.toml": STAGES, **hidden, **shipped})
    assert set(files_of(tmp_path)) == set(shipped)


def test_the_env_file_of_any_stage_is_left_out(tmp_path):
    hidden = dict.fromkeys(["env/staging", "config/prod", "eu.vars"], "# Mine\nexport T=hunter2\nMODE=fast\n")
    shipped = {"main.py": MAIN, "env/limits": "MODE=fast", "prod.sh": "T=1\nexec serve"}
    write(tmp_path, {"stack.toml": STAGES + '[secret.s]\nvalue = "${env.T}"', **hidden, **shipped})
    assert set(files_of(tmp_path)) == set(shipped)
