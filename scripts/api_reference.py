"""Writes docs/api-c.md from the public headers, and docs/api-python.md from the package's source."""

import ast
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
NOTICE = "`scripts/update-docs` writes this page from {source}; edit those.\n"

Definition = ast.FunctionDef | ast.ClassDef


def prose(comment: str) -> str:
    """A C comment as Markdown. Its indented examples stay indented."""
    text = re.sub(r"^/\*\*? ?(@file\n)?|\s*\*/$", "", comment)
    lines = re.sub(r"^ \*( {1,2}|$)", "", text, flags=re.M).splitlines()
    linked = (
        line if line.startswith("    ") else re.sub(r"docs/([\w-]+\.md)", r"[\1](\1)", line) for line in lines
    )
    return "\n".join(linked)


def c_header(path: Path) -> Iterator[str]:
    text = re.sub(r"#ifdef __cplusplus\n(extern \"C\" \{|\})\n#endif\n", "", path.read_text())
    text = re.sub(r"^(#include .*|#(ifndef|define) RANKWISE_\w+_H)\n|#endif\n\Z", "", text, flags=re.M)
    text = re.sub(r"^/\* clang-format (on|off) \*/\n", "", text, flags=re.M)
    yield f"## {path.name}"
    # Comments in the first column are prose, and all between them is code.
    for part in re.split(r"^(/\*.*?\*/)\n", text, flags=re.M | re.S):
        if part.startswith("/*"):
            yield prose(part)
        elif code := part.strip():
            code = re.sub(
                r"^RW_API (RW_NODISCARD )?((?s:.*?));",
                lambda m: " ".join(m[2].split()) + ";",
                code,
                flags=re.M,
            )
            code = re.sub(r"\s*\\\n\s*", " ", code)
            yield f"```c\n{code}\n```"


def signature(node: ast.FunctionDef) -> str:
    decorators = {ast.unparse(decorator) for decorator in node.decorator_list}
    returns = ast.unparse(node.returns) if node.returns else "None"
    if decorators & {"property", "functools.cached_property"}:
        return f"{node.name}: {returns}"
    arguments = re.sub(r"^(self|cls)(, /)?(, )?", "", ast.unparse(node.args))
    return f"{node.name}({arguments})" + ("" if returns == "None" else f" -> {returns}")


def entry(code: str, doc: str | None) -> str:
    return f"- `{code}`" + (f"\n\n{textwrap.indent(doc, '  ')}" if doc else "")


def attributes(body: list[ast.stmt], owner: str) -> Iterator[str]:
    """Fields of a class, or of `owner` where a string follows the assignment."""
    for node, after in zip(body, [*body[1:], None], strict=True):
        doc = ast.get_docstring(ast.Module([after], [])) if after else None
        if isinstance(node, ast.AnnAssign) or (isinstance(node, ast.Assign) and doc):
            name = ast.unparse(node.target if isinstance(node, ast.AnnAssign) else node.targets[0])
            if re.fullmatch(rf"{owner}[a-zA-Z]\w*", name):
                kind = f": {ast.unparse(node.annotation)}" if isinstance(node, ast.AnnAssign) else ""
                yield entry(name.removeprefix("self.") + kind, doc)


def python_class(node: ast.ClassDef) -> Iterator[str]:
    bases = ", ".join(name for name in map(ast.unparse, node.bases) if not name.startswith("_"))
    yield f"### {node.name}" + (f"({bases})" if bases else "")
    yield ast.get_docstring(node) or ""
    yield from attributes(node.body, "")
    for method in (child for child in node.body if isinstance(child, ast.FunctionDef)):
        yield from attributes(method.body, r"self\.")
        repeats = any(re.search(r"overload|\.setter", ast.unparse(name)) for name in method.decorator_list)
        if not repeats and (method.name == "__init__" or not method.name.startswith("_")):
            yield entry(signature(method).replace("__init__", node.name), ast.get_docstring(method))


def public_names(tree: ast.Module) -> list[str] | None:
    lists = (
        node.value
        for node in tree.body
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__"
    )
    return next(map(ast.literal_eval, lists), None)


def from_private_modules(tree: ast.Module) -> Iterator[ast.stmt]:
    """What a module imports from those that have no section of their own."""
    for node in (node for node in tree.body if isinstance(node, ast.ImportFrom) and node.module):
        path = ROOT / "python" / f"{str(node.module).replace('.', '/')}.py"
        if path.exists() and public_names(other := ast.parse(path.read_text())) is None:
            names = [alias.name for alias in node.names]
            yield from (each for each in other.body if isinstance(each, Definition) and each.name in names)


def python_module(path: Path) -> Iterator[str]:
    tree = ast.parse(path.read_text())
    if (public := public_names(tree)) is None:
        return
    yield "## " + ".".join(path.relative_to(ROOT / "python").with_suffix("").parts).removesuffix(".__init__")
    yield ast.get_docstring(tree) or ""
    defined = {
        node.name: node
        for node in (*from_private_modules(tree), *tree.body)
        if isinstance(node, Definition) and node.name in public
    }
    if others := [name for name in public if name not in defined]:
        yield "Offers " + ", ".join(f"`{name}`" for name in others) + "."
    for node in defined.values():
        if isinstance(node, ast.FunctionDef):
            yield entry(signature(node), ast.get_docstring(node))
    for node in defined.values():
        if isinstance(node, ast.ClassDef):
            yield from python_class(node)


def page(title: str, source: str, sections: list[list[str]]) -> str:
    names = [section[0].removeprefix("## ") for section in sections if section]
    contents = ", ".join(f"[{name}](#{name.replace('.', '')})" for name in names)
    parts = [f"# {title}", NOTICE.format(source=source) + "\n" + contents]
    return "\n\n".join(filter(None, [*parts, *(part for section in sections for part in section)])) + "\n"


def pages() -> dict[Path, str]:
    headers = [list(c_header(path)) for path in sorted((ROOT / "include" / "rankwise").glob("*.h"))]
    sources = sorted((ROOT / "python" / "rankwise").rglob("*.py"), key=lambda path: (len(path.parts), path))
    modules = [list(python_module(path)) for path in sources]
    return {
        ROOT / "docs" / "api-c.md": page("C reference", "the public headers", headers),
        ROOT / "docs" / "api-python.md": page("Python reference", "the package's docstrings", modules),
    }


if __name__ == "__main__":
    for target, content in pages().items():
        target.write_text(content)
