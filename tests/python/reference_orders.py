"""The random numbers and orders of resume format 1, written a second time and as plainly as possible.

It builds whole epochs as lists, where Stoker computes single draws on demand. Never change it to follow
Stoker: a difference means that saved states no longer go on where they stopped.
"""

import itertools
import math
from collections import Counter

MASK = 2**64 - 1
GOLDEN = 0x9E3779B97F4A7C15


def mix(bits):
    bits &= MASK
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 & MASK
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB & MASK
    return bits ^ bits >> 31


def seeded(seed):
    return mix(seed + GOLDEN)


def derive(key, *parts):
    for part in parts:
        for number in [len(part), *part.encode()] if isinstance(part, str) else [part]:
            key = seeded(key ^ mix(number + 2 * GOLDEN))
    return key


class Random:
    def __init__(self, key):
        self.stream = (mix(key + n * GOLDEN) for n in itertools.count(1))

    def below(self, bound):
        return next(bits for bits in self.stream if bits >= 2**64 % bound) % bound

    def unit(self):
        return (next(self.stream) >> 11) / 2**53

    def between(self, low, high):
        return low + (high - low) * self.unit()


def permuted(position, size, key):
    half = max(4, math.ceil((size - 1).bit_length() / 2))
    while True:
        high, low = divmod(position, 2**half)
        for turn in range(1, 9):
            high, low = low, high ^ mix(key + GOLDEN * (8 * low + turn)) >> (64 - half)
        position = high * 2**half + low
        if position < size:
            return position


def shuffled(values, key):
    return [values[permuted(position, len(values), key)] for position in range(len(values))]


def passes(rows, key, block=None):
    for number in itertools.count():
        own = derive(key, number)
        if block is None or block >= len(rows):
            yield from shuffled(rows, own)
            continue
        for run in shuffled(range(math.ceil(len(rows) / block)), derive(own, "blocks")):
            yield from shuffled(rows[run * block : (run + 1) * block], derive(own, run))


def weighted(weights, total, key):
    sums = [0.0, *itertools.accumulate(map(float, weights))]

    def draws(low, high, count):
        if high - low == 1 or count == 0:
            return [low] * count
        middle = (low + high) // 2
        node = derive(key, middle)
        share = (sums[middle] - sums[low]) / (sums[high] - sums[low])
        lefts = min(int(share * count + Random(derive(node, "rounding")).between(1e-6, 1 - 1e-6)), count)
        phase = Random(derive(node, "phase")).below(count)
        left, right = draws(low, middle, lefts), draws(middle, high, count - lefts)
        merged = []
        for begin in range(0, count, 32):
            end = min(begin + 32, count)
            owed = (end * lefts + phase) // count - (begin * lefts + phase) // count
            random = Random(derive(node, begin))
            for room in range(end - begin, 0, -1):
                goes_left = random.below(room) < owed
                owed -= goes_left
                merged.append((left if goes_left else right).pop(0))
        return merged

    return draws(0, len(weights), total)


def epoch_key(seed, epoch):
    return derive(seeded(seed), "order", epoch)


def shuffle_rows(sizes, seed, epoch, weights=None, epoch_size=None, block=None):
    """An epoch of Shuffle over concatenated datasets of these sizes."""
    key, rows = epoch_key(seed, epoch), range(sum(sizes))
    total = epoch_size or len(rows)
    if weights is None:
        return list(itertools.islice(passes(rows, key, block), total))
    items = weighted(weights, total, derive(key, "weights"))
    if len(weights) == len(rows):
        return items
    edges = itertools.pairwise([0, *itertools.accumulate(sizes)])
    streams = [passes(rows[a:b], derive(key, "source", n), block) for n, (a, b) in enumerate(edges)]
    return [next(streams[item]) for item in items]


def bucket_batches(values, batch_sizes, seed, epoch):
    """An epoch of Buckets on one rank. `values` has each row's bucket."""
    key, dated = epoch_key(seed, epoch), []
    for number, bucket in enumerate(dict.fromkeys(values)):
        rows = shuffled([r for r, v in enumerate(values) if v == bucket], derive(key, "rows", number))
        for done in range(0, len(rows), batch_sizes[bucket]):
            batch = rows[done : done + batch_sizes[bucket]]
            due = (done + Random(derive(key, number, done)).unit() * len(batch)) / len(rows)
            dated.append((due, number, batch))
    return [batch for _, _, batch in sorted(dated)]


def with_occurrences(rows):
    seen = Counter()
    for row in rows:
        yield row, seen[row]
        seen[row] += 1


def training_clip(seed, epoch, draw, field, *, length, size, count, stride):
    """The frames, box and flip of `Clip(count, stride=stride), [RandomResizedCrop(...), Flip()]`."""
    key = derive(seeded(seed), "samples", epoch, *draw, field)
    start = Random(derive(key, "frames")).below(length - (count - 1) * stride)
    random = Random(derive(key, "ops", 0))
    for _ in range(10):
        area = random.between(0.08, 1) * size[0] * size[1]
        ratio = math.exp(random.between(math.log(3 / 4), math.log(4 / 3)))
        height, width = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
        if height <= size[0] and width <= size[1]:
            box = [random.below(size[0] - height + 1), random.below(size[1] - width + 1), height, width]
            frames = [start + k * stride for k in range(count)]
            return frames, box, Random(derive(key, "ops", 1)).unit() < 0.5
    raise AssertionError("ten boxes in a row did not fit")
