"""A value that something else shares gets the narrowest override."""

import pytest

from tests.commands.pull.helpers import API, change, pull, text

TEMPLATE = '[template.base]\nserverless = true\nimage = "acme/api:1"\nenv.A = "a"\n'
USERS = "".join(f'[endpoint.{key}]\ntemplate = "base"\ngpu = "ADA_24"\n' for key in ("one", "two"))
VOLUME = '[volume.data]\nsize = 20\ndata_center = "EU-RO-1"\n'
MORE = {"workers": {"max": 5}}


def test_another_declared_stage(world):
    world.deploy(API + "workers.max = 2\nenv.A = 1\n[stage.prod]\nendpoint.api.env.A = 2\n")
    world.apply("--stage", "prod")
    change(world, "endpoint.api", **MORE, env={"A": "3"})
    assert pull(world) == ["-env.A = 1", "+env.A = 3", "+[stage.default]", "+endpoint.api.workers.max = 5"]
    assert world.changes("--stage", "prod") == {}
    change(world, "endpoint.api", "prod", workers={"max": 7}, env={"A": None})
    added = ["+endpoint.api.workers.max = 7", '+endpoint.api.unset = ["env.A"]']
    assert pull(world, "--stage", "prod") == ["-endpoint.api.env.A = 2", *added]
    assert world.changes() == {}


def test_a_stage_that_needs_a_variable_and_a_secret(world):
    staged = '[stage.prod]\nvars.x = { required = true }\nendpoint.api.env.X = "${var.x}${env.NOT_SET}"\n'
    world.deploy(API + staged)
    change(world, "endpoint.api", **MORE)
    assert pull(world) == ["+[stage.default]", "+endpoint.api.workers.max = 5"]


def test_a_stage_with_headers_gets_a_header(world):
    world.deploy(API + API.replace("api]", "web]") + "[stage.prod.endpoint.web]\ndisk = 20\n", "--stage", "prod")
    change(world, "endpoint.api", "prod", **MORE)
    assert pull(world, "--stage", "prod") == ["+[stage.prod.endpoint.api]", "+workers.max = 5"]


def test_a_stage_that_a_glob_declares(world):
    world.deploy(API + '[stage."pr-*"]\nendpoint.api.env.A = 1\n', "--stage", "pr-1")
    world.apply("--stage", "pr-2")
    change(world, "endpoint.api", "pr-1", **MORE)
    lines = ["+[stage.pr-1]", "+endpoint.api.env.A = 1", "+endpoint.api.workers.max = 5"]
    assert pull(world, "--stage", "pr-1") == lines
    assert world.changes("--stage", "pr-2") == {}


def test_a_user_of_a_template(world):
    world.deploy(TEMPLATE + USERS)
    change(world, "endpoint.one", image="acme/api:2", env={"A": None})
    assert pull(world) == ['+image = "acme/api:2"', '+unset = ["env.A"]']


def test_a_user_of_an_existing_template(world, console):
    console.make("template", "theirs", serverless=True, env={"A": "a", "MODEL": "small", "DB_PASSWORD": "MARKER-one"})
    world.deploy('[template.base]\nexisting = "theirs"\n[endpoint.api]\ntemplate = "base"\ngpu = "ADA_24"\n')
    change(world, "endpoint.api", env={"A": None, "MODEL": "large", "DB_PASSWORD": "MARKER-two"})
    assert pull(world, left=["endpoint.api"]) == ['+env.MODEL = "large"', '+unset = ["env.A"]']
    assert [each["path"] for each in world.changes()["endpoint.api"]["fields"]] == ["env.DB_PASSWORD"]
    assert "MARKER" not in world.said + world.on_disk()


def test_a_template_whose_users_stay_as_they_are(world):
    world.deploy(
        TEMPLATE
        + USERS
        + '[task.job]\ntemplate = "pods"\ngpu = "L40S"\ncommand = "ls"\n[template.pods]\nimage = "a/b:1"\n'
    )
    for address in ("template.base", "endpoint.one", "template.pods"):
        change(world, address, image="acme/api:2")
    change(world, "template.base", env={"B": "b"})
    pull(world)
    assert '[endpoint.one]\ntemplate = "base"\ngpu = "ADA_24"\nunset = ["env.B"]\n[' in text(world)
    assert 'command = "ls"\nimage = "a/b:1"\n' in text(world)
    assert "endpoint.two is given its own `image`" in world.said


def test_a_parent_and_its_child(world):
    world.deploy(API + 'env.A = "a"\n[endpoint.child]\nextends = "api"\n')
    change(world, "endpoint.api", **MORE, env={"A": None})
    assert pull(world) == ['-env.A = "a"', "+workers.max = 5", '+env.A = "a"', '+unset = ["workers.max"]']


def test_a_variable_with_one_use_is_changed_itself(world):
    world.deploy('[vars]\ntag = "1"\nmax = 2\n' + API.replace(":1", ":${var.tag}") + 'workers.max = "${var.max}"\n')
    change(world, "endpoint.api", image="acme/api:9", **MORE)
    assert pull(world) == ['-tag = "1"', "-max = 2", '+tag = "9"', "+max = 5"]


@pytest.mark.parametrize(("more", "options"), [('env.N = "${var.max}"\n', ()), ("", ("--var", "max=2"))])
def test_a_variable_that_is_shared_or_given_is_overridden(world, more, options):
    world.deploy("[vars]\nmax = 2\n" + API + 'workers.max = "${var.max}"\n' + more, *options)
    change(world, "endpoint.api", **MORE)
    assert pull(world, *options) == ["+[stage.default]", "+endpoint.api.workers.max = 5"]
    assert "no longer follows ${var.max}" in world.said


@pytest.mark.parametrize("where", ["", "[stage.default]\nendpoint.api."])
def test_a_table_that_is_a_variable(world, where):
    world.deploy("[vars]\nenv = { A = 1, B = 2, C = 0.50 }\n" + API + where + 'env = "${var.env}"\n')
    change(world, "endpoint.api", env={"A": "3", "B": None})
    pull(world)
    assert "env = { A = 1, B = 2, C = 0.50 }" in text(world)


def test_instances(world):
    world.deploy(API + 'for_each = ["a", "b"]\n[pod.box]\ncount = 2\nimage = "a/b:1"\ngpu = "L40S"\n')
    change(world, "endpoint.api[b]", name="mine")
    change(world, "pod.box[1]", image="a/b:2")
    lines = ['+endpoint."api[b]".name = "mine"', '+pod."box[1]".image = "a/b:2"']
    assert pull(world, "endpoint.api", "pod.box") == ["+[stage.default]", *lines]


def test_inside_a_module(world):
    module = API + 'env.A = "a"\n[pod.box]\nimage = "a/b:1"\ngpu = "L40S"\nvolumes = { own = "/a" }\n'
    world.write(module := module + VOLUME.replace("data]", "own]"), "m.toml")
    world.deploy(VOLUME + '[module.m]\nsource = "m.toml"\nfor_each = ["a", "b"]\n')
    outside, own = (world.live(address)["id"] for address in ("volume.data", "module.m[a].volume.own"))
    change(world, "module.m[a].endpoint.api", name="mine", networkVolumes=[outside], env={"A": None})
    change(world, "module.m[a].pod.box", mounts={"network": [{"volumeId": own, "path": "/b"}]})
    lines = pull(world, "module.m")
    assert '+module."m[a]".endpoint.api.volumes = ["${volume.data}"]' in lines
    assert text(world, "m.toml") == module
    assert "Warning" not in world.ok("validate").text


def test_an_included_file_is_edited_where_the_table_is(world):
    world.write(API, "infra/api.toml")
    world.write("[stage.prod]\nendpoint.api.workers.max = 4\n", "infra/prod.toml")
    world.deploy('[stack]\nname = "app"\ninclude = ["infra/*.toml"]\n')
    world.apply("--stage", "prod")
    for stage in ("default", "prod"):
        change(world, "endpoint.api", stage, **MORE)
        assert pull(world, "--stage", stage) == []
    assert text(world, "infra/api.toml") == API + "workers.max = 5\n"
    assert text(world, "infra/prod.toml") == "[stage.prod]\nendpoint.api.workers.max = 5\n"


def test_a_stage_whose_variables_may_switch_the_table_on(world):
    world.deploy("[vars]\non = true\n" + API + 'enabled = "${var.on}"\n[stage.prod]\nvars.on = false\n')
    change(world, "endpoint.api", **MORE)
    assert pull(world) == ["+[stage.default]", "+endpoint.api.workers.max = 5"]


def test_a_remembered_variable_is_overridden(world):
    stack = '[stack]\nname = "app"\nremember = ["tag"]\n[vars]\ntag = "1"\n' + API.replace(":1", ":${var.tag}")
    world.deploy(stack, "--var", "tag=2")
    change(world, "endpoint.api", image="acme/api:3")
    assert pull(world) == ["+[stage.default]", '+endpoint.api.image = "acme/api:3"']
    assert "no longer follows ${var.tag}" in world.said


def test_a_globs_copy_goes_beside_it(world):
    world.write('[stage."pr-*"]\nendpoint.api.env.A = 1\n', "infra/previews.toml")
    world.deploy('[stack]\nname = "app"\ninclude = ["infra/*.toml"]\n[stage.prod]\n' + API, "--stage", "pr-1")
    change(world, "endpoint.api", "pr-1", **MORE)
    assert pull(world, "--stage", "pr-1") == []
    assert "[stage.pr-1]\nendpoint.api.env.A = 1\nendpoint.api.workers.max = 5\n" in text(world, "infra/previews.toml")
