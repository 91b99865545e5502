import pytest

CUSTOMERS = """
[vars.customers]
acme = { max = 2, env = { PLAN = "gold" } }
globex = { max = 1, env = {} }

[endpoint.base]
enabled = false
image = "acme/app:v1"
gpu = "ADA_24"
env.SHARED = "yes"

[endpoint.customer]
for_each = "${var.customers}"
extends = "base"
workers.max = "${each.value.max}"
"""
TEMPLATES = '[template.t]\nimage = "acme/app:v1"\n'


def values(stack, path):
    return {str(address): resource.values.get(path) for address, resource in stack.resources.items()}


def actions(world, *arguments):
    return {address: change["action"] for address, change in world.changes(*arguments).items()}


def test_each_instance_has_its_own_name_and_values(loaded):
    stack = loaded(CUSTOMERS + 'env.CUSTOMER = "${each.key}"')
    assert values(stack, "name") == {
        "endpoint.customer[acme]": "app-customer-acme",
        "endpoint.customer[globex]": "app-customer-globex",
    }
    assert list(values(stack, "workers.max").values()) == [2, 1]
    assert list(values(stack, "env.CUSTOMER").values()) == ["acme", "globex"]


def test_a_table_from_each_value_merges_with_what_it_extends(loaded):
    stack = loaded(CUSTOMERS + 'env = "${each.value.env}"')
    assert list(values(stack, "env.SHARED").values()) == ["yes", "yes"]
    assert list(values(stack, "env.PLAN").values()) == ["gold", None]


def test_adding_or_removing_an_instance_touches_no_other(world):
    world.deploy(CUSTOMERS)
    world.edit("acme = {", "aaa = { max = 1 }\nacme = {")
    world.edit("globex = { max = 1, env = {} }", "")
    assert actions(world) == {"endpoint.customer[aaa]": "create", "endpoint.customer[globex]": "delete"}


def test_an_instance_named_zero_is_not_the_table_without_for_each(world):
    world.deploy(TEMPLATES)
    world.write(TEMPLATES + 'for_each = ["0"]')
    assert actions(world) == {"template.t": "delete", "template.t[0]": "create"}


@pytest.mark.parametrize(
    ("declared", "given"),
    [
        ('["x"]', "a,b"),
        ("{ required = true }", "a, b"),
        ("{ required = true }", "{ a = 1, b = 2 }"),
        ("[]", '["a","b"]'),
    ],
)
def test_the_instances_can_come_from_the_command_line(loaded, declared, given):
    stack = loaded(f"[vars]\nnames = {declared}\n{TEMPLATES}" + 'for_each = "${var.names}"', vars={"names": given})
    assert list(stack.resources) == ["template.t[a]", "template.t[b]"]


def test_destroy_needs_no_variable_for_the_instances(world):
    world.deploy("[vars]\nnames = { required = true }\n" + TEMPLATES + 'for_each = "${var.names}"', "--var=names=a,b")
    assert "`names` is required" in world.refused()
    world.ok("destroy", "--yes")
    assert world.all("template") == []


def test_a_stage_sets_every_instance_or_one(loaded):
    stage = (
        '[stage.prod]\nendpoint.customer.workers.min = 1\nendpoint."customer[acme]" = { name = "a", workers.max = 9 }'
    )
    stack = loaded(CUSTOMERS + stage, "prod")
    assert list(values(stack, "workers.min").values()) == [1, 1]
    assert list(values(stack, "workers.max").values()) == [9, 1]
    assert list(values(stack, "name").values()) == ["a", "app-prod-customer-globex"]


def test_a_stage_replaces_for_each_and_switches_one_instance_off(loaded):
    text = TEMPLATES + "for_each = { a = 1, b = 2 }\n[stage.one]\ntemplate.t.for_each = { c = 3 }\n"
    text += '[stage.two]\ntemplate."t[a]".enabled = false'
    assert list(loaded(text, "one").resources) == ["template.t[c]"]
    assert list(loaded(text, "two").resources) == ["template.t[b]"]


def test_each_value_can_switch_an_instance_off(loaded):
    stack = loaded(TEMPLATES + 'for_each = { a = true, b = false }\nenabled = "${each.value}"')
    assert list(stack.resources) == ["template.t[a]"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("x", "x-prod-a"),
        ("x-${each.key}", "x-a-prod"),
        ("${each.value.own}", "one-prod"),
        ("${each.value.staged}", "prod-1"),
    ],
)
def test_a_name_stays_apart_from_other_instances_and_stages(loaded, name, expected):
    each = 'for_each = { a = { own = "one", staged = "${stack.stage}-1" } }\n'
    stack = loaded(f'{TEMPLATES}{each}name = "{name}"\n[stage.prod]', "prod")
    assert values(stack, "name") == {"template.t[a]": expected}


@pytest.mark.parametrize("index", ["${each.key}", "each.key", "a", '\\"a\\"'])
def test_links_and_references_name_an_instance(world, index):
    world.deploy(f"""
        [volume.cache]
        for_each = ["a", "b"]
        size = 10
        data_center = "EU-RO-1"
        [endpoint.api]
        for_each = ["a"]
        image = "acme/app:v1"
        gpu = "ADA_24"
        volumes = ["cache[${{each.key}}]"]
        env.ID = "${{volume.cache[{index}].id}}"
    """)
    id, endpoint = world.live("volume.cache[a]")["id"], world.one("endpoint")
    assert (endpoint["networkVolumes"], endpoint["env"]["ID"]) == ([id], id)


def test_a_star_gives_a_table_for_for_each_and_a_list_for_count(world):
    pods = '[pod.w]\ncount = 2\nimage = "acme/app:v1"\ngpu = "RTX 4090"\n'
    world.deploy(CUSTOMERS + pods + '[output]\nnamed = "${endpoint.customer[*].id}"\nlisted = "${pod.w[*].id}"')
    assert world.ok("output", "--json").json() == {
        "named": {key: world.live(f"endpoint.customer[{key}]")["id"] for key in ("acme", "globex")},
        "listed": [world.live(f"pod.w[{index}]")["id"] for index in range(2)],
    }


def test_one_table_can_follow_the_instances_of_a_later_one(world):
    world.deploy(TEMPLATES + 'for_each = "${endpoint.customer[*].url}"\nenv.URL = "${each.value}"\n' + CUSTOMERS)
    assert world.live("endpoint.customer[acme]")["id"] in world.live("template.t[acme]")["env"]["URL"]


def test_a_variable_is_reached_into(loaded):
    text = '[vars]\n"a.b" = "dotted"\nt = { l = ["x", "y"], k = "l", own = "${var.t.l[0]}" }\n' + TEMPLATES
    text += 'env = { A = "${var.a.b}", B = "${var.t.l[1]}", C = "${var.t.own}", D = "${var.t[var.t.k].0}" }'
    (resource,) = loaded(text).resources.values()
    assert [resource.values[f"env.{key}"] for key in "ABCD"] == ["dotted", "y", "x", "x"]


def test_a_secret_in_each_value_stays_secret(world):
    world.env(A="MARKER-first-value")
    result = world.deploy('[secret.s]\nfor_each = { a = "${env.A}" }\nvalue = "${each.value}"')
    assert "MARKER-first" not in result.text + world.on_disk()


def test_a_task_runs_as_one_of_its_instances(world):
    world.deploy(
        '[task.t]\nfor_each = ["a", "b"]\nimage = "acme/app:v1"\ngpu = "RTX 4090"\ncommand = "echo ${each.key}"'
    )
    world.ok("run", "task.t[b]")
    (create,) = (sent for sent in world.writes if sent.method == "POST" and sent.path == "/v2/pods")
    assert "echo b" in str(create.body)


def test_protection_that_differs_between_instances(world):
    world.deploy(TEMPLATES + 'for_each = { a = true, b = false, c = true }\nprotect = "${each.value}"')
    world.edit("b = false, ", "")
    assert actions(world) == {"template.t[b]": "delete"}
    world.edit(", c = true", "")
    assert "template.t[c]: it is no longer in the stack, but it is protected" in world.refused()


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ("for_each = 3", "expected a table or a list, not 3"),
        ('for_each = "names"', 'expected a table or a list, not "names"'),
        ('for_each = ["a", "a"]', "in the list twice"),
        ('for_each = ["Qwen/Qwen3"]', "cannot name an instance"),
        ("for_each = [{ a = 1 }]", "a list holds names"),
        ('for_each = "${env.HOME}"', "cannot come from a secret"),
        ('for_each = "${template.t[*].id}"', "depend on themselves"),
        ('for_each = ["${each.key}"]', "only known in a table with `for_each`"),
        ('env.A = "${each.key}"', "only known in a table with `for_each`"),
        ('for_each = ["a", "b"]\nenv.A = "${count.index}"', "only known in a resource with `count`"),
        ('for_each = ["a", "b"]\nenv.A = "${each.name}"', "refers to nothing"),
        ('for_each = { a = { x = 1 }, b = { x = 2 } }\nenv.A = "${each.value.y}"', "finds no `y`"),
        ('for_each = ["a", "b"]\nenv.A = "${each.value.y}"', "goes into a plain value"),
        ('for_each = { a = "${each.value}" }\nenv.A = "${each.value}"', "only known in a table with `for_each`"),
        ('for_each = ["a", "b"]\ndisk = "big"', '"big"'),
        ('for_each = ["a"]\n[output]\nx = "${template.t.id}"', "has `for_each`"),
        ('for_each = ["a"]\n[output]\nx = "${template.t[b].id}"', "template.t[b] is not declared"),
        ('for_each = ["a"]\n[output]\nx = "id ${template.t[*].id}"', "cannot be part of a string"),
        ('[output]\nx = "${template.t[*].id}"', "has no `for_each` or `count`"),
        ('[output]\nx = "${template.t}"', "is a link"),
        ('for_each = ["a"]\n[stage.default]\ntemplate."t[b]".disk = 5', "it is not declared"),
        ('for_each = ["a"]\n[stage.default]\ntemplate."t[a]".for_each = []', "for a single instance"),
        ('for_each = ["a"]\n[template."t[a]"]\ndisk = 5', "only a stage can change a single instance"),
        ('for_each = ["a"]\nenv.A = "${template.t[${env.HOME}].id}"', "does not give a key"),
    ],
)
def test_a_mistake_is_located_and_reported_once(problems, lines, words):
    (problem,) = problems(TEMPLATES + lines, HOME="/home/ada")
    assert words in problem.message
    assert (problem.file, problem.line > 2) == ("stack.toml", True)


def test_count_and_for_each_exclude_each_other(problems):
    (problem,) = problems('[pod.p]\nimage = "acme/app:v1"\ngpu = "L40S"\ncount = 2\nfor_each = ["a"]')
    assert "also has a `count`" in problem.message


def test_a_fault_that_only_the_plan_finds_is_reported_once(world):
    world.write(CUSTOMERS.replace("ADA_24", "RTX 9999"))
    error = world.refused()
    assert (error.count("RTX 9999"), "endpoint.customer: " in error) == (1, True)
