"""Runs one workload on one peer: peers.py PEER WORKLOAD DATA OUT MEMORY_MIB (0 = no cap).

Prints the seconds that the query took. Interpreter and JVM start-up are left out, in the peer's favour.
Each peer writes zstd Parquet at its own default level.
"""

import os
import subprocess
import sys
import time
from collections.abc import Callable

LOG = r'^\S+ \S+ \S+ \[[^\]]+\] "\S+ (\S+) [^"]*" (\d+) (\d+)'
EVENT = "id, ts, account, kind, country, url"
SQL = {
    "sort": "SELECT substr(line, 1, 10) AS k, substr(line, 11) AS v FROM records ORDER BY k",
    "groupby": "SELECT source_ip, count(*) AS n, CAST(sum(cents) AS BIGINT) AS cents, max(seconds) AS longest"
    " FROM visits GROUP BY source_ip",
    "dedup": f"SELECT {EVENT} FROM (SELECT *, row_number() OVER (PARTITION BY id ORDER BY ts DESC) AS r FROM events) WHERE r = 1",
    "cluster": "SELECT * FROM clicks ORDER BY account, ts",
    "join": "SELECT category, country, count(*) AS n, CAST(sum(cents) AS BIGINT) AS cents"
    " FROM visits JOIN pages USING (url) GROUP BY category, country",
    "compact": f"SELECT {EVENT} FROM crumbs WHERE kind <> 'view'",
}
INPUTS = {
    "wordcount": ["text"],
    "sort": ["records"],
    "groupby": ["visits"],
    "logs": ["logs"],
    "dedup": ["events"],
    "cluster": ["clicks"],
    "join": ["visits", "pages"],
    "compact": ["crumbs"],
    "streaming": ["visits"],
}
LINES = {"text", "records", "logs"}
MAPPER, REDUCER = "cut -d, -f1", "uniq -c"
Query = Callable[[], object]


def count_words(words: str) -> str:
    return f"SELECT word, count(*) AS n FROM (SELECT {words} AS word FROM text) GROUP BY word"


def sum_logs(match: str, path: str, status: str, size: str) -> str:
    return (
        f"SELECT {path} AS path, CAST({status} AS BIGINT) AS status, count(*) AS n,"
        f" CAST(sum(CAST({size} AS BIGINT)) AS BIGINT) AS bytes FROM (SELECT {match} FROM logs) GROUP BY 1, 2"
    )


def duckdb(workload: str, data: str, out: str, memory: int) -> Query:
    import duckdb

    db = duckdb.connect(config={"autoinstall_known_extensions": False, "temp_directory": f"{out}/spill"})
    db.sql("SET enable_progress_bar = false")
    db.sql("SET preserve_insertion_order = false")
    if memory:
        db.sql(f"SET memory_limit = '{memory}MiB'")
    lines = "columns = {'line': 'VARCHAR'}, delim = '\t', quote = '', escape = '', header = false, auto_detect = false"
    readers = {
        **{name: f"read_csv('{data}/{name}/*', {lines})" for name in LINES},
        "visits": f"read_csv('{data}/visits/*')",
        "events": f"read_ndjson('{data}/events/*')",
        "crumbs": f"read_ndjson('{data}/crumbs/*/*')",
        "pages": f"read_parquet('{data}/pages/*')",
        "clicks": f"read_parquet('{data}/clicks/*')",
    }
    sql = SQL | {
        "wordcount": count_words("unnest(string_split(line, ' '))"),
        "logs": sum_logs(f"regexp_extract(line, '{LOG}', ['p', 's', 'b']) AS m", "m.p", "m.s", "m.b"),
    }
    tables = ", ".join(f"{name} AS (FROM {readers[name]})" for name in INPUTS[workload])
    return lambda: db.sql(f"COPY (WITH {tables} {sql[workload]}) TO '{out}/0.parquet' (COMPRESSION zstd)")


def polars(workload: str, data: str, out: str, memory: int) -> Query:
    import polars as pl

    if memory:
        sys.exit("not run with a memory cap")

    def lines(name: str) -> pl.LazyFrame:
        schema = {"line": pl.String}
        return pl.scan_csv(f"{data}/{name}/*", has_header=False, separator="\t", quote_char=None, schema=schema)

    line, n, cents = pl.col("line"), pl.len().alias("n"), pl.col("cents").sum()
    plans = {
        "wordcount": lambda: lines("text").select(word=line.str.split(" ")).explode("word").group_by("word").agg(n),
        "sort": lambda: lines("records").select(k=line.str.slice(0, 10), v=line.str.slice(10)).sort("k"),
        "groupby": lambda: pl.scan_csv(f"{data}/visits/*").group_by("source_ip").agg(n, cents, longest=pl.max("seconds")),
        "logs": lambda: (
            lines("logs")
            .select(line.str.extract_groups(LOG))
            .unnest("line")
            .group_by(path="1", status=pl.col("2").cast(pl.Int64))
            .agg(n, bytes=pl.col("3").cast(pl.Int64).sum())
        ),
        "dedup": lambda: pl.scan_ndjson(f"{data}/events/*").filter(pl.col("ts") == pl.col("ts").max().over("id")),
        "cluster": lambda: pl.scan_parquet(f"{data}/clicks/*").sort("account", "ts"),
        "join": lambda: (
            pl.scan_csv(f"{data}/visits/*")
            .join(pl.scan_parquet(f"{data}/pages/*"), on="url")
            .group_by("category", "country")
            .agg(n, cents)
        ),
        "compact": lambda: pl.scan_ndjson(f"{data}/crumbs/*/*").filter(pl.col("kind") != "view"),
    }
    return lambda: plans[workload]().sink_parquet(f"{out}/0.parquet", compression="zstd")


def datafusion(workload: str, data: str, out: str, memory: int) -> Query:
    import pyarrow as pa
    from datafusion import RuntimeEnvBuilder, SessionConfig, SessionContext

    runtime = RuntimeEnvBuilder().with_fair_spill_pool(memory << 20) if memory else RuntimeEnvBuilder()
    config = SessionConfig().set("datafusion.execution.listing_table_ignore_subdirectory", "false")
    context = SessionContext(config, runtime)
    sql = SQL | {
        "wordcount": count_words("unnest(string_to_array(line, ' '))"),
        "logs": sum_logs(f"regexp_match(line, '{LOG}') AS m", "m[1]", "m[2]", "m[3]"),
    }
    lines = {"schema": pa.schema([("line", pa.string())]), "has_header": False, "delimiter": "\t"}
    gzip = {"file_extension": ".gz", "file_compression_type": "gzip"}

    def query() -> None:
        for name in INPUTS[workload]:
            path = f"{data}/{name}/"
            if name in LINES:
                context.register_csv(name, path, **lines, **(gzip if name == "logs" else {"file_extension": ".txt"}))
            elif name == "visits":
                context.register_csv(name, path)
            elif name in ("events", "crumbs"):
                context.register_json(name, path, **(gzip if name == "crumbs" else {"file_extension": ".jsonl"}))
            else:
                context.register_parquet(name, path)
        context.sql(f"COPY ({sql[workload]}) TO '{out}/0.parquet' OPTIONS (compression 'zstd(3)')").collect()

    return query


def spark(workload: str, data: str, out: str, memory: int) -> Query:
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    from pyspark.sql import SparkSession

    session = (
        SparkSession.builder.master("local[*]")
        .config("spark.driver.memory", f"{memory or 8192}m")
        .config("spark.ui.enabled", "false")
        .config("spark.sql.shuffle.partitions", "16")
        .config("spark.sql.parser.escapedStringLiterals", "true")
        .getOrCreate()
    )
    groups = ", ".join(f"regexp_extract(line, '{LOG}', {n}) AS m{n}" for n in (1, 2, 3))
    sql = SQL | {"wordcount": count_words("explode(split(line, ' '))"), "logs": sum_logs(groups, "m1", "m2", "m3")}
    visit = "source_ip string, url string, day date, cents long, country string, agent string, seconds long"
    event = "id string, ts long, account long, kind string, country string, url string"

    def query() -> None:
        for name in INPUTS[workload]:
            path, read = f"{data}/{name}", session.read.option("recursiveFileLookup", "true")
            if name in LINES:
                frame = read.text(path).toDF("line")
            elif name == "visits":
                frame = read.csv(path, schema=visit, header=True)
            else:
                frame = read.json(path, schema=event) if name in ("events", "crumbs") else read.parquet(path)
            frame.createOrReplaceTempView(name)
        session.sql(sql[workload]).write.parquet(out, mode="overwrite", compression="zstd")

    return query


def coreutils(workload: str, data: str, out: str, memory: int) -> Query:
    pipe = f"{MAPPER} {data}/visits/* | sort -S {memory or 8192}M | {REDUCER} > {out}/part-00000"
    return lambda: subprocess.run(["bash", "-o", "pipefail", "-c", pipe], check=True, env=os.environ | {"LC_ALL": "C"})


PEERS = {peer.__name__: peer for peer in (duckdb, polars, datafusion, spark, coreutils)}

if __name__ == "__main__":
    peer, workload, data, out, memory = sys.argv[1:]
    query = PEERS[peer](workload, data, out, int(memory))
    start = time.perf_counter()
    query()
    print(time.perf_counter() - start)
