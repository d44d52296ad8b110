"""A job's ranks, side by side in one process, and seeded cases to run them on."""

import itertools
from dataclasses import dataclass, field

import numpy as np

import stoker as sk

KINDS = ["sequential", "shuffle", "block", "epoch_size", "row_weights", "mix", "buckets", "function_buckets"]


def table(*sizes, seed=0):
    """Datasets of these sizes, concatenated. `id` is the row's number, and `kind` one of four."""
    kinds = np.random.default_rng(seed).choice(4, sum(sizes), p=[0.5, 0.3, 0.15, 0.05])
    edges = itertools.pairwise([0, *itertools.accumulate(sizes)])
    return sk.concat([sk.open({"id": np.arange(a, b), "kind": kinds[a:b]}) for a, b in edges])


def ids(batches):
    return [batch.info.rows.tolist() for batch in batches]


def flat(batches):
    """The rows, without those that only fill a step."""
    return [row for batch in batches for row in batch.info.rows[~batch.info.duplicate].tolist()]


def run(loaders, steps=None):
    """Each step's batches, rank after rank. It fails unless all ranks take the same number of steps."""
    epochs = [itertools.islice(iter(loader), steps) for loader in loaders]
    return list(zip(*epochs, strict=True))


def in_turn(steps):
    return [batch for step in steps for batch in step]


def random_buckets(data, rng):
    return {"side": rng.choice([16, 32], len(data)), "kind": data["kind"]}


@dataclass
class Case:
    data: sk.Dataset
    order: object
    seed: int
    fields: dict = field(default_factory=lambda: {"id": "id"})

    def ranks(self, world_size=1, **options):
        options = {"order": self.order, "seed": self.seed, "world_size": world_size, **options}
        return [sk.Loader(self.data, self.fields, rank=rank, **options) for rank in range(world_size)]


def random_order(kind, rng, rows, parts):
    same, shuffle = bool(rng.integers(2)), bool(rng.integers(4))
    sizes = None if rng.integers(2) else lambda bucket: 1 + bucket["kind"]
    epoch_size = int(rng.integers(1, 3 * rows + 1))
    return {
        "sequential": None,
        "shuffle": sk.Shuffle(),
        "block": sk.Shuffle(block=int(rng.integers(1, 12))),
        "epoch_size": sk.Shuffle(epoch_size=epoch_size),
        "row_weights": sk.Shuffle(weights=rng.random(rows) ** 3, epoch_size=epoch_size),
        "mix": sk.Shuffle(weights=rng.random(parts), epoch_size=epoch_size),
        "buckets": sk.Buckets("kind", batch_size=sizes, same_across_ranks=same, shuffle=shuffle),
        "function_buckets": sk.Buckets(random_buckets, batch_size=sizes, same_across_ranks=same),
    }[kind]


def random_cases(kind, count):
    """Yields a case and a generator for its sizes. A third of them have fewer rows than a job has ranks."""
    for seed in range(count):
        rng = np.random.default_rng([KINDS.index(kind), seed])
        sizes = rng.integers(1, 3 if seed % 3 == 0 else 50, rng.integers(1, 4)).tolist()
        yield Case(table(*sizes, seed=seed), random_order(kind, rng, sum(sizes), len(sizes)), seed), rng


def random_sizes(rng):
    return {"world_size": int(rng.integers(1, 8)), "batch_size": int(rng.integers(1, 7))}
