"""What a stack comes to: references, variables, stages, names, templates and reuse."""

import pytest

from runpod_iac._stack.model import bind
from tests.stack.samples import ENDPOINT, POD, SERVICE, TEMPLATE


def env_of(stack, address="endpoint.a"):
    return {path[4:]: value for path, value in stack.resources[address].values.items() if path.startswith("env.")}


def test_links_and_references_order_the_resources(loaded):
    stack = loaded(SERVICE, HF_TOKEN="a", GHCR_TOKEN="b")
    api, order = stack.resources["endpoint.api"], list(stack.resources)
    assert api.needs == {"template.vllm", "volume.models", "registry.ghcr", "secret.hf_token"}
    assert max(map(order.index, api.needs)) < order.index("endpoint.api")
    values = bind(api.values, lambda ref: f"<{ref.address} {ref.attribute}>")
    assert (values["volumes"], values["env.HF_TOKEN"]) == (["<volume.models id>"], "<secret.hf_token ref>")


@pytest.mark.parametrize(
    ("typed", "sent"),
    [
        ("0.90", "0.90"),
        ("true", "true"),
        ('""', ""),
        ('"${stack.name}/${stack.stage}"', "app/default"),
        ('"cd ${HOME}; ${PORT:-80} ${file:-x} $X"', "cd ${HOME}; ${PORT:-80} ${file:-x} $X"),
        ('"$${env.SET}"', "${env.SET}"),
        ('"${env.SET}"', "${var.never}"),
        ('"${env.EMPTY:-${stack.name}}"', "app"),
        ('"a${env.UNSET:-}b"', "ab"),
        ('"${env.UNSET:-}"', None),
        ('"${file:note.txt}"', "one\ntwo\n"),
    ],
)
def test_env_values(world, loaded, typed, sent):
    (world.folder / "note.txt").write_bytes("one\r\ntwo\r\n".encode("utf-16"))
    assert env_of(loaded(f"{ENDPOINT}env.A = {typed}", SET="${var.never}", EMPTY="")).get("A") == sent


def test_a_variable_comes_from_the_flag_then_the_environment_then_the_stage(loaded):
    text = '[vars]\nx = "base"\n' + ENDPOINT + 'env.X = "${var.x}"\n[stage.prod]\nvars.x = "stage"'
    assert env_of(loaded(text)) == {"X": "base"}
    assert env_of(loaded(text, "prod")) == {"X": "stage"}
    assert env_of(loaded(text, "prod", RPCTL_VAR_x="environment")) == {"X": "environment"}
    assert env_of(loaded(text, "prod", {"x": "${a.b} $${"}, RPCTL_VAR_x="environment")) == {"X": "${a.b} $${"}


def test_a_variable_keeps_its_type_and_text_takes_the_fields(loaded):
    text = '[vars]\nports = ["1/tcp"]\nworkers = { max = 1 }\ndisk = 5\n' + ENDPOINT
    text += 'ports = "${var.ports}"\nworkers = "${var.workers}"\ndisk = "${var.disk}"'
    given = {"ports": "2/tcp, 3/tcp", "workers": "{ max = 2 }", "disk": "9"}
    for vars, expected in (({}, [["1/tcp"], 1, 5]), (given, [["2/tcp", "3/tcp"], 2, 9])):
        values = loaded(text, vars=vars).resources["endpoint.a"].values
        assert [values["ports"], values["workers.max"], values["disk"]] == expected


def test_a_misspelt_variable_on_the_command_line_is_refused(problems):
    assert "Did you mean `tag`?" in str(problems('[vars]\ntag = "a"', vars={"tga": "b"}))


def test_the_process_environment_wins_over_env_files(world):
    world.write(ENDPOINT + 'env = { A = "${env.A}", B = "${env.B}" }')
    world.write("A=file\nB=file", "keys.env")
    world.env(A="process", B="")
    world.apply("--env-file", "keys.env")
    assert world.one("endpoint")["env"].items() >= {"A": "process", "B": "file"}.items()


def test_a_link_from_the_environment_works_in_the_sandbox(world):
    world.write(TEMPLATE + ENDPOINT + 'template = "${env.TEMPLATE}"')
    world.env(TEMPLATE="t")
    world.ok("plan", "--sandbox")


def test_a_stage_merges_tables_but_replaces_lists_and_scaling(loaded):
    base = 'workers = { min = 1, max = 2 }\nports = ["1/tcp"]\nscaling.queue_delay = 2\n'
    stage = '[stage.p.endpoint.a]\nworkers.max = 5\nports = ["2/tcp"]\nscaling.request_count = 3'
    values = loaded(ENDPOINT + base + stage, "p").resources["endpoint.a"].values
    assert (values["workers.min"], values["workers.max"]) == (1, 5)
    assert (values["ports"], values["scaling"]) == (["2/tcp"], {"request_count": 3})


def test_a_table_in_a_variable_merges_like_any_other(loaded):
    text = "[vars]\nshared = { A = 1, B = 1, C = 1 }\n" + ENDPOINT + 'env = "${var.shared}"\n'
    text += '[stage.p]\nvars.shared.B = 2\nendpoint.a = { env.D = 3, unset = "env.C" }'
    assert env_of(loaded(text, "p")) == {"A": "1", "B": "2", "D": "3"}


@pytest.mark.parametrize(
    ("stage", "picked"), [("pr-1", "exact"), ("pr-2", "first"), ("prod", "second"), ("dev-me", "base"), (None, "base")]
)
def test_an_exact_stage_wins_then_the_first_glob(loaded, stage, picked):
    overlays = {"pr-*": "first", "p*": "second", "pr-1": "exact", "default*": "never"}
    tables = "".join(f'[stage."{name}"]\nendpoint.a.env.X = "{value}"\n' for name, value in overlays.items())
    assert env_of(loaded(ENDPOINT + 'env.X = "base"\n' + tables, stage)) == {"X": picked}


def test_a_wrong_or_missing_stage_is_the_only_problem(problems):
    text = '[stack]\nname = "app"\nrequire_stage = true\n[pod.a]\n[stage.prod]'
    assert [problem.message for problem in problems(text)] == ["this stack requires a stage"]
    (undeclared,) = problems(text, "prd")
    assert "Did you mean `prod`?" in undeclared.remedy
    assert "not a stage name" in problems(text, "../x")[0].message


def test_a_stage_cannot_change_what_is_not_declared(problems):
    (problem,) = problems(ENDPOINT + "[stage.p]\nendpoint.aa.enabled = false", "p")
    assert (problem.line, problem.remedy) == (5, "Did you mean `a`?")


@pytest.mark.parametrize(
    ("fields", "stage", "names"),
    [
        ("", None, ["app-a"]),
        ("", "p", ["app-p-a"]),
        ('name = "box"', None, ["box"]),
        ('name = "box"', "p", ["box-p"]),
        ('name = "${stack.stage}-box"', "p", ["p-box"]),
        ('name = "${var.staged}"', "p", ["p-box"]),
        ('name = "box"', "named", ["own"]),
        ("count = 2", "p", ["app-p-a-0", "app-p-a-1"]),
        ('count = 2\nname = "n${count.index}"', None, ["n0", "n1"]),
        ("count = 0", None, []),
        ("enabled = false", None, []),
        ('enabled = "${var.on}"', None, []),
    ],
)
def test_names(loaded, fields, stage, names):
    rest = '\n[vars]\non = false\nstaged = "${stack.stage}-box"\n[stage.p]\n[stage.named]\npod.a.name = "own"'
    assert [each.values["name"] for each in loaded(POD + fields + rest, stage).resources.values()] == names


def test_a_template_is_merged_in_with_own_fields_winning(loaded):
    template = TEMPLATE + "disk = 20\nssh = true\nports = ['1/tcp']\ncommand = 'x'\nenv = { A = 1, B = 1, C = 1 }\n"
    stack = loaded(template + ENDPOINT + 'template = "t"\nenv.B = 2\nports = []\nunset = ["env.C", "command"]')
    values = stack.resources["endpoint.a"].values
    assert env_of(stack) == {"A": "1", "B": "2"}
    assert values["disk"] == 20
    assert not values.keys() & {"ssh", "ports", "command"}


def test_extends_takes_all_but_the_name_and_enabled(loaded):
    base = ENDPOINT + 'enabled = false\nname = "base"\nenv = { A = 1, B = 1 }\n[stage.p]\nendpoint.a.env.A = 2\n'
    children = '[endpoint.b]\nextends = "a"\nenv.B = 3\n[endpoint.c]\nextends = "b"\nunset = "gpu"\ncpu = "cpu5c-4"'
    stack = loaded(base + children, "p")
    assert list(stack.resources) == ["endpoint.b", "endpoint.c"]
    assert env_of(stack, "endpoint.c") == {"A": "2", "B": "3"}
    assert stack.resources["endpoint.c"].values["name"] == "app-p-c"
    assert "gpu" not in stack.resources["endpoint.c"].values


def test_count_gives_an_index_and_depends_on_takes_them_all(loaded):
    stack = loaded(POD + 'count = 2\nenv.RANK = "${count.index}"\n' + ENDPOINT + 'depends_on = ["pod.a"]')
    assert env_of(stack, "pod.a[1]") == {"RANK": "1"}
    assert stack.resources["endpoint.a"].needs == {"pod.a[0]", "pod.a[1]"}


def test_a_stage_can_switch_to_something_existing(loaded):
    stack = loaded('[volume.v]\nsize = "${env.UNSET}"\n[stage.p]\nvolume.v.existing = "shared"', "p")
    assert (stack.resources["volume.v"].existing, stack.resources["volume.v"].values) == ("shared", {})


INCLUDING = '[stack]\nname = "app"\ninclude = ["parts/*.toml"]\n'


def test_included_files_join_the_stack_and_its_stages(world, loaded):
    world.write(POD + "[stage.p]\npod.a.disk = 9", "parts/pod.toml")
    stack = loaded(INCLUDING + ENDPOINT + "[stage.p]\nendpoint.a.disk = 8", "p")
    assert {address: each.values["disk"] for address, each in stack.resources.items()} == {"endpoint.a": 8, "pod.a": 9}


@pytest.mark.parametrize(
    ("part", "line", "words"),
    [(POD + "disk = true", 4, "whole GB"), (ENDPOINT, 1, "also at stack.toml:4"), ("[stack]", 1, "main file")],
)
def test_a_problem_in_an_included_file_names_it(world, problems, part, line, words):
    world.write(part, "parts/one.toml")
    (problem,) = problems(INCLUDING + ENDPOINT)
    assert (problem.file, problem.line) == ("parts/one.toml", line)
    assert words in str(problem)


def test_a_glob_that_matches_nothing_is_refused(problems):
    assert "matches no file" in problems(INCLUDING)[0].message
