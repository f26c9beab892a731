"""rankwise-train on several real texts and token files."""

import pytest

import rankwise as rw
from harness import ROOT, run
from trainer import TEXT, command, digest, train


@pytest.fixture
def tokens(tmp_path):
    """Each paragraph of a text is a document of bytes."""

    def write(name, text):
        with rw.TokenWriter(tmp_path / name, 256) as writer:
            for paragraph in text.split(b"\n\n"):
                writer.add(list(paragraph))
        return tmp_path / name

    return write


PROSE, CODE = TEXT.read_bytes(), (ROOT / "examples" / "train" / "model.c").read_bytes()


def blend(run_dir, items, kind="none", ranks=1, check=True, **options):
    return run(*command(run_dir, kind, ranks, data=None, **options), "--data-path", *items, check=check)


def test_a_reweighted_resume_has_one_digest_on_any_layout(tmp_path, tokens):
    prose, code = tokens("prose", PROSE), tokens("code", CODE)
    first, second = [0.7, prose, 0.3, code], [0.1, prose, 0.9, code]
    digests = set()
    for name, layouts in {"one": (1, 1), "three": (3, 3), "mixed": (3, 1)}.items():
        before, after = (("none", 1) if ranks == 1 else ("hydra", ranks) for ranks in layouts)
        blend(tmp_path / name, first, *before, train_iters=5, split="90,5,5")
        digests.add(digest(blend(tmp_path / name, second, *after, split="90,5,5", allow_change="data")))
    assert len(digests) == 1
    assert digest(blend(tmp_path / "unchanged", first, split="90,5,5")) not in digests
    refused = blend(tmp_path / "one", first, check=False, split="90,5,5", train_iters=13)
    assert refused.returncode == 1
    assert "--allow-change" in refused.stderr


def test_a_list_in_a_file_blends_texts_wherever_they_lie(tmp_path):
    (tmp_path / "LICENSE").write_bytes(PROSE)
    (tmp_path / "model.c").write_bytes(CODE)
    (tmp_path / "list").write_text(f"3 {tmp_path}/model.c\n7 {tmp_path}/LICENSE\n")
    listed = train(tmp_path / "listed", data=None, data_args_path=tmp_path / "list")
    assert digest(listed) == digest(blend(tmp_path / "flags", [7, TEXT, 3, ROOT / "examples/train/model.c"]))


def test_one_path_trains_as_data_does(tmp_path):
    assert digest(blend(tmp_path / "path", [TEXT])) == digest(train(tmp_path / "data"))


def test_held_out_documents_are_not_trained_on(tmp_path, tokens):
    paragraphs = PROSE.split(b"\n\n")[:20]
    whole, kept = tokens("whole", b"\n\n".join(paragraphs)), tokens("kept", b"\n\n".join(paragraphs[:15]))
    assert digest(train(tmp_path / "split", data=whole, split="3,1")) == digest(
        train(tmp_path / "run", data=kept)
    )


def test_an_empty_source_or_part_is_named(tmp_path, tokens):
    prose, short = tokens("prose", PROSE), tokens("short", b"word")
    for items, split, words in [
        ([1, prose, 1, short], None, "short holds 4 tokens"),
        ([prose], "9999,1", "leaves no validation sample"),
        ([prose], "0,1", "has no training part"),
        ([prose, TEXT], "9,1", "LICENSE is a text"),
    ]:
        result = blend(tmp_path / "run", items, check=False, split=split)
        assert (result.returncode, words in result.stderr) == (1, True), result.stderr
