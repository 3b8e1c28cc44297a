"""Runs random jobs on random tables, and compares each result with a plain reference written here.

differential.py BINARY FIRST_SEED COUNT [--duckdb]

With --duckdb, the same job as SQL is compared too. A failure prints its seed and its job.
"""

import json
import math
import random
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

INTEGERS = [-100, -1, 0, 1, 2, 3, 7, 127]
FLOATS = [-math.inf, -1.5, -0.0, 0.0, 2.25, math.inf, math.nan, -math.nan]
STRINGS = ["", "a", "A", "b", "é", "tab\tand\\slash", "line\nbreak", "a long shared prefix 1", "a long shared prefix 2"]
ARROW_TYPES = {
    "int": [pa.int8(), pa.int16(), pa.int32(), pa.int64()],
    "float": [pa.float32(), pa.float64()],
    "text": [pa.string(), pa.large_string(), pa.dictionary(pa.int32(), pa.string())],
}


@dataclass
class Table:
    name: str
    kinds: dict
    rows: list
    # The column that rises in the input's order, while ties still keep that order.
    serial: str | None = None
    sorted_by: list = field(default_factory=list)


def rank(value):
    """Equal for values that are one key, and ordered as keys are."""
    return (2, 0) if value is None else (1, 0) if value != value else (0, value)


def key_of(row, columns):
    return tuple(rank(row[column]) for column in columns)


def sort_rows(rows, terms):
    for term in reversed(terms):
        column, descending = term.split()[0], "DESC" in term
        values = sorted((row for row in rows if row[column] is not None), key=lambda row: rank(row[column]), reverse=descending)
        nulls = [row for row in rows if row[column] is None]
        rows = nulls + values if "FIRST" in term else values + nulls
    return rows


def groups_of(rows, columns):
    groups = {}
    for row in rows:
        groups.setdefault(key_of(row, columns), []).append(row)
    return list(groups.values())


class Case:
    def __init__(self, seed, folder):
        self.random, self.folder = random.Random(seed), folder
        self.toml, self.sql, self.names = [], [], 0

    def name(self, prefix):
        self.names += 1
        return f"{prefix}{self.names}"

    def some(self, items, least, most):
        return self.random.sample(list(items), min(len(items), self.random.randint(least, most)))

    def terms(self, columns):
        return [column + self.random.choice(["", "", " DESC", " NULLS FIRST", " DESC NULLS FIRST"]) for column in columns]

    def new_input(self, shared, most_rows=300):
        pick, serial = self.random.choice, self.name("serial")
        kinds = shared | {self.name("c"): pick(list(ARROW_TYPES)) for _ in range(self.random.randint(1, 3))}
        values = {"int": INTEGERS + [None], "float": FLOATS + [None], "text": STRINGS + [None]}
        count = pick([0, 1, 20, most_rows // 3, most_rows])
        rows = [{column: pick(values[kind]) for column, kind in kinds.items()} | {serial: row} for row in range(count)]
        schema = pa.schema([(column, pick(ARROW_TYPES[kind])) for column, kind in kinds.items()] + [(serial, pa.int64())])
        table = Table(self.name("in"), kinds | {serial: "int"}, rows, serial)
        (path := self.folder / table.name).mkdir()
        cut = self.random.randint(0, count)
        for file, part in enumerate([rows[:cut], rows[cut:]]):
            pq.write_table(pa.Table.from_pylist(part, schema), path / f"{file}.parquet", row_group_size=pick([17, 1000]))
        self.toml.insert(0, f"[inputs.{table.name}]\npath = '{path}'")
        self.sql.append(f"{table.name} AS (FROM '{path}/*.parquet')")
        return table

    def stage(self, keys, sql, kinds, rows, serial=None):
        table = Table(self.name("stage"), kinds, rows, serial)
        if keys.get("key"):
            if self.random.random() < 0.3:
                keys["reducers"] = self.random.randint(1, 4)
            if "partition" not in keys and self.random.random() < 0.4:
                keys["partition"] = "range"
            if keys.get("partition") == "range":
                table.sorted_by = keys["key"] + keys.get("order", [])
        lines = [f"{key} = {json.dumps(value)}" for key, value in ({"name": table.name} | keys).items()]
        self.toml.append("\n".join(["[[stage]]", *lines]))
        self.sql.append(f"{table.name} AS ({sql})")
        return table

    def mapped(self, table):
        column, new = self.random.choice(list(table.kinds)), self.name("m")
        condition, holds, expression, compute = {
            "int": ("{} % 3 <> 1", lambda x: math.fmod(x, 3) != 1, "CAST({} AS BIGINT) * 2 - 1", lambda x: x * 2 - 1),
            "float": ("{} >= 0.0", lambda x: x != x or x >= 0, "-{}", lambda x: -x),
            "text": ("{} <> 'a'", lambda x: x != "a", "{} || '!'", lambda x: x + "!"),
        }[table.kinds[column]]
        condition, expression = f"{column} IS NULL OR {condition.format(column)}", f"{expression.format(column)} AS {new}"
        kept = [row for row in table.rows if row[column] is None or holds(row[column])]
        rows = [row | {new: None if row[column] is None else compute(row[column])} for row in kept]
        keys = {"from": table.name, "map.where": condition, "map.select": ["*", expression]}
        sql = f"SELECT *, {expression} FROM {table.name} WHERE {condition}"
        return self.stage(keys, sql, table.kinds | {new: table.kinds[column]}, rows, table.serial)

    def through_a_program(self, table):
        role, protocol = self.random.choice(["map", "combine", "reduce"]), self.random.choice(["lines", "json", "arrow"])
        keys = {"from": table.name, f"{role}.command": "cat", f"{role}.protocol": protocol if len(table.kinds) > 1 else "json"}
        if role != "map":
            keys["key"] = self.some(table.kinds, 1, 2)
        return self.stage(keys, f"FROM {table.name}", table.kinds, table.rows)

    def aggregated(self, table):
        key, totals = self.some(table.kinds, 0, 2), {}
        for column in self.some(table.kinds, 1, 3):
            kind = table.kinds[column]
            choices = [
                ("count({})", "int", len),
                ("count(DISTINCT {})", "int", lambda values: len({rank(value) for value in values})),
                ("min({})", kind, lambda values: min(values, key=rank, default=None)),
                ("max({})", kind, lambda values: max(values, key=rank, default=None)),
            ]
            if kind == "int":
                choices += [
                    ("CAST(sum({}) AS BIGINT)", "int", lambda values: sum(values) if values else None),
                    ("CAST(sum(DISTINCT {}) AS BIGINT)", "int", lambda values: sum(set(values)) if values else None),
                    ("avg({})", "float", lambda values: sum(values) / len(values) if values else None),
                    ("count(*) FILTER (WHERE {} > 1)", "int", lambda values: sum(value > 1 for value in values)),
                ]
            totals[self.name("a")] = (column, *self.random.choice(choices))
        rows = [
            {column: group[0][column] for column in key}
            | {name: total([row[of] for row in group if row[of] is not None]) for name, (of, _, _, total) in totals.items()}
            for group in (groups_of(table.rows, key) if key else [table.rows])
        ]
        calls = [f"{call.format(column)} AS {name}" for name, (column, call, _, _) in totals.items()]
        kinds = {column: table.kinds[column] for column in key} | {name: total[2] for name, total in totals.items()}
        keys = {"from": table.name, "key": self.terms(key), "reduce.aggregate": calls}
        return self.stage(keys, f"SELECT {', '.join(key + calls)} FROM {table.name} GROUP BY ALL", kinds, rows)

    def firsts(self, table):
        key, count = self.some(table.kinds, 0, 2), self.random.choice([1, 1, 2, 5])
        others = [column for column in table.kinds if column not in key]
        # Without the input's order to fall back on, only an order by every column leaves no choice.
        order = self.terms(self.some(others, 0, 1) if table.serial else self.some(others, 99, 99))
        rows = [row for group in groups_of(sort_rows(table.rows, order), key) for row in group[:count]]
        window = f"PARTITION BY {', '.join(key) or 0} ORDER BY {', '.join([*order, table.serial or '0'])}"
        keys = {"from": table.name, "key": self.terms(key), "order": order, "reduce.first": count}
        return self.stage(keys, f"FROM {table.name} QUALIFY row_number() OVER ({window}) <= {count}", table.kinds, rows)

    def ordered(self, table):
        columns = self.terms(self.some(table.kinds, 1, 3))
        keys = {"from": table.name, "key": columns[:1], "order": columns[1:], "partition": "range"}
        result = self.stage(keys, f"FROM {table.name}", table.kinds, table.rows)
        result.sorted_by += [table.serial] if table.serial else []
        return result

    def joined(self, table):
        key, kind = self.some(table.kinds, 1, 2), self.random.choice(["inner", "left", "full", "semi", "anti"])
        other = self.new_input({column: table.kinds[column] for column in key}, 30 if len(table.rows) < 2000 else 3)
        other = self.mapped(other) if self.random.random() < 0.3 else other
        left, right = self.random.sample([table, other], 2)
        kinds = {column: left.kinds[column] for column in key} | left.kinds | ({} if kind in ("semi", "anti") else right.kinds)
        blank = dict.fromkeys(kinds)

        def partners(row, side):
            return [] if None in (row[column] for column in key) else [x for x in side.rows if key_of(x, key) == key_of(row, key)]

        rows = [] if kind in ("semi", "anti") else [partner | row for row in left.rows for partner in partners(row, right)]
        if kind != "inner":
            rows += [blank | row for row in left.rows if bool(partners(row, right)) == (kind == "semi")]
        if kind == "full":
            rows += [blank | row for row in right.rows if not partners(row, left)]
        keys = {"from": [left.name, right.name], "key": self.terms(key), "reduce.join": kind}
        return self.stage(keys, f"FROM {left.name} {kind} JOIN {right.name} USING ({', '.join(key)})", kinds, rows)

    def united(self, table):
        fresh = self.random.random() < 0.6
        other = self.new_input(dict(self.some(table.kinds.items(), 1, 2))) if fresh else self.firsts(table)
        kinds = table.kinds | other.kinds
        rows = [dict.fromkeys(kinds) | row for row in table.rows + other.rows]
        sql = f"FROM {table.name} UNION ALL BY NAME FROM {other.name}"
        return self.stage({"union": [table.name, other.name]}, sql, kinds, rows)


def canonical(rows, columns):
    def rounded(value):
        return float(f"{value:.6g}") if isinstance(value, float) else value

    return sorted(tuple(rank(rounded(row[column])) for column in columns) for row in rows)


def check(binary, seed, folder, with_duckdb):
    case = Case(seed, folder)
    table = case.new_input({"k": case.random.choice(list(ARROW_TYPES))})
    steps = [
        case.mapped,
        case.through_a_program,
        case.aggregated,
        case.firsts,
        case.ordered,
        case.joined,
        case.joined,
        case.united,
    ]
    for step in case.random.choices(steps, k=case.random.randint(1, 3)):
        table = step(table)
    (folder / "job.toml").write_text("\n\n".join(case.toml))
    tiny = "--memory 64MiB --split-size 500 -D io.sort.mb=1 -D io.sort.spill.percent=0.001 -D io.sort.factor=2"
    flags = case.random.choice(["", "--threads 3 --split-size 900", tiny])
    run = subprocess.run([binary, "run", folder / "job.toml", "--output", folder / "out", *flags.split()], capture_output=True)
    if run.returncode:
        return run.stderr.decode()
    result, columns = pq.read_table(folder / "out"), list(table.kinds)
    found, expected = result.to_pylist(), canonical(table.rows, columns)
    if result.column_names != columns or canonical(found, columns) != expected:
        return f"the rows differ from the reference's, with flags '{flags}'"
    if [id(row) for row in sort_rows(found, table.sorted_by)] != [id(row) for row in found]:
        return f"the rows are not in the order {table.sorted_by}, with flags '{flags}'"
    if with_duckdb:
        query = f"WITH {', '.join(case.sql)} FROM {table.name}"
        theirs = duckdb.connect(config={"autoinstall_known_extensions": False}).sql(query).to_arrow_table().to_pylist()
        if canonical(theirs, columns) != expected:
            return f"DuckDB differs from both: {query}"
    return None


def main():
    binary, first, count = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
    failures = 0
    for seed in range(first, first + count):
        with tempfile.TemporaryDirectory() as folder:
            if problem := check(binary, seed, Path(folder), "--duckdb" in sys.argv):
                failures += 1
                print(f"seed {seed}: {problem}\n{Path(folder, 'job.toml').read_text()}\n", file=sys.stderr)
    print(f"{count - failures} of {count} agree")
    sys.exit(failures > 0)


main()
