"""Arrow's own files, in their file and stream forms. A local one is mapped, so its bytes are not loaded."""

import pyarrow as pa

from stoker import _core
from stoker._tables import Table, reading
from stoker._tables.rows import Rows, join, local_copy, placed, read_files


def read(table: Table) -> _core.Dataset:
    def read_file(location: str) -> Rows:
        with reading(location, "Arrow"):
            file = (
                pa.memory_map(location) if location.startswith("/") else local_copy(table.storage, location)
            )
            open_ipc = pa.ipc.open_file if file.read(6) == b"ARROW1" else pa.ipc.open_stream
            file.seek(0)
            rows = open_ipc(file).read_all()
            rows.validate(full=True)  # Unlike Parquet's, its offsets are used as they lie in the file.
            return placed(table, location, Rows(rows))

    return join(table, read_files(table.files, read_file))
