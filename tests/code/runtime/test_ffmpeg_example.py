"""The example that needs a Debian package, run by the commands in its opening comment."""

import base64
import json
import os
import re
import shlex
import shutil
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[3] / "examples" / "ffmpeg"


@pytest.mark.slow
def test_it_answers_with_a_flac_file(local, tmp_path):
    if not shutil.which("ffmpeg"):
        (stand_in := tmp_path / "ffmpeg").write_text('#!/bin/sh\nprintf "fLaC\\0%s" "$*"\n')
        stand_in.chmod(0o755)
        local.env(PATH=f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    shutil.copytree(EXAMPLE, local.folder / "examples" / "ffmpeg", ignore=shutil.ignore_patterns(".rpctl", "*.lock"))
    apply, invoke = map(shlex.split, re.findall(r"(?m)^#   rpctl (.*)", (EXAMPLE / "stack.toml").read_text()))
    assert "+ apt: ffmpeg" in local.apply(*apply[1:]).text
    assert base64.b64decode(json.loads(local.ok(*invoke).out)["flac"]).startswith(b"fLaC")
    local.ok("destroy", "--yes", *apply[1:])
