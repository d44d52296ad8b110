"""What each error policy promises, for any field."""

import numpy as np
import pytest

import stoker as sk


def assert_policy_holds(policy, field, good, causes):
    """`causes` has words of each bad file's error. Each batch is three good rows and one bad."""
    paths = [path for bad in causes for path in (good, bad, good, good)]
    loader = sk.Loader(sk.open({"path": paths}), {"x": field}, batch_size=4, on_error=policy)
    batches, expected = iter(loader), field.read(good)
    for step, (path, cause) in enumerate(causes.items()):
        if policy == "raise":
            with pytest.raises(sk.DataError, match=cause) as raised:
                next(batches)
            assert (raised.value.path, raised.value.row) == (path, 4 * step + 1)
            continue
        batch = next(batches)
        assert np.array_equal(batch["x"], np.stack([expected] * (3 if policy == "skip" else 4)))
        assert batch.info.replaced.tolist() == (
            [False] * 3 if policy == "skip" else [False, True, False, False]
        )
        assert any((e.path, e.row) == (path, 4 * step + 1) and cause in e.reason for e in loader.errors)
