"""A damaged file gives its sound frames under their own numbers, and a DataError for the rest."""

import os
import random
import socket
import struct

import numpy as np
import pytest
from videos import ffmpeg, write_numbered

import stoker as sk

UNREADABLE = {
    "empty.mp4": "is empty",
    "html_page.mp4": "HTML page",
    "lfs_pointer.mp4": "git lfs pull",
    "all_zeros.mp4": "zeros",
    "audio_only.mp4": "audio only",
    "audio_with_cover.mp4": "cover art",
    "no_moov.mp4": "no moov atom",
    "half_moov.mp4": "truncated",
    "header_only.mp4": "truncated",
    "unknown_codec.avi": "ZZZZ",
}
TRUNCATED = {
    "truncated.mp4": "h264_b_pyramid.mp4",
    "truncated_fragmented.mp4": "fragmented.mp4",
    "truncated.mkv": "h264_open_gop.mkv",
    "truncated.avi": "mpeg4_b_frames.avi",
    "truncated.ts": "h264_open_gop.ts",
}
ZEROED = {
    "zeroed_h264.mp4": "h264_b_pyramid.mp4",
    "zeroed_hevc.mp4": "hevc_cra_rasl.mp4",
    "zeroed_av1.mp4": "av1_hidden_frames.mp4",
    "zeroed_vp9.webm": "vp9_superframes.webm",
    "zeroed_mpeg2.ts": "mpeg2_open_gop.ts",
    "zeroed_first_keyframe.mp4": "h264_b_pyramid.mp4",
}


def served_frames(reader, original, order):
    """Fails if any frame that is served differs from the original's."""
    served = set()
    for i in order:
        try:
            frame = reader[i]
        except sk.DataError:
            continue
        assert i < len(original) and np.array_equal(frame, original[i]), f"frame {i} is wrong"
        served.add(i)
    return served


def test_every_damaged_file_is_covered(bad):
    assert sorted(path.name for path in bad.iterdir()) == sorted([*UNREADABLE, *TRUNCATED, *ZEROED])


@pytest.mark.parametrize(("name", "cause"), UNREADABLE.items())
def test_an_unreadable_file_names_itself_and_the_cause(bad, capfd, name, cause):
    with pytest.raises(sk.DataError, match=cause) as raised:
        sk.VideoReader(bad / name)
    assert raised.value.path == str(bad / name)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(("name", "whole"), TRUNCATED.items())
def test_a_truncated_file_has_the_frames_that_are_there(ok, bad, name, whole):
    reader = sk.VideoReader(bad / name)
    assert 25 <= len(reader) <= 35
    assert np.array_equal(reader[:], sk.VideoReader(ok / whole)[: len(reader)])


@pytest.mark.parametrize(("name", "whole"), ZEROED.items())
def test_damage_costs_only_the_frames_that_need_it(ok, bad, capfd, name, whole):
    original = sk.VideoReader(ok / whole)[:]
    reader = sk.VideoReader(bad / name)
    count = len(reader)
    assert count == len(original)
    served = served_frames(reader, original, range(count))
    assert count - 20 <= len(served) < count
    assert served_frames(reader, original, random.Random(0).sample(range(count), count)) == served
    with pytest.raises(sk.DataError, match=r"frame \d+ cannot be decoded: the video is damaged"):
        reader[:]
    assert capfd.readouterr() == ("", "")


ORIGINALS = [
    "h264_b_pyramid.mp4",
    "fragmented.mp4",
    "h264_open_gop.mkv",
    "h264_open_gop.ts",
    "h264_no_pts.avi",
    "hevc_cra_rasl.mp4",
    "hevc_starts_at_cra.mkv",
    "av1_hidden_frames.mp4",
    "vp9_superframes.webm",
    "mpeg4_b_frames.avi",
    "mpeg2_open_gop.ts",
    "mpeg2_program_stream.mpg",
    "mjpeg_422.avi",
    "vp8_altref.webm",
    "xvid_packed_b.avi",
    "ts_clock_reset.ts",
    "sorenson.flv",
]
ROUNDS = 30


def frames_served_after(damage, path):
    """Fails if a frame of any damaged copy is wrong. `damage(content, rng)` makes one."""
    content, original = path.read_bytes(), sk.VideoReader(path)[:]
    rng = random.Random(path.name)
    served = 0
    for _ in range(ROUNDS):
        try:
            reader = sk.VideoReader(damage(content, rng))
        except sk.DataError:
            continue
        order = [*range(len(reader)), *rng.choices(range(len(reader)), k=10)]
        served += len(served_frames(reader, original, order))
    return served


@pytest.mark.parametrize("name", ORIGINALS)
def test_cutting_a_file_anywhere_never_gives_a_wrong_frame(ok, name):
    def cut(content, rng):
        return content[: rng.randrange(len(content) // 10, len(content))]

    content = (ok / name).read_bytes()
    assert frames_served_after(cut, ok / name) > 0 or content.index(b"moov") > len(content) // 2


@pytest.mark.parametrize("name", ORIGINALS)
def test_zeroing_sectors_anywhere_never_gives_a_wrong_frame(ok, name):
    def zero(content, rng):
        size = rng.choice([1024, 2048, 4096])
        start = rng.randrange(len(content) // 4, len(content) * 3 // 4)
        return content[:start] + bytes(size) + content[start + size :]

    assert frames_served_after(zero, ok / name) > 0


def test_what_is_not_a_file(tmp_path):
    os.mkfifo(tmp_path / "pipe.mp4")
    (tmp_path / "link.mp4").symlink_to(tmp_path / "gone.mp4")
    causes = {
        "gone.mp4": "no such file",
        "link.mp4": "broken symbolic link",
        "pipe.mp4": "pipe",
        "": "folder",
    }
    for name, cause in causes.items():
        with pytest.raises(sk.DataError, match=cause):
            sk.VideoReader(tmp_path / name)


def test_a_playlist_opens_no_other_file_or_address(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_numbered(tmp_path / "real.ts", 0, 10)
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        url = f"http://127.0.0.1:{server.getsockname()[1]}/real.ts"
        hls = "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXT-X-MEDIA-SEQUENCE:0\n#EXTINF:1,\n{}\n#EXT-X-ENDLIST\n"
        for text in (hls.format("real.ts"), hls.format(url), "ffconcat version 1.0\nfile real.ts\n"):
            (tmp_path / "list.mp4").write_text(text)
            with pytest.raises(sk.DataError, match="playlist"):
                sk.VideoReader("list.mp4")
        with pytest.raises(BlockingIOError):
            server.accept()


def test_a_picture_past_the_limit_is_refused(tmp_path):
    ffmpeg("-f", "lavfi", "-i", "color=s=16400x16,trim=end_frame=1", "-c:v", "ffv1", tmp_path / "wide.mkv")
    with pytest.raises(sk.DataError, match=r"16x16400 .* past the limits"):
        sk.VideoReader(tmp_path / "wide.mkv")


def test_a_frame_count_past_the_limit_is_refused(tmp_path):
    path = tmp_path / "many.mov"
    ffmpeg("-f", "lavfi", "-i", "color=s=2x2,trim=end_frame=2", "-c:v", "rawvideo", "-use_editlist", 0, path)
    content = bytearray(path.read_bytes())
    for atom, offset in ((b"stsz", 12), (b"stts", 12), (b"stsc", 16)):
        struct.pack_into(">I", content, content.index(atom) + offset, 10_000_001)
    with pytest.raises(sk.DataError, match="more frames than the limit"):
        sk.VideoReader(bytes(content))


def test_a_file_that_shrinks_under_a_reader(tmp_path):
    path = write_numbered(tmp_path / "a.mp4", 0, 40, "-movflags", "+faststart")
    reader = sk.VideoReader(path)
    os.truncate(path, path.stat().st_size - 200)
    with pytest.raises(sk.DataError, match="changed while it was being read"):
        reader[39]
