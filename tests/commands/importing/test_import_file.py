"""Where the tables go, and what becomes of the file that is there."""

import codecs
import tomllib

import pytest

from runpod_iac._errors import StateError
from runpod_iac._state.stores.local import LocalStore
from tests.support.console import actions, imported, text

OWN = '# Ours, café.\n[stack]\nname   = "app"  # aligned'


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("mark", "encoding"),
    [
        (b"", "utf-8"),
        (codecs.BOM_UTF8, "utf-8"),
        (codecs.BOM_UTF16_LE, "utf-16-le"),
        (codecs.BOM_UTF16_BE, "utf-16-be"),
        (b"", "utf-16-le"),
    ],
)
def test_appending_keeps_every_byte(world, console, mark, encoding, newline):
    path, own = world.folder / "stack.toml", mark + OWN.replace("\n", newline).encode(encoding)
    path.write_bytes(own)
    console.make("volume", "données")
    imported(world)
    assert path.read_bytes().startswith(own)
    added = path.read_bytes()[len(own) :].decode(encoding)
    assert f'[volume.donnees]{newline}name = "données"' in added
    assert added.count("\n") == added.count(newline)


def test_a_file_of_comments_is_started(world, console):
    (world.folder / "stack.toml").write_text("# Soon.\n")
    console.make("volume", "data")
    imported(world)
    assert text(world).startswith("# Soon.\n\n[stack]\n")


def test_keys_of_included_files_and_other_stages_are_avoided(world, console):
    world.write('[stack]\nname = "app"\ninclude = ["more.toml"]\n[stage.prod.global_volume.data-2]\n')
    world.write("[global_volume.data]\nenabled = false\n", "more.toml")
    console.make("global_volume", "data")
    assert "every stage" in imported(world).out
    assert list(world.state()["resources"]) == ["global_volume.data-3"]


@pytest.mark.parametrize(
    ("own", "said"),
    [
        ('volume = { a = { enabled = false } }\n[stack]\nname = "app"\n', "inline table"),
        ('[stack]\nname = "app"\n[pod.a]\nimgae = "x"\n', "stack.toml:4"),
        ("[stack\n", "invalid TOML"),
    ],
)
def test_a_file_that_would_not_load_is_left_alone(world, console, own, said):
    (world.folder / "stack.toml").write_text(own)
    console.make("volume", "data")
    assert said in world.refused("import", "--all")
    assert text(world) == own
    assert not world.state_path().exists()


@pytest.mark.parametrize("own", [None, OWN])
def test_the_file_is_put_back_if_the_state_cannot_be_written(world, console, monkeypatch, own):
    def full(self, data):
        raise StateError("The disk is full.", "Free some space.")

    path = world.folder / "stack.toml"
    if own:
        path.write_text(own, encoding="utf-8")
    console.make("volume", "data")
    monkeypatch.setattr(LocalStore, "write", full)
    assert "disk is full" in world.refused("import", "--all")
    assert (text(world) if path.exists() else None) == own


def test_an_edit_made_meanwhile_is_not_lost(world, console):
    def edit(request, forward):
        world.write(OWN + "\n# Just typed.\n")
        return forward()

    world.write(OWN)
    console.make("volume", "data")
    world.on("GET", "/v2/pods", edit)
    assert "changed during the import" in world.refused("import", "--all")
    assert text(world).endswith("# Just typed.\n")
    assert not world.state_path().exists()


def test_a_stage_gets_tables_of_its_own_and_keeps_the_names(world, console):
    console.make("endpoint", "api", networkVolumes=[console.make("volume", "data")], env={"A": "1"})
    imported(world, "--all", "--stage", "prod")
    assert tomllib.loads(text(world))["stage"]["prod"]["endpoint"]["api"]["name"] == "api"
    assert world.changes() == {}


def test_a_stage_written_with_dotted_keys_can_be_added_to(world, console):
    world.deploy(
        '[volume.a]\nsize = 10\ndata_center = "EU-RO-1"\n[stage.prod]\nvolume.a.size = 20\n', "--stage", "prod"
    )
    console.make("volume", "app-prod-b")
    imported(world, "--all", "--stage", "prod")
    assert "name" not in tomllib.loads(text(world))["stage"]["prod"]["volume"]["b"]
    assert actions(world) == {"volume.a": "create"}


def test_what_another_stage_owns_is_not_taken(world, console):
    world.deploy("[global_volume.a]\n[stage.prod]\n", "--stage", "prod")
    assert "stage prod was left out" in world.ok("import", "--all").out
    assert "belongs to the stage prod" in world.refused("import", "global_volume.b", world.one("global_volume")["id"])


def test_a_stage_that_a_glob_declares_is_only_bound(world, console):
    world.write('[stage."pr-*".global_volume.a]\n')
    id = console.make("global_volume", "app-pr-1-a")
    assert 'take the place of [stage."pr-*"]' in world.refused("import", "global_volume.b", id, "--stage", "pr-1")
    imported(world, "global_volume.a", id, "--stage", "pr-1")


def test_variables_reach_the_trial(world, console):
    world.write('[vars]\nkey = { required = true }\n[global_volume.a]\nname = "${var.key}"\n')
    console.make("global_volume", "mine")
    console.make("volume", "data")
    world.ok("import", "--all", "--var", "key=mine")
    assert world.changes("--var", "key=mine") == {}
