"""psycopg 2 and 3, asyncpg, SQLAlchemy and pandas."""

import asyncio
import io
from contextlib import closing, contextmanager
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import asyncpg
import pandas
import psycopg
import psycopg2
import psycopg2.extras
import pytest
import sqlalchemy
from psycopg.types import TypeInfo
from sqlalchemy import orm

VALUES = {
    "boolean": True,
    "smallint": -2,
    "integer": 70000,
    "bigint": 2**60,
    "real": 1.5,
    "double precision": -0.1,
    "numeric(12,3)": Decimal("-12345.670"),
    "text": "it's naïve",
    "varchar(5)": "",
    "bytea": b"\xff\0",
    "date": date(2024, 2, 29),
    "time": time(13, 14, 15, 500000),
    "timestamp": datetime(1969, 7, 20, 20, 17, 40, 1),
    "timestamptz": datetime(2024, 2, 29, 13, 14, tzinfo=UTC),
    "interval": timedelta(days=2, microseconds=5),
    "uuid": UUID(int=7),
    "bigint[]": [1, None, 2**40],
    "text[]": ["a,b", "", "NULL", None],
    "date[]": [date(2024, 1, 1)],
}
CREATE = f"create table t ({', '.join(f'c{index} {name}' for index, name in enumerate(VALUES))})"
ROW = tuple(VALUES.values())
NULLS = (None,) * len(ROW)


class TestPsycopg3:
    @pytest.mark.parametrize(("placeholder", "binary"), [("%s", False), ("%t", False), ("%b", True)])
    def test_values(self, db, placeholder, binary):
        with db.connect(autocommit=False) as connection:
            connection.execute(CREATE)
            cursor = connection.cursor(binary=binary)
            cursor.executemany(f"insert into t values ({', '.join([placeholder] * len(ROW))})", [ROW, NULLS])
            assert cursor.execute("select * from t order by c0").fetchall() == [ROW, NULLS]

    def test_type_lookup(self, sample):
        with sample.connect(autocommit=False) as connection:
            assert TypeInfo.fetch(connection, "hstore") is None
            found = TypeInfo.fetch(connection, "numeric")
            assert (found.oid, found.array_oid, found.regtype) == (1700, 1231, "numeric")

    def test_an_oid_sent_as_a_small_integer(self, sample):
        assert sample.rows("select typname, format_type(%s, null) from pg_type where oid = %s", [20, 23]) == [
            ("int4", "bigint")
        ]

    def test_statements_are_prepared_and_freed(self, sample):
        with sample.connect(autocommit=False, prepare_threshold=2) as connection:
            for _ in range(4):
                assert connection.execute("select name from customers where id = %s", [2]).fetchone() == ("Bø",)
            count = "select count(*) from pg_prepared_statements"
            assert connection.execute(count, prepare=False).fetchone() == (1,)
            connection.rollback()
            assert connection.execute(count, prepare=False).fetchone() == (0,)

    def test_server_cursor(self, sample):
        with sample.connect(autocommit=False) as connection, connection.cursor("pages") as cursor:
            cursor.itersize = 2
            cursor.execute("select id from orders where id >= %s order by id", [10])
            assert cursor.fetchone() == (10,)
            cursor.scroll(1)
            assert list(cursor) == [(12,), (13,)]

    def test_a_cursor_declared_elsewhere(self, sample):
        with sample.connect(autocommit=False) as connection:
            connection.execute("declare theirs cursor for select 7")
            with connection.cursor("theirs") as cursor:
                assert cursor.fetchall() == [(7,)]
            assert connection.execute("select name from pg_cursors where name <> ''").fetchall() == []

    def test_pipeline_and_nested_transactions(self, db):
        db.run("create table t (i int not null)")
        with db.connect() as connection:
            with connection.pipeline(), connection.transaction():
                connection.execute("insert into t values (%s)", [1])
                with pytest.raises(psycopg.errors.NotNullViolation), connection.transaction():
                    connection.execute("insert into t values (%s)", [2])
                    connection.execute("insert into t values (%s)", [None])
                connection.execute("insert into t values (%s)", [3])
            assert connection.execute("select i from t order by i").fetchall() == [(1,), (3,)]

    def test_startup_options(self, sample):
        with sample.connect(options="-c search_path=lab -c statement_timeout=90s", application_name="x") as connection:
            settings = "current_schema(), current_setting('statement_timeout'), current_setting('application_name')"
            assert connection.execute(f"select {settings}").fetchone() == ("lab", "90s", "x")
            connection.execute("set search_path = public; reset all")
            assert connection.execute("show search_path").fetchone() == ("lab",)


class TestPsycopg2:
    def test_values(self, db):
        with closing(psycopg2.connect(db.url())) as connection, connection.cursor() as cursor:
            psycopg2.extras.register_uuid(conn_or_curs=connection)
            cursor.execute(CREATE)
            psycopg2.extras.execute_values(cursor, "insert into t values %s", [ROW, NULLS])
            cursor.execute("select * from t order by c0")
            found = [tuple(bytes(v) if isinstance(v, memoryview) else v for v in row) for row in cursor]
            assert found == [ROW, NULLS]
            assert (cursor.description[6].precision, cursor.description[6].scale) == (12, 3)

    def test_a_held_cursor_outlives_its_transaction(self, sample):
        with closing(psycopg2.connect(sample.url())) as connection, connection.cursor("c", withhold=True) as cursor:
            cursor.execute("select id from orders order by id")
            assert cursor.fetchmany(3) == [(10,), (11,), (12,)]
            connection.commit()
            assert cursor.fetchall() == [(13,)]

    def test_copy_and_sessions(self, db):
        with closing(psycopg2.connect(db.url())) as connection, connection.cursor() as cursor:
            cursor.execute("create table t (i int, s text)")
            cursor.copy_from(io.StringIO("1\ta\n2\t\\N\n"), "t")
            connection.commit()
            connection.set_session(isolation_level="REPEATABLE READ", readonly=True)
            with pytest.raises(psycopg2.errors.ReadOnlySqlTransaction):
                cursor.execute("delete from t")
            connection.reset()
            cursor.execute("delete from t where i = 2 returning *")
            assert cursor.fetchall() == [(2, None)]


def with_asyncpg(database, use):
    async def run():
        connection = await asyncpg.connect(database.url())
        try:
            await use(connection)
        finally:
            await connection.close()

    asyncio.run(run())


class TestAsyncpg:
    def test_values(self, db):
        async def use(connection):
            await connection.execute(CREATE)
            placeholders = ", ".join(f"${index + 1}" for index in range(len(ROW)))
            await connection.executemany(f"insert into t values ({placeholders})", [ROW, NULLS])
            assert await connection.copy_records_to_table("t", records=[ROW]) == "COPY 1"
            assert [tuple(row) for row in await connection.fetch("select * from t order by c0")] == [ROW, ROW, NULLS]

        with_asyncpg(db, use)

    def test_inference(self, sample):
        async def use(connection):
            query = await connection.prepare(
                "select id from orders where id = any($1) and total > $2 order by id limit $3"
            )
            assert [each.name for each in query.get_parameters()] == ["int8[]", "numeric", "int8"]
            assert [row["id"] for row in await query.fetch([10, 11, 12], Decimal(10), 5)] == [10, 12]

        with_asyncpg(sample, use)

    def test_cursor(self, sample):
        async def use(connection):
            async with connection.transaction():
                query = "select id from orders order by id"
                assert [row["id"] async for row in connection.cursor(query, prefetch=2)] == [10, 11, 12, 13]
                cursor = await connection.cursor(query)
                assert await cursor.forward(2) == 2
                assert (await cursor.fetchrow())["id"] == 12

        with_asyncpg(sample, use)

    def test_a_cached_statement_follows_its_table(self, db):
        async def use(connection):
            await connection.execute("create table t (i int); insert into t values (1)")
            assert tuple(await connection.fetchrow("select * from t")) == (1,)
            await connection.execute("alter table t add column s text")
            assert tuple(await connection.fetchrow("select * from t")) == (1, None)

        with_asyncpg(db, use)

    def test_timeout(self, sample):
        async def use(connection):
            with pytest.raises(TimeoutError):
                await connection.fetch("select pg_sleep(500)", timeout=0.5)
            assert await connection.fetchval("select 1") == 1

        with_asyncpg(sample, use)

    def test_a_pool_resets_its_connections(self, sample):
        async def run():
            async with asyncpg.create_pool(sample.url(), min_size=1, max_size=1) as pool:
                async with pool.acquire() as connection:
                    pid = connection.get_server_pid()
                    await connection.execute("set search_path = lab; declare c cursor with hold for select 1")
                state = "select pg_backend_pid(), current_schema(), (select count(*) from pg_cursors where name = 'c')"
                assert tuple(await pool.fetchrow(state)) == (pid, "public", 0)

        asyncio.run(run())


@pytest.fixture(params=["psycopg", "psycopg2"])
def engine_for(request):
    @contextmanager
    def engine(database):
        created = sqlalchemy.create_engine(database.url(f"postgresql+{request.param}"))
        try:
            yield created
        finally:
            created.dispose()

    return engine


def plain(value):
    """SQLAlchemy's types do not compare by value."""
    if isinstance(value, dict):
        return {key: plain(each) for key, each in value.items()}
    if isinstance(value, list):
        return [plain(each) for each in value]
    return repr(value) if isinstance(value, sqlalchemy.types.TypeEngine) else value


ANY = sqlalchemy.engine.ObjectKind.ANY
REFLECTIONS = {
    "schemas": (lambda found: found.get_schema_names(), "lab"),
    "tables": (lambda found: sorted(found.get_table_names()), "order_lines"),
    "views": (lambda found: (found.get_view_names(), found.get_materialized_view_names()), "daily_sales"),
    "existence": (
        lambda found: [found.has_table("orders"), found.has_table("kinds"), found.has_schema("lab")],
        "False",
    ),
    "columns": (lambda found: found.get_multi_columns(kind=ANY), "NUMERIC(precision=10, scale=2)"),
    "columns_of_every_type": (lambda found: found.get_multi_columns(schema="lab"), "ARRAY(INTEGER())"),
    "identity": (lambda found: found.get_columns("tickets", "computed")[0], "'always': True"),
    "primary_keys": (lambda found: found.get_multi_pk_constraint(), "['order_id', 'line']"),
    "foreign_keys": (lambda found: found.get_multi_foreign_keys(), "'referred_table': 'customers'"),
    "indexes": (lambda found: found.get_multi_indexes(kind=ANY), "'placed': ('desc',)"),
    "unique_constraints": (lambda found: found.get_multi_unique_constraints(), "customers_email_key"),
    "checks": (lambda found: found.get_multi_check_constraints(), "quantity > 0"),
    "comments": (lambda found: found.get_multi_table_comment(kind=ANY), "People who buy"),
    "options": (lambda found: found.get_table_options("orders"), "{}"),
    "absent_kinds": (
        lambda found: (
            found.get_enums() + found.get_domains() + found.get_sequence_names() + found.get_foreign_table_names()
        ),
        "[]",
    ),
}


class TestSqlAlchemy:
    @pytest.mark.parametrize("name", REFLECTIONS)
    def test_reflection(self, both, engine_for, name):
        reflect, shown = REFLECTIONS[name]

        def ask(database):
            with engine_for(database) as engine:
                return plain(reflect(sqlalchemy.inspect(engine)))

        assert shown in repr(both.agree(ask))

    def test_reflected_tables_join_by_their_keys(self, sample, engine_for):
        with engine_for(sample) as engine, engine.connect() as connection:
            metadata = sqlalchemy.MetaData()
            metadata.reflect(connection, views=True)
            customers, orders = metadata.tables["customers"], metadata.tables["orders"]
            query = sqlalchemy.select(customers.c.name, orders.c.total).join(orders).order_by(orders.c.id).limit(3)
            streamed = connection.execution_options(yield_per=2).execute(query)
            assert streamed.all() == [("Ada", Decimal("12.50")), ("Ada", Decimal("7.25")), ("Bø", Decimal("100.00"))]
            assert "'paid'" in sqlalchemy.inspect(engine).get_view_definition("paid_orders")

    def test_orm(self, db, engine_for):
        class Base(orm.DeclarativeBase):
            pass

        class Note(Base):
            __tablename__ = "notes"
            id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
            text: orm.Mapped[str] = orm.mapped_column(sqlalchemy.String(20), index=True, comment="What it says")

        with engine_for(db) as engine:
            Base.metadata.create_all(engine)
            with orm.Session(engine) as session:
                session.add_all(notes := [Note(text=text) for text in "abc"])
                session.commit()
                notes[0].text = "changed"
                session.delete(notes[1])
                session.commit()
            assert db.rows("select * from notes order by id") == [(1, "changed"), (3, "c")]
            assert sqlalchemy.inspect(engine).get_columns("notes")[0]["autoincrement"]
            Base.metadata.drop_all(engine)
            assert sqlalchemy.inspect(engine).get_table_names() == []


class TestPandas:
    def test_round_trip(self, db, engine_for):
        frame = pandas.DataFrame(
            {
                "Count": [1, 2, 2**40],
                "ratio": [0.1, None, -2.5],
                "label": ["a", "it's", None],
                "flag": [True, False, True],
                "at": pandas.to_datetime(["2024-02-29 13:14:15.5", None, "1969-01-01 00:00:00.0"]),
                "zoned": pandas.to_datetime(["2024-02-29 13:14:15"] * 3, utc=True),
            }
        )
        with engine_for(db) as engine:
            frame.head(1).to_sql("frame", engine)
            frame.head(2).to_sql("frame", engine, if_exists="replace")
            frame.tail(1).to_sql("frame", engine, if_exists="append", method="multi")
            found = pandas.read_sql("frame", engine, index_col="index").sort_index().rename_axis(None)
            pandas.testing.assert_frame_equal(found, frame)
        assert db.rows("select indexname from pg_indexes where tablename = 'frame'") == [("ix_frame_index",)]

    def test_a_query_in_chunks(self, sample, engine_for):
        query = sqlalchemy.text("select day, total from daily_sales where total > :least order by day")
        with engine_for(sample) as engine:
            chunks = pandas.read_sql(query, engine, params={"least": 1}, chunksize=2)
            assert [list(chunk["total"]) for chunk in chunks] == [[12.5, 7.25], [100.0]]
