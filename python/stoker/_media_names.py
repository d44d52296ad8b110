"""What the name of a file or of a column says it holds. Only for finding media: decoders go by content."""

import re

from stoker._locations import is_url

# As in src/dataset/media_names.cpp, which a test holds them against.
SUFFIXES = {
    "video": (
        *("264", "265", "3g2", "3gp", "asf", "avi", "divx", "dv", "f4v", "flv", "gif", "h264", "h265"),
        *("hevc", "ivf", "m2t", "m2ts", "m2v", "m4v", "mjpeg", "mjpg", "mkv", "mov", "mp4", "mpeg", "mpg"),
        *("mts", "mxf", "nut", "obu", "ogv", "qt", "rm", "rmvb", "ts", "vob", "webm", "wmv", "y4m"),
    ),
    "image": ("avif", "bmp", "jfif", "jpeg", "jpg", "pgm", "png", "ppm", "tif", "tiff", "webp"),
    "audio": ("aac", "aiff", "flac", "m4a", "mp3", "ogg", "opus", "wav", "wma"),
    "tensor": ("npy", "npz", "safetensors"),
}
_KINDS = {suffix: kind for kind, suffixes in SUFFIXES.items() for suffix in suffixes}
# A shard's columns are named for suffixes, but `ts` is far more often a time.
_KINDS_OF_COLUMNS = {
    suffix: kind for suffix, kind in _KINDS.items() if len(suffix) > 2 and not suffix.isdigit()
}
_KINDS_OF_COLUMNS |= {"video": "video", "image": "image", "img": "image", "audio": "audio"}

# A pattern for both Python and Arrow. "29.264" is a number.
MEDIA_NAME = (
    rf"(?i)(\.({'|'.join(suffix for suffix in _KINDS if not suffix.isdigit())})"
    rf"|[^0-9.,+-][0-9.,+-]*\.({'|'.join(filter(str.isdigit, _KINDS))}))$"
)


def kind_of_file(location: str) -> str | None:
    name = location.partition("?")[0] if is_url(location) else location
    return _KINDS.get(name.rpartition(".")[2].lower()) if re.search(MEDIA_NAME, name) else None


def kind_of_column(name: str) -> str | None:
    return _KINDS_OF_COLUMNS.get(re.sub(r"[._](bytes|path)$", "", name.lower()).rpartition(".")[2])
