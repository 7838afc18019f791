"""psql's backslash commands print what they print for PostgreSQL."""

import os
import pty
import re
import select
import subprocess

import pytest
from support import PATIENCE

ENVIRONMENT = {"LC_ALL": "C.UTF-8", "PGTZ": "UTC", "TERM": "dumb", "INPUTRC": os.devnull, "PSQL_HISTORY": os.devnull}


@pytest.fixture(scope="session")
def program(missing):
    return os.environ.get("LAKEWIRE_PSQL") or missing("LAKEWIRE_PSQL is not set")


@pytest.fixture
def psql(program):
    def run(database, script):
        command = [program, "--no-psqlrc", "--no-password", "--no-align", "--set=ON_ERROR_STOP=1", database.url()]
        done = subprocess.run(command, input=script, env=ENVIRONMENT, capture_output=True, text=True, timeout=PATIENCE)
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines()

    return run


def without(lines, *columns):
    """Takes columns out of a table that has a title, a header and a footer."""
    title, *rows, footer = (line.split("|") for line in lines)
    kept = [index for index, name in enumerate(rows[0]) if name not in columns]
    return title + ["|".join(row[index] for index in kept) for row in rows] + footer


@pytest.mark.parametrize(
    ("command", "shown"),
    [
        (r"\dn lab", "lab|owner_"),
        (r"\dn+ lab", "Odd types and names"),
        (r"\d", "public|daily_sales|materialized view|"),
        (r"\dt", "public|customers|table|"),
        (r"\dt lab.*", "lab|Mixed Case|table|"),
        (r"\dt *.order*", "public|order_lines|table|"),
        (r"\dv", "public|paid_orders|view|"),
        (r"\dm", "public|daily_sales|materialized view|"),
        (r"\di", "public|orders_recent|index|"),
        (r"\d customers", '"customers_pkey" PRIMARY KEY, btree (id)'),
        (r"\d orders", "FOREIGN KEY (customer_id) REFERENCES customers(id)"),
        (r"\d order_lines", "CHECK (quantity > 0)"),
        (r"\d paid_orders", "total|numeric(12,2)"),
        (r"\d daily_sales", '"daily_sales_day" btree (day)'),
        (r"\d orders_recent", 'btree, for table "public.orders"'),
        (r"\d customers_pkey", "primary key, btree"),
        (r"\d lab.kinds", "ts3|timestamp(3) without time zone"),
        (r'\d lab."Mixed Case"', "Key|integer"),
        (r"\d computed.tickets", "generated always as identity"),
        (r"\d+ customers", "As on the card"),
        (r"\d+ orders", "btree (customer_id, placed DESC)"),
        (r"\d+ lab.kinds", "jb|jsonb"),
        (r"\df", "(0 rows)"),
        (r"\df pg_catalog.initcap", "initcap|text|text|func"),
        (r"\dT", "(0 rows)"),
        (r"\dD", "(0 rows)"),
        (r"\ddp", "(0 rows)"),
        (r"\det", "(0 rows)"),
        (r"\dy", "(0 rows)"),
        (r"select id, name, balance, tags, 1 + 1 from customers \gdesc", "balance|numeric(10,2)"),
    ],
)
def test_command(both, psql, command, shown):
    def ask(database):
        # Lakewire's tables are not heaps.
        return [line for line in psql(database, command) if not line.startswith("Access method:")]

    assert shown in "\n".join(both.agree(ask))


@pytest.mark.parametrize("command", [r"\dt+", r"\dv+", r"\dm+", r"\di+"])
def test_list_with_details(both, psql, command):
    both.agree(lambda database: without(psql(database, command), "Size", "Access method"))
    for line in psql(both.lakewire, command)[2:-1]:
        assert re.fullmatch(r"\d+ (bytes|kB)", line.split("|")[-2])


def test_databases(sample, psql):
    row = f"{sample.name}|{sample.user}|UTF8|C.UTF-8|C.UTF-8||libc|"
    for command in (r"\l", r"\l+"):
        assert any(line.startswith(row) for line in psql(sample, command))


def test_schemas(both, psql):
    listed = both.agree(lambda database: without(psql(database, r"\dn"), "Owner"))
    assert listed[2:-1] == ["computed", "lab", "public"]


def test_roles(both, both_as_reader, psql):
    owner, reader = both.lakewire.user, both_as_reader.lakewire.user
    assert both.agree(lambda database: psql(database, rf"\du {reader}"))[2] == f"{reader}||{{}}"
    assert any(line.startswith(f"{owner}|Superuser") for line in psql(both.lakewire, r"\du"))


def test_privileges(both, both_as_reader, psql):
    owner, reader = both.lakewire.user, both_as_reader.lakewire.user
    assert f"{reader}=ar/{owner}||" in both.agree(lambda database: psql(database, r"\dp"))


def test_a_built_in_type_is_listed_without_a_description(both, psql):
    listed = both.agree(lambda database: without(psql(database, r"\dT pg_catalog.int8"), "Description"))
    assert listed[2:-1] == ["pg_catalog|bigint"]
    assert psql(both.lakewire, r"\dT pg_catalog.int8")[2] == "pg_catalog|bigint|"


def test_extensions(both, psql):
    assert psql(both.lakewire, r"\dx")[1:] == ["Name|Version|Schema|Description", "(0 rows)"]


@pytest.mark.parametrize("name", ["paid_orders", "daily_sales"])
def test_view_with_details(both, psql, name):
    def ask(database):
        lines = psql(database, rf"\d+ {name}")
        return lines[: lines.index("View definition:")]

    both.agree(ask)


def test_a_view_can_be_made_again_from_its_source(db, psql):
    db.run(
        "create table t (i int); insert into t values (1), (2); create view v as select i * 2 as d from t where i > 1"
    )
    source = "\n".join(psql(db, r"\sv v"))
    assert source.startswith("CREATE OR REPLACE VIEW public.v AS")
    db.run(f"drop view v; {source}")
    assert psql(db, "table v") == ["d", "4", "(1 row)"]


def test_datasets_are_listed(lakewire, psql):
    lakewire.run("create table raw (i int); insert into raw values (1)")
    lakewire.run("create streaming table bronze comment 'As it came' as select i from stream(raw)")
    lakewire.run("create materialized view gold as select sum(i) as total from bronze")
    listed = without(psql(lakewire, r"\d"), "Schema", "Owner")
    assert listed[2:-1] == ["bronze|table", "gold|materialized view", "raw|table"]
    assert psql(lakewire, r"\dt+ bronze")[2].endswith("|As it came")
    assert psql(lakewire, r"\d bronze")[2:] == ["i|integer|||"]


@pytest.mark.parametrize("options", ["", "csv header", "with (format csv, delimiter ';', null 'none')", "binary"])
def test_copy_out_and_in(db, psql, tmp_path, options):
    file = tmp_path / "rows"
    db.run(r"""
        create table t (i int, s text); create table u (i int, s text);
        insert into t values (1, E'a,"b"\n\tc'), (2, ''), (3, null)""")
    script = f"\\copy t to '{file}' {options}\n\\copy u from '{file}' {options}"
    assert psql(db, script) == ["COPY 3", "COPY 3"]
    assert db.rows("select * from u order by i") == [(1, 'a,"b"\n\tc'), (2, ""), (3, None)]


def test_copy_of_a_query(sample, psql):
    lines = psql(sample, r"\copy (select name, tags from customers order by id) to stdout csv header")
    assert lines == ["name,tags", 'Ada,"{early,""a,b""}"', "Bø,{}", "Cy,"]


@pytest.mark.parametrize("count", [2, 3])
def test_fetch_count(sample, psql, count):
    lines = psql(sample, f"\\set FETCH_COUNT {count}\nselect id from orders order by id;")
    assert lines == ["id", "10", "11", "12", "13", "(4 rows)"]


@pytest.mark.parametrize(
    ("typed", "completed"),
    [
        ("select * from cust", "select * from customers"),
        ("select * from lab.ki", "select * from lab.kinds"),
        ('select * from lab."Mi', 'select * from lab."Mixed Case"'),
        ("select * from customers where bal", "select * from customers where balance"),
        ("update orders set sta", "update orders set status"),
        ("refresh materialized view da", "refresh materialized view daily_sales"),
        ("drop index orders_r", "drop index orders_recent"),
        ("drop schema compu", "drop schema computed"),
        ("alter table orders drop constraint orders_c", "alter table orders drop constraint orders_customer_id_fkey"),
        ("set statement_t", "set statement_timeout"),
        ("show search_", "show search_path"),
        (r"\d paid", r"\d paid_orders"),
    ],
)
def test_tab_completion(sample, program, typed, completed):
    terminal, device = pty.openpty()
    command = [program, "--no-psqlrc", "--no-password", "--quiet", "--set=PROMPT1=ready>", sample.url()]
    process = subprocess.Popen(command, stdin=device, stdout=device, stderr=device, env=ENVIRONMENT)

    def read_until(mark):
        screen = b""
        while mark not in screen:
            assert select.select([terminal], [], [], PATIENCE)[0], screen
            screen += os.read(terminal, 4096)
        return screen.partition(mark)[0].decode()

    try:
        read_until(b"ready>")
        # The last key is echoed only when the completion is over.
        os.write(terminal, f"{typed}\t#".encode())
        assert read_until(b"#").strip() == completed
    finally:
        process.kill()
        process.wait()
        os.close(terminal)
        os.close(device)
