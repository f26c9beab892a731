"""The C ABI as a set of facts, a line each, from the public headers and the built library."""

import re
import tempfile
from pathlib import Path

from harness import BUILD, ROOT, run

# Besides those that begin with struct_size: a caller never allocates these, or states their size.
GROWABLE = re.compile(
    r"rw_(binding|diff|gpus?|job_status|launch|option|plan|progress|report|saved_tensor|scratch_buffer|step"
    r"|state_listing|timer_summary|topology|tree_plan)"
)
UNRECORDED_MACROS = re.compile(r"RW_(VERSION|CHECKPOINT_FORMAT|API|NODISCARD|INIT\b|INIT_|DEFAULT\b)")
BLOCK = re.compile(r"(?:typedef )?(struct|enum) (?:\w+ )?\{([^{}]*)\} ?(\w*);")


def _squeezed(text):
    return " ".join(text.split())


def _preprocess(source):
    """The declarations and the macros that our own headers contribute."""
    code, macros, is_ours = [], [], False
    for line in run("cc", "-std=c11", "-E", "-dD", "-I", source.parent, source).stdout.splitlines():
        if place := re.match(r'# \d+ "(.*)"', line):
            is_ours = Path(place[1]).parent == source.parent / "rankwise"
        elif line.startswith("#define RW_"):
            macros.append(line.removeprefix("#define "))
        elif is_ours and not line.startswith("#"):
            code.append(line.replace("_Bool", "bool"))
    return _squeezed(re.sub(r"__attribute__\(\(\w+(\([^()]*\))?\)\)", "", " ".join(code))), macros


def _without_parameter_names(declaration):
    def strip(parameters):
        return "(" + re.sub(r"(?<=[ *])\w+(?=(\[\w*\])?(,|$))", "", parameters[1].strip()) + ")"

    return re.sub(r" +(?=[,)])", "", re.sub(r"\(([^()]*)\)$", strip, declaration))


def _fields(body):
    """The name and the declaration of each field."""
    for statement in filter(None, map(str.strip, body.split(";"))):
        if pointer := re.search(r"\(\*(\w+)\)", statement):
            yield pointer[1], _without_parameter_names(statement)
            continue
        kind = re.match(r"(const )?(struct )?\w+ ", statement)[0]
        for declarator in map(str.strip, statement.removeprefix(kind).split(",")):
            yield re.search(r"(\w+)(\[.*)?$", declarator)[1], kind + declarator


def _layout_lines(code):
    """Statements that print what only the compiler knows."""
    for kind, body, name in BLOCK.findall(code):
        if kind == "enum":
            for constant in re.findall(r"(?:^|,) ?(\w+)", body):
                yield f'printf("enum {constant} = %d\\n", {constant});'
            continue
        fields = dict(_fields(body))
        growth = "grows from" if "struct_size" in fields or GROWABLE.fullmatch(name) else "has"
        yield f'printf("struct {name} {growth} %zu bytes\\n", sizeof({name}));'
        for field, declaration in fields.items():
            yield f'printf("struct {name} at %zu: {declaration}\\n", offsetof({name}, {field}));'


def _macro_facts(macros, source):
    """Macros are recorded as they expand, and an initialiser field by field, since it may gain some."""
    uses = [re.match(r"\w+(\([^)]*\))?", macro)[0] for macro in macros]
    uses = [use for use in uses if not UNRECORDED_MACROS.match(use)]
    source.write_text(source.read_text() + "".join(f'@ "{use}" {use}\n' for use in uses))
    expanded = run("cc", "-std=c11", "-E", "-P", "-I", source.parent, source).stdout
    for use, value in re.findall(r'^@ "([^"]*)"(.*)', expanded, re.M):
        if use.endswith("_INIT"):
            yield from (f"macro {use} sets {each}" for each in re.findall(r"\.\w+ = [^,}]*[^,} ]", value))
        else:
            yield _squeezed(f"macro {use} {value}")


def header_facts(include):
    with tempfile.TemporaryDirectory() as folder:
        source, program = Path(folder, "layouts.c"), Path(folder, "layouts")
        Path(folder, "rankwise").symlink_to(include / "rankwise")
        headers = sorted(path.name for path in (include / "rankwise").glob("*.h"))
        includes = "".join(f"#include <rankwise/{header}>\n" for header in headers)
        source.write_text(includes)
        code, macros = _preprocess(source)
        statements = "\n".join(_layout_lines(code))
        source.write_text(f"{includes}#include <stdio.h>\nint main(void) {{\n{statements}\n}}\n")
        run("cc", "-I", folder, "-o", program, source)
        facts = {*run(program).stdout.splitlines(), *_macro_facts(macros, source)}
    declarations = filter(None, map(str.strip, BLOCK.sub("", code).split(";")))
    facts |= {f"declares {_without_parameter_names(declaration)}" for declaration in declarations}
    return facts | {f"header {header}" for header in headers}


def facts():
    library = BUILD / "lib" / "librankwise.so"
    symbols = run("nm", "--dynamic", "--defined-only", library).stdout.splitlines()
    soname = re.search(r"soname: \[(.*)\]", run("readelf", "--dynamic", library, env={"LC_ALL": "C"}).stdout)
    exports = {f"exports {line.split()[-1]}" for line in symbols}
    return header_facts(ROOT / "include") | exports | {f"soname {soname[1]}"}


def broken(recorded, present):
    """The recorded facts that no longer hold, and the new fields that old programs would misread."""
    sizes = dict(re.findall(r"^struct (\w+) (?:grows from|has) (\d+) bytes$", "\n".join(recorded), re.M))
    growing = set(re.findall(r"^struct (\w+) grows from", "\n".join(present), re.M))
    lost = {
        fact for fact in recorded - present if not fact.endswith(" bytes") or fact.split()[1] not in growing
    }
    for fact in present - recorded:
        field = re.match(r"struct (\w+) at (\d+):", fact)
        if field and int(field[2]) < int(sizes.get(field[1], 0)):
            lost.add(f"{fact} (new, but within the struct's recorded size)")
    return lost
