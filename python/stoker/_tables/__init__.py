"""Parquet, Arrow, Delta, Iceberg and Hudi, each through its own library. Only this package imports them."""

import contextlib
import dataclasses
import importlib
import importlib.util
from collections.abc import Iterator

from stoker import _core
from stoker._errors import DataError, Error, StorageError
from stoker._locations import is_s3
from stoker._storage import Storage

# The extra that a format needs, and its libraries.
_NEEDS = {
    "parquet": ("parquet", ["pyarrow"]),
    "arrow": ("parquet", ["pyarrow"]),
    "delta": ("delta", ["deltalake", "pyarrow"]),
    "iceberg": ("iceberg", ["pyiceberg", "pyarrow"]),
    "hudi": ("hudi", ["hudi", "pyarrow"]),
}


@dataclasses.dataclass(frozen=True)
class Table:
    """What is to be read."""

    folder: str
    files: list[str]
    root: str
    storage: Storage
    version: str | None
    columns: list[str] | None
    is_root_given: bool
    # Every column that wants() was asked about, for messages.
    offered: dict[str, None] = dataclasses.field(default_factory=dict)

    @property
    def name(self) -> str:
        return _core.without_secrets(self.folder)

    def wants(self, column: str) -> bool:
        if self.columns is None:
            return True
        self.offered[column] = None
        wanted = {name.casefold() for name in self.columns}
        return column.casefold() in wanted or (column.casefold() == "file_name" and "path" in wanted)


def read_table(format: str, table: Table) -> _core.Dataset:
    extra, libraries = _NEEDS[format]
    if missing := [library for library in libraries if importlib.util.find_spec(library) is None]:
        name = _core.without_secrets(table.files[0]) if table.files else table.name
        raise ImportError(
            f"{name}: reading {format.title()} takes {' and '.join(missing)}; install Stoker with its "
            f"'{extra}' extra, or run: pip install {' '.join(missing)}",
            name=missing[0],
        )
    data: _core.Dataset = importlib.import_module(f"stoker._tables.{format}").read(table)
    return data


def newest_version(format: str, table: Table) -> str:
    """Of a Delta, Iceberg or Hudi table, from its log alone."""
    version: str = importlib.import_module(f"stoker._tables.{format}").newest_version(table)
    return version


@contextlib.contextmanager
def listing_columns(tables: list[Table]) -> Iterator[None]:
    """Completes the error for a wrong name in `columns=`, which knows only the columns that were read."""
    try:
        yield
    except ValueError as error:
        offered = dict.fromkeys(name for table in tables for name in list(table.offered))
        if not offered or not str(error).startswith("columns= names"):
            raise
        start = str(error).partition("; its columns are")[0]
        raise ValueError(f"{start}; its columns are {', '.join(map(repr, offered))}") from None


@contextlib.contextmanager
def reading(location: str, what: str, secrets: tuple[str, ...] = ()) -> Iterator[None]:
    """Turns the many exceptions of a library into ours."""
    try:
        yield
    except (Error, MemoryError, ImportError):
        raise
    except BaseException as error:
        # A panic in Rust is no Exception, and has no class to import.
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
            raise
        name, cause = _core.without_secrets(location), str(error).strip() or type(error).__name__
        for secret in filter(None, secrets):
            cause = cause.replace(secret, "...")
        if not isinstance(error, Exception) and "fork" in cause.lower():
            raise Error(
                f"{name}: {what} cannot be opened in a forked process whose parent used its library; open "
                "the dataset before the fork, or start processes with 'spawn' or 'forkserver'"
            ) from None
        # The words with which Rust's object_store gives up on a server.
        if "Error performing" in cause and "404" not in cause:
            raise StorageError(f"{name}: {cause}") from None
        raise DataError(name, f"cannot be read as {what}: {cause}") from None


def object_store_options(table: Table) -> tuple[dict[str, str], tuple[str, ...]]:
    """How Rust's object_store reaches the table, and which of those values are secret."""
    if not is_s3(table.folder):
        return {}, ()
    access = table.storage.s3_access()
    endpoint = access.endpoint
    if endpoint and access.virtual_host:
        endpoint = endpoint.replace("://", f"://{table.folder.split('/')[2]}.", 1)
    options = {
        "aws_endpoint_url": endpoint,
        "aws_region": access.region or "us-east-1",
        "aws_allow_http": "true" if endpoint.startswith("http://") else "",
        "aws_virtual_hosted_style_request": "true" if access.virtual_host and endpoint else "",
        "aws_access_key_id": access.access_key,
        "aws_secret_access_key": access.secret_key,
        "aws_session_token": access.session_token,
        "aws_skip_signature": "" if access.access_key else "true",
    }
    secrets = (access.access_key, access.secret_key, access.session_token)
    return {name: value for name, value in options.items() if value}, secrets
