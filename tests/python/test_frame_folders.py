"""Which images of a folder are its frames, and their order."""

import PIL.Image
import pytest

import stoker as sk


def levels(folder, names, **options):
    """Writes each image with its position as its level, and reads the folder as a video."""
    for level, name in enumerate(names):
        PIL.Image.new("L", (4, 4), level).save(folder / name)
    return sk.Video("path", lambda ctx: ctx.window, **options).read(folder)[:, 0, 0, 0].tolist()


@pytest.mark.parametrize(
    "names",
    [
        ["v.mp4.1.png", "v.mp4.2.png", "v.mp4.10.png"],
        ["cam1.9.png", "cam1.10.png", "cam1.011.png"],
        ["0.04.png", "0.25.png", "0.5.png"],
        ["t1.25.png", "t1.5.png", "t2.0.png", "t10.125.png"],
        ["v.mp4.9.5.png", "v.mp4.10.25.png", "v.mp4.10.5.png"],
        ["s1_f9.png", "s1_f10.png", "s2_f1.png"],
        ["a.png", "b.png"],
    ],
)
def test_names_sort_as_people_mean_them(tmp_path, names):
    assert levels(tmp_path, names) == list(range(len(names)))


def test_a_cover_is_no_frame(tmp_path):
    assert levels(tmp_path, ["1.png", "cover.png", "2.png"]) == [0, 2]


@pytest.mark.parametrize(
    ("names", "pattern"),
    [
        (["img_1.png", "img_2.png", "flow_x_1.png", "flow_x_2.png"], "img_*"),
        (["1_color.png", "2_color.png", "1_depth.png", "2_depth.png"], "*_color.png"),
        (["1.png", "2.png", "1.bmp", "2.bmp"], "*.png"),
    ],
)
def test_several_series_need_a_pattern(tmp_path, names, pattern):
    with pytest.raises(sk.DataError, match=r"more than one series.*folder_pattern"):
        levels(tmp_path, names)
    assert levels(tmp_path, names, folder_pattern=pattern) == [0, 1]
    with pytest.raises(sk.DataError, match="no images like 'rgb"):
        levels(tmp_path, names, folder_pattern="rgb*")
