"""The pipeline that a bare data source gets."""

import stoker as sk
from stoker._core import without_secrets
from stoker._media_names import SUFFIXES, kind_of_column, kind_of_file
from stoker._usual_fields import usual_field
from stoker.cli.outcome import JobError

_ROWS_LOOKED_AT = 64


def training_loader(source: str) -> sk.Loader:
    data = sk.open(source)
    column = media_column(data, source)
    kind = kind_of_media(data, column)
    return sk.Loader(
        data,
        {kind: usual_field(kind, column)[0]},
        batch_size=64 if kind == "image" else 8,
        shuffle=True,
        collate="list" if kind == "tensor" else None,
    )


def media_column(data: sk.Dataset, source: str) -> str:
    if "path" in data.columns:
        return "path"
    for kind in SUFFIXES:
        for column in data.columns:
            if kind_of_column(column) == kind and data.take(slice(0))[column].dtype == object:
                return column
    raise JobError(
        f"{without_secrets(source)}: there is no column 'path' among {data.columns}; to read another, "
        "write a pipeline file"
    )


def kind_of_media(data: sk.Dataset, column: str) -> str:
    """A mixture is video, since a Video field reads stills too."""
    cells = data.take(slice(None, None, max(1, len(data) // _ROWS_LOOKED_AT)))[column]
    items = [item for cell in cells for item in (cell if isinstance(cell, list) else [cell])]
    kinds = {kind_of_file(item) for item in items if isinstance(item, str) and item} or {
        kind_of_column(column)
    }
    return (kinds.pop() if len(kinds) == 1 else None) or "video"
