"""Any account that the sandbox can hold imports to an empty plan, with no write and no secret on disk."""

import tomllib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runpod_iac._sandbox.catalog import Catalog
from tests.support.console import BODIES, ECR_IMAGE, Console, imported, text
from tests.support.world import World

GPUS = Catalog().gpus
PLACES = ["EU-RO-1", "US-KS-2", "US-CA-2"]
AWKWARD = ["${", "$${", "${env.X}", "}", "$", '"', "'", "\\", "\n", "\r", " ", "#", "=", ".", "[", "é", "\0", "a", "B"]

texts = st.lists(st.sampled_from(AWKWARD), max_size=5).map("".join) | st.text(max_size=8)
names = st.sampled_from(["api", "API", "api-2", "api--0a1b2c", "api -fb", " api", "app-api"]) | texts.filter(bool)
credentials = st.sampled_from(
    [("HF_TOKEN", "MARKER"), ("dbPassword", "MARKER"), ("URL", "redis://:MARKER@host"), ("X", "sk-MARKER0123456789")]
)
placeholders = st.sampled_from(["{{ RUNPOD_SECRET_api }}", "x {{RUNPOD_SECRET_api}}", "{{ RUNPOD_SECRET_none }}"])
commands = texts | st.sampled_from(["run --token MARKER", '{"entrypoint":["a b","${c}"],"cmd":[""]}', '{"cmd":[]}'])
cpus = st.fixed_dictionaries({"id": st.sampled_from(["cpu3c", "cpu5g"]), "vcpuCount": st.sampled_from([2, 8])})
persistent = st.fixed_dictionaries({"size": st.integers(10, 99), "path": st.sampled_from(["/workspace", "/a/", "x"])})


def some(**optional):
    return st.fixed_dictionaries({}, optional=optional)


def merged(*parts):
    return st.tuples(*parts).map(lambda dicts: {key: value for each in dicts for key, value in each.items()})


@st.composite
def pools(draw):
    chosen = draw(st.lists(st.sampled_from(sorted({g["pool"] for g in GPUS} - {None})), min_size=1, unique=True))[:3]
    members = [gpu["id"] for gpu in GPUS if gpu["pool"] in chosen]
    cuda = st.sampled_from([{}, {"minCudaVersion": "12.4"}, {"allowedCudaVersions": ["12.8", "12.4"]}])
    excluded = draw(st.lists(st.sampled_from(members), unique=True, max_size=len(members) - 1))
    return {"pools": chosen, "excludedTypes": excluded, "count": draw(st.integers(1, 2))} | draw(cuda)


def bodies(kind, made):
    def ids(of):
        return st.sampled_from(made[of]) if made[of] else st.nothing()

    def mounts(of):
        return ids(of).map(lambda id: [{"volumeId": id, "path": f"/{of}"}])

    container = some(
        image=st.sampled_from(["ubuntu", "docker.io/library/a:latest", "a/b@sha256:" + "0f" * 32, ECR_IMAGE]),
        args=commands,
        disk=st.integers(1, 200),
        ports=st.lists(st.sampled_from(["22/tcp", "8888/http", "70001/tcp", "080/http", "0/tcp"]), max_size=3),
        env=st.lists(st.tuples(texts | st.just("KEY"), texts | placeholders) | credentials, max_size=4).map(dict),
        registry=ids("registry"),
    )
    by_count = st.integers(1, 9).map(lambda count: {"scaling": {"type": "REQUEST_COUNT", "requestCount": count}})
    by_delay = st.sampled_from([0.5, 4, 7.25]).map(lambda s: {"scaling": {"type": "QUEUE_DELAY", "queueDelay": s}})
    card = st.fixed_dictionaries({"id": st.sampled_from([gpu["id"] for gpu in GPUS]), "count": st.integers(1, 2)})
    return {
        "volume": some(size=st.integers(10, 4096), dataCenter=st.sampled_from(PLACES)),
        "template": merged(
            container,
            some(
                serverless=st.booleans(),
                public=st.booleans(),
                startSsh=st.booleans(),
                category=st.sampled_from(["AMD", "CPU"]),
                allowedCudaVersions=st.just(["12.4"]),
                mounts=some(persistent=persistent),
            ),
        ),
        "endpoint": merged(
            container,
            by_delay | by_count | merged(by_count, st.just({"type": "LOAD_BALANCER"})),
            some(gpu=pools()) | st.lists(cpus, min_size=1, max_size=2).map(lambda cpu: {"gpu": None, "cpu": cpu}),
            some(
                workers=some(min=st.integers(0, 2), max=st.integers(0, 9), initTimeout=st.integers(60, 14400)),
                timeout=st.integers(0, 2**31 - 1),
                flashboot=st.sampled_from(["FLASHBOOT", "PRIORITY_FLASHBOOT"]),
                dataCenterIds=st.lists(st.sampled_from(PLACES), max_size=2),
                networkVolumes=st.lists(ids("volume"), max_size=2, unique=True) if made["volume"] else st.just([]),
            ),
        ),
        "pod": merged(
            container,
            some(gpu=card) | cpus.map(lambda cpu: {"gpu": None, "cpu": cpu}),
            some(
                cloud=st.sampled_from(["SECURE", "COMMUNITY"]),
                startSsh=st.booleans(),
                startJupyter=st.booleans(),
                globalNetworking=st.booleans(),
                mounts=some(persistent=persistent)
                | some(network=mounts("volume"), **{"global": mounts("global_volume")}),
            ),
        ),
        "cluster": merged(container, some(mounts=some(network=mounts("volume")), startSsh=st.booleans())),
    }.get(kind, some())


@pytest.mark.slow
@settings(max_examples=40)
@given(st.data())
def test_any_account(data):
    with World(worker_quota=None, page_size=2) as world:
        console, made = Console(world), {kind: [] for kind in BODIES}
        console.add_ssh_key()
        for kind in BODIES:
            for name, body in data.draw(st.lists(st.tuples(names, bodies(kind, made)), max_size=3), label=kind):
                if (response := console.attempt(kind, name, **body)).is_success:
                    made[kind].append(response.json()["id"])
        world.write('[stack]\nname = "app"\n[stage.prod]\n')
        stage = data.draw(st.sampled_from([(), ("--stage", "prod")]))

        result = imported(world, "--all", *stage)

        assert "MARKER" not in world.on_disk() + result.text
        document = tomllib.loads(text(world))
        tables = document["stage"]["prod"] if stage else document
        assert {kind: len(tables.get(kind, {})) for kind in made} == {kind: len(ids) for kind, ids in made.items()}
        unmanaged = {kind for kind in made for table in tables.get(kind, {}).values() if "existing" in table}
        assert unmanaged <= {"secret", "registry"}
        assert "Nothing to import" in world.ok("import", "--all", *stage).out
