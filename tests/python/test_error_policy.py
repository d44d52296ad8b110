"""The 21 damaged files among 500 good ones."""

import random

import numpy as np
import pytest
from test_damage import TRUNCATED, UNREADABLE, ZEROED

import stoker as sk

OPS = [sk.Resize((24, 32))]
FIELDS = {"v": sk.Video("path", sk.Clip(6, 4), OPS), "row": "row"}


@pytest.fixture(scope="module")
def paths(numbered, bad):
    paths = [numbered[i % 12] for i in range(500)] + sorted(bad.iterdir())
    random.Random(0).shuffle(paths)
    return paths


@pytest.fixture(scope="module")
def data(paths):
    return sk.open({"path": paths, "row": range(len(paths))})


@pytest.fixture(scope="module")
def check(paths, ok):
    """Holds each clip of a batch against the undamaged original, and returns the rows."""
    originals = {name: ok / whole for name, whole in (TRUNCATED | ZEROED).items()}
    whole = {
        path: sk.VideoReader(originals.get(path.name, path))
        for path in set(paths)
        if path.name not in UNREADABLE
    }

    def check(batch):
        assert np.array_equal(batch["row"], batch.info.rows)
        for row, frames, clip in zip(batch["row"], batch.info["v"].frames, batch["v"], strict=True):
            assert np.array_equal(clip, whole[paths[row]].read(frames, OPS))
        return batch["row"].tolist()

    return check


def assert_errors_are_of_bad_files(errors, paths, bad):
    assert all(error.path == str(paths[error.row]) and error.reason for error in errors)
    assert {paths[error.row].parent for error in errors} == {bad}
    assert {paths[error.row].name for error in errors} > set(UNREADABLE)


@pytest.mark.parametrize("in_order", [True, False])
def test_skip_loses_no_good_row_and_no_step(data, paths, bad, check, capfd, in_order):
    loader = sk.Loader(
        data, FIELDS, batch_size=8, shuffle=True, on_error="skip", threads=3, in_order=in_order
    )
    for _ in range(2):
        earlier = len(loader.errors)
        batches = [check(batch) for batch in loader]
        failed = [error.row for error in loader.errors[earlier:]]
        assert len(batches) == len(loader) == 66
        assert sorted([row for rows in batches for row in rows] + failed) == list(range(521))
    assert_errors_are_of_bad_files(loader.errors, paths, bad)
    assert capfd.readouterr() == ("", "")


def test_replace_fills_every_batch_and_is_seeded(data, paths, bad, check):
    def run(threads):
        loader = sk.Loader(data, FIELDS, batch_size=8, on_error="replace", threads=threads)
        batches = list(loader)
        rows = np.concatenate([check(batch) for batch in batches])
        replaced = np.concatenate([batch.info.replaced for batch in batches])
        assert np.array_equal(rows != np.arange(521), replaced)
        assert set(np.flatnonzero(replaced)) <= {error.row for error in loader.errors}
        assert_errors_are_of_bad_files(loader.errors, paths, bad)
        return [batch["v"].tobytes() for batch in batches], [str(error) for error in loader.errors]

    assert run(1) == run(4)


def test_raise_names_the_row_and_can_go_on(data, paths, bad, check):
    loader = sk.Loader(data, FIELDS)
    batches, rows, errors = iter(loader), [], []
    for _ in range(521):
        try:
            rows += check(next(batches))
        except sk.DataError as error:
            errors.append(error)
    assert sorted(rows + [error.row for error in errors]) == list(range(521))
    assert [str(error) for error in errors] == [str(error) for error in loader.errors]
    assert_errors_are_of_bad_files(errors, paths, bad)


def test_a_substitute_comes_from_the_same_source(numbered, bad):
    data = sk.concat([sk.open([bad / "empty.mp4", numbered[0]]), sk.open(numbered * 4)])
    loader = sk.Loader(data, {"v": FIELDS["v"]}, batch_size=50, on_error="replace")
    assert [next(iter(loader)).info.rows[0] for _ in range(5)] == [1] * 5


def test_replace_gives_up_after_ten_tries(bad):
    loader = sk.Loader(sk.open([bad / "empty.mp4"] * 3), {"v": FIELDS["v"]}, on_error="replace")
    with pytest.raises(sk.DataError, match=r"is empty.*the 10 rows that were tried"):
        next(iter(loader))


def test_a_batch_that_loses_every_sample_is_empty(bad):
    (batch,) = sk.Loader(
        sk.open([bad / "empty.mp4"] * 2), {"v": FIELDS["v"], "p": "path"}, batch_size=2, on_error="skip"
    )
    assert (batch["v"].shape, batch["p"], batch.info["v"].frames.shape) == ((0, 6, 3, 24, 32), [], (0, 6))


def test_a_skipped_samples_shape_does_not_spoil_the_batch(numbered, bad):
    field = sk.Video("path", sk.Uniform(40))
    data = sk.open([bad / "zeroed_h264.mp4", numbered[0]])
    (batch,) = sk.Loader(data, {"v": field}, batch_size=2, on_error="skip", threads=1)
    assert np.array_equal(batch["v"][0], sk.VideoReader(numbered[0])[:])


@pytest.mark.parametrize(
    ("missing", "share", "raises"), [(10, 0, False), (11, 0.05, True), (11, 0.11, False)]
)
@pytest.mark.parametrize("policy", ["skip", "replace"])
def test_max_errors(numbered, tmp_path, policy, missing, share, raises):
    data = sk.open([tmp_path / "gone.mp4"] * missing + [numbered[0]] * (100 - missing))
    loader = sk.Loader(data, {"v": FIELDS["v"]}, batch_size=10, on_error=policy, max_errors=share)
    if raises:
        with pytest.raises(sk.DataError, match=r"no such file.*11 of the 100 rows have failed.*max_errors"):
            list(loader)
    else:
        assert [len(list(loader)) for _ in range(3)] == [10] * 3
