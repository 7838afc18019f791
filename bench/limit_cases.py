"""The work that `limits.py` measures. At scale 1 each is of a size that users meet."""

import gzip
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import psycopg
from harness import PASSWORD, Lakewire

# If it returns a text, that is reported.
Work = Callable[[], object]


@dataclass
class Case:
    # Given a server, a scratch folder and the scale, it returns what is to be measured.
    prepare: Callable[[Lakewire, Path, int], Work]
    # Of the table `t`, at scale 1.
    rows: int = 0


def fill(server: Lakewire, rows: int) -> None:
    server.run(
        f"CREATE TABLE t AS SELECT id, md5(id::text) AS s, id / 7.0::float8 AS x FROM generate_series(1, {rows}) id"
    )


def statement(make: Callable[[int], str], rows: int = 0) -> Case:
    return Case(lambda server, _, scale: lambda: server.run(make(scale)), rows)


def query(sql: str, rows: int = 5_000_000) -> Case:
    return statement(lambda _: sql, rows)


def at_once(server: Lakewire, clients: int, work: Callable[[Lakewire, int], object]) -> None:
    def one(number: int) -> None:
        with psycopg.connect(server.connection.info.dsn, password=PASSWORD, autocommit=True) as connection:
            work(Lakewire(server.process, connection), number)

    with ThreadPoolExecutor(clients) as pool:
        list(pool.map(one, range(clients)))


def events(keys: int) -> str:
    """A tenth of the keys have a second event."""
    columns = f"n % {keys} AS id, n AS version, md5(n::text) AS s, 'name ' || n % 1000 AS name"
    return f"SELECT {columns} FROM generate_series(1, {keys + keys // 10}) n"


def captured(server: Lakewire, source: str) -> Work:
    server.run(f"CREATE TABLE events AS {source}; CREATE STREAMING TABLE latest")
    server.run("CREATE FLOW f AS AUTO CDC INTO latest FROM STREAM events KEYS (id) SEQUENCE BY version")
    return lambda: server.run("REFRESH TABLE latest")


def many_columns(server: Lakewire, _: Path, scale: int) -> Work:
    columns = ", ".join(f"id + {number} AS c{number}" for number in range(150 * scale))
    return captured(server, f"SELECT id, 1 AS version, {columns} FROM generate_series(1, 100) id")


def sorts(server: Lakewire, _folder: Path, _scale: int) -> Work:
    sql = "SELECT max(place) FROM (SELECT row_number() OVER (ORDER BY s) AS place FROM t) q"
    return lambda: at_once(server, 4, lambda client, _: client.run(sql))


def detail(server: Lakewire, table: str, name: str) -> object:
    cursor = server.connection.execute(f"DESCRIBE DETAIL {table}".encode())
    return cursor.fetchall()[0][[column.name for column in cursor.description or ()].index(name)]


def clients(server: Lakewire, _: Path, scale: int) -> Work:
    for table in range(4):
        server.run(f"CREATE TABLE t{table} (id int, s text)")
    files = [0]

    def work(client: Lakewire, number: int) -> None:
        for row in range(10 * scale):
            client.run(f"INSERT INTO t{number % 4} VALUES ({row}, 'text')")
            client.run(f"SELECT count(s) FROM t{number % 4}")
            if number == 0:
                files.append(int(str(detail(client, "t0", "numFiles"))))

    def run() -> str:
        at_once(server, 100, work)
        return f"at most {max(files)} files"

    return run


def updates(server: Lakewire, _: Path, scale: int) -> Work:
    server.run("DROP TABLE t")
    fill(server, 100_000)
    return lambda: [server.run(f"UPDATE t SET x = 0 WHERE id = {row + 1}") for row in range(500 * scale)]


def dimension(server: Lakewire, _folder: Path, _scale: int) -> Work:
    server.run("CREATE TABLE d AS SELECT k, 'name ' || k AS name FROM generate_series(0, 999) k")
    join = "t JOIN d ON k = CASE WHEN id % 2 = 0 THEN 0 ELSE id % 1000 END"
    server.run(f"CREATE MATERIALIZED VIEW m AS SELECT name, count(s) AS n, sum(id) FROM {join} GROUP BY name")
    server.run("UPDATE d SET name = 'other' WHERE k = 0")
    return lambda: server.run("REFRESH MATERIALIZED VIEW m")


def chained(count: int) -> str:
    step = "c{0} AS (SELECT CASE WHEN id > 5 THEN id ELSE id + 1 END AS id FROM c{1})"
    steps = ", ".join(step.format(number + 1, number) for number in range(count))
    return f"WITH c0 AS (SELECT id FROM generate_series(1, 1) id), {steps} SELECT id FROM c{count} WHERE id > 0"


def loading(folder: Path) -> str:
    return f"CREATE STREAMING TABLE s AS SELECT * FROM STREAM read_files('{folder}')"


def keys_as_data(server: Lakewire, folder: Path, scale: int) -> Work:
    lines = (f'{{"id": {row}, "scores": {{"user{row}": 1}}}}\n' for row in range(50_000 * scale))
    (folder / "a.json").write_text("".join(lines))
    return lambda: server.run(loading(folder))


def long_line(name: str, megabytes: int) -> Case:
    def prepare(server: Lakewire, folder: Path, scale: int) -> Work:
        # A gzip file may be many, one after another.
        pack: Callable[[bytes], bytes] = gzip.compress if name.endswith(".gz") else bytes
        with (folder / name).open("wb") as file:
            file.writelines([pack(b'{"s": "'), *[pack(b"x" * (1 << 20))] * (megabytes * scale), pack(b'"}\n')])
        return lambda: server.run(loading(folder))

    return Case(prepare)


def privileges(server: Lakewire, _: Path, scale: int) -> Work:
    server.run("".join(f"CREATE TABLE t{number} (id int, s text);" for number in range(630 * scale)))
    # The two parts of psql's listing that look at each table.
    columns = "SELECT attname || ':' FROM pg_attribute WHERE attrelid = c.oid AND attacl IS NOT NULL"
    policies = "SELECT polname || ':' FROM pg_policy WHERE polrelid = c.oid"
    return lambda: server.run(f"SELECT relname, relacl, ARRAY({columns}), ARRAY({policies}) FROM pg_class c")


def checkpoints(server: Lakewire, _: Path, scale: int) -> Work:
    def run() -> str:
        for row in range(2000 * scale):
            server.run(f"INSERT INTO t VALUES ({row})")
        log = Path(str(detail(server, "t", "location")).removeprefix("file://")) / "_delta_log"
        return f"{sum(file.stat().st_size for file in log.glob('*.checkpoint.*')) / 1e6:.1f} MB of checkpoints"

    return run


def unions(count: int) -> str:
    return " UNION ".join(f"SELECT {number}" for number in range(count))


CASES: dict[str, Case] = {
    "change-capture": Case(lambda server, _, scale: captured(server, events(1_000_000 * scale))),
    "string_agg": query("SELECT count(v) FROM (SELECT string_agg(s, ',') AS v FROM t GROUP BY id / 10) q", 1_000_000),
    "max_by": query("SELECT max_by(s, x) FROM t GROUP BY id % 1000"),
    "stddev": query("SELECT stddev(x) FROM t"),
    "median": query("SELECT median(x) FROM t"),
    "medians": query("SELECT median(x) FROM t GROUP BY id % 1000"),
    "count-distinct": query("SELECT count(DISTINCT s) FROM t"),
    "window": query("SELECT max(s), max(total) FROM (SELECT s, sum(id) OVER () AS total FROM t) q"),
    "not-in": query("SELECT count(*) FROM t WHERE s NOT IN (SELECT s FROM t WHERE id > 10)"),
    "series": statement(lambda scale: f"SELECT count(*) FROM (SELECT generate_series(1, {50_000_000 * scale})) q"),
    "sorts": Case(sorts, 2_000_000),
    "clients": Case(clients),
    "updates": Case(updates),
    "dimension": Case(dimension, 5_000_000),
    "chained": statement(lambda scale: chained(20 * scale)),
    "keys-as-data": Case(keys_as_data),
    "long-line": long_line("a.json", 200),
    "packed-line": long_line("a.json.gz", 900),
    "wide-rows": statement(
        lambda scale: (
            f"CREATE TABLE w AS SELECT repeat(md5(id::text), 10000) FROM generate_series(1, {10_000 * scale}) id"
        )
    ),
    "privileges": Case(privileges),
    "checkpoints": Case(checkpoints),
    "columns": Case(many_columns),
    "all": query(f"SELECT count(*) FROM t WHERE id <> ALL (ARRAY{list(range(1000))})", 50_000),
    "union": statement(lambda scale: unions(900 * scale)),
}


def large_file(folder: Path) -> str:
    (folder / "a.json").write_text('{"id": 1, "name": "some text", "tags": [1, 2, 3]}\n' * 5_000_000)
    return f"SELECT count(*) FROM read_files('{folder}')"


# Statements that take long in one phase. Each is given a scratch folder.
ENDLESS: dict[str, Callable[[Path], str]] = {
    "parsing": lambda _: "SELECT 1 + 1; " * 400_000,
    "planning": lambda _: " UNION ALL ".join(f"({chained(40)})" for _ in range(300)),
    "inference": large_file,
    "series": lambda _: "SELECT count(*) FROM (SELECT generate_series(1, 50000000000)) q",
    "function": lambda _: "SELECT max(md5(repeat(s, 1000))) FROM t",
    "sort": lambda _: "SELECT max(n) FROM (SELECT row_number() OVER (ORDER BY s) AS n FROM t) q",
    "grouping": lambda _: "SELECT count(v) FROM (SELECT array_agg(s ORDER BY x) AS v FROM t GROUP BY s) q",
}
