//! Transactions over data and definitions together, and what other sessions see of them.

use lakewire_tests::Connection;

use crate::support::{NO_ROWS, like_postgres, sqlstate, start};

#[test]
fn a_transaction_reads_its_own_writes_and_nobody_else_does() {
    like_postgres(|url| {
        let (db, other) = (Connection::open(url), Connection::open(url));
        db.run("CREATE TABLE t AS SELECT generate_series(1, 2) AS a");
        for (ending, expected) in [("ROLLBACK", ["1", "2"]), ("COMMIT", ["20", "30"])] {
            db.run("BEGIN");
            db.run("INSERT INTO t VALUES (3), (4); UPDATE t SET a = a * 10; DELETE FROM t WHERE a IN (10, 40)");
            db.run("CREATE SCHEMA s; CREATE TABLE s.u AS SELECT sum(a) AS total FROM t");
            assert_eq!(db.row("SELECT total FROM s.u"), "50");
            assert_eq!(other.sorted("SELECT a FROM t"), ["1", "2"]);
            other.error("SELECT * FROM s.u");
            db.run(ending);
            assert_eq!(other.sorted("SELECT a FROM t"), expected);
        }
        assert_eq!(other.row("SELECT total FROM s.u"), "50");
    });
}

#[test]
fn rollback_undoes_every_kind_of_definition() {
    like_postgres(|url| {
        let db = Connection::open(url);
        db.run("CREATE TABLE t AS SELECT 1 AS a, 2 AS b; CREATE TABLE u AS SELECT 3 AS c; CREATE VIEW v AS TABLE u");
        db.run(
            "BEGIN; ALTER TABLE t DROP COLUMN b; ALTER TABLE t ALTER a TYPE text; ALTER TABLE t RENAME TO old;
             CREATE TABLE t (z int); TRUNCATE old; DROP TABLE u CASCADE; CREATE TEMPORARY TABLE scratch (a int)",
        );
        db.run("ROLLBACK");
        assert_eq!(db.row("SELECT a + b, c FROM t, v"), "3|3");
        db.fails("SELECT * FROM old", "42P01");
        db.fails("SELECT * FROM scratch", "42P01");
    });
}

#[test]
fn one_message_is_one_transaction() {
    like_postgres(|url| {
        let db = Connection::open(url);
        db.run("CREATE TABLE t (a int)");
        db.fails("INSERT INTO t VALUES (1); CREATE TABLE u (a int); SELECT 1 / 0", "22012");
        db.fails("SELECT * FROM u", "42P01");
        db.fails("BEGIN; INSERT INTO t VALUES (2); COMMIT; INSERT INTO t VALUES (3); SELECT 1 / 0", "22012");
        // BEGIN adopts what came before it in the message.
        db.run("INSERT INTO t VALUES (4); BEGIN; INSERT INTO t VALUES (5)");
        assert_eq!(db.rows("ROLLBACK; SELECT a FROM t"), ["2"]);
    });
}

#[test]
fn a_failed_transaction_refuses_everything_and_commits_nothing() {
    like_postgres(|url| {
        let db = Connection::open(url);
        db.run("CREATE TABLE t (a int NOT NULL)");
        db.run("BEGIN; INSERT INTO t VALUES (1)");
        db.fails("INSERT INTO t VALUES (2), (NULL)", "23502");
        for sql in ["SELECT 1", "INSERT INTO t VALUES (3)", "SET TIME ZONE 'UTC'", "SAVEPOINT a", "BEGIN"] {
            db.fails(sql, "25P02");
        }
        db.run("COMMIT");
        assert_eq!(db.rows("SELECT a FROM t"), NO_ROWS);
    });
}

#[test]
fn savepoints_nest_and_recover_from_errors() {
    like_postgres(|url| {
        let db = Connection::open(url);
        db.fails("SAVEPOINT a", "25P01");
        db.run("BEGIN; CREATE TABLE t (a int); INSERT INTO t VALUES (1); SAVEPOINT a; INSERT INTO t VALUES (2)");
        db.run("SAVEPOINT b; UPDATE t SET a = a * 10; ALTER TABLE t ADD COLUMN b int; SET TIME ZONE 'Asia/Tokyo'");
        db.run("SAVEPOINT a; DROP TABLE t");
        assert_eq!(db.sorted("ROLLBACK TO a; SELECT * FROM t"), ["10|NULL", "20|NULL"]);
        assert_eq!(db.sorted("ROLLBACK TO b; SELECT * FROM t; SHOW TimeZone"), ["1", "2", "UTC"]);

        db.fails("SELECT 1 / 0", "22012");
        db.run("ROLLBACK TO a; INSERT INTO t VALUES (3)");
        db.fails("ROLLBACK TO b", "3B001");
        db.run("ROLLBACK TO a; INSERT INTO t VALUES (4); RELEASE a; COMMIT");
        assert_eq!(Connection::open(url).sorted("SELECT * FROM t"), ["1", "4"]);
    });
}

#[test]
fn read_committed_sees_each_commit_and_repeatable_read_sees_none() {
    like_postgres(|url| {
        let [writer, committed, repeatable] = [(); 3].map(|()| Connection::open(url));
        writer.run("CREATE TABLE t AS SELECT 1 AS a; CREATE TABLE u AS SELECT 1 AS a");
        committed.run("BEGIN");
        repeatable.run("BEGIN ISOLATION LEVEL REPEATABLE READ");
        // The snapshot is taken at the first query, not at BEGIN.
        writer.run("UPDATE t SET a = 2");
        assert_eq!([committed.row("SELECT a FROM t"), repeatable.row("SELECT a FROM t")], ["2", "2"]);
        writer.run("UPDATE t SET a = 3; UPDATE u SET a = 3");
        assert_eq!([committed.row("SELECT * FROM t, u"), repeatable.row("SELECT * FROM t, u")], ["3|3", "2|1"]);

        repeatable.run("INSERT INTO t VALUES (10)");
        assert_eq!(repeatable.sorted("SELECT a FROM t"), ["10", "2"]);
        assert_eq!(repeatable.sorted("COMMIT; SELECT a FROM t"), ["10", "3"]);
    });
}

#[test]
fn repeatable_read_will_not_overwrite_a_newer_row() {
    like_postgres(|url| {
        let (db, other) = (Connection::open(url), Connection::open(url));
        db.run("CREATE TABLE t AS SELECT 1 AS a");
        db.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT a FROM t");
        other.run("UPDATE t SET a = a + 10");
        db.fails("UPDATE t SET a = a + 1", "40001");
        assert_eq!(db.row("ROLLBACK; SELECT a FROM t"), "11");
    });
}

#[test]
fn serializable_is_refused_or_prevents_write_skew() {
    like_postgres(|url| {
        let (first, second) = (Connection::open(url), Connection::open(url));
        first.run("CREATE TABLE a (n bigint); CREATE TABLE b (n bigint)");
        let outcome = first
            .try_rows("BEGIN ISOLATION LEVEL SERIALIZABLE; INSERT INTO a SELECT count(*) FROM b")
            .and_then(|_| second.try_rows("BEGIN ISOLATION LEVEL SERIALIZABLE; INSERT INTO b SELECT count(*) FROM a"))
            .and_then(|_| first.try_rows("COMMIT"))
            .and_then(|_| second.try_rows("COMMIT"));
        assert!(["0A000", "40001"].contains(&sqlstate(&outcome.unwrap_err())));
    });
}

#[test]
fn a_read_only_transaction_changes_nothing() {
    like_postgres(|url| {
        let db = Connection::open(url);
        db.run("CREATE TABLE t (a int); CREATE MATERIALIZED VIEW m AS SELECT a FROM t");
        for sql in
            ["INSERT INTO t VALUES (1)", "DELETE FROM t", "CREATE TABLE u (a int)", "REFRESH MATERIALIZED VIEW m"]
        {
            db.run("BEGIN READ ONLY; SELECT * FROM t");
            db.fails(sql, "25006");
            db.run("ROLLBACK");
        }
    });
}

#[test]
fn now_is_the_start_of_the_transaction() {
    like_postgres(|url| {
        let db = Connection::open(url);
        let first = db.row("BEGIN; SELECT now()");
        assert_eq!(db.row("CREATE TABLE t AS SELECT now() AS moment; SELECT moment FROM t"), first);
        db.run("COMMIT");
        assert_ne!(db.row("SELECT now()"), first);
    });
}

#[test]
fn readers_never_wait() {
    let (server, db) = start();
    db.run("CREATE TABLE t AS SELECT 1 AS a; CREATE TABLE u AS SELECT 2 AS a");
    db.run("BEGIN; TRUNCATE t; ALTER TABLE t RENAME a TO b; DROP TABLE u");
    assert_eq!(server.connect().row("SELECT t.a, u.a FROM t, u"), "1|2");
}

#[test]
fn a_snapshot_outlives_the_table_that_it_reads() {
    let (server, db) = start();
    db.run("CREATE TABLE t AS SELECT 1 AS a; CREATE TABLE u AS SELECT 2 AS a");
    db.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT * FROM t");
    server.connect().run("CREATE OR REPLACE TABLE t AS SELECT 'x' AS b; DROP TABLE u");
    assert_eq!(db.row("SELECT t.a, u.a FROM t, u"), "1|2");
}

#[test]
fn a_whole_pipeline_appears_at_once() {
    let (server, db) = start();
    db.run(
        "BEGIN; CREATE CATALOG shop; CREATE SCHEMA shop.s; CREATE TABLE shop.s.t AS SELECT 1 AS a;
         CREATE STREAMING TABLE shop.s.bronze AS SELECT a FROM STREAM shop.s.t;
         CREATE MATERIALIZED VIEW shop.s.gold AS SELECT sum(a) AS total FROM shop.s.bronze",
    );
    let other = server.connect();
    assert_eq!(other.rows("SHOW CATALOGS LIKE 'shop'"), NO_ROWS);
    db.run("COMMIT");
    assert_eq!(other.row("SELECT total FROM shop.s.gold"), "1");
    assert_eq!(other.row("REFRESH TABLE shop.s.bronze; SELECT count(*) FROM shop.s.bronze"), "1");
}
