"""stoker.decord beside the real decord: the same calls, and the same answers."""

import io
import pickle
import random
import threading

import numpy as np
import pytest
import torch
from videos import ffmpeg, psnr, read_numbers

import stoker as sk
import stoker.decord

import decord  # isort: skip  # After torch, or the two can crash each other.

both = pytest.mark.parametrize("library", [decord, stoker.decord], ids=["decord", "stoker"])


def numbers(pictures):
    return read_numbers(np.moveaxis(pictures.asnumpy(), -1, -3))[1].tolist()


@pytest.fixture
def path(numbered):
    """Of 43 frames."""
    return str(numbered[3])


@pytest.fixture(scope="module")
def smooth(tmp_path_factory):
    path = tmp_path_factory.mktemp("smooth") / "smooth.mp4"
    source = "testsrc2=size=320x192:rate=30000/1001:duration=1,gblur=sigma=6"
    ffmpeg("-f", "lavfi", "-i", source, "-c:v", "libx264", "-pix_fmt", "yuv420p", "-g", 8, path)
    return str(path)


@both
def test_indexing_and_batches(library, path):
    video = library.VideoReader(path, ctx=library.cpu(0), num_threads=1)
    assert len(video) == 43
    assert (video[5].shape, video[5].dtype, video[5].asnumpy().dtype) == ((48, 64, 3), "uint8", np.uint8)
    assert [numbers(video[i]) for i in (5, -1, np.int64(7))] == [5, 42, 7]
    assert numbers(video[30:3:-9]) == [30, 21, 12]
    assert [numbers(frame) for frame in video] == list(range(43))
    for indices in (
        [40, 2, 2, -3],
        (40, 2, 2, 40),
        np.array([40.9, 2.5, 2, 40]),
        torch.tensor([[40, 2], [2, 40]]),
    ):
        batch = video.get_batch(indices)
        assert (batch.shape, numbers(batch)) == ((4, 48, 64, 3), [40, 2, 2, 40])
    assert video.get_batch([]).shape == (0, 48, 64, 3)
    batch.asnumpy()[:] = 0
    assert numbers(batch) == [40, 2, 2, 40]
    for outside in (43, -44):
        with pytest.raises(IndexError):
            video[outside]
        with pytest.raises(IndexError):
            video.get_batch([0, outside])


@both
def test_seeking_and_stepping(library, path):
    video = library.VideoReader(path)
    assert [numbers(video.next()) for _ in range(2)] == [0, 1]
    video.seek_accurate(17)
    assert numbers(video.next()) == 17
    video.skip_frames(3)
    assert numbers(video.next()) == 21
    video.get_batch([30, 7])
    assert numbers(video.next()) == 8
    video.seek(0)
    assert numbers(video.next()) == 0
    video[42]
    with pytest.raises(StopIteration):
        video.next()


@both
def test_a_file_object_is_read(library, path):
    with open(path, "rb") as file:
        assert numbers(library.VideoReader(file)[9]) == 9
        file.seek(0)
        assert numbers(library.VideoReader(io.BytesIO(file.read()))[9]) == 9


@both
def test_a_bad_file_is_a_runtime_error(library, tmp_path):
    (tmp_path / "page.mp4").write_text("<html>Not found</html>")
    for name in ("page.mp4", "missing.mp4"):
        with pytest.raises(RuntimeError, match=name):
            library.VideoReader(str(tmp_path / name))


@both
def test_the_torch_bridge_holds_for_one_thread(library, path):
    video, elsewhere = library.VideoReader(path), []
    expected = video.get_batch([3, 4]).asnumpy()
    library.bridge.set_bridge("torch")
    try:
        assert torch.equal(video.get_batch([3, 4]), torch.from_numpy(expected))
        assert torch.equal(video[3], torch.from_numpy(expected[0]))
        thread = threading.Thread(target=lambda: elsewhere.append(video[3]))
        thread.start()
        thread.join()
    finally:
        library.bridge.reset_bridge()
    assert numbers(elsewhere[0]) == 3
    with library.bridge.use_torch():
        assert isinstance(video[0], torch.Tensor)
    assert numbers(video[0]) == 0


@pytest.mark.parametrize(
    "size", [{}, {"width": 112, "height": 112}, {"width": 100}, {"height": 300}], ids=str
)
def test_pictures_agree_with_decords(smooth, size):
    theirs, ours = (library.VideoReader(smooth, **size) for library in (decord, stoker.decord))
    indices = random.Random(0).choices(range(len(theirs)), k=10)
    expected, got = theirs.get_batch(indices).asnumpy(), ours.get_batch(indices).asnumpy()
    assert got.shape == expected.shape
    # Saturated colours are the worst case for the two scalers' ways with chroma.
    assert min(map(psnr, expected, got)) > (30 if size else 37)


def test_times_and_keyframes_agree_with_decords(smooth, path):
    for file in (smooth, path):
        theirs, ours = decord.VideoReader(file), stoker.decord.VideoReader(file)
        assert ours.get_key_indices() == theirs.get_key_indices()
        assert ours.get_avg_fps() == pytest.approx(theirs.get_avg_fps())
        for frames in (0, -1, [4, 2], range(len(theirs))):
            expected, got = theirs.get_frame_timestamp(frames), ours.get_frame_timestamp(frames)
            assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
            np.testing.assert_allclose(got, expected, atol=1e-6)


@pytest.mark.parametrize("size", [{}, {"width": 32, "height": 16}], ids=str)
def test_rotated_videos_stand_as_in_decord(ok, size):
    theirs, ours = (lib.VideoReader(str(ok / "rotate_90.mp4"), **size)[0] for lib in (decord, stoker.decord))
    assert ours.shape == theirs.shape
    assert psnr(ours.asnumpy(), theirs.asnumpy()) > psnr(ours.asnumpy()[::-1, ::-1], theirs.asnumpy()) + 10


def test_what_decord_does_not_offer(numbered, tmp_path):
    video = stoker.decord.VideoReader(numbered[0])
    video.seek(17)
    assert numbers(pickle.loads(pickle.dumps(video)).next()) == 17
    with pytest.raises(IndexError, match="no frame 40 among 40"):
        video.seek(40)
    with pytest.raises(sk.DataError, match=r"missing\.mp4") as caught:
        stoker.decord.VideoReader(tmp_path / "missing.mp4")
    assert isinstance(pickle.loads(pickle.dumps(caught.value)), stoker.decord.DECORDError)
    with pytest.raises(TypeError, match="ctx must be"):
        stoker.decord.VideoReader(numbered[0], decord.gpu(0))
    with pytest.raises(ValueError, match="'native' or 'torch'"):
        stoker.decord.bridge.set_bridge("mxnet")
