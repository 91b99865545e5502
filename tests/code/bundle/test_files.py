"""Which files are in a bundle, and what its identity depends on."""

import io
import os
import random
import tarfile

import pytest

from runpod_iac._code import files as listing
from runpod_iac._code.bundle import Bundle, BundleFile, Pins
from runpod_iac._code.spec import CodeError
from runpod_iac._errors import RpctlError
from tests.code.bundle.helpers import MAIN, bundler_for, files_of, git, spec_for, write

KEY = "-----BEGIN PRIVATE KEY-----\n" + "A" * 64 + "\n-----END PRIVATE KEY-----\n"


def digest(folder):
    return Bundle(files_of(folder)).digest


def test_the_digest_is_part_of_the_state_format():
    files = {"main.py": BundleFile.of(b"x = 1\n"), "bin/run": BundleFile.of(b"#!/bin/sh\n", True)}
    assert Bundle(files, Pins(("a==1",), ("torch==2.8.0",), ("--pre",))).digest == (
        "36a8b0ef86ec9de4902dce36898eca553f0da92e41364058f429e0bb4893511e"
    )


def test_times_permissions_order_and_accents_do_not_change_the_digest(tmp_path):
    one = write(tmp_path / "one", {"a.py": "a", "caf\xe9/b.py": "b", "run": "c"})
    two = write(tmp_path / "two", {"run": "c", "cafe\u0301/b.py": "b", "a.py": "a"})
    (one / "run").chmod(0o755)
    (two / "run").chmod(0o700)
    (two / "a.py").chmod(0o600)
    (two / "empty").mkdir()
    os.utime(two / "a.py", (1, 1))
    assert digest(one) == digest(two)
    assert Bundle(files_of(one)).archive == Bundle(files_of(two)).archive


def test_content_name_executable_bit_and_pins_each_change_the_digest(tmp_path):
    main = write(tmp_path, {"main.py": "x = 1"}) / "main.py"
    seen, before = {digest(tmp_path)}, main.stat()
    main.write_text("x = 2")
    os.utime(main, ns=(before.st_atime_ns, before.st_mtime_ns))
    seen.add(digest(tmp_path))
    main.chmod(0o755)
    seen.add(digest(tmp_path))
    main.rename(tmp_path / "other.py")
    seen.add(digest(tmp_path))
    seen |= {Bundle(files_of(tmp_path), pins).digest for pins in (Pins(("a==1",)), Pins((), ("a==1",)))}
    assert len(seen) == 6


def test_a_checkout_like_that_of_windows_has_the_digest_of_one_on_linux(tmp_path):
    write(tmp_path, {"main.py": MAIN, "run.sh": "echo\n", "tool.py": "#!/bin/python\n", "dos.txt": "a\r\n"})
    (tmp_path / "run.sh").chmod(0o755)
    git(tmp_path, "init")
    git(tmp_path, "add", ".")
    on_linux = digest(tmp_path)
    git(tmp_path, "config", "core.fileMode", "false")
    git(tmp_path, "config", "core.autocrlf", "true")
    write(tmp_path, {"main.py": MAIN.replace("\n", "\r\n"), "run.sh": "echo\r\n"})
    (tmp_path / "run.sh").chmod(0o644)
    (tmp_path / "main.py").chmod(0o777)
    assert digest(tmp_path) == on_linux


def test_an_archive_holds_what_was_hashed_and_opens_again(tmp_path):
    long_name = "\xe9" * 100 + "/requirements.txt"
    write(tmp_path, {"main.py": MAIN, long_name: "x"})
    bundle = Bundle(files_of(tmp_path), Pins(("a==1",), ("torch==2.8.0",), ("--pre",), "python:3"))
    write(tmp_path, {"main.py": "edited"})
    with tarfile.open(fileobj=io.BytesIO(bundle.archive)) as tar:
        assert tar.extractfile("code/main.py").read() == MAIN.encode()
        assert tar.extractfile("requirements.txt").read() == b"--pre\na==1\n"
    again = Bundle.from_bytes(bundle.archive)
    assert (again.digest, again.files, again.pins) == (bundle.digest, bundle.files, bundle.pins)
    with pytest.raises(RpctlError, match="damaged"):
        Bundle.from_bytes(bundle.archive[:-9])


def test_what_is_no_code_is_left_out(tmp_path):
    kept = {
        "main.py": MAIN,
        "env/settings.py": "",
        "ca.pem": "-----BEGIN CERTIFICATE-----",
        "config.toml": "[model]",
        "uv.lock": "version = 1",
        "data.json": '{\n "format_version": 1}',
    }
    names = """.git/HEAD .rpctl/state.json __pycache__/a.pyc .venv/x tools/pyvenv.cfg tools/lib/x.py .env .env.prod
        sub/prod.env id_rsa tls.key key.pem .main.py.swp main.py~ .gitignore stack.toml stack.lock secret.txt"""
    by_content = {
        "deploy_key": KEY,
        "account.json": '{"private_key": "' + KEY.replace("\n", "\\n"),
        "prod.toml": "[stack]\nname = 'x'",
        "prod.lock": "# Written by rpctl. ",
        "plan": '{\n "format_version": 2,\n "review": {',
    }
    write(tmp_path, kept | dict.fromkeys(names.split(), "") | by_content)
    os.mkfifo(tmp_path / "pipe")
    assert set(files_of(tmp_path, left_out=[tmp_path / "secret.txt"])) == set(kept)


def test_rpctlignore_outranks_gitignore_and_brings_back_a_key_only_by_its_name(tmp_path):
    write(tmp_path, dict.fromkeys(["a.py", "b.py", "sub/made.py", ".env", ".env.example"], ""))
    write(tmp_path, {"sub/.gitignore": "made.py", ".rpctlignore": "!*\r\nb.py\r\n!.env.example\r\n".encode("utf-16")})
    assert set(files_of(tmp_path)) == {"a.py", "sub/made.py", ".env.example"}


def test_ignore_files_count_up_to_the_root_of_the_repository(tmp_path):
    write(tmp_path, {".gitignore": "*.py", "repo/.gitignore": "*.log\n/app/src/big\nout/\nout/**"})
    git(tmp_path / "repo", "init")
    app = write(tmp_path / "repo/app", dict.fromkeys(["src/a.py", "src/a.log", "src/big/x", "out/a.py"], ""))
    assert set(files_of(app, "src")) == {"a.py"}
    assert set(files_of(app, "out")) == {"a.py"}


def test_gitignore_means_the_same_with_git_and_without(tmp_path, monkeypatch):
    chance = random.Random(1)
    parts = ["a", "b", "a.log", "c d", "#e", "*", "**", "*.log", "?", "[ab]", "a*", "\\#e", "[!a]", "A"]
    paths = [f"{x}{y}{z}" for x in ("", "a/", "b/") for y in ("a/", "c d/") for z in ("b", "a.log", "#e")]

    def lines():
        pattern = lambda: "/".join(chance.choices(parts, k=chance.choice([1, 1, 2, 3])))  # noqa: E731
        starts, ends = ["", "", "!", "/", "!/"], ["", "", "/", " "]
        return "\n".join(chance.choice(starts) + pattern() + chance.choice(ends) for _ in range(4))

    git(tmp_path, "init")
    write(tmp_path, dict.fromkeys(paths, ""))
    for _ in range(20):
        rules = {".gitignore": lines() + "\n[\n!/kept", "a/.gitignore": lines(), "kept": ""}
        write(tmp_path, rules)
        listed = git(tmp_path, "ls-files", "-z", "--others", "--exclude-standard").split("\0")
        assert set(files_of(tmp_path)) == set(listed) - {"", ".gitignore", "a/.gitignore"}, rules
        with monkeypatch.context() as without_git:
            without_git.setenv("PATH", "")
            assert set(files_of(tmp_path)) == set(listed) - {"", ".gitignore", "a/.gitignore"}, rules


def test_one_file_is_a_bundle(tmp_path):
    write(tmp_path, {"src/main.py": MAIN, "src/other.py": "", ".gitignore": "*.py"})
    assert set(files_of(tmp_path, "src/main.py")) == {"main.py"}


def test_a_link_inside_the_folder_is_a_copy_unless_it_leads_to_an_env_file(tmp_path):
    write(tmp_path, {"lib/a.py": "a", ".env": "X=1", ".gitignore": "models/"})
    for name, target in {"b.py": "lib/a.py", "more": "lib", "settings": ".env", "models": tmp_path.parent}.items():
        (tmp_path / name).symlink_to(target)
    assert {path: file.data for path, file in files_of(tmp_path).items()} == dict.fromkeys(
        ["lib/a.py", "b.py", "more/a.py"], b"a"
    )


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ("../outside", "a link out of"),
        ("..", "a link out of"),
        ("gone", "to nothing"),
        ("link", "to nothing"),
        (".", "holds it"),
    ],
)
def test_a_bad_link_is_refused(tmp_path, target, expected):
    write(tmp_path, {"src/main.py": MAIN, "outside": ""})
    (tmp_path / "src/link").symlink_to(target)
    with pytest.raises(CodeError, match=f"src/link is .*{expected}"):
        files_of(tmp_path, "src")


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("gone", "does not exist"),
        ("empty", "no files"),
        (".env", "never deployed"),
        ("", "not a path"),
        ("a\0", "not a path"),
    ],
)
def test_a_path_with_no_code_is_refused(tmp_path, code, expected):
    write(tmp_path, {"empty/.env": "", ".env": ""})
    with pytest.raises(CodeError, match=expected):
        files_of(tmp_path, code)
    assert all(bundler_for(tmp_path).watched(spec_for(tmp_path, code=code)))


def test_too_much_is_refused_unread_and_the_largest_files_are_named(tmp_path, monkeypatch):
    write(tmp_path, {"main.py": MAIN, "data/model.bin": "", "data/b": ""})
    os.truncate(tmp_path / "data/model.bin", 30 * 10**9)
    with pytest.raises(CodeError, match=r"limit for code is 200 MB. The largest files are data/model.bin \(30 GB\)"):
        files_of(tmp_path)
    monkeypatch.setattr(listing, "MAX_FILES", 2)
    with pytest.raises(CodeError, match=r"limit of 2 files\. Most are in data/"):
        files_of(tmp_path)


def test_what_is_watched_covers_new_files_ignore_files_and_requirements(tmp_path):
    write(tmp_path, {"src/pkg/a.py": "", "src/.rpctlignore": "*.log", "src/a.log": "", "r.txt": "-r more.txt"})
    watched = bundler_for(tmp_path).watched(spec_for(tmp_path, code="src", requirements="r.txt"))
    names = {path.relative_to(tmp_path).as_posix() for path in watched}
    assert names >= {"src", "src/pkg", "src/pkg/a.py", "src/.rpctlignore", ".gitignore", "r.txt", "more.txt"}
    assert "src/a.log" not in names


def test_the_secret_file_of_another_stage_is_left_out(tmp_path):
    stack = "# ${file:main.py}\n[stage.prod]\nsecret.a.value = '${file:keys/prod.txt}'"
    write(tmp_path, {"stack.toml": stack, "keys/prod.txt": "secret", "main.py": MAIN})
    assert set(files_of(tmp_path)) == {"main.py"}
