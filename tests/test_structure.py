"""What docs/architecture.md says of the source is true."""

import re
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def test_every_path_that_the_page_names_exists():
    page = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    paths = re.findall(r"`((?:_\w+|tests)(?:/[\w./]*|\.py))`", page)
    assert len(paths) > 40
    assert [path for path in paths if not ((ROOT / "runpod_iac" / path).exists() or (ROOT / path).exists())] == []


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside functions and for type checking count too."""
    grimp = pytest.importorskip("grimp", reason="it comes with the `lint` extra")
    graph = grimp.build_graph("runpod_iac", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) == len(imports)
