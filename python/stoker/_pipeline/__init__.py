"""Pipeline files: YAML that mirrors `Loader`'s arguments.

`document` turns the text into nodes that know their lines. `hints` turns the Python API's signatures into
`forms`, each of which both reads nodes and writes its JSON Schema. `file` calls the API with what was read,
and `blame` finds the line of what the API refuses. `filters`, `packing` and `expect` hold the keys that are
no arguments of `Loader`. All of it is imported on first use.
"""

from typing import Any

from stoker._dataset import StrPath
from stoker._fields import Field
from stoker._loader import Loader


def load_pipeline(path: StrPath, /, **overrides: Any) -> Loader:
    """The loader that a pipeline file describes. Nothing in the file is run or imported.

    Args:
        path: A YAML file. Relative paths in it resolve against its folder.
        overrides: Arguments of `Loader` that replace the file's, such as `rank`, `framework`, `map` or
            `data`. Either of `shuffle` and `order` replaces both, and `data` replaces `filter` too.

    Raises:
        PipelineError: There is a mistake in the file.
        DataError: The data that it names is missing or damaged.
    """
    from stoker._pipeline.file import PipelineFile

    return PipelineFile.read(path).loader(**overrides)


def load_fields(path: StrPath, /) -> dict[str, Field]:
    """A pipeline file's fields, for `field.read` or `Samples`. The file's data need not be there."""
    from stoker._pipeline.file import PipelineFile

    return PipelineFile.read(path).fields


def pipeline_schema() -> dict[str, Any]:
    """The JSON Schema of pipeline files."""
    from stoker._pipeline.file import schema

    return schema()
