"""Files as people really save and type them give the same plan, and the same state, as the clean file."""

import pytest

from tests.stack.samples import SERVICE
from tests.support.world import World

KEYS = "HF_TOKEN=hf_one\nGHCR_TOKEN=pâss word\n"

ENCODINGS = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "utf-16 without a bom": lambda text: text.encode("utf-16-le"),
    "no last line end": lambda text: text.rstrip().encode(),
}
SPELLINGS = {
    "letter case": {"L40S": "l40s", "ADA_24": "ada_24", "EU-RO-1": "eu-ro-1", '"queue"': '"QUEUE"', "cpu5c": "CPU5C"},
    "units": {"size = 100": 'size = "100GB"', "disk = 40": 'disk = "40 gb"', "10m": "600s", "/http": "/HTTP"},
    "quotes": {"100": '"100"', "max = 2": 'max = "2"', "8192": '"8192"', "0.90": '"0.90"', "true": '"True"'},
    "one for a list": {'["models"]': '"models"', '["8000/http"]': '"8000/http"', '["cpu5c-4"]': '"cpu5c-4"'},
    "stray spaces": {'"L40S"': '" L40S "', '"vllm"': '"vllm "', '"EU-RO-1"': '" EU-RO-1"', "disk = 40": "disk = 40.0"},
}
FORMS = {name: (encode(SERVICE), encode(KEYS)) for name, encode in ENCODINGS.items()}
FORMS["env file"] = SERVICE.encode(), "# keys\nexport HF_TOKEN = 'hf_one'\n\nGHCR_TOKEN=\"pâss word\" # mine".encode()
for name, changes in SPELLINGS.items():
    edited = SERVICE
    for old, new in changes.items():
        assert old in edited
        edited = edited.replace(old, new)
    FORMS[name] = edited.encode(), KEYS.encode()


def save(world, stack, keys):
    (world.folder / "stack.toml").write_bytes(stack)
    (world.folder / "keys.env").write_bytes(keys)


def first_plan_and_hashes(stack, keys):
    with World() as world:
        save(world, stack, keys)
        plan = world.ok("plan", "--json", "--env-file", "keys.env").out.casefold()
        world.apply("--env-file", "keys.env")
        # The others hold ids or salted fingerprints, which differ from one account to the next.
        resources = world.state()["resources"]
        return plan, [resources[address]["config_hash"] for address in ("volume.models", "pod.box")]


@pytest.fixture(scope="module")
def clean():
    return first_plan_and_hashes(SERVICE.encode(), KEYS.encode())


@pytest.mark.sampled(2)
@pytest.mark.parametrize("form", FORMS)
def test_it_plans_and_hashes_like_the_clean_file(clean, form):
    assert first_plan_and_hashes(*FORMS[form]) == clean


def test_saving_it_another_way_changes_nothing(world):
    save(world, SERVICE.encode(), KEYS.encode())
    world.apply("--env-file", "keys.env")
    state = world.state_path().read_bytes()
    for name, files in FORMS.items():
        save(world, *files)
        world.ok("apply", "--yes", "--env-file", "keys.env")
        assert (world.writes, world.state_path().read_bytes()) == ([], state), name


@pytest.mark.parametrize(
    ("stack", "keys", "words"),
    [
        (SERVICE.encode("cp1252", "replace"), KEYS.encode(), "stack.toml:9: this is not UTF-8"),
        (SERVICE.encode(), KEYS.encode("cp1252"), "keys.env:2: this is not UTF-8"),
        (SERVICE.encode(), "A=1\n\nHF_TOKEN=\u201chf_one\u201d".encode(), "keys.env:3: this is not a NAME=value line"),
        (SERVICE.replace("size = ", "size\xa0= ").encode(), KEYS.encode(), "non-breaking"),
    ],
    ids=["stack in cp1252", "keys in cp1252", "curly quotes", "non-breaking space"],
)
def test_what_cannot_be_read_safely_is_named(world, stack, keys, words):
    save(world, stack, keys)
    assert words in world.refused("plan", "--env-file", "keys.env")
