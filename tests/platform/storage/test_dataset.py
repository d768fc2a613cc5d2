import json
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import Mock

import fsspec
import numpy as np
import pyarrow.dataset
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pyarrow import fs

from eigentwin import EigentwinError, InputError
from eigentwin.platform.batches import concatenate_responses
from eigentwin.platform.protocols import Responses
from eigentwin.platform.storage.dataset import INDEX, Dataset
from eigentwin.platform.storage.directory import StorageDirectory
from eigentwin.platform.storage.shard import build_shard_schema, read_table, write_shard

SOURCE = """
    import numpy as np
    def simulate(p, rng):
        if p["a"] > 0.9:
            raise ValueError(f"{p['a']} µm")
        return {"sum": p["a"] + p["b"], "field": rng.random((2, 3))}
"""


@pytest.fixture
def study(make_python_study):
    study = make_python_study(SOURCE, simulator={"units": {"field": "Pa"}})
    assert study.inputs
    return study


def fill_dataset(study, root, rows, size=16):
    """Return the data set of that many rows, and the number that had to be solved."""
    study = study.replace(design=study.settings.design.model_copy(update={"samples": rows}))
    dataset = Dataset(study, root)
    gaps = dataset.find_missing_rows()
    for shard in (gap[i : i + size] for gap in gaps for i in range(0, len(gap), size)):
        design = study.settings.design.rows(study.space, shard.start, shard.stop)
        write_shard(dataset.directory, build_shard_schema(study), shard, design, study.solve(*design))
    assert dataset.find_missing_rows() == []
    return dataset, sum(map(len, gaps))


def assert_holds_its_rows(dataset, study):
    x, seeds = study.settings.design.rows(study.space, 0, dataset.rows)
    numbers, stored, responses = zip(*dataset.iter_batches(), strict=True)
    np.testing.assert_array_equal(np.concatenate(numbers), np.arange(dataset.rows))
    np.testing.assert_array_equal(np.concatenate(stored), x)
    for name, values in study.solve(x, seeds).items():
        np.testing.assert_array_equal(np.concatenate([part[name] for part in responses]), values)
    table = pyarrow.dataset.dataset(
        dataset.directory.path, filesystem=dataset.directory.filesystem
    ).to_table()
    assert table["row"].to_pylist() == list(range(dataset.rows))


def test_the_directory_describes_itself(study, tmp_path):
    dataset, _ = fill_dataset(study, StorageDirectory.from_location(tmp_path), 400)
    table = pyarrow.dataset.dataset(dataset.uri).to_table()
    assert table.column_names == ["row", "seed", "status", "a", "b", "sum", "field"]
    assert table.schema.field("a").metadata[b"unit"] == b"m"
    description = json.loads(table.schema.metadata[b"eigentwin"])
    assert description["format_version"] == 1
    assert description["responses"]["field"] == {"shape": [2, 3], "unit": "Pa"}
    assert list(description["inputs"]) == ["model.py"]
    failures = dataset.count_failures()
    assert sum(failures.values()) == (table["a"].to_numpy() > 0.9).sum() > len(failures) == 21
    assert list(next(dataset.iter_batches(["sum"]))[2]) == ["sum"]
    with pytest.raises(InputError, match="Did you mean 'field'"):
        next(dataset.iter_batches(["feld"]))


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=15)
@given(st.lists(st.integers(1, 60), min_size=2, max_size=4), st.booleans())
def test_any_order_of_row_counts_solves_each_row_once(study, counts, local):
    with TemporaryDirectory() as scratch:
        remote = StorageDirectory(
            fs.SubTreeFileSystem(scratch, fs.LocalFileSystem()), "bucket", "s3://bucket"
        )
        results = [
            fill_dataset(study, StorageDirectory.from_location(scratch) if local else remote, rows)
            for rows in counts
        ]
        assert sum(solved for _, solved in results) == max(counts)
        assert len({dataset.key for dataset, _ in results}) == len(set(counts))
        for dataset, _ in results:
            assert_holds_its_rows(dataset, study)


@pytest.mark.parametrize("fraction", [0, 0.5, 0.999])
def test_a_truncated_shard_is_solved_again(study, tmp_path, fraction):
    dataset, _ = fill_dataset(study, StorageDirectory.from_location(tmp_path), 40)
    shard = sorted(Path(dataset.uri).glob("*.parquet"))[1]
    shard.write_bytes(shard.read_bytes()[: int(fraction * shard.stat().st_size)])
    (Path(dataset.uri) / ".draft-abandoned").write_text("half")
    dataset, solved = fill_dataset(study, StorageDirectory.from_location(tmp_path), 40)
    assert solved == 16
    assert not list(Path(dataset.uri).glob(".draft-*"))
    assert_holds_its_rows(dataset, study)


def test_a_changed_number_is_never_read(study, tmp_path):
    dataset, _ = fill_dataset(study, StorageDirectory.from_location(tmp_path), 40)
    number = next(dataset.iter_batches())[1][3, 0].tobytes()
    shard = min(Path(dataset.uri).glob("*.parquet"))
    shard.write_bytes(shard.read_bytes().replace(number, bytes(8)))
    with pytest.raises(EigentwinError, match="damaged"):
        list(dataset.iter_batches())
    assert fill_dataset(study, StorageDirectory.from_location(tmp_path), 40)[1] == 16


def test_rows_that_were_written_twice_are_kept_once(study, tmp_path):
    dataset, _ = fill_dataset(study, StorageDirectory.from_location(tmp_path), 40)
    design = study.settings.design.rows(study.space, 10, 20)
    write_shard(dataset.directory, build_shard_schema(study), range(10, 20), design, study.solve(*design))
    assert_holds_its_rows(fill_dataset(study, StorageDirectory.from_location(tmp_path), 40)[0], study)


def test_storage_addresses(tmp_path):
    assert (StorageDirectory.from_location(f"file://{tmp_path}") / "x").uri == str(tmp_path / "x")
    with pytest.raises(InputError, match=r"resources\.storage") as rejection:
        StorageDirectory.from_location("unknown://name:secret@bucket/prefix")
    assert "secret" not in str(rejection.value)


def test_a_whole_data_set_is_checked_without_opening_a_shard(study, tmp_path):
    failures = fill_dataset(study, StorageDirectory.from_location(tmp_path), 200)[0].count_failures()
    for shard in tmp_path.rglob("*.parquet"):
        shard.write_bytes(bytes(shard.stat().st_size))
    dataset = Dataset(study, StorageDirectory.from_location(tmp_path))
    assert (dataset.find_missing_rows(), dataset.count_failures()) == ([], failures)
    with pytest.raises(EigentwinError, match="damaged"):
        list(dataset.iter_batches())


@pytest.mark.parametrize("index", [b"", b"[[0, 16", b"[[0, 16, 1, {}]]", b"7", b"\xff"])
def test_a_damaged_index_costs_no_solve(study, tmp_path, index):
    first, _ = fill_dataset(study, StorageDirectory.from_location(tmp_path), 40)
    first.directory.write(INDEX, index)
    second, solved = fill_dataset(study, StorageDirectory.from_location(tmp_path), 40)
    assert (solved, second.count_failures()) == (0, first.count_failures())


def test_an_interrupted_run_leaves_no_shard_in_which_all_failed(study, tmp_path):
    dataset = Dataset(study, StorageDirectory.from_location(tmp_path))
    dataset.find_missing_rows()
    design = study.settings.design.rows(study.space, 0, 3)
    failed = concatenate_responses([Responses({}, ["no licence"] * 3)], like=study.nominal)
    write_shard(dataset.directory, build_shard_schema(study), range(3), design, failed)
    for rows in (300, 200):
        assert_holds_its_rows(fill_dataset(study, StorageDirectory.from_location(tmp_path), rows)[0], study)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(st.integers(0, 39), st.integers(1, 20)), max_size=6), st.sampled_from([30, 40, 50]))
def test_any_overlapping_shards_give_each_row_once(study, pieces, rows):
    with TemporaryDirectory() as scratch:
        (directory := Dataset(study, StorageDirectory.from_location(scratch)).family / "40").create()
        for start, length in pieces:
            shard = range(start, min(start + length, 40))
            design = study.settings.design.rows(study.space, shard.start, shard.stop)
            write_shard(directory, build_shard_schema(study), shard, design, study.solve(*design))
        assert_holds_its_rows(fill_dataset(study, StorageDirectory.from_location(scratch), rows)[0], study)


class FaultyFileSystem(fs.FSSpecHandler):
    """The local file system, except that the methods named in `errors` raise."""

    def __init__(self, **errors):
        super().__init__(fsspec.filesystem("file"))
        for name, error in errors.items():
            setattr(self, name, Mock(side_effect=error))


@pytest.mark.parametrize(
    "error", [PermissionError("warpage/rows"), OSError("corrupt page checksum: timeout")]
)
def test_a_storage_failure_deletes_no_shard(study, tmp_path, error):
    dataset, _ = fill_dataset(study, StorageDirectory.from_location(tmp_path / "warpage"), 200)
    dataset.directory.delete(INDEX)
    shards = sorted(tmp_path.rglob("*.parquet"))
    filesystem = fs.PyFileSystem(FaultyFileSystem(open_input_file=error, open_input_stream=error))
    with pytest.raises(EigentwinError, match="cannot read rows-"):
        read_table(StorageDirectory(filesystem, dataset.directory.path, dataset.uri), dataset.shards[0])
    with pytest.raises((EigentwinError, OSError)):
        Dataset(
            study, StorageDirectory(filesystem, str(tmp_path / "warpage"), "s3://warpage")
        ).find_missing_rows()
    assert sorted(tmp_path.rglob("*.parquet")) == shards


def test_an_intact_copy_of_a_corrupt_shard_is_reused(study, tmp_path):
    remote = StorageDirectory(
        fs.SubTreeFileSystem(str(tmp_path), fs.LocalFileSystem()), "bucket", "s3://bucket"
    )
    fill_dataset(study, remote, 32)
    dataset, _ = fill_dataset(study, remote, 48)
    shard = min((tmp_path / dataset.directory.path).glob("*.parquet"))
    shard.write_bytes(bytes(shard.stat().st_size))
    with pytest.raises(EigentwinError, match="damaged"):
        list(dataset.iter_batches())
    assert fill_dataset(study, remote, 48)[1] == 0


def test_a_storage_without_rename_holds_a_data_set(study, tmp_path):
    """Azure without a hierarchical namespace raises this error."""
    filesystem = fs.PyFileSystem(FaultyFileSystem(move=pyarrow.ArrowNotImplementedError("no rename")))
    for row_count in (20, 40):
        dataset, solved_count = fill_dataset(
            study, StorageDirectory(filesystem, str(tmp_path), "abfs://twins"), row_count
        )
        assert solved_count == 20
        assert_holds_its_rows(dataset, study)
    assert not list(tmp_path.rglob(".draft-*"))
