"""The package has no import circle, even through imports for type checkers or inside functions."""

import ast
import graphlib

import pytest

from harness import ROOT


def imports_of(package):
    """What each module imports. `from a import b` needs only the module a.b, if there is one."""
    files = {
        ".".join(path.relative_to(package.parent).with_suffix("").parts).removesuffix(".__init__"): path
        for path in package.rglob("*.py")
    }

    def targets(node):
        if isinstance(node, ast.Import):
            return [alias.name for alias in node.names]
        if isinstance(node, ast.ImportFrom):
            assert not node.level, "write the import's full name"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
            return [name if name in files else node.module for name in names]
        return []

    return {
        name: {target for node in ast.walk(ast.parse(path.read_text())) for target in targets(node)}
        & files.keys()
        for name, path in files.items()
    }


def test_the_package_has_no_import_circle():
    graph = imports_of(ROOT / "python" / "rankwise")
    assert "rankwise.run" in graph["rankwise.torch.run"]
    graphlib.TopologicalSorter(graph).prepare()


@pytest.mark.parametrize(
    "back",
    ["if TYPE_CHECKING:\n    from kit import Thing", "def later():\n    import kit", "from kit import outer"],
)
def test_a_circle_is_found_wherever_its_import_stands(tmp_path, back):
    package = tmp_path / "kit"
    package.mkdir()
    (package / "__init__.py").write_text("from kit.outer import Thing")
    (package / "outer.py").write_text("from kit import inner")
    (package / "inner.py").write_text(back)
    with pytest.raises(graphlib.CycleError):
        graphlib.TopologicalSorter(imports_of(package)).prepare()
