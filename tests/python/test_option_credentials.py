import json
import pickle
import sys

import numpy as np
import pytest

import rankwise as rw
from harness import BIN, launcher, run
from rankwise.errors import Error, InvalidError, MismatchError
from rankwise.options import Option, Options

SECRET = "made_up_value"
GENERATED = "0a1b2c3d4e5f60718293a4b5c6d7e8f9"


def printouts(options):
    return f"{options} {options!r} {options.to_json()} {options.format_help()} {options.to_markdown()}"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(
            (name, SECRET)
            for name in [
                "token",
                "hf_token",
                "hub_token",
                "slack_token",
                "wandb_api_key",
                "wandb_key",
                "apikey",
                "password",
                "db_pass",
                "pgpassword",
                "secret",
                "client_secret",
                "aws_secret_access_key",
                "aws_access_key_id",
                "private_key",
                "api_keys",
                "api_key_backup",
                "hf_token_2",
                "credentials",
                "auth",
                "slack_webhook",
                "hftoken",
                "passcode",
                "clientsecret",
                "wandbkey",
            ]
        ),
        *((name, GENERATED) for name in ["vendor_key", "id_token", "api_key_header", "wandb_login"]),
        ("telegram_bot_token", f"110201543:{GENERATED}"),
        ("auth_header", f"Basic {SECRET}"),
        ("note", "hf_MadeUpMadeUpMadeUpMadeUpMadeUp"),
        ("note", "gsk_MadeUpMadeUpMadeUpMadeUpMadeUp"),
    ],
)
def test_a_credential_is_read_but_never_shown(name, value):
    declared = Option(name, default=value)
    for options in (Options(declared), Options(Option(name, list[str]), **{name: [value]})):
        assert value not in printouts(options) + repr(declared)
        assert list(json.loads(options.to_json()).values()) == [None]
        for twin in (options, options.copy(), pickle.loads(pickle.dumps(options))):
            assert twin[name] in (value, [value])


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(
            (name, "plain")
            for name in [
                "eos_token",
                "pad_token",
                "hf_eos_token",
                "special_tokens",
                "max_tokens",
                "tokenizer",
                "token_type",
                "json_key",
                "json_keys",
                "text_key",
                "title_key",
                "key",
                "wandb_metric_key",
                "token_file",
                "secret_name",
                "api_key_env",
                "forward_pass",
                "author",
            ]
        ),
        ("lang_token", "en_XX"),
        ("api_key_header", "X-Api-Key"),
        ("out", "runs/pass=2/a_token=unigram32k/hf_BertForSequenceClassification"),
        ("note", "--hf-token is required; token: Permission denied"),
        ("turn_token", "<|turn|>"),
        ("cache_key", GENERATED),
        ("url", "https://example.test:8443/a@b?part=1"),
    ],
)
def test_other_options_are_shown(name, value):
    options = Options(Option(name), **{name: value})
    assert list(json.loads(options.to_json()).values()) == [value]
    assert repr(options) == f"Options({name}={value!r})"


@pytest.mark.parametrize(
    "items",
    [
        [f"https://hooks.slack.com/services/T0/B0/{SECRET}"],
        [f"https://discord.com/api/webhooks/1/{SECRET}"],
        [f"http://{SECRET}@host/x.git"],
        [f"--api-key {SECRET} --project x"],
        [f"api_key: {SECRET}"],
        [f"Driver=/lib/x.so;PWD={SECRET}"],
        ["--hf-token", SECRET, "--project", "x"],
    ],
)
def test_a_credential_inside_a_value_is_hidden_and_must_be_given_again(items, tmp_path):
    declared = Option("extra", list[str])
    options = Options(declared, extra=items)
    assert SECRET not in printouts(options)
    (tmp_path / "options.json").write_text(options.to_json())
    with pytest.raises(InvalidError, match="extra was saved without its credential"):
        Options(declared).read_file(tmp_path / "options.json").check_required()


def test_a_hidden_value_does_not_read_back_as_the_default(tmp_path):
    declared = Option("lang_token", default="de_DE")
    (tmp_path / "options.json").write_text(Options(declared, lang_token="__eng_Latn__").to_json())
    with pytest.raises(InvalidError, match="lang-token was saved without its credential"):
        Options(declared).read_file(tmp_path / "options.json").check_required()


def test_a_program_may_mark_what_nothing_else_gives_away():
    assert SECRET not in printouts(Options(Option("pin", secret=True), pin=SECRET))
    with pytest.raises(InvalidError, match="does not change results"):
        Options(Option("pin", secret=True, changes_results=True))


def test_an_option_that_changes_results_loses_only_a_url_s_password():
    declared = [Option("secret_key", changes_results=True), Option("source", changes_results=True)]
    options = Options(*declared, secret_key="a", source=f"https://me:{SECRET}@one/x")
    assert json.loads(options.to_json()) == {"secret-key": "a", "source": "https://me:***@one/x"}
    # Release 0.1 stored the password too.
    for stored in (options.to_json(), options.to_json().replace("***", SECRET)):
        options.copy().update(source="https://me:rotated@one/x").check_unchanged(stored)
        for change in ({"secret_key": "b"}, {"source": f"https://me:{SECRET}@two/x"}):
            with pytest.raises(MismatchError) as refusal:
                options.copy().update(**change).check_unchanged(stored)
            assert SECRET not in str(refusal.value)


def test_saved_options_do_not_load_back_with_stars_for_a_password(tmp_path):
    declared = [Option("hf_token"), Option("source")]
    saved = Options(*declared, hf_token=SECRET, source=f"https://me:{SECRET}@one/x").to_json()
    (tmp_path / "options.json").write_text(saved)
    options = Options(*declared).read_file(tmp_path / "options.json")
    assert options.hf_token is None
    with pytest.raises(InvalidError, match="source was saved without its credential"):
        options.check_required()
    assert options.parse(["--source=x"]).check_required().source == "x"


@pytest.mark.parametrize(
    "mistake",
    [
        [f"--hf-tokn={SECRET}"],
        ["--hf-tokn", SECRET],
        [f"--hf-token {SECRET}"],
        [f"--hf-token:{SECRET}"],
        [f"hf_token={SECRET}"],
        ["--hf-token=", SECRET],
        ["--hf-token", f"{SECRET}\udcff"],
        [f"--use-auth-token={SECRET}"],
        ["--use-auth-token", SECRET],
        ["--seed", f"https://me:{SECRET}{'x' * 300}@host"],
        f"hf_token: *{SECRET}",
        f"hf_token: !{SECRET}",
        f"hf_token: [{SECRET}]",
        f"hf_token: '{SECRET}",
        f'{{"hf_token:{SECRET}": 1}}',
        {"hf_token": SECRET.encode()},
    ],
)
def test_no_mistake_quotes_a_credential(mistake, tmp_path):
    options = Options.for_run(Option("hf_token"), Option("use_auth_token", bool))
    if isinstance(mistake, str):
        (tmp_path / "a.yaml").write_text(mistake)
        mistake = ["--options-file", tmp_path / "a.yaml"]
    with pytest.raises((Error, TypeError)) as refusal:
        options.update(**mistake) if isinstance(mistake, dict) else options.parse(mistake)
    assert SECRET not in str(refusal.value)


def test_ranks_that_disagree_name_the_credential_and_not_their_local_rank():
    program = f"""
import rankwise as rw
with rw.Comm() as comm:
    options = rw.Options(rw.Option("hf_token"), rw.Option("local_rank", int))
    options.parse([f"--local_rank={{comm.rank}}"]).check_agreement(comm)
    try:
        options.update(hf_token=f"{SECRET}{{comm.rank}}").check_agreement(comm)
    except rw.errors.MismatchError as error:
        print(error)
"""
    said = run(*launcher("openmpi", 2), sys.executable, "-c", program).stdout
    assert 'hf-token is "***" on rank 0 (code); "***" on rank 1 (code). Give' in said


def test_no_file_of_a_run_holds_a_credential_and_a_rotated_one_resumes(tmp_path):
    def train(steps, secret, fails=False):
        declared = [Option("hf_token"), Option("source", changes_results=True)]
        options = Options.for_run(*declared, hf_token=f"{secret}1", source=f"db://me:{secret}2@host")
        with rw.Run(options, run_dir=tmp_path, micro_batch_size=1, train_iters=steps) as job:
            job.attach(weights=np.zeros(1))
            job.tensorboard.add_text("options", str(job.options), 0)
            for step in job.steps(1):
                assert (step.index, job.options.hf_token) == (steps - 1, f"{secret}1")
                if fails:
                    raise ValueError(f"{job.options.hf_token} is refused by {job.options.source}")

    train(1, SECRET)
    train(2, f"rotated_{SECRET}")
    with pytest.raises(ValueError, match="refused"):
        train(3, SECRET, fails=True)
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert {"options.json", "manifest.json", "trace.jsonl", "status.json"} <= {path.name for path in files}
    assert [path.name for path in files if SECRET.encode() in path.read_bytes()] == []
    assert "*** is refused by db://me:***@host" in run(BIN / "rankwise", "status", tmp_path).stdout
