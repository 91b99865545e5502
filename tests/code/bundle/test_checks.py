"""Faults that are found before a deploy, and code that only looks faulty."""

import base64

import pytest

from runpod_iac._code.checks import check
from runpod_iac._code.spec import CodeError
from tests.code.bundle.helpers import MAIN, files_of, spec_for, write

TOKEN = "hf_" + "aB3" * 9


@pytest.fixture
def checked(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(files, entry="main:predict", secrets=None, **fields):
        write(tmp_path, {"main.py": files} if isinstance(files, str | bytes) else files)
        spec = spec_for(tmp_path, **{"entry_field": "function", "entry": entry} | fields)
        return check(spec, files_of(tmp_path, spec.code), secrets or {})

    return run


@pytest.mark.parametrize(
    "source",
    [
        "async def predict(): yield",
        "@cache\ndef predict(): ...",
        "class predict: ...",
        "predict, other = make()",
        "from model import run as predict",
        "try:\n import fast as predict\nexcept ImportError:\n pass",
        "if x:\n with y as predict: ...",
        "def setup():\n global predict\n predict = 1",
        "from installed import *",
        "def __getattr__(name): ...",
        "def setup(): globals()['pre' + 'dict'] = 1",
        "exec(text)",
        "def predict(): '\\d'\nraise SystemExit('this is never run')",
        "# coding: latin-1\ndef predict(): '\xe9'".encode("latin-1"),
        "\ufeffdef predict():\r\n pass\r\n",
    ],
)
def test_a_function_that_may_exist_is_accepted(checked, source):
    assert checked(source) == []


@pytest.mark.parametrize("entry", ["pkg.a:predict", "pkg/a.py:predict", "pkg:predict", "pkg:a.predict", "my_lib.x:f"])
def test_the_ways_to_name_a_module(checked, entry):
    files = {"pkg/__init__.py": "from .a import *", "pkg/a.py": "from pkg import *\n" + MAIN}
    assert checked(files, entry, requirements=("My-Lib>=1",)) == []


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ("def predikt(): ...", "main.py does not define `predict`\nDid you mean `predikt`?"),
        ("class Model:\n def predict(self): ...\ndef load():\n predict = 1", "Its functions are load"),
        ({"main.py": "from other import *", "other.py": "x = 1"}, "does not define"),
        ({"app/main.py": MAIN}, "there is no file main.py\nDid you mean `app/main.py`?"),
        ({"main.py": MAIN, "a.py": "", ".gitignore": "main.py"}, "main.py is left out"),
    ],
)
def test_a_missing_function_is_refused(checked, files, expected):
    with pytest.raises(CodeError) as caught:
        checked(files)
    assert expected in str(caught.value)
    assert caught.value.field == "function"


@pytest.mark.parametrize("line", ["def f(:", "return 1", "print(f'{x}'", "x = 'a", "print 'a'", "x = f'{a b}'", "  x"])
def test_a_syntax_error_in_an_imported_file_has_its_place(checked, line):
    with pytest.raises(CodeError, match="syntax error") as caught:
        checked({"main.py": "from lib import util\n" + MAIN, "lib/util.py": f"x = 1\n{line}\n"})
    assert (caught.value.file, caught.value.line) == ("lib/util.py", 2)


def test_a_syntax_error_in_a_file_that_may_never_run_is_a_warning(checked):
    main = "try:\n import old\nexcept SyntaxError:\n pass\n" + MAIN
    warnings = checked({"main.py": main, "old.py": "print 'a'", "template.py": "{% if %}"})
    assert [warning.file for warning in warnings] == ["old.py", "template.py"]


@pytest.mark.parametrize(
    "line",
    ["type X = int", "def f[T](x: T): ...", 'f"{x["a"]}"', "f'{\"\\n\".join(x)}'", "f'{\nx}'", "t'{x}'"],
)
def test_syntax_of_a_newer_python_is_not_refused(checked, line):
    assert not any("syntax error" in each.message for each in checked(f"{line}\n{MAIN}", python="3.14"))
    with pytest.raises(CodeError, match="does not define"):
        checked(f"{line}\n{MAIN}", "main:other", python="3.14")


def test_syntax_that_the_workers_python_lacks_is_refused(checked):
    with pytest.raises(CodeError, match="syntax error"):
        checked("try: ...\nexcept* ValueError: ...\n" + MAIN, python="3.10")


def test_a_command_is_checked_as_far_as_it_names_files(checked):
    assert checked({"train.py": ""}, "cd /opt && python other.py", entry_field="") == []
    with pytest.raises(CodeError, match=r"Did you mean `train\.py`"):
        checked({}, "python -u trian.py --epochs 3", entry_field="")
    with pytest.raises(CodeError, match="syntax error"):
        checked({"train.py": "def"}, "torchrun --nproc 2 ./train.py", entry_field="")


@pytest.mark.parametrize("held", [TOKEN.encode(), TOKEN.encode("utf-16"), base64.b64encode(TOKEN.encode())])
def test_a_secret_in_any_file_is_refused_and_not_shown(checked, held):
    with pytest.raises(CodeError, match=r"env\.HF_TOKEN") as caught:
        checked({"main.py": MAIN, "notes/a.txt": b"\n" + held}, secrets={"env.HF_TOKEN": TOKEN + "\n"})
    assert (caught.value.file, caught.value.line) == ("notes/a.txt", 2)
    assert TOKEN not in str(caught.value)


def test_a_short_value_or_a_plain_word_is_in_the_code_by_chance(checked):
    assert (
        checked(MAIN + "# production 8080", secrets={"env.MODE": "production", "env.PORT": "8080", "env.X": ""}) == []
    )


def test_a_secret_in_the_requirements_is_refused(checked):
    with pytest.raises(CodeError, match=r"requirements hold the value of env\.TOKEN"):
        checked(MAIN, secrets={"env.TOKEN": TOKEN}, requirements=(f"-i http://me:{TOKEN}@127.0.0.1:9",))


def test_a_secret_in_setup_is_refused(checked):
    with pytest.raises(CodeError, match=r"script holds the value of env\.TOKEN"):
        checked(MAIN, secrets={"env.TOKEN": TOKEN}, setup=f"login {TOKEN}")


def test_a_module_that_is_imported_but_not_deployed_is_a_warning(checked):
    files = {"main.py": "import json\nfrom helper import a, b\n" + MAIN, "helper.py": ""}
    (warning,) = checked(files, code="main.py")
    assert (warning.file, warning.remedy) == ("main.py", "Set `code` to their folder.")
    assert checked(files) == []
    (warning,) = checked({".gitignore": "helper.py"})
    assert warning.message == "it imports `helper`, but helper.py is left out of the code"


@pytest.mark.parametrize("command", ["bash run.sh", "sh -eu ./run.sh now", "./run.sh"])
def test_a_shell_script_that_a_command_starts_must_be_there(checked, command):
    with pytest.raises(CodeError, match=r"there is no file run\.sh"):
        checked(MAIN, command, entry_field="")
    assert checked({"run.sh": "true"}, command, entry_field="") == []


def test_a_requirements_file_that_the_stack_does_not_name_is_a_warning(checked):
    assert checked({"main.py": MAIN, "requirements.txt": "# The SDK\nrunpod>=1.7\n"}) == []
    files = {"main.py": MAIN, "requirements.txt": "runpod\nnumpy\n"}
    assert [warning.message for warning in checked(files)] == ["nothing is installed from this file"]
    assert checked(files, requirements="requirements.txt") == checked(files, image="acme/worker:1") == []


@pytest.mark.parametrize(
    ("field", "entry", "files"),
    [
        ("handler", "main.py", {"main.py": "from a_library import serve\nserve()"}),
        ("handler", "./.runpod/handler.py", {".runpod/handler.py": ""}),
        ("handler", ".runpod/handler.py:predict", {".runpod/handler.py": MAIN}),
        (
            "handler",
            "v1.2/my-worker.py",
            {"v1.2/my-worker.py": "import util", "v1.2/util.py": "", "v1.2/__init__.py": ""},
        ),
        ("handler", "main:handler", {"main.py": "import runpod as rp\nrp.serverless.start({'handler': print})"}),
        ("handler", "main:handler", {"main.py": "import boot", "boot.py": "from runpod.serverless import start"}),
        ("function", "main:Model.predict", {"main.py": "class Model(Base): ..."}),
        ("function", "pkg.api:predict", {"src/pkg/api.py": "from pkg.core import *", "src/pkg/core.py": MAIN}),
        ("handler", "pkg.worker", {"src/pkg/worker.py": ""}),
        ("app", "main:create_app()", {"main.py": "def create_app(): ..."}),
        ("app", "site.wsgi:application", {"site/wsgi.py": "application = get_wsgi_application()"}),
    ],
)
def test_an_entry_that_python_would_run_is_accepted(checked, field, entry, files):
    assert checked(files, entry, entry_field=field) == []


def test_a_handler_that_is_a_file_must_exist_and_compile_with_its_neighbours(checked):
    with pytest.raises(CodeError, match=r"Did you mean `app/main\.py`"):
        checked({"app/main.py": "import util", "app/util.py": "def", "util.py": ""}, "main.py", entry_field="handler")
    with pytest.raises(CodeError, match="syntax error") as caught:
        checked({}, "app/main.py", entry_field="handler")
    assert caught.value.file == "app/util.py"


def test_a_file_that_setup_or_the_image_may_bring_is_refused_only_as_a_likely_typo(checked):
    assert checked(MAIN, "python ComfyUI/server.py", entry_field="", setup="git clone ...") == []
    (warning,) = checked(MAIN, "vllm.server:app", entry_field="app", image="acme/vllm:1")
    assert "the image must have that module" in warning.message
    with pytest.raises(CodeError, match=r"Did you mean `main\.py`"):
        checked(MAIN, "mian:predict", image="acme/vllm:1", setup="true")


def test_an_import_in_a_function_is_certain_only_in_the_entry(checked):
    files = {"main.py": f"def convert():\n import old\n{MAIN}", "old.py": "print 'a'"}
    assert [warning.file for warning in checked(files)] == ["old.py"]
    with pytest.raises(CodeError, match="syntax error"):
        checked(files, "main:convert")


@pytest.mark.parametrize("path", ["build/main.py", ".cache/main.py"])
def test_the_advice_for_an_entry_that_is_left_out_brings_it_back(checked, path):
    with pytest.raises(CodeError, match="is left out") as caught:
        checked({path: MAIN, "a.py": "", ".gitignore": "build/"}, f"{path}:predict")
    assert checked({".rpctlignore": "\n".join(caught.value.remedy.split("`")[1::2])}, f"{path}:predict") == []


def test_a_credential_typed_into_setup_is_sent_to_env(world):
    token = "hf_" + "aB3xK9mQ7wZ2pL5vR8tY1nC4dF6gH0jSuE"
    stack = '[endpoint.api]\ncode = "main.py"\nfunction = "main:predict"\ncpu = "cpu3c-2"\n'
    world.write(MAIN, "main.py")
    world.write(f'{stack}setup = "login {token}"')
    assert "in `env`, and read it in the script as $NAME" in world.run("validate").err
    world.write(f'{stack}setup = "login $TOKEN"\nenv.TOKEN = "${{env.TOKEN}}"')
    world.ok("validate")
