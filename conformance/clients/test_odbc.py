"""psqlODBC, through pyodbc."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import date, datetime, time
from decimal import Decimal

import pytest
from support import PATIENCE, eventually

DRIVER = "PostgreSQL Unicode"


@pytest.fixture(scope="session")
def pyodbc(missing):
    try:
        import pyodbc
    except ImportError as error:
        missing(f"pyodbc cannot be loaded: {error}")
    if DRIVER not in pyodbc.drivers():
        missing(f"the ODBC driver {DRIVER} is not installed")
    pyodbc.pooling = False
    return pyodbc


@pytest.fixture
def connect(pyodbc):
    def open_connection(database, options="", autocommit=False):
        place = f"Driver={{{DRIVER}}};Server={database.host};Port={database.port};Database={database.name}"
        login = f"Uid={database.user};Pwd={database.password};CommLog=0;BoolsAsChar=0"
        return closing(pyodbc.connect(f"{place};{login};{options}", autocommit=autocommit))

    return open_connection


def rows(cursor):
    return [tuple(row) for row in cursor.fetchall()]


CATALOG_CALLS = {
    "tables": (lambda cursor: cursor.tables(), "paid_orders"),
    "tables_by_pattern": (lambda cursor: cursor.tables(table="order%", schema="public"), "order_lines"),
    "views": (lambda cursor: cursor.tables(tableType="VIEW"), "paid_orders"),
    "columns": (lambda cursor: cursor.columns(table="customers"), "balance"),
    "columns_of_a_view": (lambda cursor: cursor.columns(table="daily_sales"), "day"),
    "columns_of_every_type": (lambda cursor: cursor.columns(schema="lab"), "timestamptz"),
    "primary_keys": (lambda cursor: cursor.primaryKeys("order_lines"), "order_lines_pkey"),
    "imported_keys": (lambda cursor: cursor.foreignKeys(foreignTable="orders"), "orders_customer_id_fkey"),
    "exported_keys": (lambda cursor: cursor.foreignKeys(table="orders"), "order_lines_order_id_fkey"),
    "indexes": (lambda cursor: cursor.statistics("orders"), "orders_recent"),
    "unique_indexes": (lambda cursor: cursor.statistics("customers", unique=True), "customers_email_key"),
    "types": (lambda cursor: cursor.getTypeInfo(), "numeric"),
}


@pytest.mark.parametrize("name", CATALOG_CALLS)
def test_catalog_call(both, connect, name):
    call, shown = CATALOG_CALLS[name]

    def ask(database):
        with connect(database) as connection:
            cursor = call(connection.cursor())
            kept = [index for index, column in enumerate(cursor.description) if column[0].lower() != "table oid"]
            return [[row[index] for index in kept] for row in cursor.fetchall()]

    assert any(shown in row for row in both.agree(ask))


def test_server_information(sample, connect, pyodbc):
    with connect(sample) as connection:
        assert connection.getinfo(pyodbc.SQL_DBMS_VER).startswith("15.")
        assert connection.getinfo(pyodbc.SQL_MAX_IDENTIFIER_LEN) == 63
        assert rows(connection.cursor().procedures(schema="public")) == []


def test_every_type_is_read_and_described(both, connect):
    def ask(database):
        with connect(database) as connection:
            cursor = connection.execute("select * from lab.kinds order by i4")
            described = cursor.description
            return rows(cursor), described, connection.execute("select * from customers").description

    values, _, _ = both.agree(ask)
    assert values[0][:8] == (True, -2, 4, 9007199254740993, 1.5, -0.1, Decimal("12345.678"), "naïve")


@pytest.mark.parametrize("options", ["UseServerSidePrepare=1", "UseServerSidePrepare=0"])
def test_parameters(db, connect, options):
    given = (2**40, Decimal("-12.34"), 0.5, "it's ø", b"\xff\0", True, date(2024, 2, 29), time(1, 2, 3))
    given += (datetime(2024, 2, 29, 13, 14, 15, 500000), None)
    db.run("""create table t (
        i int8, n numeric(6,2), f float8, s varchar(20), b bytea, ok boolean, d date, tm time, ts timestamp, z int)""")
    with connect(db, options) as connection:
        connection.cursor().executemany("insert into t values (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", [given] * 3)
        connection.commit()
        found = connection.execute("select * from t where i = ? and d = ? limit ?", 2**40, date(2024, 2, 29), 2)
        assert rows(found) == [given] * 2
    assert db.rows("select * from t") == [given] * 3


def test_arrays_of_parameters(db, connect):
    db.run("create table t (i int, s varchar(10))")
    with connect(db) as connection:
        cursor = connection.cursor()
        cursor.fast_executemany = True
        cursor.executemany("insert into t values (?, ?)", [(i, f"row {i}") for i in range(200)])
        connection.commit()
    assert db.rows("select count(*), sum(i), max(s) from t") == [(200, 19900, "row 99")]


def test_an_error_keeps_the_transactions_earlier_writes(db, connect, pyodbc):
    db.run("create table t (i int not null)")
    with connect(db) as connection:
        connection.execute("insert into t values (?)", 1)
        with pytest.raises(pyodbc.IntegrityError, match="23502"):
            connection.execute("insert into t values (2), (null)")
        assert connection.execute("update t set i = i + ?", 10).rowcount == 1
        assert db.rows("select * from t") == []
        connection.commit()
        connection.execute("delete from t")
        connection.rollback()
    assert db.rows("select * from t") == [(11,)]


@pytest.mark.parametrize("autocommit", [False, True])
def test_declare_and_fetch(sample, connect, autocommit):
    with connect(sample, "UseDeclareFetch=1;Fetch=3", autocommit) as connection:
        cursor = connection.execute("select i from generate_series(1, 10) i where i > ? order by i", 1)
        assert cursor.fetchone()[0] == 2
        assert connection.execute("select count(*) from pg_cursors where is_holdable").fetchval() >= 1
        connection.commit()
        assert rows(cursor) == [(i,) for i in range(3, 11)]


def test_a_closed_statement_is_freed(sample, connect):
    with connect(sample, autocommit=True) as connection:
        for _ in range(3):
            with closing(connection.cursor()) as cursor:
                assert cursor.execute("select name from customers where id = ?", 1).fetchval() == "Ada"
        assert connection.execute("select count(*) from pg_prepared_statements").fetchval() == 0


def test_cancel(sample, connect):
    sleep = "select pg_sleep(50)"
    with connect(sample, autocommit=True) as connection, ThreadPoolExecutor() as pool:
        cursor = connection.cursor()
        future = pool.submit(cursor.execute, sleep)
        eventually(lambda: sample.rows("select 1 from pg_stat_activity where state = 'active' and query = %s", [sleep]))
        cursor.cancel()
        assert future.exception(PATIENCE).args[0] == "57014"
