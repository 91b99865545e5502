"""Each mistake is reported once, with its file, line and address, and a remedy."""

import pytest

from tests.stack.samples import ENDPOINT, POD, TEMPLATE, USERS

ELEVEN_PORTS = [f"{8000 + index}/http" for index in range(11)]
REGISTRY = '[registry.r]\nusername = "u"\n'
HERE = " # here\n"

MISTAKES = [
    (ENDPOINT + "wrokers = 1" + HERE, "endpoint.a", "Did you mean `workers`?"),
    (ENDPOINT + "workersMax = 1" + HERE, "endpoint.a", "Did you mean `workers.max`?"),
    (ENDPOINT + '"workers.max" = 1' + HERE, "endpoint.a", "Remove the quotes"),
    (ENDPOINT + "workers = 3" + HERE, "endpoint.a", "workers = { min = ..., max = ... }"),
    (ENDPOINT + "workers = {\n max = 1,\n min = 2," + HERE + "}", "endpoint.a", "(2) is above `workers.max` (1)"),
    (ENDPOINT + 'workers.min = 5\nworkers.max = "many"' + HERE, "endpoint.a", 'not "many"'),
    (ENDPOINT + "job_timeout = 600" + HERE, "endpoint.a", "with a unit"),
    (ENDPOINT + "count = 2" + HERE, "endpoint.a", "a field of [pod] only"),
    (ENDPOINT + "spot = true" + HERE, "endpoint.a", "has no spot pods"),
    (ENDPOINT + "cached_models = []" + HERE, "endpoint.a", "has no cached models"),
    (POD + 'stop_after = "1h"' + HERE, "pod.a", "has no timed stop"),
    (POD + 'ports = [\n "80/http",\n "81",' + HERE + "]", "pod.a", "with a protocol"),
    (ENDPOINT + "[[endpoint.a.check]]\ninput = 1\n[[endpoint.a.check]]\ntimeout = 5" + HERE, "endpoint.a", "unit"),
    (ENDPOINT + 'env.TOKEN = "${HF_TOKEN}"' + HERE, "endpoint.a", "Did you mean ${env.HF_TOKEN}?"),
    (ENDPOINT + 'env.MODE = "${MODE}"' + HERE, "endpoint.a", "Did you mean ${env.MODE}?"),
    (ENDPOINT + 'env.A = "${vars.x}"' + HERE, "endpoint.a", "Did you mean `var`?"),
    (ENDPOINT + 'env.A = "${var.x"' + HERE, "endpoint.a", "never closed"),
    (ENDPOINT + 'env.A = "${env.A}"' + HERE + 'env.B = "${env.A}"', "endpoint.a", "A is not set"),
    (ENDPOINT + 'env.A = "${file:nowhere}"' + HERE, "endpoint.a", "couldn't read it"),
    (ENDPOINT + 'env.A = "${endpoint.a.url}"' + HERE, "endpoint.a", "endpoint.a -> endpoint.a"),
    (ENDPOINT + 'env.A = "${pod.a.ip}"' + HERE + POD, "endpoint.a", "It has id, name, data_center"),
    (ENDPOINT + 'env.A = "${pod.a.id}"' + HERE + POD + "count = 2", "endpoint.a", "such as pod.a[0]"),
    (ENDPOINT + 'env.A = "${pod.a[2].id}"' + HERE + POD + "count = 2", "endpoint.a", "a `count` of 2"),
    (ENDPOINT + 'disk = "${pod.a.id}"' + HERE + POD, "endpoint.a", "a resource's attribute"),
    (ENDPOINT + 'template = "tt"' + HERE + TEMPLATE, "endpoint.a", "Did you mean `t`?"),
    (ENDPOINT + 'template = "${template.t.id}"' + HERE + TEMPLATE, "endpoint.a", "Did you mean `t`?"),
    (ENDPOINT + 'template = "t"' + HERE + TEMPLATE + "enabled = false", "endpoint.a", "is disabled"),
    (POD + 'template = "t"' + HERE + TEMPLATE, "pod.a", "is a serverless template"),
    (ENDPOINT + 'depends_on = "a"' + HERE, "endpoint.a", "KIND.KEY"),
    (ENDPOINT + 'ignore = "workersMax"' + HERE, "endpoint.a", "Did you mean `workers.max`?"),
    (ENDPOINT + 'name = "${env.A}"' + HERE, "endpoint.a", "cannot hold a secret"),
    (ENDPOINT + 'name = "x"\n[endpoint.b]\nextends = "a"\nname = "x"' + HERE, "endpoint.b", "the same name"),
    (POD + 'renamed_from = "x"\n[pod.b]\nextends = "a"\nrenamed_from = "x"' + HERE, "pod.b", "also that of pod.a"),
    (ENDPOINT + '[output]\nkey = "${env.A}"' + HERE, "output.key", "cannot hold a secret"),
    ('[endpoint.a]\nimage = "x"\ngpuIds = "L40S"' + HERE, "endpoint.a", "Did you mean `gpu`?"),
    (
        '[endpoint.a]\ntemplate = "t"\ncpu = "cpu5c-4"\nworkers.min = 9' + HERE + '[template.t]\nexisting = "x"',
        "endpoint.a",
        "above",
    ),
    ("[endpoint]" + HERE + 'image = "x"\ngpu = "L40S"\n[endpoint.env]\nA = 1', "", "[endpoint.KEY]"),
    ("[[endpoint]]" + HERE + 'image = "x"', "", "single brackets"),
    ('[stack]\nnmae = "x"' + HERE, "", "Did you mean `name`?"),
    ('[vars]\nx = { default = "a" }' + HERE, "", 'x = "its default"'),
    ('[vars]\nunused = "${var.nope}"' + HERE, "var.unused", "not a variable"),
    (
        '[vars]\na = "${var.b}"\nb = "${var.a}"' + HERE + '[output]\nx = "${var.a}"\ny = "${var.b}"',
        "var.b",
        "a -> b -> a",
    ),
    ('[stage."a b"]' + HERE, "", "not a stage name"),
    ("a = \u201cx\u201d" + HERE, "", "curly quotes"),
    ("a = True" + HERE, "", "lower case"),
    ("```toml" + HERE, "", "Markdown code fence"),
    (POD + '[endpoint.a]\nimage = "x"\ngpu = "${pod.a.name}"' + HERE, "endpoint.a", "cannot refer to a resource"),
    ("a: 1" + HERE, "", 'key = "value"'),
    ('a = """' + HERE + "b = 1\n", "", "Unterminated"),
    # One line that reaches many resources.
    ("[template.t]" + HERE + "serverless = true\n" + USERS, "template.t", "`image` is missing"),
    ('[template.t]\nserverless = true\nimage_name = "x"' + HERE + USERS, "template.t", "Did you mean `image`?"),
    ("[templates.t]" + HERE + USERS, "", "Did you mean `template`?"),
    (TEMPLATE + 'disk = "big"' + HERE + USERS, "template.t", "whole GB"),
    (TEMPLATE + f"ports = {ELEVEN_PORTS}" + HERE + USERS, "template.t", "11 HTTP ports"),
    (TEMPLATE + 'registry = "nope"' + HERE + USERS, "template.t", "registry.nope is not declared"),
    (TEMPLATE + 'public = true\nenv.A = "${env.A:-x}"' + HERE + USERS, "template.t", "holds a secret"),
    ('[template.t]\nimage = "x"\n' + USERS.replace('"t"\n', '"t"' + HERE, 1), "endpoint.e0", "is a pod template"),
    (POD + 'count = 300\ndisk = "big"' + HERE, "pod.a", "whole GB"),
    (POD + 'count = "x"' + HERE + 'env.I = "${count.index}"\n[output]\nx = "${pod.a[1].id}"', "pod.a", "whole number"),
    (POD + 'disk = "big"' + HERE + '[pod.b]\nextends = "a"', "pod.a", "whole GB"),
    ('[pod.a]\nextends = "b"\n[pod.b]\nextends = "a"' + HERE, "pod.b", "a -> b -> a"),
    (POD + '[pod.b]\nextends = "aa"' + HERE + '[pod.c]\nextends = "b"', "pod.b", "Did you mean `a`?"),
]


@pytest.mark.parametrize(("text", "address", "words"), MISTAKES, ids=[words for *_, words in MISTAKES])
def test_one_mistake_is_one_located_problem(problems, text, address, words):
    (problem,) = problems(text)
    line = text[: text.index(HERE)].count("\n") + 1
    assert (problem.file, problem.line, problem.address) == ("stack.toml", line, address)
    assert words in str(problem)


def test_every_problem_is_reported_at_once_and_before_any_request(world):
    world.write("""
        [volumes.v]
        [endpoint.a]
        image = "${env.REPOSITORY}:${env.TAG}"
        gpu = "L40S"
        ports = ["1", "2"]
        env.B = "${endpoint.b.url}"
        [endpoint.b]
        image = "x"
        gpu = "L40S"
        depends_on = ["endpoint.a"]
        [pod.c]
        image = "${pod.c.id}"
        """)
    text = world.refused()
    for words in ("`volumes`", "REPOSITORY", "TAG", '"1"', '"2"', "endpoint.b -> ", "pod.c -> pod.c", "`gpu` or `cpu`"):
        assert words in text
    assert world.requests == []


@pytest.mark.parametrize(
    "text",
    [
        REGISTRY + 'password = "MARKER"',
        REGISTRY + 'password = "a${b.MARKER}"',
        REGISTRY + 'password = "${env.A:MARKER}"',
        REGISTRY + 'password = "MARKER',
        '[secret]\ntoken = "MARKER"',
        ENDPOINT + 'env.A = "${env.A-MARKER}"',
        ENDPOINT + 'env = ["A=MARKER"]',
        ENDPOINT + 'disk = "${env.SECRET}"',
        ENDPOINT + 'type = "${env.SECRET}"',
        ENDPOINT + 'enabled = "${env.SECRET}"',
        ENDPOINT + 'registry = "${env.SECRET}"',
        ENDPOINT + 'extends = "${env.SECRET}"',
        ENDPOINT + 'ignore = "${env.SECRET}"',
        '[pod.a]\ngpu = "L40S"\nimage = "https://user:MARKER@example.com/app"',
        '[stack]\nname = "app"\nmax_hourly_cost = "${env.SECRET}"',
    ],
)
def test_no_message_shows_a_secret(world, text):
    world.env(SECRET="MARKER-value")
    world.write(text)
    assert "marker" not in world.refused("plan").lower()
