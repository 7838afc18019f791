"""Seeing, cancelling and ending other sessions."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress

import psycopg
import pytest
from support import PATIENCE, eventually

SLEEP = "select pg_sleep(50)"


def activity(database, connection, columns):
    return database.rows(f"select {columns} from pg_stat_activity where pid = %s", [connection.info.backend_pid])


@contextmanager
def sleeping(database, connection):
    """Gives the future of a statement, once the server shows it as running."""
    with ThreadPoolExecutor() as pool:
        future = pool.submit(connection.execute, SLEEP)
        try:
            eventually(lambda: future.done() or activity(database, connection, "state, query") == [("active", SLEEP)])
            yield future
        finally:
            if not future.done():
                with suppress(psycopg.Error):
                    connection.cancel()


def test_a_session_shows_its_state(sample):
    with closing(sample.connect(application_name="watched")) as connection:
        assert connection.execute("select pg_backend_pid()").fetchone() == (connection.info.backend_pid,)
        who = "datname, usename, application_name, backend_type, backend_start <= query_start"
        assert activity(sample, connection, who) == [(sample.name, sample.user, "watched", "client backend", True)]
        state = "state, query, xact_start is not null"
        assert activity(sample, connection, state) == [("idle", "select pg_backend_pid()", False)]
        connection.execute("begin")
        assert activity(sample, connection, state) == [("idle in transaction", "begin", True)]
        with pytest.raises(psycopg.errors.DivisionByZero):
            connection.execute("select 1 / 0")
        assert activity(sample, connection, "state") == [("idle in transaction (aborted)",)]
        pid = connection.info.backend_pid
    eventually(lambda: not sample.rows("select 1 from pg_stat_activity where pid = %s", [pid]))


def test_cancel_ends_the_statement_and_keeps_the_session(sample):
    with sample.connect() as connection:
        with sleeping(sample, connection) as future:
            assert sample.rows("select pg_cancel_backend(%s)", [connection.info.backend_pid]) == [(True,)]
            assert future.exception(PATIENCE).sqlstate == "57014"
        assert connection.execute("select 1").fetchone() == (1,)


def test_cancelling_an_idle_session_does_nothing(sample):
    with sample.connect() as connection:
        # PostgreSQL signals the session, so the statement gives the signal time to arrive.
        sample.rows("select pg_cancel_backend(%s), pg_sleep(0.3)", [connection.info.backend_pid])
        assert connection.execute("select count(*) from orders").fetchone() == (4,)


def test_terminate_ends_a_running_session(sample):
    with closing(sample.connect(application_name="doomed")) as connection, sleeping(sample, connection) as future:
        ended = sample.rows("select pg_terminate_backend(pid) from pg_stat_activity where application_name = 'doomed'")
        assert ended == [(True,)]
        assert future.exception(PATIENCE).sqlstate == "57P01"


def test_terminate_undoes_an_idle_transaction_and_frees_its_locks(db):
    db.run("create table t (i int); insert into t values (1)")
    with closing(db.connect(autocommit=False)) as connection:
        connection.execute("update t set i = 100")
        assert db.rows("select pg_terminate_backend(%s)", [connection.info.backend_pid]) == [(True,)]
        assert db.rows("update t set i = i + 1 returning i") == [(2,)]
        with pytest.raises(psycopg.OperationalError):
            connection.commit()


def test_an_unknown_process_is_not_signalled(sample):
    assert sample.rows("select pg_cancel_backend(2147483647), pg_terminate_backend(2147483647)") == [(False, False)]


def test_a_user_reaches_only_its_own_sessions(sample, reader):
    with sample.connect() as theirs, reader.connect() as own:
        theirs.execute("select 'private'")
        assert activity(reader, theirs, "query, state") == [("<insufficient privilege>", None)]
        for function in ("pg_cancel_backend", "pg_terminate_backend"):
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                reader.rows(f"select {function}(%s)", [theirs.info.backend_pid])
        with sleeping(reader, own) as future:
            assert reader.rows("select pg_cancel_backend(%s)", [own.info.backend_pid]) == [(True,)]
            assert future.exception(PATIENCE).sqlstate == "57014"
