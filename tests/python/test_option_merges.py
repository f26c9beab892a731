"""YAML's merge keys, against PyYAML."""

import random

import pytest
import yaml

from rankwise.errors import FormatError, LimitError
from rankwise.options import Option, Options

NAMES = ["a", "b", "c", "d_e"]


@pytest.fixture
def read(tmp_path):
    def read(text):
        path = tmp_path / "run.yaml"
        path.unlink(missing_ok=True)
        path.write_text(text)
        return Options(*(Option(name, int) for name in NAMES)).read_file(path)

    return read


def given(options):
    return {name: value for name, value in options.to_dict().items() if value is not None}


def random_mapping(rng, anchors, depth=0):
    """It merges every one of `anchors`, and perhaps a mapping that is written in place."""
    pairs = [f"{name}: {rng.choice([rng.randrange(1000)] * 5 + ['null'])}" for name in rng.sample(NAMES, 2)]
    sources = [f"*{anchor}" for anchor in anchors]
    if depth < 2 and rng.random() < 0.4:
        sources.append(random_mapping(rng, anchors[:1], depth + 1))
    rng.shuffle(sources)
    if sources:
        merged = sources[0] if len(sources) == 1 and rng.random() < 0.5 else f"[{', '.join(sources)}]"
        pairs.insert(rng.randrange(3), f"<<: {merged}")
    return f"{{{', '.join(pairs)}}}"


def test_merges_override_in_the_order_of_pyyaml(read):
    rng = random.Random(14)
    for _ in range(200):
        anchors = [f"t{i}" for i in range(rng.randrange(4))]
        templates = {
            anchor: random_mapping(rng, rng.sample(anchors[:i], rng.randint(0, i)))
            for i, anchor in enumerate(anchors)
        }
        used = random_mapping(rng, anchors)
        lines = [f"{anchor}: &{anchor} {mapping}" for anchor, mapping in templates.items()]
        text = "\n".join([*lines, f"{rng.choice(['run', '<<'])}: {used}"])
        # PyYAML 6.0.5 misorders a mapping that it merges twice, so it gets each alias written out.
        for anchor in reversed(anchors):
            used = used.replace(f"*{anchor}", templates[anchor])
        loaded = yaml.safe_load(used)
        assert read(text).to_dict() == {name: loaded.get(name) for name in NAMES}, text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("<<: {d-e: 1, a: 1}\nD_E: 2", {"a": 1, "d_e": 2}),
        ("x: &x {a: 1, b: 1}\n<<: *x\ntraining: {a: 2}", {"a": 2, "b": 1}),
        ("x: &x {a: 1}\none: {<<: *x, b: 2}\ntwo: {<<: *x, c: 3}", {"a": 1, "b": 2, "c": 3}),
        ("<<: {s: {a: 1, b: 1}}\ns: {a: 2}", {"a": 2}),
        ("x: &x {a: 1}\ny: *x", {"a": 1}),
        ("x: &unused {a: 1}", {"a": 1}),
    ],
)
def test_sections_only_group_what_is_merged(read, text, expected):
    assert given(read(text)) == expected


def test_a_merged_value_comes_from_its_own_line(read):
    assert read("x: &x\n  a: 1\n<<: *x\n").origin_of("a").endswith("run.yaml:2")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("<<: {a: 1}\n<<: {b: 1}", ":2: << is repeated"),
        ("<<: 1", "merges a mapping"),
        ("<<: [{a: 1}, 2]", "merges a mapping"),
        ("x: &x {<<: *x}", "inside what it names"),
        ("<<: {a: 1,\n  a: 2}", ":2: a is repeated from line 1"),
        ("one: {<<: {a: 1}}\ntwo: {<<: {a: 2}}", ":2: a is repeated from line 1"),
    ],
)
def test_a_merge_with_no_clear_meaning_is_refused(read, text, message):
    with pytest.raises(FormatError, match=message):
        read(text)


def chain(link, length):
    lines = [f"t{i + 1}: &t{i + 1} {link.replace('*', f'*t{i}')}" for i in range(length)]
    return "\n".join(["t0: &t0 {}", *lines])


def test_aliases_cannot_multiply_or_deepen_a_file(read):
    assert given(read(chain("{<<: *, a: 1}", 300))) == {"a": 1}
    for link in ("{<<: [*, *, *, *]}", "{x: *, y: *}"):
        with pytest.raises(LimitError, match="with aliases expanded"):
            read(chain(link, 60))
    with pytest.raises(LimitError, match="8 levels"):
        read(chain("{x: *}", 9))
