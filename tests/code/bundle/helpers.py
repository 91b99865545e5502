import os
import subprocess

from runpod_iac._code.bundler import Bundler
from runpod_iac._code.spec import CodeSpec
from runpod_iac._deploy.code.secret_files import secret_files

MAIN = "def predict(text):\n    return text\n"


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def spec_for(folder, **fields):
    return CodeSpec(**{"address": "endpoint.api", "code": ".", "folder": folder} | fields)


def bundler_for(folder, stage="default", **options):
    return Bundler(folder / "stack.toml", stage, secret_files, **options)


def files_of(folder, code=".", **options):
    return bundler_for(folder, **options).files(spec_for(folder, code=code))


def git(folder, *arguments):
    environ = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1", "GIT_CONFIG_GLOBAL": os.devnull}
    return subprocess.run(["git", *arguments], cwd=folder, env=environ, check=True, capture_output=True).stdout.decode()
