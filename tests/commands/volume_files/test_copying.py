"""What `ls` and `cp` do with files, folders and names."""

import os
import re
import shlex
import threading

import httpx
import pytest

from runpod_iac._commands.volume_files import arguments, view
from runpod_iac._deploy import session
from tests.commands.volume_files.helpers import LARGE, Volume, read, stack, under, write
from tests.docs.test_examples import ROOT, follow
from tests.support import process
from tests.support.s3 import ACCESS_KEY, SECRET_KEY
from tests.support.volumes import use_gateway

ODD_NAMES = [
    "a b+c&d,e$f",
    "100%25 #1?",
    "é 模型",
    "line\nbreak\r\t",
    "\x1b[2J",
    "back\\slash",
    "<Error>",
    " ",
    "n" * 255,
]
TREE = {"a.txt": b"a", "empty": b"", "sub/deep/b": b"bb", "sub/none": None, "large": LARGE}
SMALL = {"a": b"1", "sub/b": b"2"}


def test_a_folder_goes_up_and_comes_back_whole_and_a_second_run_moves_nothing(world, either_volume):
    volume, tree = either_volume, TREE | {f"{name}/{name}": name.encode() for name in ODD_NAMES}
    volume.faults.page_size, count = 3, len(tree) - 1
    write(world.folder / "src", tree)
    assert volume.cp("src", "volume.data:dst") == (count, 0) and volume.files == under("dst", tree)
    assert volume.cp("src", "volume.data:dst") == (0, count) and set(volume.sent) <= {"list", "stat"}
    assert volume.cp("volume.data:dst", "back") == (count, 0) and read(world.folder / "back") == tree
    assert volume.cp("volume.data:dst", "back") == (0, count) and "get" not in volume.sent


@pytest.mark.parametrize("data", [b"12345", LARGE], ids=["small", "large"])
def test_a_file_with_the_same_size_and_time_is_copied_if_its_content_differs(world, volume, data):
    write(world.folder, {"f": data})
    volume.cp("f", "volume.data:")
    for place, direction in ((world.folder, ("f", "volume.data:f")), (volume.folder, ("volume.data:f", "f"))):
        before, data = (place / "f").stat(), data[:-1] + bytes([data[-1] ^ 1])
        (place / "f").write_bytes(data)
        os.utime(place / "f", ns=(before.st_atime_ns, before.st_mtime_ns))
        assert volume.cp(*direction) == (1, 0)
        assert volume.files["f"] == (world.folder / "f").read_bytes() == data


@pytest.mark.parametrize("is_upload", [True, False], ids=["up", "down"])
def test_where_a_copy_goes_and_that_a_second_run_puts_it_there_again(world, volume, is_upload):
    cases = [
        ("src/a", "new", {"new": b"1"}),
        ("src/a", "new/", {"new/a": b"1"}),
        ("src/a", "old", {"old/a": b"1"}),
        ("src/a", "old/other", {"old/other": b"1"}),
        ("src/a", "x/y/z", {"x/y/z": b"1"}),
        ("src", "new", under("new", SMALL)),
        ("src/", "new/", under("new", SMALL)),
        ("src", "new/", under("new/src", SMALL)),
        ("src", "old", under("old", SMALL)),
        ("src", "old/", under("old/src", SMALL)),
        ("src/", "old/", under("old", SMALL)),
        ("src/", ".", under("src", SMALL)),
        ("src/.", "old", under("old", SMALL)),
        ("src", ".", under("src", SMALL)),
        ("src", "src/", under("src", SMALL)),
    ]
    here, there = (world.folder, volume.folder) if is_upload else (volume.folder, world.folder)
    write(here, under("src", SMALL))
    for number, (source, destination, expected) in enumerate(cases):
        write(there / str(number), {"old/other": b"0"})
        destination = f"{number}/{destination}"
        typed = (source, f"volume.data:/{destination}") if is_upload else (f"data:{source}", destination)
        assert [volume.cp(*typed), volume.cp(*typed)] == [(len(expected), 0), (0, len(expected))], typed
        assert read(there / str(number)) == {"old/other": b"0"} | expected, typed


def test_the_top_of_a_volume_and_an_empty_folder(world, volume):
    assert "is empty" in world.ok("ls", "volume.data").err
    write(world.folder, {"none": None, "src/a": b"1"})
    volume.cp("none", "volume.data:")
    volume.cp("-r", "src", "volume.data:")
    volume.cp("volume.data:", "all")
    volume.cp("volume.data:none", "nothing")
    assert volume.files == read(world.folder / "all") == {"none": None, "src/a": b"1"}
    assert (world.folder / "nothing").is_dir()


def test_links_are_followed_and_what_cannot_be_copied_is_named_while_the_rest_goes_on(world, volume):
    write(world.folder, {"src/a": b"1", "blobs/b": b"2", os.fsdecode(b"src/\xff"): b"3"})
    for name, target in {"file": "../blobs/b", "folder": "../blobs", "loop": ".", "broken": "nowhere"}.items():
        (world.folder / "src" / name).symlink_to(target)
    os.mkfifo(world.folder / "src/pipe")
    result = volume.run("cp", "src/.", "volume.data:", "--json")
    assert (result.code, volume.files) == (1, {"a": b"1", "file": b"2", "folder/b": b"2"})
    assert [each["path"][4:] for each in result.json()["failures"]] == ["broken", "loop", "pipe", "\udcff"]


def test_a_file_never_replaces_a_folder_nor_a_folder_a_file(world, volume):
    here, there = {"x": b"1", "y/a": b"2"}, {"x/a": b"3", "y": b"4"}
    write(world.folder / "d", here)
    write(volume.folder / "d", there)
    for direction in (("d", "volume.data:d"), ("volume.data:d", "d"), ("d", "volume.data:d/y"), ("data:d", "d/x")):
        assert volume.run("cp", *direction).code == 1
        assert (read(world.folder / "d"), read(volume.folder / "d")) == (here, there)


def test_a_download_keeps_the_mode_of_the_file_that_it_replaces_and_follows_a_link_that_was_typed(world, volume):
    write(volume.folder, {"f": b"new"})
    write(world.folder, {"real": b"old"})
    (world.folder / "real").chmod(0o700)
    (world.folder / "link").symlink_to("real")
    volume.cp("volume.data:f", "link")
    assert ((world.folder / "real").read_bytes(), (world.folder / "real").stat().st_mode & 0o777) == (b"new", 0o700)


def test_no_name_in_a_listing_writes_outside_the_destination(world, volume):
    outside = world.folder / "outside"
    write(world.folder, {"outside/kept": b"kept", "in/d": None})
    (world.folder / "in/d/folder").symlink_to(outside)
    (world.folder / "in/d/file").symlink_to(outside / "kept")
    keys = ["../../outside/x", "a/../../../outside/x", f"{outside}/x", "..", "a&#x0;b", "folder/x", "file", "ok"]
    rows = "".join(f"<Contents><Key>d/{key}</Key><Size>1</Size></Contents>" for key in keys)
    volume.on("list", lambda *_: httpx.Response(200, text=f"<ListBucketResult>{rows}</ListBucketResult>"), None)
    volume.on("get", lambda *_: httpx.Response(200, text="x"), None)
    result = volume.run("cp", "volume.data:d", "in/d")
    assert result.code == 1 and "outside the destination" in result.err
    assert read(outside) == {"kept": b"kept"} and os.listdir(world.folder / "in") == ["d"]
    assert (world.folder / "in/d/ok").read_text() == (world.folder / "in/d/file").read_text() == "x"


def test_two_names_that_this_disk_takes_for_one_do_not_replace_each_other(world, volume):
    write(volume.folder, {"d/A": b"1", "d/a": b"2"})
    assert volume.cp("volume.data:d", "d") == (2, 0)
    (world.folder / "d/a").unlink()
    os.link(world.folder / "d/A", world.folder / "d/a")
    assert "does not tell its name from A" in volume.run("cp", "volume.data:d", "d").err
    assert (world.folder / "d/A").read_bytes() == b"1"


def test_windows_paths_and_names(world, volume):
    world.patch.setattr(arguments, "IS_WINDOWS", True)
    remote, local, is_upload = arguments.sides("C:\\data\\", "volume.data:a\\b")
    assert (remote.key, local.typed.last, local.typed.ends_in_slash, is_upload) == ("a/b", "data", True, True)
    assert not arguments.sides("data:a", "D:b")[2]
    write(volume.folder, dict.fromkeys(["..\\x", "C:x", "nul.txt", "dot.", "null"], b"1"))
    result = volume.run("cp", "volume.data:", "out", "--json")
    assert (len(result.json()["failures"]), os.listdir("out")) == (4, ["null"])


def test_ls_shows_a_level_a_tree_or_a_file(world, either_volume):
    volume = either_volume
    write(volume.folder, TREE | {".s3compat_uploads/1/part": b"x", "sub.txt": b"1"})
    assert volume.ls("volume.data") == ["a.txt", "empty", "large", "sub", "sub.txt"]
    assert volume.ls("data:/sub/", "-R") == ["sub/deep", "sub/deep/b", "sub/none"]
    assert volume.ls("data:sub/none") == [] and volume.ls("data:empty") == ["empty"]
    (file,) = world.ok("ls", "volume.data:sub/deep/b", "--json").json()
    assert re.fullmatch(r"\d{4}-.*Z", file.pop("modified")) and file == {
        "path": "sub/deep/b",
        "type": "file",
        "size": 2,
    }
    assert re.search(r"900 KB .* UTC  large\n-  .* sub/\n", world.ok("ls", "volume.data").out)


def test_a_name_cannot_act_on_the_terminal(world, volume):
    name = "\x1b]0;title\x07\nError: forged"
    write(volume.folder, {name: b"1"})
    write(world.folder, {f"out/{name}": None})
    for result in (volume.run("ls", "volume.data"), volume.run("cp", "volume.data:", "out")):
        assert "\\x1b]0;title\\x07\\nError" in result.text and not re.search("[\x1b\x07]|\n *Error: f", result.text)


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("cp a b", "Write one as volume.KEY:PATH"),
        ("cp stack.toml volume.data", "`volume.data:`"),
        ("cp volume.data:a volume.data:b", "Both paths"),
        ("cp nothing volume.data:", "Couldn't read nothing: No such file"),
        ("cp stack.toml/ volume.data:", "is not a folder"),
        ("cp stack.toml volume.data:../x", "has `..`"),
        ("cp volume.data:workspace/f .", "leave out where it is mounted"),
        ("cp volume.data:f stack.toml/x", "Couldn't copy volume.data:f"),
        ("cp volume.data:f /dev/null", "/dev/null is not a regular file"),
        ("ls volume.data:f/", "is not a folder"),
        ("ls volume.data:nothing", "There is no volume.data:nothing"),
        ("ls volume.dta", "Did you mean `volume.data`"),
    ],
)
def test_a_mistake_gets_a_clear_error(world, volume, command, expected):
    write(volume.folder, {"f": b"1"})
    assert expected in world.refused(*command.split()) and volume.files == {"f": b"1"}


def test_more_than_the_volume_can_hold_is_refused_before_anything_is_sent(world, volume):
    with open("huge", "wb") as file:
        file.truncate(11 * 10**9)
    assert "has room for 10 GB" in world.refused("cp", "huge", "volume.data:") and volume.files == {}


def test_with_no_key_it_says_where_to_make_one(world):
    world.deploy(stack())
    text = world.refused("ls", "volume.data")
    assert "Settings in Runpod's console" in text
    world.env(**dict(zip(re.findall(r"set (\w+) and (\w+)", text)[0], (ACCESS_KEY, SECRET_KEY), strict=True)))
    world.env(RPCTL_VOLUME_S3_URL="http://127.0.0.1:9/s3")
    world.ok("ls", "volume.data")


def test_a_data_centre_with_no_gateway_and_a_global_volume(world):
    world.deploy(stack("EU-FR-1") + "[global_volume.all]\n")
    assert "EU-FR-1, which has no S3 gateway" in world.refused("ls", "volume.data")
    use_gateway(world)
    assert "EU-FR-1, which has no S3 gateway" in world.refused("cp", "stack.toml", "volume.data:")
    assert "is a global volume" in world.refused("cp", "stack.toml", "global_volume.all:")


def test_a_gateway_in_a_data_centre_that_rpctl_does_not_know_is_used(world):
    world.sandbox.catalog.data_centers.append(world.sandbox.catalog.data_centers[0] | {"id": "EU-NEW-1"})
    assert Volume(world, "EU-NEW-1").cp("stack.toml", "volume.data:") == (1, 0)


def test_stages_modules_and_existing_volumes(world):
    use_gateway(world)
    theirs = world.console("POST", "/v2/network-volumes", {"name": "theirs", "size": 10, "dataCenter": "EU-RO-1"})
    world.write(stack(), "m.toml")
    world.deploy('[module.m]\nsource = "m.toml"\n[volume.old]\nexisting = "theirs"\n[stage.prod]', "--stage", "prod")
    for address, live in {"module.m.volume.data": world.live("module.m.volume.data", "prod"), "old": theirs}.items():
        world.ok("cp", "m.toml", f"{address}:", "--stage", "prod")
        assert list(read(world.sandbox.volume_folder(live["id"]))) == ["m.toml"]
    assert "not deployed in the stage default" in world.refused("ls", "module.m.volume.data")


def test_with_sandbox_a_volume_is_its_folder_and_needs_no_key(world):
    world.write(stack())
    world.ok("apply", "--yes", "--sandbox")
    write(world.folder / "src", SMALL)
    world.ok("cp", "src", "volume.data:", "--sandbox")
    (folder,) = (world.folder / ".rpctl/sandbox/volumes").iterdir()
    write(folder, {"src/result": b"3"})
    world.ok("cp", "volume.data:src", "out", "--sandbox")
    assert read(world.folder / "out") == SMALL | {"result": b"3"} and world.requests == []


@pytest.mark.slow
def test_the_variables_that_sandbox_serve_prints_are_enough(world):
    world.patch.setattr(session, "network", lambda: (None, world.clock))
    world.write(stack())
    with process.start(world.folder, {}, "sandbox", "serve", "--port", 0) as server:
        try:
            world.env(**dict(shlex.split(server.stdout.readline())[1].split("=") for _ in range(6)))
            world.ok("apply", "--yes")
            world.ok("cp", "stack.toml", "volume.data:a b")
            world.ok("cp", "volume.data:a b", "back")
        finally:
            server.kill()
    assert (world.folder / "back").read_text() == (world.folder / "stack.toml").read_text()


def test_progress_gives_files_and_bytes_and_leaves_json_alone(world, volume):
    def once_progress_has_shown(request, forward):
        shown.clear()
        assert shown.wait(30)
        return forward()

    shown, so_far = threading.Event(), view._so_far
    world.patch.setattr(view, "_so_far", lambda *given: (so_far(*given), shown.set())[0])
    world.patch.setattr(view, "_TICK_SECONDS", 0.01)
    world.patch.setattr(view, "_LOG_SECONDS", 0)
    write(world.folder, {"f": LARGE})
    volume.on("complete", once_progress_has_shown, 1)
    volume.on("abort", once_progress_has_shown, 1)
    result = volume.run("cp", "f", "volume.data:", "--json")
    assert "0 of 1 file, 900 KB of 900 KB" in result.err
    counts = {"copied": 1, "skipped": 0, "left": 0, "bytes": len(LARGE), "failures": []}
    assert result.json() == {"source": "f", "destination": "volume.data:f"} | counts


def test_the_manuals_example_runs(world):
    use_gateway(world)
    assert follow(world, (ROOT / "docs/volumes.md").read_text().partition("--sandbox")[0]) == 4
    assert list(read(world.folder / "saved")) == ["stack.toml"]
