import pytest

from harness import read_vectors
from rankwise import legacy
from rankwise.errors import Error, InvalidError
from rankwise.mesh import Mesh, Partial, Replicate, Shard


def numbers(text):
    return [int(number) for number in text.split(",")]


def vggt_seed(row, monkeypatch):
    monkeypatch.delenv("RANK", raising=False)
    if row["env_rank"] != "unset":
        monkeypatch.setenv("RANK", row["env_rank"])
    names = ["epoch", "num_workers", "worker_id", "rank", "world_size"]
    return legacy.vggt_worker_seed(int(row["base_seed"]), **{name: int(row[name]) for name in names})


def test_vggts_worker_seeds(monkeypatch):
    rows = read_vectors("worker_seed.tsv")
    assert len(rows) > 60
    for row in rows:
        if row["error"] == "-":
            assert vggt_seed(row, monkeypatch) == int(row["worker_seed"]), row
        else:
            with pytest.raises(ValueError, match="RANK" if row["env_rank"] == "unset" else row["base_seed"]):
                vggt_seed(row, monkeypatch)


def test_env_rank_overrides_the_variable(monkeypatch):
    monkeypatch.setenv("RANK", "first")
    assert legacy.vggt_worker_seed(42, epoch=0, num_workers=1, worker_id=0, env_rank=2) == 42 + 1 + 2084
    with pytest.raises(InvalidError, match="'first'"):
        legacy.vggt_worker_seed(42, epoch=0, num_workers=1, worker_id=0)


def paddle_seed(row):
    axes = {f"d{axis}": size for axis, size in enumerate(numbers(row["shape"]))}
    options = {"mesh_id": int(row["mesh_id"]), "seed": int(row["base_seed"])}
    if row["name"] != "-":
        options["name"] = row["name"]
    if row["dims_mapping"] != "-":
        options["dims_mapping"] = numbers(row["dims_mapping"])
    if row["placements"] != "-":
        plain = {"R": Replicate(), "P": Partial()}
        options["placements"] = [
            plain.get(word) or Shard(int(word[1:])) for word in row["placements"].split(",")
        ]
    return legacy.paddle_seed(Mesh(axes, numbers(row["process_ids"])), int(row["rank"]), **options)


def test_paddles_names_and_seeds():
    rows = read_vectors("mesh_seed.tsv")
    assert len(rows) > 120
    for row in rows:
        if row["error"] == "-":
            assert paddle_seed(row) == (row["state_name"], int(row["seed"])), row
        else:
            with pytest.raises(Error):
                paddle_seed(row)
