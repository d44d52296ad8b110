"""Cache(epochs=). The judge of every batch is the same loader without a cache."""

import collections
import glob
import itertools
import os
import resource
import shutil
import signal
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from forks import in_child
from mounts import wait_until
from videos import ffmpeg, read_numbers

import stoker as sk
from stoker._diagnosis.advice import Situation, _look_ahead
from stoker._diagnosis.costs import Costs

ROWS = 12
CROP = [sk.RandomResizedCrop(40), sk.Flip()]
FLOATS = {"dtype": "float32", "mean": (0.4, 0.5, 0.6), "std": (0.2, 0.3, 0.4)}
CLIP = sk.Video("path", sk.Clip(2, stride=3), CROP, **FLOATS)
CLIP_ROOM = 3 * 4096


def make_video(path, *options, size="160x120", frames=48, hue=0):
    source = f"testsrc2=s={size}:r=24,hue=h={hue},noise=alls=12:allf=t"
    usual = ["-c:v", "libx264", "-preset", "veryfast", "-pix_fmt", "yuv420p", "-threads", 1]
    ffmpeg("-f", "lavfi", "-i", source, "-frames:v", frames, *usual, *options, path)
    return str(path)


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ahead")
    return [make_video(folder / f"{number}.mp4", hue=90 * number) for number in range(3)]


def rows_of(paths, count=ROWS, **columns):
    return sk.open({"path": list(itertools.islice(itertools.cycle(map(str, paths)), count)), **columns})


def contents(value):
    return [contents(one) for one in value] if isinstance(value, list) else (value.shape, value.tobytes())


def loader_of(data, fields=CLIP, cache=None, **options):
    fields = fields if isinstance(fields, dict) else {"v": fields}
    usual = {"batch_size": 2, "threads": 2, "memory": 0} | ({} if "order" in options else {"shuffle": True})
    return sk.Loader(data, fields, cache=cache, **usual | options)


def epoch_of(loader):
    return [(batch.info.rows.tolist(), [contents(value) for value in batch.values()]) for batch in loader]


def run(data, fields=CLIP, cache=None, epochs=5, start=0, **options):
    """The batches of each epoch, and the look-ahead's figures."""
    with loader_of(data, fields, cache, **options) as loader:
        loader.set_epoch(start)
        batches = [epoch_of(loader) for _ in range(epochs)]
    return batches, loader.stats()["look_ahead"]  # Threads that have ended have counted all.


def compared(data, fields, cache, **options):
    """The look-ahead's figures, once its batches have proved the same as without it."""
    batches, figures = run(data, fields, cache, **options)
    assert batches == run(data, fields, **options)[0]
    return figures


def clips_in(folder):
    # Unlike Path.glob, this bears with folders that vanish meanwhile.
    return sorted(map(Path, glob.glob(f"{glob.escape(str(folder))}/stoker-clips-1/*/*")))


def bytes_in(folder):
    total = 0
    for path in [*clips_in(folder), *folder.glob("stoker-blocks-1/??/*")]:
        try:
            total += path.stat().st_size
        except FileNotFoundError:
            continue
    return total


@pytest.fixture
def cache(tmp_path):
    return sk.Cache(tmp_path / "cache", "1GB", epochs=4)


def invert(pixels, ctx):
    return 255 - pixels[..., 1:, :]


PIPELINES = {
    "floats": CLIP,
    "bytes": sk.Video("path", sk.Clip(3), [sk.Resize((9, 13))], layout="THWC"),
    "halves": sk.Video("path", sk.Clip(2), CROP, **FLOATS | {"dtype": "float16"}, layout="CTHW"),
    "interleaved floats": sk.Video("path", sk.Clip(2), [sk.Crop((7, 67))], **FLOATS, layout="THWC"),
    "views": sk.Video("path", sk.Clip(2, clips=2), [sk.RandomResizedCrop(12)], copies=2, **FLOATS),
    "repeats": sk.Video("path", sk.Clip(4, stride=30), [sk.Resize((8, 8))], **FLOATS),
    "zeros": sk.Video("path", sk.Clip(4, stride=30, pad="zeros"), [sk.Resize((8, 8))], **FLOATS),
    "jitter": sk.Video(
        "path",
        sk.Clip(2),
        [*CROP, sk.ColorJitter(brightness=0.4, contrast=0.4), sk.Resize((16, 16))],
        **FLOATS,
    ),
    "map": sk.Video("path", sk.Clip(2), [*CROP, sk.Map(invert), sk.Crop(lambda ctx: 8 + ctx.epoch)]),
    "like": {"a": CLIP, "b": sk.Video("path", None, [sk.Resize((10, 10))], like="a")},
    "window": sk.Video("path", sk.Clip(2), CROP, start=sk.Col("start")),
}


@pytest.mark.parametrize("name", PIPELINES)
def test_batches_are_the_same_bytes_and_most_come_from_the_cache(videos, cache, name):
    figures = compared(rows_of(videos, start=[0.0, 0.5, 1.0] * 4), PIPELINES[name], cache)
    assert figures["hit_share"] > 0.4


def test_cells_with_several_videos(videos, cache):
    data = sk.open({"path": [videos[:2], videos[1:]] * 4, "start": [[0.0, 1.0]] * 8})
    assert compared(data, PIPELINES["window"], cache)["hit_share"] > 0.4


@pytest.mark.parametrize("layout", ["TCHW", "THWC", "CTHW"])
def test_a_deep_source_keeps_its_precision(tmp_path, cache, layout):
    deep = make_video(tmp_path / "deep.mp4", "-pix_fmt", "yuv420p10le")
    field = sk.Video("path", sk.Clip(2), [sk.RandomResizedCrop(16)], dtype="float32", layout=layout)
    assert compared(rows_of([deep]), field, cache)["hit_share"] > 0.4
    with loader_of(rows_of([deep]), field) as loader:
        assert len(np.unique(next(iter(loader))["v"])) > 256


def test_every_awkward_video_and_every_bad_one_reads_as_without_it(ok, bad, tmp_path):
    files = [path for path in sorted([*ok.iterdir(), *bad.iterdir()]) if path.is_file()]
    field = sk.Video("path", sk.Clip(2, stride=2), [sk.Resize((4, 4))], **FLOATS)
    options = {"epochs": 3, "on_error": "skip", "max_errors": 1, "batch_size": 1}
    cache = sk.Cache(tmp_path, "1GB", epochs=3)
    assert compared(rows_of(files, len(files)), field, cache, **options)["hit_clips"] > len(files) / 4


def test_the_frames_are_those_that_the_batch_names(numbered, cache):
    with loader_of(
        rows_of(numbered), sk.Video("path", sk.Clip(8, stride=4), [sk.Resize((4, 16))]), cache
    ) as loader:
        for batch in itertools.chain(*[loader] * 4):
            shown_videos, shown_frames = read_numbers(batch["v"])
            assert (shown_videos == batch.info.rows[:, None]).all()
            assert (shown_frames == batch.info["v"].frames).all()
        assert loader.stats()["look_ahead"]["hit_clips"] > 0


def test_passes_are_level_after_the_first_epoch_and_used_clips_leave(videos, cache, tmp_path):
    passes = []
    # Without a shuffle only the first batch, which makes nothing ahead, is out of turn, and only once.
    with loader_of(rows_of(videos, 32), CLIP, cache, shuffle=False, threads=1, batch_size=1) as loader:
        for _ in range(10):
            epoch_of(loader)
            passes.append(loader.stats()["look_ahead"]["miss_clips"])
    assert 32 <= passes[0] <= 34  # The next epoch's first passes may be over too.
    assert all(6 <= count <= 12 for count in np.diff(passes)), passes
    assert len(clips_in(tmp_path / "cache")) <= 32 * 3 / 2 + 6
    assert len(list(tmp_path.glob("cache/stoker-clips-1/*"))) <= 5


def test_the_first_batch_makes_nothing_ahead(videos, cache):
    def one_batch(data, epoch, rng):
        return [range(ROWS)] if epoch == 0 else []

    assert run(rows_of(videos), CLIP, cache, order=one_batch)[1]["made_clips"] == 0


def test_clips_that_share_no_decoding_are_not_made(tmp_path, cache):
    data = rows_of([make_video(tmp_path / "keys.mp4", "-g", 1, frames=96)])
    figures = compared(data, sk.Video("path", sk.Clip(1), CROP), cache)
    assert figures["made_clips"] < figures["miss_clips"] / 5


def mixed(videos):
    return sk.concat([rows_of(videos, 7), rows_of(videos, 5)])


ORDERS = {
    "sequential": {"shuffle": False, "drop_last": True, "batch_size": 5},
    "dropped": {"drop_last": True, "batch_size": 5},
    "blocks": {"order": sk.Shuffle(block=5, epoch_size=16)},
    "short epochs": {"order": sk.Shuffle(epoch_size=8)},
    "rows' weights": {"order": sk.Shuffle(weights=[0, 1, 2, 4] * 3)},
    "datasets' weights": {"order": sk.Shuffle(weights=[1, 3], block=2)},
    "buckets": {"order": sk.Buckets("kind"), "drop_last": True},
}


@pytest.mark.parametrize("name", ORDERS)
@pytest.mark.parametrize("ranks", [1, 2])
def test_a_rank_alone_with_its_cache_makes_only_what_it_will_use(videos, cache, tmp_path, name, ranks):
    data = mixed(videos).with_columns({"kind": [0] * 5 + [1] * 7})
    options = ORDERS[name] | {"rank": ranks - 1, "world_size": ranks}
    assert compared(data, CLIP, cache, epochs=6, **options)["hit_clips"] > 0
    # The last four digits of a shelf are its epoch. Nothing is left of those that are over.
    with loader_of(data, CLIP, sk.Cache(tmp_path / "other", "1GB", epochs=4), threads=1, **options) as loader:
        for epoch in range(6):
            epoch_of(loader)
            assert not [
                clip for clip in clips_in(tmp_path / "other") if int(clip.parent.name[-4:], 16) <= epoch
            ]


def test_ranks_that_share_a_folder_make_each_others_clips(videos, tmp_path):
    data = rows_of(videos, 48)

    def hit_share(folders):
        caches = [folder and sk.Cache(tmp_path / folder, "1GB", epochs=4) for folder in folders]
        loaders = [loader_of(data, CLIP, cache, rank=rank, world_size=3) for rank, cache in enumerate(caches)]
        batches = [epoch_of(loader) for _ in range(5) for loader in loaders]
        shares = [(loader.stats()["look_ahead"] or {}).get("hit_share", 0) for loader in loaders]
        for loader in loaders:
            loader.close()
        return batches, np.mean(shares)

    (plain, _), (shared, together), (private, apart) = map(hit_share, [[None] * 3, "aaa", "bcd"])
    assert plain == shared == private
    assert together > 0.45 and together / 1.3 > apart > 0.1


def test_functions_are_called_just_as_without_it(videos, cache):
    def counted_calls(cache):
        calls = collections.Counter()

        def size(ctx):
            calls[ctx.index, ctx.epoch] += 1
            return 8 + sum(row == ctx.index for row, _ in calls)

        def order(data, epoch, rng):
            calls["order", epoch] += 1
            return rng.permutation(ROWS)[:, None] if epoch < 4 else []

        fields = {"hooked": sk.Video("path", sk.Clip(1), [sk.Resize(short_side=size)]), "plain": CLIP}
        batches, figures = run(rows_of(videos), fields, cache, epochs=4, order=order, threads=1)
        return batches, {key: count for key, count in calls.items() if key[1] < 4}, figures

    *without, _ = counted_calls(None)
    *with_it, figures = counted_calls(cache)
    assert with_it == without
    assert figures["hit_clips"] + figures["miss_clips"] == 4 * ROWS and figures["hit_clips"] > ROWS


def test_a_resumed_run_finds_its_clips(videos, cache):
    data = rows_of(videos, 24)
    with loader_of(data, CLIP, cache) as loader:
        epoch_of(loader)
        state = loader.state_dict()
    again = sk.Cache(cache.path, cache.size, epochs=4)
    with loader_of(data, CLIP, again) as loader:
        loader.load_state_dict(state)
        assert [epoch_of(loader)] == run(data, epochs=1, start=1)[0]
        assert loader.stats()["look_ahead"]["hit_share"] > 0.4


CHANGES = [
    sk.Video("path", sk.Clip(2, stride=3), CROP, dtype="float32"),
    sk.Video("path", sk.Clip(2, stride=3), CROP[:1], **FLOATS),
    sk.Video("path", sk.Clip(2, stride=3), [sk.RandomResizedCrop(40, antialias=False), sk.Flip()], **FLOATS),
    sk.Video("path", sk.Clip(2, stride=2), CROP, **FLOATS),
]


@pytest.mark.parametrize("changed", CHANGES)
def test_a_changed_pipeline_gets_none_of_the_old_pixels(videos, cache, tmp_path, changed):
    run(rows_of(videos), CLIP, cache, epochs=1)
    assert clips_in(tmp_path / "cache")
    compared(rows_of(videos), changed, cache, epochs=2, start=1)


def test_a_changed_file_gets_none_of_the_old_pixels(videos, cache, tmp_path):
    data = rows_of([shutil.copy(videos[0], tmp_path / "v.mp4")])
    run(data, CLIP, cache, epochs=1)
    before = run(data, epochs=1, start=1)[0]
    shutil.copy(videos[1], tmp_path / "v.mp4")
    assert before != run(data, CLIP, cache, epochs=1, start=1)[0] == run(data, epochs=1, start=1)[0]


def test_damaged_clips_are_never_served(videos, cache, tmp_path):
    data = rows_of(videos, 24)
    run(data, CLIP, cache, epochs=1)
    clips = clips_in(tmp_path / "cache")
    first = clips[0].read_bytes()
    for number, clip in enumerate(clips[1:]):
        sound = clip.read_bytes()
        flipped = sound[:-100] + bytes([sound[-100] ^ 1]) + sound[-99:]
        half = len(sound) // 2
        clip.write_bytes([flipped, sound[:half], b"", first, sound[half:] + sound[:half]][number % 5])
    (tmp_path / "cache/stoker-blocks-1/ledger").write_bytes(b"rubbish")
    assert compared(data, CLIP, cache, epochs=1, start=1)["miss_clips"] >= 23
    shutil.rmtree(tmp_path / "cache")
    assert compared(data, CLIP, cache)["hit_share"] > 0.4


def test_kills_leave_it_sound_and_bounded_and_its_room_comes_back(videos, tmp_path):
    data, cache = rows_of(videos), sk.Cache(tmp_path, 40 * CLIP_ROOM, epochs=4)
    for _ in range(4):
        children = [
            in_child(lambda rank=rank: run(data, CLIP, cache, 10**6, rank=rank, world_size=2))
            for rank in (0, 1)
        ]
        time.sleep(0.2)
        for child in children:
            os.kill(child, signal.SIGKILL)
        assert [os.waitpid(child, 0)[1] for child in children] == [signal.SIGKILL] * 2
        assert bytes_in(tmp_path) <= cache.size
    compared(data, CLIP, cache)
    assert compared(data, CLIP, cache, seed=1)["hit_share"] > 0.4


def test_a_disk_that_takes_no_more_costs_only_hits(videos, cache, tmp_path):
    def with_no_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (6000, 6000))
        figures = compared(rows_of(videos), CLIP, cache)
        assert figures["hit_clips"] == 0 < figures["no_room_clips"]

    assert os.waitpid(in_child(with_no_room), 0)[1] == 0
    assert not clips_in(tmp_path / "cache")


def test_long_passes_keep_no_files_open(videos, tmp_path):
    def with_few_descriptors():
        most = max(map(int, os.listdir("/proc/self/fd"))) + 24
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        cache = sk.Cache(tmp_path, "1GB", epochs=64)
        assert compared(rows_of(videos, 6), CLIP, cache, epochs=3)["no_room_clips"] == 0

    assert os.waitpid(in_child(with_few_descriptors), 0)[1] == 0
    assert len(clips_in(tmp_path)) > 100


def test_a_tight_cache_goes_on_after_its_folder_is_deleted(videos, tmp_path):
    with loader_of(rows_of(videos, 16), CLIP, sk.Cache(tmp_path / "c", 12 * CLIP_ROOM, epochs=4)) as loader:
        epoch_of(loader)
        (tmp_path / "c").rename(tmp_path / "gone")
        shutil.rmtree(tmp_path / "gone", ignore_errors=True)
        epoch_of(loader)
        before = loader.stats()["look_ahead"]["hit_clips"]
        for _ in range(4):
            epoch_of(loader)
        assert loader.stats()["look_ahead"]["hit_clips"] - before > 16


def test_fields_that_share_their_decoding_are_kept_together_or_not_at_all(videos, tmp_path):
    cache = sk.Cache(tmp_path / "c", 12 * CLIP_ROOM, epochs=4)
    run(rows_of(videos), PIPELINES["like"], cache, epochs=3, threads=1)
    sizes = collections.Counter(clip.stat().st_size for clip in clips_in(tmp_path / "c"))
    assert len(sizes) == 2 and max(sizes.values()) - min(sizes.values()) <= 1

    hooked = {"a": CLIP, "b": sk.Video("path", None, [sk.Resize(lambda ctx: (8, 8))], like="a")}
    assert run(rows_of(videos), hooked, cache, epochs=2, seed=1)[1]["made_clips"] == 0


def test_a_sample_of_several_videos_is_handed_in_before_any_later_clip_is_finished(videos, cache, tmp_path):
    def order(data, epoch, rng):
        return [[0], [4]] if epoch == 0 else []

    def count_finished(sample, ctx):
        return {"n": len([clip for clip in clips_in(tmp_path / "cache") if not clip.suffix])}

    data = sk.open({"path": [videos] * 5})
    with loader_of(data, CLIP, cache, order=order, map=count_finished, threads=1) as loader:
        assert [batch["n"].tolist() for batch in loader] == [[0], [0]]
        wait_until(lambda: loader.stats()["look_ahead"]["made_clips"] >= 3)


def test_a_small_cache_keeps_the_clips_that_save_the_most(videos, tmp_path):
    costly = make_video(tmp_path / "costly.mp4", size="256x192")
    data, cache = rows_of([costly, videos[0]], 32), sk.Cache(tmp_path / "c", 16 * CLIP_ROOM, epochs=4)
    field = sk.Video("path", sk.Clip(2, stride=40), CROP)
    with loader_of(data, field, cache, threads=1) as loader:
        for _ in range(5):
            epoch_of(loader)
            assert bytes_in(tmp_path / "c") <= cache.size
        before = loader.stats()["look_ahead"]["hit_clips"]
        assert "had no room for" in loader.report()
    assert before > 32

    # What a kept clip is cut from shows in who can use it.
    def hits_with(paths):
        copy = shutil.copytree(tmp_path / "c", tmp_path / f"copy{len(list(tmp_path.iterdir()))}")
        batches = [[row] for row in range(32)]
        options = {"order": lambda data, epoch, rng: batches if epoch == 5 else [], "start": 5, "epochs": 1}
        return run(rows_of(paths, 32), field, sk.Cache(copy, "1GB", epochs=4), **options)[1]["hit_clips"]

    assert hits_with([costly, videos[1]]) > 3 * hits_with([videos[1], videos[0]])


def test_from_s3_a_hit_fetches_nothing(s3, proxy, videos, tmp_path):
    bucket = s3.bucket()
    with open(videos[0], "rb") as video:
        content = video.read()
    urls = [s3.put(f"{bucket}/{number}.mp4", content) for number in range(ROWS)]
    data = sk.open(urls, storage=proxy.storage)
    # Too small for the videos themselves.
    cache = sk.Cache(tmp_path, 2 * len(content) - 10_000, epochs=4)
    field = sk.Video("path", sk.Clip(2, stride=40), [sk.RandomResizedCrop(8)])
    assert compared(data, field, cache, epochs=8)["hit_clips"] > ROWS
    fetched = []
    for chosen in (None, sk.Cache(tmp_path / "other", cache.size, epochs=4)):
        with loader_of(data, field, chosen) as loader:
            for _ in range(8):
                epoch_of(loader)
            fetched.append(loader.stats()["network_bytes"])
    assert fetched[1] < 0.9 * fetched[0]


def test_clips_that_get_no_room_are_not_fetched(s3, tmp_path):
    long = Path(make_video(tmp_path / "long.mp4", "-g", 24, "-qp", 10, frames=192)).read_bytes()
    data = sk.open([s3.put(f"{s3.bucket()}/long.mp4", long)] * 8, storage=s3.storage)

    def fetched(cache):
        def order(data, epoch, rng):
            return [[row] for row in range(8)] if epoch == 0 else []

        with loader_of(data, CLIP, cache, order=order) as loader:
            epoch_of(loader)
        return loader.stats()["network_bytes"], loader.stats()["look_ahead"]

    fetched(None)  # Leaves the index.
    (plain, _), (tight, figures) = fetched(None), fetched(sk.Cache(tmp_path / "c", 1, epochs=32))
    # Only by fetching a first file whole does the cache find that it cannot hold one.
    assert figures["no_room_clips"] > 32 and tight <= plain + 2 * len(long) < 4 * len(long)


@pytest.mark.parametrize(("model_seconds", "epochs"), [(0, 8), (0.045, 4), (0.07, 2)])
def test_the_advice_asks_for_no_more_epochs_than_the_model_can_use(model_seconds, epochs):
    # A clip needs half of the pictures, so 2, 4 and 8 epochs leave 65%, 35% and 18% of the decoding.
    pictures = {"decoded_pixels": 150, "source_pixels": 1, "foreseeable_frames": 300}
    workload = SimpleNamespace(**pictures, foreseeable_bytes=1e6, fetch_seconds=0)
    decode = {"cpu_seconds_per_sample": 0.1, "asleep_seconds_per_sample": 0}
    stats = {"look_ahead": None, "frames_decoded": 1, "samples_per_second": 10, "stages": {"decode": decode}}
    now = Costs(cpu=0.1, thread=0.1, gil=0, store=0, caller=0, model=model_seconds, threads=1, cores=1)
    [(_, _, options, _)] = _look_ahead(Situation(stats, workload, {}, 3000, None, 1), now)
    assert options["epochs"] == epochs
    assert options["size"] == {2: 2, 4: 6, 8: 14}[epochs] * 10**9


def test_the_report_suggests_it_with_its_room_and_then_tells_its_cost(videos, cache):
    data, field = rows_of(videos, 40), sk.Video("path", sk.Clip(2, stride=40), CROP)
    with loader_of(data, field) as loader:
        epoch_of(loader)
        assert loader.stats()["look_ahead"] is None
        (advice,) = [one for one in loader.advice() if one.change == "look_ahead"]
        epochs = advice.options["epochs"]  # As few as this machine's other costs make worth having.
        assert epochs in (2, 4, 8) and advice.options["size"] == 10**9
        written = advice.samples_per_second * (epochs - 1) / epochs * 2 * 3 * 40 * 40
        assert advice.options["write_bytes_per_second"] == pytest.approx(written, rel=0.05)
        assert f"epochs={epochs}" in advice.text and "B/s" in advice.text
    with loader_of(data, field, cache) as loader:
        epoch_of(loader)
        assert "of the clips ready, and made" in loader.report()
        assert "look_ahead" not in [one.change for one in loader.advice()]
    hooked = sk.Video("path", sk.Clip(lambda ctx: 2, stride=40), CROP)
    for chosen in (None, cache):
        with loader_of(data, hooked, chosen) as loader:
            epoch_of(loader)
            assert "look_ahead" not in [one.change for one in loader.advice()]
            assert ("do nothing here" in loader.report()) == bool(chosen)


@pytest.mark.parametrize(("epochs", "error"), [(0, ValueError), (257, ValueError), (1.5, TypeError)])
def test_wrong_epochs(tmp_path, epochs, error):
    with pytest.raises(error, match="epochs"):
        sk.Cache(tmp_path, 1, epochs=epochs)
