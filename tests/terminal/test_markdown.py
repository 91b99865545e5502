import pytest
from markdown_it import MarkdownIt

from tests.support.stacks import ENDPOINT, VOLUME

HOSTILE = r"```\n</details><script> @octocat [link](https://example.invalid) | x ~~~ ````"


def test_summary_and_cost_come_first_and_details_are_folded(world):
    world.write(ENDPOINT)
    text = world.ok("plan", "--markdown").out
    assert text.index("1 to create") < text.index("| Cost |") < text.index("<details>") < text.index("endpoint.api")


def test_values_cannot_break_out_or_mention_anyone(world):
    world.write(ENDPOINT + f'name = "{HOSTILE}"\nenv."@team" = "{HOSTILE}"\nenv.W = "${{HOME}}"')
    text = world.ok("plan", "--markdown").out
    tokens = MarkdownIt().parse(text)
    assert "octocat" in "".join(token.content for token in tokens if token.type == "fence")
    assert not any("octocat" in token.content or "team" in token.content for token in tokens if token.type != "fence")
    assert "@octocat" not in text
    assert text.count("</details>") == text.count("<details>") == 2


@pytest.mark.slow
def test_any_plan_fits_in_a_comment_and_keeps_its_deletes(world):
    world.deploy(VOLUME)
    value = "😀" * 500
    world.write("".join(f'[template.t{n}]\nimage = "a"\nenv.A = "{n}{value}"\n' for n in range(300)))
    text = world.ok("plan", "--markdown", "--allow-delete", "*").out
    assert len(text.encode()) < 65_000
    assert all(said in text for said in ("300 to create", "delete volume.data", "more do not fit", "Data is lost"))
    assert text.endswith("</details>\n")
