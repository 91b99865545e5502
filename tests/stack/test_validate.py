import pytest

from tests.stack.samples import ENDPOINT, POD, SERVICE


@pytest.mark.parametrize(
    "text",
    [
        SERVICE,
        ENDPOINT + 'workers = { min = 5, max = "${env.A}" }',
        ENDPOINT + 'type = "${env.A}"\ncheck.path = "/"',
        ENDPOINT + 'env.A = "${file:not-here}"',
        ENDPOINT + 'volumes = "v"\n[volume.v]\nexisting = "${env.A}"',
        POD + 'ports = "${env.A}"\ncheck = { path = "/", port = 80 }',
        POD + 'count = "${env.A}"\nenv.I = "${count.index}"\n[output]\nx = "${pod.a[1].id}"',
        '[pod.a]\nextends = "${env.A}"',
        '[pod.a]\ntemplate = "${env.A}"\ngpu = "${env.B}"',
        '[ssh_key.me]\npublic_key = "${file:~/.ssh/id.pub}"',
        '[stack]\nname = "app"\nstate = "s3://${env.BUCKET}/${stack.name}"',
    ],
)
def test_it_needs_no_key_and_no_secrets(world, text):
    world.env(RUNPOD_API_KEY=None)
    world.write(text)
    assert "is valid" in world.ok("validate").out
    assert world.requests == []


def test_a_mistake_behind_an_absent_secret_is_found(world):
    world.write(ENDPOINT + 'env.A = "${env.A} ${var.nope}"')
    assert "`nope` is not a variable" in world.refused("validate")


def test_it_needs_required_variables_but_not_those_of_other_stages(world):
    stage = '[stage.prod]\nvars.b = { required = true }\nendpoint.a.env.B = "${var.b}"'
    world.write("[vars]\na = { required = true }\n" + ENDPOINT + 'env.A = "${var.a}"\n' + stage)
    assert "--var a=VALUE" in world.refused("validate")
    world.ok("validate", "--var", "a=1")
    world.ok("validate", "--var", "a=1", "--var", "b=2")
    assert "--var b=VALUE" in world.refused("validate", "--var", "a=1", "--stage", "prod")


def test_every_stage_is_checked_unless_one_is_named(world):
    world.write(ENDPOINT + '[stage.good]\n[stage.pr-1]\n[stage."pr-*"]\nendpoint.a.workers.min = 9\n[stage."[!a]?"]')
    errors = world.refused("validate")
    assert errors.count("Error") == 1
    assert "stack.toml:7: endpoint.a: `workers.min` (9) is above `workers.max` (3) (stage pr-*)" in errors
    world.ok("validate", "--stage", "good")


def test_a_problem_of_every_stage_is_said_once(world):
    world.write(ENDPOINT + "disk = true\n[stage.one]\n[stage.two]")
    errors = world.refused("validate")
    assert errors.count("Error") == 1
    assert "(stage" not in errors


def test_a_stack_that_requires_a_stage_may_be_incomplete_without_one(world):
    world.write('[stack]\nname = "app"\nrequire_stage = true\n[pod.a]\nimage = "x"\n[stage.p]\npod.a.gpu = "L40S"')
    world.ok("validate")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (ENDPOINT + 'env.CACHE = "${HOME}"', "Did you mean ${env.HOME}?"),
        ('[pod.a]\ngpu = "L40S"\nimage = "app:${env.TAG}"', "--var"),
        ('[vars]\ntag = "a"\n[stage.prod.vars]\ntags = "b"', "Did you mean `tag`?"),
        ("[volume.v]\nenabled = false\nszie = 1", "stack.toml:3: editors that use the schema will flag"),
    ],
)
def test_warnings(world, text, words):
    world.write(text)
    assert words in world.ok("validate").err


def test_init_writes_a_valid_stack_and_never_overwrites(world):
    world.ok("init")
    assert world.ok("validate").err == ""
    assert (world.folder / "stack.schema.json").read_text() == world.ok("schema").out
    assert "already exists" in world.refused("init")
