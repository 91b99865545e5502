"""Any stack, in any saved form, and any change in the console."""

import os
import re
from random import Random

import pytest

from runpod_iac._commands.pull.diffs import unified_diff
from runpod_iac._commands.pull.editing import Edit, Editor, parsed, with_edits
from runpod_iac._toml.scanning import LINE_END
from tests.commands.pull.forms import Writer
from tests.commands.pull.helpers import change, text

TIMES = int(os.environ.get("RPCTL_TEST_TIMES", "1"))
TEXTS = [
    "",
    "x",
    "1",
    "0.50",
    "true",
    " a ",
    "it's",
    'a "b"',
    "a\\b",
    "${var.x}",
    "$${x}",
    "$",
    "a\nb\n",
    "a\r\nb",
    "é # ü",
]
TEXTS += ["'''\n\"\"\"", "\x1b[0m\x7f", "\n", "a\tb\u2028", "[1]"]
KEYS = ["A", "B", "C", "a.b", "é", "1"]


def comments(saved):
    return sorted(re.findall(r"# (?:\d+: [^\r\n]*|the end)", saved))


def without_empty_tables(value):
    if not isinstance(value, dict):
        return value
    return {key: kept for key, item in value.items() if (kept := without_empty_tables(item)) != {}}


def any_value(random, depth):
    if depth and random.random() < 0.7:
        return {key: any_value(random, depth - 1) for key in random.sample(KEYS, random.randint(0, 3))}
    return random.choice([random.choice(TEXTS), random.randint(2, 9), random.sample(TEXTS[:6], random.randint(0, 4))])


@pytest.mark.parametrize("seed", range(2 * TIMES))
def test_many_edits_at_once_give_their_document_and_a_diff_that_leads_there(seed):
    random = Random(seed)
    for _ in range(40):
        document = {"pod": {name: {key: any_value(random, 1) for key in KEYS[:3]} for name in "ABCD"}}
        editor = Editor(before := Writer(random).saved(document))
        places = [(*table, name, key) for table in (["pod"], ["stage", "s", "pod"]) for name in "ABCDE" for key in KEYS]
        edits = [Edit(keys, random.choice([None, any_value(random, 1)])) for keys in random.sample(places, 20)]
        editor.make(edits)
        assert without_empty_tables(parsed(editor.text)) == without_empty_tables(with_edits(document, edits)), before
        assert comments(editor.text) == comments(before)
        old, new = LINE_END.split(before), LINE_END.split(editor.text)
        assert patched(old, list(unified_diff(old, new, "f"))[2:]) == new


def patched(lines, diff):
    result, at = [], 0
    for line in diff:
        if line.startswith("@@"):
            start = int(line.split()[1][1:].partition(",")[0]) - 1
            result, at = result + lines[at:start], start
            continue
        assert line[0] == "+" or lines[at] == line[1:]
        at += line[0] != "+"
        result += [line[1:]] * (line[0] != "-")
    return result + lines[at:]


@pytest.mark.parametrize("seed", range(4 * TIMES))
def test_an_edit_changes_that_key_and_keeps_every_comment_and_line_end(seed):
    random = Random(seed)
    for _ in range(60):
        document = {key: {"A": any_value(random, 3), "B": any_value(random, 2)} for key in ("stage", "pod")}
        editor = Editor(before := Writer(random).saved(document))
        for _ in range(4):
            keys, table = [], document
            while isinstance(table, dict) and (len(keys) < 3 or random.random() < 0.6):
                keys.append(random.choice([*table, *table, *KEYS[: 3 * bool(keys)]]))
                table = table.get(keys[-1], {})
            value = None if random.random() < 0.4 and len(keys) > 2 else any_value(random, 0)
            editor.make([Edit(tuple(keys), value)])
            assert without_empty_tables(parsed(editor.text)) == without_empty_tables(
                with_edits(document, [Edit(tuple(keys), value)])
            ), before
            document = editor.document
        assert comments(editor.text) == comments(before)
        assert set(LINE_END.findall(editor.text)) <= (set(LINE_END.findall(before)) or {"\n"})
        assert editor.text.count("\ufeff") == editor.text.startswith("\ufeff") == before.startswith("\ufeff")
        assert editor.text.endswith(("\n", "\r")) == before.endswith(("\n", "\r"))


def some(random, **table):
    return {key: value for key, value in table.items() if random.random() < 0.5}


def any_fields(random):
    env = random.choice([some(random, A="a", B=2, C="${var.word}"), some(random, A="${stack.stage}"), "${var.env}"])
    return some(random, env=env, ports=["80/http", "22/tcp"], image="acme/api:${var.tag}", disk=30)


def any_endpoint(random):
    workers = some(random, min=1, max=random.choice([2, "${var.max}"]))
    rest = some(random, workers=workers, scaling={"queue_delay": 2}, job_timeout="1m", volumes=["data"])
    return any_fields(random) | rest | some(random, command=random.choice(["serve --port 80", ["serve", 1]]))


def any_stack(random):
    variables = {"tag": "1", "max": 2, "word": "w", "env": {"A": "v", "B": 1}}
    base, volume = {"image": "acme/api:1", "gpu": "ADA_24"}, {"size": 20, "data_center": "EU-RO-1"}
    endpoints = {"api": base | any_endpoint(random)} | some(
        random,
        child={"extends": "api"} | any_endpoint(random),
        user={"template": "base", "gpu": "L40S"} | any_endpoint(random),
        each=base | {"for_each": ["a", "b"]} | any_endpoint(random),
    )
    calls = some(random, module={"m": {"source": "m.toml"} | some(random, for_each=["x", "y"])})
    pod = base | {"gpu": "L40S", "volumes": {"data": "/data"}} | some(random, count=2) | any_fields(random)

    def overlay():
        changed = {key: any_endpoint(random) for key in endpoints}
        return some(random, endpoint=some(random, **changed), vars=some(random, tag="2", max=4))

    stack = {
        "stack": {"name": "app"},
        "vars": variables,
        "volume": {"data": volume},
        "template": {"base": {"serverless": True, "image": "acme/api:1"} | any_fields(random)},
        "endpoint": endpoints,
        "stage": some(random, **{name: overlay() for name in ("default", "prod", "pr-*")}),
    }
    module = {"vars": variables, "volume": {"data": volume}, "endpoint": {"api": base | any_endpoint(random)}}
    return stack | calls | some(random, pod={"box": pod}), module


def any_change(random, world, address, stage):
    kind, data = address.split(".")[-2], world.live("volume.data", stage)["id"]
    if kind == "volume":
        return some(random, size=world.live(address, stage)["size"] + 10)
    changes = {
        "env": {key: random.choice([None, None, *TEXTS[:: random.choice([1, 9])]]) for key in random.sample(KEYS, 3)},
        "image": f"acme/api:{random.randint(1, 3)}",
        "ports": random.choice([[], ["22/tcp", "81/http"]]),
        "name": f"named-{random.getrandbits(20)}",
        "args": random.choice(["", "run 'a b' ${X}", '{"entrypoint":["sh","-c"],"cmd":["a; b"]}']),
    }
    if kind == "pod":
        changes["mounts"] = {"network": [{"volumeId": data, "path": "/other"}]}
    if kind == "endpoint":
        changes["workers"] = {"min": random.randint(0, 2), "max": random.randint(2, 6)}
        changes["gpu"] = {"pools": random.sample(["ADA_24", "AMPERE_80", "ADA_48_PRO"], 2)}
        changes["scaling"] = random.choice(
            [{"type": "REQUEST_COUNT", "requestCount": 3}, {"type": "QUEUE_DELAY", "queueDelay": 1.5}]
        )
        changes["networkVolumes"] = random.choice([[], [data]])
    return {key: value for key, value in changes.items() if random.random() < 0.3}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12 * TIMES))
def test_a_pull_leaves_an_empty_plan_every_comment_and_the_other_stages(world, seed):
    random = Random(seed)
    stack, module = any_stack(random)
    for name, document in (("stack.toml", stack), ("m.toml", module)):
        (world.folder / name).write_bytes(Writer(random).saved(document).encode())
    stages = ["default", *(["prod"] * ("prod" in stack["stage"])), *(["pr-1", "pr-2"] * ("pr-*" in stack["stage"]))]
    stage = random.choice([*stages, "default", "dev-me"])
    world.ok("apply", "--yes", "--stage", stage)

    def plans():
        # These stages are not deployed, so their plans show every value.
        return [world.changes("--stage", other) for other in stages if other != stage]

    before, others = text(world), plans()
    for _ in range(3):
        for address in world.state(stage)["resources"]:
            if random.random() < 0.6 and (body := any_change(random, world, address, stage)):
                change(world, address, stage, **body)
        said = world.ok("pull", "--yes", "--stage", stage).out
        assert world.writes == []
        assert "Cannot be pulled" not in said
        assert world.changes("--stage", stage) == {}, said
        assert world.ok("status", "--detailed-exitcode", "--stage", stage)
        if random.random() < 0.3:
            world.apply("--stage", stage)
            assert world.writes == []
    assert comments(text(world)) == comments(before)
    assert plans() == others
