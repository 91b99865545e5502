"""An old checkout undoes nothing. Every test runs against real git, with the state on the remote."""

import pytest

from tests.apply.stacks import endpoint, failing
from tests.code.shipping.helpers import ENDPOINT as WITH_CODE
from tests.code.shipping.helpers import without_uv, write_code
from tests.support.git import git, on_disk  # noqa: F401

HEAD = '[stack]\nname = "app"\nstate = "git"\n\n'
ONE, TWO = endpoint(), endpoint() + endpoint("customer")
REFUSED = "this checkout lacks what"


class Clone:
    def __init__(self, world, folder):
        self.world, self.folder = world, folder

    def git(self, *arguments):
        return git(self.folder, *arguments).decode().strip()

    def write(self, text):
        (self.folder / "stack.toml").write_text(HEAD + text)

    def commit(self, text=None, *options):
        if text is not None:
            self.write(text)
        self.git("add", "--all")
        self.git("commit", "--allow-empty", "-m", "Edit", *options)
        return self

    def push(self):
        self.git("push", "origin", "HEAD:main")
        return self

    def apply(self, *options):
        return self.world.ok("apply", "--yes", "-f", self.folder, *options)

    def refused(self, command="plan"):
        text = self.world.refused(command, "-f", self.folder)
        assert REFUSED in text, text
        return text


@pytest.fixture
def clone(world, on_disk):  # noqa: F811
    world.settings.worker_quota = None

    def make(name, *options):
        git(world.folder, "clone", "--template=", *options, f"file://{on_disk.path}", name)
        return Clone(world, world.folder / name)

    return make


@pytest.fixture
def ada(clone):
    made = clone("ada").commit(ONE).push()
    made.apply()
    return made


@pytest.fixture
def bob(ada, clone):
    return clone("bob")


@pytest.mark.slow
@pytest.mark.parametrize("has_fetched", [False, True])
@pytest.mark.parametrize("own_commit", [False, True])
def test_a_clone_that_lacks_a_customer_does_not_delete_it(world, ada, bob, has_fetched, own_commit):
    ada.commit(TWO).push().apply()
    if has_fetched:
        bob.git("fetch")
    if own_commit:
        (bob.folder / "README").write_text("Hello")
        bob.commit()
    said = bob.refused()
    assert "endpoint.customer (delete)" in said and ada.git("rev-parse", "HEAD")[:8] in said
    bob.refused("apply")
    bob.git("pull", "--rebase")
    assert world.changes("-f", bob.folder) == {}


@pytest.mark.slow
def test_allow_older_lifts_it_and_a_destroy_is_not_held_up(world, ada, bob):
    ada.commit(TWO).push().apply()
    bob.apply("--allow-older")
    assert len(world.all("endpoint")) == 1
    ada.apply()
    world.ok("destroy", "--yes", "-f", bob.folder)
    assert world.all("endpoint") == []


@pytest.mark.slow
def test_a_field_and_a_removal_are_not_undone_either(ada, clone):
    ada.commit(TWO).push().apply()
    bob = clone("bob").commit()
    for tag in "23":
        ada.commit(endpoint(image=f"acme/api:{tag}")).apply()
    said = bob.refused()
    assert "endpoint.api (image)" in said and "endpoint.customer (create)" in said


def test_a_commit_that_was_never_deployed_is_older_too(ada, clone):
    ada.commit(endpoint(image="acme/api:2")).push()
    bob = clone("bob")
    ada.commit(endpoint(image="acme/api:3")).apply()
    bob.refused()


@pytest.mark.slow
def test_a_targeted_apply_goes_through_and_does_not_hide_what_is_lacking(ada, bob):
    ada.commit(TWO).apply()
    bob.commit(endpoint(workers__max=2)).apply("--target", "endpoint.api")
    assert "endpoint.customer (delete)" in bob.refused()


@pytest.mark.slow
def test_edits_that_were_applied_before_they_were_committed_count(world, ada, bob):
    ada.write(TWO)
    ada.apply()
    assert "with uncommitted edits" in bob.refused()
    ada.git("checkout", "stack.toml")
    ada.apply()
    assert len(world.all("endpoint")) == 1


@pytest.mark.slow
def test_after_a_squash_the_same_content_and_later_edits_go_through(world, ada, bob):
    ada.commit(TWO).apply()
    bob.commit(TWO, "-m", "Squashed")
    assert world.changes("-f", bob.folder) == {}
    bob.commit(ONE).apply()
    assert len(world.all("endpoint")) == 1


@pytest.mark.slow
def test_an_amended_or_rebased_commit_may_go_on_from_what_was_deployed(world, ada):
    ada.commit(endpoint(image="acme/api:2")).apply()
    ada.commit(endpoint(image="acme/api:3") + endpoint("web"), "--amend").apply()
    assert world.all("endpoint")[0]["image"] == "acme/api:3"


@pytest.mark.slow
@pytest.mark.parametrize("commits_between", [0, 2])
def test_a_shallow_clone_of_a_newer_commit_may_revert(world, ada, clone, commits_between):
    ada.commit(TWO).apply()
    for _ in range(commits_between):
        ada.commit()
    ada.commit(ONE).push()
    clone("ci", "--depth=1").apply()
    assert len(world.all("endpoint")) == 1


@pytest.mark.slow
def test_a_shallow_clone_of_an_older_commit_is_refused_after_shallow_deploys(ada, clone):
    ada.commit().push()
    rerun = clone("rerun", "--depth=1")
    ada.commit(TWO).push()
    clone("ci", "--depth=1").apply()
    rerun.refused()


@pytest.mark.slow
def test_an_old_job_that_is_run_again_does_not_bring_its_tag_back(ada, clone):
    ada.commit('[vars]\ntag = "0"\n' + endpoint(image="acme/api:${var.tag}")).push().apply("--var", "tag=first")
    rerun = clone("rerun", "--depth=1")
    ada.commit().apply("--var", "tag=second")
    assert REFUSED in ada.world.refused("plan", "-f", rerun.folder, "--var", "tag=first")
    rerun.apply("--var", "tag=hotfix")


@pytest.mark.slow
def test_old_code_is_not_deployed_although_the_stack_file_is_the_same(world, clone):
    without_uv(world)
    ada = clone("ada")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(world, "folder", ada.folder)
        write_code(world)
    ada.write(WITH_CODE)
    ada.apply()
    ada.commit().push()
    bob = clone("bob")
    (bob.folder / next(ada.folder.rglob("*.py")).relative_to(ada.folder)).with_name("more.py").write_text("")
    bob.commit()
    (main,) = ada.folder.rglob("*.py")
    main.write_text(main.read_text() + "# A fix.\n")
    ada.commit().apply()
    assert "(code)" in bob.refused()
    (bob.folder / main.relative_to(ada.folder)).write_text(main.read_text())
    bob.commit().apply()


@pytest.mark.slow
@pytest.mark.parametrize("is_committed", [False, True])
def test_an_edit_of_ones_own_does_not_hide_what_a_colleague_applied_and_then_committed(world, ada, bob, is_committed):
    ada.write(TWO)
    ada.apply()
    ada.commit().push()
    bob.write(endpoint(image="acme/api:2"))
    if is_committed:
        bob.commit()
    assert "endpoint.customer (delete)" in bob.refused()
    bob.git("fetch")
    bob.git("reset", "--hard", "origin/main")
    bob.commit(ONE).apply()
    assert len(world.all("endpoint")) == 1


@pytest.mark.slow
def test_a_squash_onto_other_edits_may_be_reverted(world, ada, bob):
    ada.commit(TWO).apply()
    bob.commit("# A comment.\n" + TWO)
    bob.commit("# A comment.\n" + ONE).apply()
    assert len(world.all("endpoint")) == 1


def test_a_shallow_clone_of_a_stale_branch_is_refused_although_its_commit_is_the_later(ada, bob, clone):
    ada.commit(TWO).push().apply()
    bob.commit().commit(None, "--date=2040-01-01T00:00:00Z").git("push", "origin", "HEAD:hotfix")
    ci = clone("ci", "--depth=1", "--branch=hotfix")
    ci.refused()
    assert ci.git("rev-list", "--count", "HEAD") == "1"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "undone"),
    [
        (endpoint(protect=True), "endpoint.api (protect)"),
        (ONE + '[output]\nurl = "${endpoint.api.url}"\n', "output.url"),
        (ONE + '[volume.data]\nsize = 10\ndata_center = "EU-RO-1"\n', "volume.data (delete)"),
    ],
    ids=["protection", "output", "volume"],
)
def test_what_sends_nothing_or_is_refused_anyway_is_named_as_an_undo(ada, bob, text, undone):
    ada.commit(text + endpoint("web")).apply()
    said = bob.refused()
    assert undone in said and "--allow-delete" not in said


@pytest.mark.slow
def test_an_old_checkout_does_not_move_back_to_the_volume_that_it_knew(world, console, clone):
    first, second = (console.make("volume", name) for name in ("first", "second"))
    text = '[volume.data]\nexisting = "{}"\n' + endpoint(volumes=["data"])
    ada = clone("ada").commit(text.format(first)).push()
    ada.apply()
    bob = clone("bob")
    ada.commit(text.format(second)).apply()
    assert "endpoint.api (volumes)" in bob.refused()


@pytest.mark.slow
def test_what_an_apply_without_rollback_created_is_not_deleted(world, ada, bob):
    ada.commit(TWO + failing("endpoint.customer")).push()
    assert world.run("apply", "--yes", "--no-rollback", "-f", ada.folder).code == 4
    assert "an apply that did not finish" in bob.refused()


@pytest.mark.slow
def test_a_revert_goes_through_although_each_job_edits_a_file_of_its_own_clone(world, ada, clone):
    for name, text in (("first", TWO), ("second", ONE)):
        (ada.folder / "VERSION").write_text("")
        ada.commit(text).push()
        job = clone(name, "--depth=1")
        (job.folder / "VERSION").write_text(name)
        job.apply()
    assert len(world.all("endpoint")) == 1


@pytest.mark.slow
def test_a_pull_request_may_take_its_own_edit_back(world, ada, clone):
    ada.git("checkout", "-b", "feature")
    for name, text in (("first", TWO), ("second", ONE)):
        ada.commit(text)
        # This is the merge commit that GitHub makes anew for each push.
        ada.git("checkout", "-B", "merged", "main")
        ada.git("merge", "--no-ff", "-m", name, "feature")
        ada.git("push", "--force", "origin", "merged")
        ada.git("checkout", "feature")
        clone(name, "--depth=1", "--branch=merged").apply()
    assert len(world.all("endpoint")) == 1
