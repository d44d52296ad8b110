"""Any window of a track is that slice of the whole, and the whole is what the ffmpeg program decodes."""

import functools
import itertools
import random

import numpy as np
import pytest
from policies import assert_policy_holds
from videos import ffmpeg

import stoker as sk

SECONDS = 17
# A sweep with noise and clicks, so that encoders switch block sizes, fill reservoirs and substitute noise.
SIGNAL = (
    "aevalsrc='0.3*sin(2*PI*(200+40*t)*t)+0.1*(random(0)-.5)*gt(sin(t*5),0)+0.5*lt(mod(t,0.7),0.003)"
    f"|0.3*sin(2*PI*330*t)*sin(t)+0.05*(random(1)-.5)':s=44100:d={SECONDS}"
)
PICTURES = ["-f", "lavfi", "-i", f"testsrc=s=32x32:r=5:d={SECONDS}", "-c:v", "mpeg2video"]
AAC = ["-c:a", "aac", "-aac_coder", "fast"]
OPUS = ["-c:a", "libopus", "-compression_level", 1]
MP3 = ["-c:a", "libmp3lame", "-compression_level", 9]
# Each file's source and options.
RECIPES = {
    "s24.wav": ("s16.wav", "-c:a", "pcm_s24le"),
    "a.flac": ("s16.wav",),
    "cbr.mp3": ("s16.wav", *MP3),
    "vbr.mp3": ("s16.wav", *MP3, "-q:a", 5),
    "small_frames.mp3": ("s16.wav", *MP3, "-ar", 16000, "-ac", 1, "-b:a", "8k"),
    "aac.m4a": ("s16.wav", *AAC),
    "without_noise.m4a": ("s16.wav", *AAC, "-aac_pns", 0),
    "adts.aac": ("aac.m4a", "-c", "copy"),
    "opus.ogg": ("s16.wav", *OPUS),
    "opus.webm": ("opus.ogg", "-c", "copy"),
    "speech.opus": ("s16.wav", *OPUS, "-b:a", "12k", "-ac", 1, "-application", "voip"),
    "vorbis.ogg": ("s16.wav", "-c:a", "libvorbis"),
    "vorbis.webm": ("vorbis.ogg", "-c", "copy"),
    "a.ac3": ("s16.wav",),
    "a.mp2": ("s16.wav", "-b:a", "128k"),
    "a.wma": ("s16.wav",),
    "mp3.avi": ("cbr.mp3", *PICTURES, "-c:a", "copy"),
    "ac3.avi": ("a.ac3", *PICTURES, "-c:a", "copy"),
    "aac.mkv": ("aac.m4a", *PICTURES, "-c:a", "copy"),
    "aac.mp4": ("aac.m4a", *PICTURES, "-c:a", "copy", "-movflags", "+faststart"),
    "aac.ts": ("aac.m4a", *PICTURES, "-c:a", "copy"),
    "ac3.ts": ("a.ac3", *PICTURES, "-c:a", "copy"),
    "mp2.ts": ("a.mp2", *PICTURES, "-c:a", "copy"),
    "ac3.vob": ("a.ac3", *PICTURES, "-c:a", "copy"),
    "mp2.mpg": ("a.mp2", *PICTURES, "-c:a", "copy"),
}
TRACKS = ["s16.wav", *RECIPES]
SECONDS_WITH_FFMPEGS_NOISE = 11.9


@pytest.fixture(scope="module")
def track(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tracks")
    ffmpeg("-f", "lavfi", "-i", SIGNAL, folder / "s16.wav")

    @functools.cache
    def make(name):
        if name in RECIPES:
            ffmpeg("-i", make(RECIPES[name][0]), *RECIPES[name][1:], folder / name)
        return folder / name

    return make


def read(source, **options):
    return sk.Audio("path", **options).read(source)


def own_rate(path):
    return int(next(iter(sk.Loader(sk.open([path]), {"a": sk.Audio("path", end=0.01)}))).info["a"].rate[0])


def ffmpeg_samples(path, channels, *options):
    decoder = ["-c:a", "mp2float"] if "mp2" in path.name else []
    raw = ffmpeg(*decoder, "-i", path, "-vn", *options, "-f", "f32le", "-")
    return np.frombuffer(raw, np.float32).reshape(-1, channels).T


def assert_same_sound(name, ours, theirs, rate):
    """Past the first seconds, decoders that make up noise make up other noise."""
    difference = np.abs(ours - theirs)
    if name == "speech.opus":  # FFmpeg takes the last 24 samples of speech from the padding.
        difference = difference[:, :-24]
    assert not difference[:, : round(SECONDS_WITH_FFMPEGS_NOISE * rate)].any()
    if "aac" not in name and "ac3" not in name:
        assert difference.max() <= (0.01 if name == "speech.opus" else 1e-5 if "opus" in name else 0)
    assert np.std(ours - theirs) < 0.03 * np.std(theirs)


@pytest.mark.parametrize("name", TRACKS)
def test_the_whole_track_is_what_ffmpeg_decodes(track, capfd, name):
    ours = read(track(name))
    assert capfd.readouterr() == ("", "")
    theirs = ffmpeg_samples(track(name), len(ours))
    assert ours.dtype == np.float32 and ours.shape == theirs.shape
    assert_same_sound(name, ours, theirs, ours.shape[1] / (SECONDS + 0.1))


@pytest.mark.parametrize(
    ("name", "rate"),
    [*itertools.product(TRACKS, [None, 16000]), ("a.flac", 48000), ("vbr.mp3", 48001), ("opus.ogg", 22050)],
)
def test_any_window_is_that_slice_of_the_whole(track, name, rate):
    options = {"rate": rate, "channels": 1 if rate == 16000 else None}
    whole = read(track(name), **options)
    rate, total, rng = rate or own_rate(track(name)), whole.shape[1], random.Random(name)
    for first in (1, 12 * rate - 99, 15 * rate + 1, total - 5, *rng.sample(range(total), 5)):
        count = min(rng.randrange(1, rate // 2), total - first)
        window = read(track(name), start=first / rate, duration=count / rate, **options)
        assert np.array_equal(window, whole[:, first : first + count]), f"from sample {first}"


@pytest.mark.parametrize("rate", [8000, 16000, 44101, 48000])
def test_resampling_is_ffmpegs(track, rate):
    ours, theirs = (
        read(track("s16.wav"), rate=rate),
        ffmpeg_samples(track("s16.wav"), 2, "-af", f"aformat=flt,aresample={rate}"),
    )
    assert ours.shape == theirs.shape == (2, SECONDS * rate)
    assert np.abs(ours - theirs).max() < 1e-5


def test_a_track_shorter_than_the_filter_is_not_lost(tmp_path):
    ffmpeg("-f", "lavfi", "-i", "aevalsrc=0.5:s=48000,atrim=end_sample=30", tmp_path / "a.wav")
    samples = read(tmp_path / "a.wav", rate=16000)
    assert samples.shape == (1, 10) and np.abs(samples - 0.5).max() < 0.1


def test_mixing_keeps_the_level(track, tmp_path):
    stereo, mono = read(track("s16.wav"), end=1), read(track("small_frames.mp3"), end=1)
    assert np.allclose(read(track("s16.wav"), end=1, channels=1), stereo.mean(0, keepdims=True), atol=1e-7)
    assert np.array_equal(read(track("small_frames.mp3"), end=1, channels=2), mono.repeat(2, 0))
    ffmpeg("-f", "lavfi", "-i", "aevalsrc=0.9|0.9|0.9|0|0.9|0.9:c=5.1:d=0.1", tmp_path / "six.wav")
    assert np.allclose(read(tmp_path / "six.wav", channels=2), 0.9, atol=1e-4)


def test_an_edit_list_cuts_at_the_sample(track, tmp_path):
    ffmpeg("-ss", 3.3, "-i", track("without_noise.m4a"), "-c", "copy", tmp_path / "cut.m4a")
    cut, whole = read(tmp_path / "cut.m4a"), read(track("without_noise.m4a"))
    assert np.array_equal(cut, ffmpeg_samples(tmp_path / "cut.m4a", 2))
    assert np.array_equal(cut[:, 2048:], whole[:, round(3.3 * 44100) + 2048 :])


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts", "webm"])
def test_a_pause_in_the_timestamps_is_silence(track, tmp_path, suffix):
    path = tmp_path / f"paused.{suffix}"
    codec = OPUS if suffix == "webm" else AAC
    ffmpeg("-t", 2, "-i", track("s16.wav"), "-af", "asetpts='PTS+gte(T,1)*0.5/TB'", *codec, path)
    samples = read(path, rate=16000, channels=1)[0]
    silent = np.flatnonzero(samples[8000:32000] == 0) + 8000
    assert len(silent) == pytest.approx(8000, abs=32) and 16000 <= silent[0] < 17500
    closed_up = ffmpeg_samples(path, 2)
    assert np.array_equal(read(path)[:, -20000:], closed_up[:, -20000:])


@pytest.mark.parametrize("suffix", ["mp3", "aac", "ac3", "ts", "ogg"])
def test_a_change_of_format_in_mid_stream_keeps_the_pitch(tmp_path, suffix):
    parts = []
    for i, (pitch, rate, channels) in enumerate([(440, 44100, 2), (1000, 32000, 1)]):
        ffmpeg("-f", "lavfi", "-i", f"sine={pitch}:d=2:r={rate}", "-ac", channels, tmp_path / f"{i}.{suffix}")
        parts.append((tmp_path / f"{i}.{suffix}").read_bytes())
    whole = read(b"".join(parts))
    assert len(whole) == 2 and whole.shape[1] / 44100 == pytest.approx(4, abs=0.15)
    for start, pitch in [(0.5, 440), (2.5, 1000)]:
        window = read(b"".join(parts), start=start, duration=1)
        assert np.abs(np.fft.rfft(window)).argmax(1).tolist() == [pitch, pitch]
        assert np.array_equal(window, whole[:, int(start * 44100) :][:, :44100])


@pytest.mark.parametrize("name", ["cbr.mp3", "a.flac", "aac.m4a"])
def test_cover_art_changes_nothing(track, tmp_path, name):
    ffmpeg("-f", "lavfi", "-i", "testsrc=s=64x64", "-frames:v", 1, tmp_path / "cover.png")
    cover = ["-i", tmp_path / "cover.png", "-map", 0, "-map", 1, "-disposition:v", "attached_pic"]
    ffmpeg("-i", track(name), *cover, "-c", "copy", tmp_path / name)
    assert np.array_equal(read(tmp_path / name, end=2), read(track(name), end=2))


@pytest.mark.parametrize("kind", ["wav", "flac", "mp3"])
def test_a_file_written_to_a_pipe_is_not_truncated(track, kind):
    samples = read(ffmpeg("-t", 1, "-i", track("s16.wav"), "-f", kind, "-"), duration=2)
    assert samples[:, 44000:44100].any() and not samples[:, 50000:].any()


def test_the_track_is_the_one_that_ffmpeg_chooses(track, tmp_path):
    sources = ["-i", track("small_frames.mp3"), "-i", track("a.flac"), "-map", 0, "-map", 1, "-t", 1]
    for default, channels in [(["-disposition:a:0", "default"], 1), (["-disposition:a:1", "default"], 2)]:
        ffmpeg(*sources, *default, "-c", "copy", tmp_path / f"{channels}.mkv")
        assert np.array_equal(
            read(tmp_path / f"{channels}.mkv"), ffmpeg_samples(tmp_path / f"{channels}.mkv", channels)
        )


FPS, RATE = 25, 16000
SYNCED = {
    "aac.mp4": ["-c:v", "libx264", "-bf", 3, "-g", 30, "-pix_fmt", "yuv420p", *AAC],
    "opus.webm": ["-c:v", "libvpx-vp9", "-deadline", "realtime", "-g", 30, "-pix_fmt", "yuv420p", *OPUS],
    "mp2.ts": ["-c:v", "mpeg2video", "-bf", 2, "-c:a", "mp2"],
    "ac3.vob": ["-c:v", "mpeg2video", "-bf", 2, "-c:a", "ac3"],
    "pcm.avi": ["-c:v", "mpeg4", "-bf", 2, "-c:a", "pcm_s16le"],
}


def write_flashes_and_clicks(path, video_starts, audio_starts):
    """Both tracks follow one clock, on which a flash and a click come at 0.48 s and each second after."""
    flashes = "color=black:s=32x32:r=25:d=6,geq='255*eq(mod(N,25),12)':128:128"
    clicks = "aevalsrc='0.9*between(mod(n,48000),23040,23087)':s=48000:d=6"
    video = ["-f", "lavfi", "-i", f"{flashes},trim=start={video_starts}"]
    audio = ["-f", "lavfi", "-i", f"{clicks},atrim=start={audio_starts}"]
    ffmpeg("-copyts", *video, *audio, "-fps_mode", "passthrough", *SYNCED[path.name], path)
    return path


def click_offsets(video, audio):
    """How many seconds after each flash its click comes."""
    flashes = np.flatnonzero(video.mean((1, 2, 3)) > 128) / FPS
    loud = np.flatnonzero(np.abs(audio[0]) > 0.4)
    clicks = loud[np.diff(loud, prepend=-RATE) > RATE // 2] / RATE
    # One at the very edge may fall on either side of it.
    inner = [t for t in flashes if 0 < t < (len(video) - 1) / FPS]
    return [min(clicks - t, key=abs) for t in inner]


@pytest.mark.parametrize(("video_starts", "audio_starts"), [(0, 0), (0.28, 0), (0, 0.31)])
@pytest.mark.parametrize("name", ["aac.mp4", "opus.webm", "mp2.ts", "ac3.vob"])
def test_a_flash_and_its_click_arrive_together_from_any_start(
    tmp_path, record_property, name, video_starts, audio_starts
):
    path = write_flashes_and_clicks(tmp_path / name, video_starts, audio_starts)
    starts = np.arange(0, 120, 1 if video_starts == audio_starts else 4)[:-10] / FPS
    fields = {
        "video": sk.Video("path", sk.Clip(30, at="start"), start=sk.Col("start")),
        "audio": sk.Audio("path", rate=RATE, channels=1, like="video"),
    }
    offsets = []
    for batch in sk.Loader(sk.open({"path": [path] * len(starts), "start": starts}), fields, batch_size=10):
        assert batch["audio"].shape == (10, 1, 30 * RATE // FPS)
        for video, audio in zip(batch["video"], batch["audio"], strict=True):
            offsets += click_offsets(video, audio)
    worst = np.abs(offsets).max()
    record_property("worst_offset_ms", 1000 * worst)
    # FFmpeg 5 writes a WebM's pictures late by the 6.5 ms of Opus's delay.
    assert len(offsets) >= len(starts) and worst < (0.008 if "webm" in name else 0.001)


@pytest.mark.parametrize(("video_starts", "audio_starts"), [(0.28, 0), (0, 0.32)])
def test_fields_like_an_audio_field_share_its_moments(tmp_path, video_starts, audio_starts):
    path = write_flashes_and_clicks(tmp_path / "aac.mp4", video_starts, audio_starts)
    fields = {
        "audio": sk.Audio("path", rate=RATE, start=2, duration=1.2),
        "again": sk.Audio("path", rate=RATE, like="audio"),
        "video": sk.Video("path", sk.Clip(30), like="audio"),
    }
    batch = next(iter(sk.Loader(sk.open([path]), fields)))
    assert np.array_equal(batch["again"], batch["audio"])
    assert np.abs(click_offsets(batch["video"][0], batch["audio"][0])).max() <= 1 / FPS


def test_avi_lines_up_its_tracks_by_counting(tmp_path):
    path = write_flashes_and_clicks(tmp_path / "pcm.avi", 0, 0)
    fields = {
        "video": sk.Video("path", sk.Clip(100, at="center")),
        "audio": sk.Audio("path", rate=RATE, like="video"),
    }
    batch = next(iter(sk.Loader(sk.open([path]), fields)))
    assert np.abs(click_offsets(batch["video"][0], batch["audio"][0])).max() < 0.001


def test_random_clips_and_their_views_keep_their_sound(tmp_path):
    path = write_flashes_and_clicks(tmp_path / "aac.mp4", 0, 0)
    fields = {
        "video": sk.Video("path", sk.Clip(30, clips=3)),
        "audio": sk.Audio("path", rate=RATE, like="video"),
    }
    batch = next(iter(sk.Loader(sk.open({"path": [path.read_bytes()] * 4}), fields, batch_size=4)))
    assert batch["audio"].shape == (4, 3, 1, 30 * RATE // FPS)
    assert len(set(batch.info["video"].frames[..., 0].flat)) > 3
    views = zip(batch["video"].reshape(12, 30, 3, 32, 32), batch["audio"].reshape(12, 1, -1), strict=True)
    assert np.abs([offset for view in views for offset in click_offsets(*view)]).max() < 0.001


def test_padding_a_batch_of_different_lengths(track):
    ends = [0.25, 1.0, 0.5]
    data = sk.open({"path": [track("a.flac").read_bytes()] * 3, "end": ends})
    fields = {"audio": sk.Audio("path", rate=RATE, end=sk.Col("end"))}
    with pytest.raises(ValueError, match="'pad'"):
        next(iter(sk.Loader(data, fields, batch_size=3)))
    batch = next(iter(sk.Loader(data, fields, batch_size=3, collate="pad", framework="torch")))
    assert batch["audio"].shape == (3, 2, RATE)
    assert batch.info["audio"].samples.tolist() == [4000, 16000, 8000]
    whole = read(track("a.flac"), rate=RATE)
    for samples, count in zip(batch["audio"].numpy(), batch.info["audio"].samples, strict=True):
        assert np.array_equal(samples[:, :count], whole[:, :count]) and not samples[:, count:].any()


def test_silence_fills_a_duration_that_the_track_lacks(track):
    field = sk.Audio("path", start=SECONDS - 1, duration=2)
    batch = next(iter(sk.Loader(sk.open([track("s16.wav")]), {"audio": field})))
    assert batch["audio"].shape == (1, 2, 88200) and batch.info["audio"].samples.tolist() == [44100]
    assert np.array_equal(batch["audio"][0], field.read(track("s16.wav")))
    assert batch["audio"][..., 44099].all() and not batch["audio"][..., 44100:].any()
    with pytest.raises(sk.DataError, match="too short"):
        read(track("s16.wav"), start=SECONDS + 1)


def served_seconds(path, original, rate):
    """Fails if a second that is served is not the original's, give or take a decoder's noise."""
    served = []
    for second in range(SECONDS - 1):
        try:
            window = read(path, start=second, duration=1)
        except sk.DataError:
            continue
        expected = original[:, second * rate :][:, :rate]
        assert np.std(window - expected) < 0.1 * np.std(expected), f"second {second} is wrong"
        served.append(second)
    return served


WITH_OWN_TIMES = [
    "a.flac",
    "aac.mp4",
    "aac.mkv",
    "aac.ts",
    "ac3.ts",
    "mp2.mpg",
    "opus.ogg",
    "opus.webm",
    "vorbis.ogg",
]
WITHOUT_OWN_TIMES = ["vbr.mp3", "adts.aac", "a.ac3", "mp3.avi"]


@pytest.mark.parametrize("filler", [bytes, random.Random(0).randbytes], ids=["zeros", "junk"])
@pytest.mark.parametrize("name", WITH_OWN_TIMES + WITHOUT_OWN_TIMES)
def test_damage_costs_only_the_windows_that_it_reaches(track, tmp_path, capfd, name, filler):
    content = track(name).read_bytes()
    start, size = len(content) // 3, len(content) // 40
    (tmp_path / name).write_bytes(content[:start] + filler(size) + content[start + size :])
    capfd.readouterr()
    served = served_seconds(tmp_path / name, read(track(name)), own_rate(track(name)))
    assert served[:4] == [0, 1, 2, 3] and len(served) < SECONDS - 1
    # Without times in the file, nothing tells where the sound after the damage belongs.
    assert (SECONDS - 2 in served) == (name in WITH_OWN_TIMES)
    with pytest.raises(sk.DataError, match="audio is damaged"):
        read(tmp_path / name)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    "name", ["s16.wav", "a.flac", "vbr.mp3", "aac.mp4", "opus.ogg", "vorbis.webm", "mp2.ts", "ac3.avi"]
)
def test_a_truncated_file_has_the_samples_that_are_there(track, name):
    content, whole = track(name).read_bytes(), read(track(name))
    half = content[: len(content) // 2 + 7]
    samples = read(half)
    assert 0.4 < samples.shape[1] / whole.shape[1] < 0.6
    assert np.array_equal(samples, whole[:, : samples.shape[1]])
    with pytest.raises(sk.DataError, match="is truncated"):
        read(half, start=5, duration=10)


@pytest.fixture(scope="module")
def unreadable(track, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unreadable")
    ffmpeg(*PICTURES, "-t", 1, folder / "mute.mp4")
    flac = track("a.flac").read_bytes()
    contents = {
        "empty.wav": (b"", "is empty"),
        "page.mp3": (b"<!DOCTYPE html><html>Not found</html>", "HTML page, not a sound file"),
        "header_only.wav": (track("s16.wav").read_bytes()[:78], "no samples"),
        "cut_short.m4a": (track("aac.m4a").read_bytes()[:5000], "no moov atom"),
        "flipped.flac": (flac[:30000] + bytes([flac[30000] ^ 1]) + flac[30001:], "damaged"),
    }
    for name, (content, _) in contents.items():
        (folder / name).write_bytes(content)
    causes = {
        "mute.mp4": "no audio track",
        "gone.wav": "no such file",
        **{n: c for n, (_, c) in contents.items()},
    }
    return {str(folder / name): cause for name, cause in causes.items()}


@pytest.mark.parametrize("policy", ["raise", "skip", "replace"])
def test_bad_audio_follows_the_error_policy(track, unreadable, policy):
    field = sk.Audio("path", rate=RATE, channels=1, duration=1)
    good = str(track("s16.wav"))
    assert_policy_holds(policy, field, good, unreadable)
