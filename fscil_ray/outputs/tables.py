"""Parquet files, written atomically and in bounded memory."""

from collections.abc import Iterable
from itertools import islice
from typing import Any

import pyarrow as pa
from pyarrow import parquet

from fscil_ray.errors import UserError
from fscil_ray.files import atomic
from fscil_ray.locations import Location

ROWS_AT_ONCE = 100_000
TEXT, WHOLE, REAL = pa.string(), pa.int64(), pa.float64()


def write_rows(path: Location, rows: Iterable[dict[str, Any]], schema: pa.Schema) -> None:
    remaining = iter(rows)
    with atomic(path) as draft, parquet.ParquetWriter(draft, schema) as writer:
        while chunk := list(islice(remaining, ROWS_AT_ONCE)):
            writer.write_table(pa.Table.from_pylist(chunk, schema))


def read_table(path: Location) -> pa.Table:
    try:
        return parquet.ParquetFile(pa.BufferReader(path.read_bytes())).read()
    except (OSError, pa.ArrowInvalid) as error:
        raise UserError(f"Cannot read {path}: {error}") from error
