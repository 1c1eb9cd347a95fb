"""Parquet files, written atomically and in bounded memory."""

from collections.abc import Iterable
from itertools import islice
from typing import Any

import pyarrow as pa
from pyarrow import parquet

from fscil_ray.common.files import atomic
from fscil_ray.common.locations import Location
from fscil_ray.errors import UserError

ROWS_AT_ONCE = 100_000
TEXT, WHOLE, REAL = pa.string(), pa.int64(), pa.float64()


def write_rows(path: Location, rows: Iterable[dict[str, Any]], schema: pa.Schema) -> None:
    """Writes rows as a Parquet file, a chunk at a time."""
    remaining = iter(rows)
    chunks = iter(lambda: list(islice(remaining, ROWS_AT_ONCE)), [])
    write_parts(path, (pa.Table.from_pylist(chunk, schema) for chunk in chunks), schema)


def write_parts(path: Location, parts: Iterable[pa.Table], schema: pa.Schema) -> None:
    """Small parts are joined, as each row group repeats the dictionaries of its columns."""
    with (
        atomic(path) as draft,
        parquet.ParquetWriter(draft, schema, write_page_checksum=True) as writer,
    ):
        held, rows = [], 0
        for part in parts:
            held.append(part.select(schema.names))
            if (rows := rows + len(part)) >= ROWS_AT_ONCE:
                writer.write_table(pa.concat_tables(held))
                held, rows = [], 0
        if held:
            writer.write_table(pa.concat_tables(held))


def with_constants(table: pa.Table, constants: dict[str, Any]) -> pa.Table:
    """Adds columns that have one value in every row."""
    for name, value in constants.items():
        table = table.append_column(name, pa.repeat(value, len(table)))
    return table


def read_table(path: Location, **options: Any) -> pa.Table:
    """Takes the options of `parquet.read_table`, whose imports a plain read is spared."""
    try:
        source = pa.BufferReader(path.read_bytes())
        if options:
            return parquet.read_table(source, page_checksum_verification=True, **options)
        return parquet.ParquetFile(source, page_checksum_verification=True).read()
    except (OSError, pa.ArrowException) as error:
        raise UserError(f"Cannot read {path}: {error}") from error
