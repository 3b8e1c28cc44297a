"""other_readers.py write FOLDER: Parquet files from pyarrow. other_readers.py check FOLDER: they came through unchanged."""

import datetime as dt
import decimal
import sys
from pathlib import Path

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

ROWS = 6000


def table():
    def column(make, arrow_type):
        return pa.array([None if row % 11 == 5 else make(row) for row in range(ROWS)], arrow_type)

    return pa.table(
        {
            "id": pa.array(range(ROWS), pa.int64()),
            "small": column(lambda row: row % 100, pa.int8()),
            "unsigned": column(lambda row: 2**64 - 1 - row, pa.uint64()),
            "float": column(lambda row: row / 7, pa.float64()),
            "flag": column(lambda row: row % 2 == 0, pa.bool_()),
            "unique": pa.array([f"värde {row}" for row in range(ROWS)]),
            "category": column(lambda row: "abc"[row % 3], pa.string()),
            "bytes": column(lambda row: bytes([row % 256, 0]), pa.binary()),
            "price": column(lambda row: decimal.Decimal(row) / 100, pa.decimal128(12, 2)),
            "day": column(lambda row: dt.date(2026, 1, 1) + dt.timedelta(row), pa.date32()),
            "far": column(lambda row: dt.datetime(9999, 1, 1) - dt.timedelta(row), pa.timestamp("us")),
            "list": column(lambda row: [str(item) for item in range(row % 3)], pa.list_(pa.string())),
            "struct": column(lambda row: {"a": row, "b": "x"}, pa.struct([("a", pa.int32()), ("b", pa.string())])),
        }
    )


def write(folder):
    folder.mkdir()
    first, second = table().slice(0, ROWS // 2), table().slice(ROWS // 2)
    first = first.set_column(0, "id", first["id"].cast(pa.int32()))
    first = first.set_column(6, "category", first["category"].dictionary_encode())
    pq.write_table(first, folder / "a.parquet", row_group_size=1000, compression="snappy")
    second = second.select(second.column_names[::-1])
    pq.write_table(second, folder / "b.parquet", compression="gzip", use_deprecated_int96_timestamps=True, store_schema=False)


def check(folder):
    expected = table().to_pylist()[::-1]
    by_pyarrow = pq.read_table(folder)
    assert by_pyarrow.schema.types == table().schema.types, by_pyarrow.schema
    assert by_pyarrow.to_pylist() == expected
    assert pl.read_parquet(folder).to_dicts() == expected
    database = duckdb.connect(config={"autoinstall_known_extensions": False})
    assert database.read_parquet(str(folder)).fetchall() == [tuple(row.values()) for row in expected]
    chunks = [pq.ParquetFile(part).metadata.row_group(0).column(0) for part in folder.glob("part-*")]
    print(len(chunks), *{chunk.compression for chunk in chunks})


{"write": write, "check": check}[sys.argv[1]](Path(sys.argv[2]))
