"""Requirements mean what they mean to uv. The real uv runs, with indexes on loopback and git repositories on disk."""

import base64
import io
import shutil
import subprocess
import sys
import tarfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from uv import find_uv_bin

from runpod_iac._code import indexes
from runpod_iac._code.bundle import Pins
from runpod_iac._code.spec import CodeError
from tests.code.bundle.helpers import bundler_for, git, spec_for, write
from tests.support.wheels import make_wheel, use_wheels

PASSWORD = "correct-horse-7"


class Handler(SimpleHTTPRequestHandler):
    def send_head(self):
        login = "Basic " + base64.b64encode(f"me:{PASSWORD}".encode()).decode()
        if self.path.startswith("/locked") and self.headers["Authorization"] != login:
            return self.send_error(401)
        self.path = self.path.replace("/locked", "/private")
        return super().send_head()

    def log_message(self, *arguments):
        pass


@pytest.fixture(autouse=True)
def host(tmp_path, monkeypatch):
    """The machine's index is /public. A stranger has put `ours` there. /locked is /private with a password."""
    for index, name, version, needs in [
        ("public", "ours", "9.0", []),
        ("private", "ours", "1.0", ["beta"]),
        ("public", "alpha", "1.0", ["beta<2"]),
        *(("public", "beta", version, []) for version in ("1.0", "1.5", "2.0")),
    ]:
        make_wheel(tmp_path / "served" / index / name, name, version, needs)
    use_wheels(monkeypatch)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path / "served")) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.delenv("PIP_NO_INDEX")
        monkeypatch.delenv("UV_OFFLINE")
        monkeypatch.setenv("UV_DEFAULT_INDEX", f"http://127.0.0.1:{server.server_port}/public")
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def app(tmp_path):
    (tmp_path / "app").mkdir()
    return tmp_path / "app"


@pytest.fixture
def install(app):
    def run(requirements="pyproject.toml", upgrade=False):
        return bundler_for(app, upgrade=upgrade).pins(spec_for(app, requirements=requirements)).install

    return run


def project(*dependencies, name="app", more=""):
    return f"[project]\nname = '{name}'\nversion = '1'\ndependencies = {list(dependencies)}\n{more}\n"


def private(url, explicit="true"):
    index = f"[[tool.uv.index]]\nname = 'corp'\nurl = '{url}'\nexplicit = {explicit}"
    return f"[tool.uv.sources]\nours.index = 'corp'\n{index}"


def uv_lock(folder):
    command = [find_uv_bin(), "lock", "--no-python-downloads", "--python", sys.executable]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)


def commit(folder):
    if not (folder / ".git").exists():
        git(write(folder, {"pyproject.toml": project(name="tool")}), "init", "--initial-branch", "main")
    git(folder, "add", ".")
    git(folder, "-c", "user.name=A", "-c", "user.email=a@example.com", "commit", "--allow-empty", "-m", "Change")
    return git(folder, "rev-parse", "HEAD").strip()


def make_sdist(folder, name, files):
    folder.mkdir(parents=True, exist_ok=True)
    with tarfile.open(folder / f"{name}.tar.gz", "w:gz") as tar:
        for path, text in files.items():
            member = tarfile.TarInfo(f"{name}/{path}")
            member.size = len(text)
            tar.addfile(member, io.BytesIO(text.encode()))


@pytest.mark.parametrize("explicit", ["true", "false"])
def test_a_private_package_is_tied_to_its_index(install, app, host, monkeypatch, explicit):
    monkeypatch.setenv("UV_INDEX_CORP_USERNAME", "me")
    monkeypatch.setenv("UV_INDEX_CORP_PASSWORD", PASSWORD)
    write(app, {"pyproject.toml": project("ours", more=private(f"http://{host}/locked", explicit))})
    assert install() == ("beta==2.0", f"ours==1.0 --index corp=http://{host}/locked")
    assert PASSWORD not in (app / "stack.lock").read_text()


def test_an_extra_index_wins_over_a_strangers_higher_version_and_its_password_stays_a_variable(
    install, app, host, monkeypatch
):
    monkeypatch.setenv("TOKEN", PASSWORD)
    url = f"http://me:${{TOKEN}}@{host}/locked"
    wheel = f"{url}/ours/ours-1.0-py3-none-any.whl"
    write(app, {"r.txt": f"--extra-index-url {url}\nours", "pyproject.toml": project("ours", more=private(url))})
    assert install("r.txt") == ("beta==2.0", f"ours==1.0 --index {url}")
    assert install() == ("beta==2.0", f"ours==1.0 --index corp={url}")
    assert install((wheel,)) == ("beta==2.0", f"ours @ {wheel}")
    assert PASSWORD not in (app / "stack.lock").read_text()


def test_a_password_in_an_explicit_index_is_refused(install, app, host):
    write(app, {"pyproject.toml": project("ours", more=private(f"http://me:{PASSWORD}@{host}/locked"))})
    with pytest.raises(CodeError, match="UV_INDEX_NAME_PASSWORD") as caught:
        install()
    assert PASSWORD not in str(caught.value)
    assert not (app / "stack.lock").exists()


def test_overrides_and_extras_are_followed_and_a_change_of_either_is_noticed(install, app):
    for extra, override, expected in [
        ("alpha", "beta==2.0", ("alpha==1.0", "beta==2.0")),
        ("alpha", "beta==1.0", ("alpha==1.0", "beta==1.0")),
        ("beta", "beta==1.0", ("beta==1.0",)),
    ]:
        more = f"optional-dependencies.gpu = ['{extra}']\n[tool.uv]\noverride-dependencies = ['{override}']"
        write(app, {"pyproject.toml": project("app[gpu]", more=more)})
        assert install() == expected


@pytest.mark.slow
def test_the_versions_and_commits_of_a_uv_lock_are_followed_even_by_an_upgrade(install, app, tmp_path, monkeypatch):
    first, url = commit(tmp_path / "tool"), (tmp_path / "tool").as_uri()
    more = f"requires-python = '>=3.10'\n[tool.uv.sources]\ntool = {{ git = '{url}', branch = 'main' }}"
    uv_lock(write(app, {"pyproject.toml": project("beta", "tool", more=more)}))
    make_wheel(tmp_path / "served/public/beta", "beta", "3.0")
    commit(tmp_path / "tool")
    monkeypatch.setenv("UV_NO_CACHE", "1")
    assert install(upgrade=True) == ("beta==2.0", f"tool @ git+{url}@{first}")
    (app / "uv.lock").unlink()
    uv_lock(app)
    assert install()[0] == "beta==3.0"
    monkeypatch.delattr(subprocess, "run")
    assert install()[0] == "beta==3.0"


def test_a_workspace_lends_its_sources_and_members(app, host):
    root = private(f"http://{host}/private").replace("ours.index", "lib.workspace = true\nours.index")
    write(app, {"pyproject.toml": project(more=f"[tool.uv.workspace]\nmembers = ['packages/*']\n{root}")})
    write(app, {"packages/api/pyproject.toml": project("lib", name="api")})
    for needs, expected in [([], ()), (["ours"], ("beta==2.0", f"ours==1.0 --index corp=http://{host}/private"))]:
        write(app, {"packages/lib/pyproject.toml": project(*needs, name="lib")})
        found = bundler_for(app).pins(spec_for(app, requirements="packages/api/pyproject.toml")).install
        assert set(found) == {"lib @ file:///${RPCTL_BUNDLE}/code/packages/lib", *expected}


def test_a_missing_wheel_sends_no_package_back(install, tmp_path):
    public = tmp_path / "served/public"
    make_wheel(public / "hydra", "hydra", "0.11")
    make_wheel(public / "hydra", "hydra", "1.3", ["antlr"])
    make_sdist(public / "antlr", "antlr-4.9", {"PKG-INFO": "Metadata-Version: 2.2\nName: antlr\nVersion: 4.9\n"})
    assert install(("hydra",)) == ("antlr==4.9", "hydra==1.3")


def test_a_build_that_fails_shows_its_last_lines_and_writes_nothing(install, app, tmp_path):
    files = {
        "pyproject.toml": "[build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']",
        "backend.py": "print('noise\\n' * 99)\nraise SystemExit('nvcc was not found')",
    }
    make_sdist(tmp_path / "served/public/kernels", "kernels-1.0", files)
    with pytest.raises(CodeError, match=r"(?s)failed to build.*kernels==1\.0.*nvcc was not found") as caught:
        install(("kernels",))
    assert str(caught.value).count("\n") < 25
    assert not list(app.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("form", ["git+{}", "tool @ git+{}@main"])
def test_a_git_requirement_keeps_its_commit_until_an_upgrade(install, tmp_path, form):
    first, url = commit(tmp_path / "tool"), (tmp_path / "tool").as_uri()
    assert install((form.format(url),)) == (f"tool @ git+{url}@{first}",)
    second = commit(tmp_path / "tool")
    assert install((form.format(url), "beta"))[1] == f"tool @ git+{url}@{first}"
    assert install((form.format(url), "beta"), upgrade=True)[1] == f"tool @ git+{url}@{second}"


@pytest.mark.slow
def test_a_repository_that_another_names_moves_only_with_it(install, tmp_path):
    first, tool, outer = commit(tmp_path / "tool"), (tmp_path / "tool").as_uri(), tmp_path / "outer"
    commit(outer)
    commit(write(outer, {"pyproject.toml": project(f"tool @ git+{tool}", name="outer")}))
    before = install((f"git+{outer.as_uri()}",))
    assert before[1] == f"tool @ git+{tool}@{first}"
    second, newer = commit(tmp_path / "tool"), commit(outer)
    assert install((f"git+{outer.as_uri()}", "beta"))[1:] == before
    assert install((f"git+{outer.as_uri()}@{newer}",))[1] == f"tool @ git+{tool}@{second}"


def test_an_old_copy_on_pytorchs_index_does_not_hide_the_newest_version(install, app, host, tmp_path, monkeypatch):
    make_wheel(tmp_path / "served/pytorch/beta", "beta", "1.0")
    make_wheel(tmp_path / "served/pytorch/torch", "torch", "2.6.0+cu124")
    write(app, {"r.txt": f"--extra-index-url http://{host}/pytorch\nbeta\ntorch"})
    assert install("r.txt")[0] == f"beta==1.0 --index http://{host}/pytorch"
    monkeypatch.setattr(indexes, "_PYTORCH_INDEX", f"http://{host}/pytorch")
    assert install("r.txt", upgrade=True) == ("beta==2.0", f"torch==2.6.0+cu124 --index http://{host}/pytorch")


def test_the_project_itself_is_not_installed_but_what_it_needs_is(install, app, host):
    write(app, {"r.txt": "-e .\npywin32==306 ; sys_platform == 'win32'", "pyproject.toml": project("beta")})
    assert install("r.txt") == ("beta==2.0",)
    write(app, {"pyproject.toml": project("ours", more=private(f"http://{host}/private"))})
    assert install("r.txt") == ("beta==2.0", f"ours==1.0 --index corp=http://{host}/private")


def test_a_local_wheel_comes_from_the_bundle_and_one_outside_it_is_refused(install, app, tmp_path):
    name = make_wheel(app / "wheels", "mine", "1.0").name
    write(app, {".gitignore": "wheels/"})
    pin = f"mine @ file:///${{RPCTL_BUNDLE}}/code/wheels/{name}"
    bundle = bundler_for(app).build(spec_for(app, requirements=(f"./wheels/{name}",)))
    assert (bundle.pins.install, f"wheels/{name}" in bundle.files) == ((pin,), True)
    make_wheel(tmp_path, "mine", "1.0")
    with pytest.raises(CodeError, match="outside the code's folder"):
        install((f"../{name}",))


def test_a_wheel_that_was_replaced_is_noticed(install, app):
    old = make_wheel(app / "wheels", "mine", "1.0")
    assert install(("-f wheels", "mine")) == ("mine==1.0",)
    old.unlink()
    make_wheel(app / "wheels", "mine", "1.1")
    assert install(("-f wheels", "mine")) == ("mine==1.1",)


def test_a_project_needs_no_name_or_version(install, app):
    write(app, {"pyproject.toml": "[project]\ndependencies = ['beta']"})
    assert install() == ("beta==2.0",)


def test_a_project_beside_a_list_does_not_change_it(install, app, monkeypatch):
    monkeypatch.delenv("UV_NO_CONFIG")
    write(app, {"pyproject.toml": project(more="[tool.uv]\noverride-dependencies = ['beta==1.0']")})
    assert install(("beta",)) == ("beta==2.0",)


@pytest.mark.parametrize("requirements", [(".[gpu]",), "r.txt"])
def test_a_project_that_is_named_brings_its_index_its_overrides_and_its_lock(install, app, host, requirements):
    more = f"""requires-python = '>=3.10'
        optional-dependencies.gpu = ['ours', 'alpha']
        [tool.uv]
        override-dependencies = ['beta>=2']
        index = [{{ url = 'http://{host}/private' }}]"""
    uv_lock(write(app, {"r.txt": "-e .[gpu]", "pyproject.toml": project(more=more)}))
    make_wheel(app.parent / "served/public/beta", "beta", "3.0")
    assert install(requirements) == ("alpha==1.0", "beta==2.0", f"ours==1.0 --index http://{host}/private")


@pytest.mark.parametrize(("name", "table"), [("uv.toml", "index"), ("pyproject.toml", "tool.uv.index")])
def test_an_index_in_uvs_settings_applies_to_the_file_beside_them(install, app, host, name, table):
    write(app, {"r.txt": "ours", name: f"[[{table}]]\nurl = 'http://{host}/private'"})
    assert install("r.txt") == ("beta==2.0", f"ours==1.0 --index http://{host}/private")


def test_markers_see_the_patch_version_of_the_image(install):
    assert install(("beta; python_full_version >= '3.12.4'",)) == ("beta==2.0",)


@pytest.mark.parametrize(
    ("name", "text", "remedy"),
    [
        ("r.txt", "-e git+http://127.0.0.1:9/tool#egg=tool", "Remove the -e"),
        ("pyproject.toml", project("ours", more=private("../wheels") + "\nformat = 'flat'"), "Move it into"),
        ("tool.py", "# /// script\n# dependencies = ['beta']\n# ///", "uv export --script"),
        ("pyproject.toml", project("beta", more="[tool.uv]\nrequired-version = '>=99'"), "Change `required-version`"),
    ],
)
def test_what_uv_or_rpctl_cannot_take_has_its_own_remedy(install, app, name, text, remedy):
    write(app, {name: text})
    with pytest.raises(CodeError) as caught:
        install(name)
    assert remedy in caught.value.remedy


def test_a_released_lock_keeps_its_pins_and_image_and_needs_no_index(app, monkeypatch):
    shutil.copytree(Path(__file__).parents[2] / "fixtures/lock-1", app, dirs_exist_ok=True)
    make_wheel(app / "vendor", "alpha", "1.0", ["beta"])
    before = (app / "stack.lock").read_bytes()
    monkeypatch.delattr(subprocess, "run")
    for name, file, options in [
        ("text", "requirements.txt", ("--extra-index-url http://127.0.0.1:9/simple", "--find-links code/vendor")),
        ("project", "pyproject.toml", ()),
    ]:
        spec = spec_for(app, address=f"endpoint.{name}", requirements=file, has_gpu=True, entry_field="function")
        image = "runpod/pytorch:1.0.2-cu1281-torch280-ubuntu2404"
        assert bundler_for(app).pins(spec) == Pins(("alpha==1.0", "beta==1.0", "runpod==2.4.0"), (), options, image)
    assert (app / "stack.lock").read_bytes() == before


def test_a_lock_of_the_second_version_keeps_its_pins_and_needs_no_index(install, app, monkeypatch):
    shutil.copytree(Path(__file__).parents[2] / "fixtures/lock-2", app, dirs_exist_ok=True)
    before = (app / "stack.lock").read_bytes()
    monkeypatch.delattr(subprocess, "run")
    assert install() == ("alpha==1.0", "beta==2.0")
    assert (app / "stack.lock").read_bytes() == before
