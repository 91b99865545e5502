"""Code in the sandbox, with rpctl as real processes."""

import shlex
import subprocess
from contextlib import contextmanager

import httpx

from tests.support.foreign_host import processes_with, until
from tests.support.process import RPCTL
from tests.support.wheels import LOCAL_PYTHON

CODE = f'code = "."\npython = "{LOCAL_PYTHON}"\ngpu = "L4"\n'
MAIN = "import os, helper\ndef run():\n    print('asked for', helper.WORD)\n    return [helper.WORD, os.getpid()]\n"


@contextmanager
def running(log, *words):
    with log.open("w") as output:
        process = subprocess.Popen([*RPCTL, *words], stdin=subprocess.DEVNULL, stdout=output, stderr=output)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def test_dev_keeps_a_worker_for_other_commands_and_the_answer_after_a_save_is_new(local, tmp_path, shared_tmp):
    where, log = ["--sandbox", "--stage", "dev-a"], tmp_path / "dev.log"
    local.write(MAIN, "main.py")
    local.write("WORD = 'one'", "helper.py")
    local.write(f'[endpoint.api]\n{CODE}function = "main:run"')

    def answer():
        return local.ok("invoke", "api", *where, "--input", '{"any": 1}').json()

    with running(log, "dev", "--yes", *where):
        until(lambda: "Watching" in log.read_text())
        first = answer()
        assert first[0] == "one" and answer() == first
        local.write("compiled", "__pycache__/main.pyc")
        (tmp_path / "draft").write_text("WORD = 'two'")
        (tmp_path / "draft").replace(local.folder / "helper.py")
        assert answer()[0] == "two"
        until(lambda: "asked for two" in log.read_text())
        assert [line for line in log.read_text().splitlines() if line.endswith("changed.")] == ["helper.py changed."]
        assert processes_with(f"{shared_tmp}/rpctl-sandbox-")
    until(lambda: not processes_with(f"{shared_tmp}/rpctl-sandbox-") and not list(shared_tmp.glob("rpctl-sandbox-*")))


def test_the_server_runs_code_only_with_the_flag_and_then_demands_its_own_key(local, tmp_path, shared_tmp):
    local.write("print('really ran')", "main.py")
    local.write(f'[task.job]\n{CODE}command = "python main.py"')
    for flags in [], ["--run-code"]:
        log = tmp_path / "serve.log"
        with running(log, "sandbox", "serve", "--port", "0", *flags):
            until(lambda: "listening" in log.read_text())  # noqa: B023
            exports = [shlex.split(line)[1] for line in log.read_text().splitlines() if line.startswith("export")]
            env = dict(each.split("=", 1) for each in exports)
            guess = httpx.get(env["RUNPOD_API_BASE_URL"] + "/v2/pods", headers={"Authorization": "Bearer sandbox-key"})
            assert guess.status_code == (401 if flags else 200)
            local.env(**env)
            done = subprocess.run([*RPCTL, "run", "job"], capture_output=True, text=True, check=True)
            assert ("really ran" in done.stdout) == bool(flags)
    until(lambda: not processes_with(f"{shared_tmp}/rpctl-sandbox-"))
