"""A stored blend keeps its meaning, and a run of 0.1 keeps its order when it becomes one."""

import hashlib
import shutil
from pathlib import Path

import pytest

import rankwise as rw
from blend_reference import Labelled
from rankwise import job

FIXTURES = Path(__file__).parent / "fixtures"
SIZES = {"web": 1000, "code": 30, "math": 10**12}
# Web and code at 0.7 and 0.3, then from sample 500 math and code alike, and from 800 all three.
STORED = (
    '{"sources":[{"name":"math","first_name":"math","size":1000000000000,"fingerprint":"0000000000000000","in_order":false,"origin":""},'
    '{"name":"code","first_name":"code","size":30,"fingerprint":"0000000000000000","in_order":false,"origin":""},'
    '{"name":"web","first_name":"web","size":1000,"fingerprint":"0000000000000000","in_order":false,"origin":""}],'
    '"present":3,"stages":['
    '{"start":0,"parts":[[1,5404319552844595,0],[2,12610078956637388,0]]},'
    '{"start":500,"parts":[[1,1,150],[0,1,0]]},'
    '{"start":800,"parts":[[1,192153584101141152,300],[0,5764607523034235,150],[2,1152921504606846976,350]]}]}'
)


def test_a_stored_blend_resumes_unchanged_and_reads_what_it_did():
    blend = rw.Blend(
        {
            name: (Labelled(name, SIZES[name]), weight)
            for name, weight in (("math", 1), ("code", 1), ("web", 0))
        },
        {800: {"math": 1e-2, "code": 1 / 3, "web": 2}},
    )
    sampler = rw.Sampler(blend, 42)
    sampler.load_state_dict(sampler.state_dict(600) | {"stages": STORED})
    sampler.seek(0)
    read = "".join(
        f"{blend.names[source]} {index} {epoch}\n" for source, index, epoch in sampler.indices(5000)
    )
    assert (
        hashlib.sha256(read.encode()).hexdigest()
        == "f07471667da66f4d2993d9565b83b45507416607b7e4f81a57112359f7017ebf"
    )


def test_a_run_of_0_1_names_its_samples_and_goes_on_as_a_source(tmp_path):
    text_run = pytest.importorskip("text_run")
    rows = text_run.rows_of("rain")
    alone = [text for batch in text_run.train(tmp_path / "new") for text in batch]
    old = shutil.copytree(FIXTURES / "0.1.0" / "text", tmp_path / "old")
    assert [rows[each["sample"]]["text"] for each in job.samples(old, 1).samples] == alone[:2]
    blend = rw.Blend({"rain": (rows, 1), "sun": (text_run.rows_of("sun")[:5], 1)})
    read = [text for batch in text_run.train_on(old, blend, allow_change=["data"]) for text in batch]
    assert [text for text in read if text.startswith("rain")] == alone[2:4]
