//! REFRESH, materialized views, and the record of refreshes.

use lakewire_tests::{Connection, eventually};

use crate::protocol::assert_cancels;
use crate::support::{ENDLESS, assert_mentions, like_postgres, refreshes, start};

#[test]
fn a_materialized_view_changes_only_when_it_is_refreshed() {
    like_postgres(|url| {
        let db = Connection::open(url);
        db.run("CREATE TABLE t (k int, v int); INSERT INTO t VALUES (1, 5), (1, NULL), (NULL, 4), (NULL, 5)");
        db.run("CREATE MATERIALIZED VIEW m (key, total, n) AS SELECT k, sum(v), count(*) FROM t GROUP BY k");
        db.run("DELETE FROM t WHERE k = 1 AND v = 5; UPDATE t SET v = v + 1");
        assert_eq!(db.sorted("SELECT key, total, n FROM m"), ["1|5|2", "NULL|9|2"]);
        assert_eq!(db.sorted("REFRESH MATERIALIZED VIEW m; SELECT * FROM m"), ["1|NULL|1", "NULL|11|2"]);
        db.run("DELETE FROM t");
        assert_eq!(db.row("REFRESH MATERIALIZED VIEW m; SELECT count(*) FROM m"), "0");
    });
}

#[test]
fn every_spelling_of_refresh_works() {
    let (_server, db) = start();
    db.run(
        "CREATE TABLE t (a int); CREATE MATERIALIZED VIEW m AS SELECT a FROM t;
         CREATE STREAMING TABLE s AS SELECT a FROM STREAM t",
    );
    let spellings = [
        ("m", "MATERIALIZED VIEW m FULL"),
        ("m", "MATERIALIZED VIEW main.public.m SYNC"),
        ("m", "MATERIALIZED VIEW CONCURRENTLY m"),
        ("m", "MATERIALIZED VIEW m WITH DATA"),
        ("m", "TABLE m"),
        ("s", "TABLE s"),
        ("s", "STREAMING TABLE s SYNC"),
        ("s", "STREAMING TABLE s FULL SYNC"),
    ];
    for (rows, (name, spelling)) in (1..).zip(spellings) {
        db.run("INSERT INTO t VALUES (1)");
        db.run(&format!("REFRESH {spelling}"));
        assert_eq!(db.number(&format!("SELECT count(*) FROM {name}")), rows, "{spelling}");
    }
    for sql in ["REFRESH MATERIALIZED VIEW s", "REFRESH STREAMING TABLE m", "REFRESH MATERIALIZED VIEW t"] {
        db.fails(sql, "42809");
    }
}

#[test]
fn with_no_data_leaves_a_view_that_cannot_be_read() {
    like_postgres(|url| {
        let db = Connection::open(url);
        db.run("CREATE MATERIALIZED VIEW m AS SELECT 1 AS a WITH NO DATA");
        assert_mentions(&db.fails("SELECT * FROM m", "55000"), &["REFRESH"]);
        assert_eq!(db.row("REFRESH MATERIALIZED VIEW m; SELECT a FROM m"), "1");
        db.run("REFRESH MATERIALIZED VIEW m WITH NO DATA");
        db.fails("SELECT * FROM m", "55000");
        assert_eq!(db.row("REFRESH MATERIALIZED VIEW m WITH DATA; SELECT a FROM m"), "1");
    });
}

#[test]
fn readers_see_the_old_result_until_the_new_one_commits() {
    let (server, db) = start();
    db.run("CREATE TABLE t AS SELECT 1 AS a; CREATE MATERIALIZED VIEW m AS SELECT sum(a) AS total FROM t");
    db.run("BEGIN; INSERT INTO t VALUES (2); REFRESH MATERIALIZED VIEW m");
    let reader = server.connect();
    assert_eq!([db.row("SELECT total FROM m"), reader.row("SELECT total FROM m")], ["3", "1"]);
    db.run("COMMIT");
    assert_eq!(reader.row("SELECT total FROM m"), "3");
}

#[test]
fn a_failed_refresh_leaves_the_old_result_and_a_record() {
    let (mut server, db) = start();
    db.run("CREATE TABLE t AS SELECT 2 AS a; CREATE MATERIALIZED VIEW m AS SELECT 10 / a AS b FROM t");
    let succeeded_at = db.detail("m", "Last Refreshed");
    db.run("BEGIN; INSERT INTO t VALUES (0)");
    db.fails("REFRESH MATERIALIZED VIEW m", "22012");
    db.run("ROLLBACK");

    server.restart();
    let db = server.connect();
    assert_eq!(db.row("SELECT b FROM m"), "5");
    assert_eq!(db.detail("m", "Latest Refresh Status"), "Failed");
    assert_eq!(db.detail("m", "Last Refreshed"), succeeded_at);
    assert_eq!(
        refreshes(&db, "m", "status, sqlstate, error LIKE '%division by zero%'"),
        ["Succeeded|NULL|NULL", "Failed|22012|t"]
    );
    db.run("REFRESH MATERIALIZED VIEW m");
    assert_eq!(db.detail("m", "Latest Refresh Status"), "Succeeded");
}

#[test]
fn a_cancelled_refresh_leaves_the_old_result() {
    let (server, db) = start();
    db.run(&format!("CREATE TABLE big (i int); CREATE MATERIALIZED VIEW m AS {ENDLESS}"));
    db.run("INSERT INTO big SELECT generate_series(1, 300000)");
    assert_cancels(&db, "REFRESH MATERIALIZED VIEW m");
    let db = server.connect();
    assert_eq!(db.row("SELECT n FROM m"), "0");
    assert_eq!(db.row("DELETE FROM big WHERE i > 2; REFRESH MATERIALIZED VIEW m; SELECT n FROM m"), "2");
}

#[test]
fn each_refresh_is_recorded() {
    let (_server, db) = start();
    let before = db.row("SELECT clock_timestamp()");
    db.run("CREATE TABLE t AS SELECT 1 AS a");
    db.run("CREATE MATERIALIZED VIEW m AS SELECT a FROM t");
    db.run("INSERT INTO t VALUES (2)");
    db.run("REFRESH MATERIALIZED VIEW m FULL");
    db.run("BEGIN; REFRESH MATERIALIZED VIEW m FULL; ROLLBACK");
    assert_eq!(
        refreshes(&db, "m", "catalog_name, schema_name, dataset, lower(trigger), technique, rows_written, error"),
        ["main|public|main.public.m|create|FULL|1|NULL", "main|public|main.public.m|manual|FULL|2|NULL"]
    );
    let timing = format!("duration > '0', started_at >= '{before}', started_at + duration <= clock_timestamp()");
    assert_eq!(refreshes(&db, "m", &timing), ["t|t|t", "t|t|t"]);

    let details = ["Refresh Schedule", "Last Refresh Type", "Latest Refresh Status"].map(|name| db.detail("m", name));
    assert_eq!(details, ["MANUAL", "FULL", "Succeeded"]);
    let last = db.detail("m", "Last Refreshed");
    let since = format!("date_trunc('second', '{before}'::timestamptz)");
    assert_eq!(db.row(&format!("SELECT '{last}'::timestamptz BETWEEN {since} AND clock_timestamp()")), "t");
}

#[test]
fn async_returns_while_the_refresh_cannot_have_finished() {
    let (server, db) = start();
    db.run("CREATE TABLE t AS SELECT 1 AS a; CREATE MATERIALIZED VIEW m AS SELECT 10 / a AS b FROM t");
    let holder = server.connect();
    holder.run("BEGIN; REFRESH MATERIALIZED VIEW m FULL");
    db.run("UPDATE t SET a = 2");
    // The connection closes at once, and the refresh goes on.
    server.connect().run("REFRESH MATERIALIZED VIEW m ASYNC");
    assert_eq!(db.row("SELECT b FROM m"), "10");
    holder.run("COMMIT");
    eventually("the refresh commits", || db.row("SELECT b FROM m") == "5");

    db.run("UPDATE t SET a = 0");
    db.run("REFRESH MATERIALIZED VIEW m ASYNC");
    eventually("the failure is recorded", || db.detail("m", "Latest Refresh Status") == "Failed");
    db.fails("BEGIN; REFRESH MATERIALIZED VIEW m ASYNC", "25001");
}

#[test]
fn a_star_keeps_its_columns_when_the_source_gains_one() {
    like_postgres(|url| {
        let db = Connection::open(url);
        db.run("CREATE TABLE t AS SELECT 1 AS a, 2 AS b");
        db.run("CREATE MATERIALIZED VIEW m AS SELECT * FROM t; CREATE VIEW v AS SELECT * FROM t");
        db.run("ALTER TABLE t ADD COLUMN c INT; INSERT INTO t VALUES (3, 4, 5)");
        assert_eq!(db.sorted("REFRESH MATERIALIZED VIEW m; SELECT * FROM m"), ["1|2", "3|4"]);
        assert_eq!(db.sorted("SELECT * FROM v"), ["1|2", "3|4"]);
    });
}

#[test]
fn set_operations_keep_duplicate_counts() {
    like_postgres(|url| {
        let db = Connection::open(url);
        db.run("CREATE TABLE a (x int); CREATE TABLE b (x int)");
        db.run("CREATE MATERIALIZED VIEW e AS SELECT x FROM a EXCEPT ALL SELECT x FROM b");
        db.run("CREATE MATERIALIZED VIEW i AS SELECT x FROM a INTERSECT ALL SELECT x FROM b");
        db.run("INSERT INTO a VALUES (1), (1), (1); INSERT INTO b VALUES (1)");
        assert_eq!(db.rows("REFRESH MATERIALIZED VIEW e; SELECT x FROM e"), ["1", "1"]);
        assert_eq!(db.rows("REFRESH MATERIALIZED VIEW i; SELECT x FROM i"), ["1"]);
    });
}

#[test]
fn a_refresh_notices_what_changed_besides_the_rows() {
    let (_server, db) = start();
    db.run("CREATE TABLE t AS SELECT 1 AS a; CREATE VIEW v AS SELECT a FROM t");
    db.run("CREATE MATERIALIZED VIEW m AS SELECT a FROM v");
    db.run("CREATE MATERIALIZED VIEW clock AS SELECT now() AS moment FROM t");
    db.run("CREATE OR REPLACE VIEW v AS SELECT a + 1 AS a FROM t");
    assert_eq!(db.row("REFRESH MATERIALIZED VIEW m; SELECT a FROM m"), "2");
    let first = db.row("SELECT moment FROM clock");
    assert_ne!(db.row("REFRESH MATERIALIZED VIEW clock; SELECT moment FROM clock"), first);
}

#[test]
fn a_refresh_uses_the_time_zone_that_the_view_was_made_in() {
    let (server, db) = start();
    db.run("CREATE TABLE t (moment timestamptz); SET TIME ZONE 'Asia/Tokyo'");
    db.run("CREATE MATERIALIZED VIEW m AS SELECT moment::date AS day FROM t");
    db.run("INSERT INTO t VALUES ('2025-03-03 20:00:00+00')");
    assert_eq!(server.connect().row("REFRESH MATERIALIZED VIEW m; SELECT day FROM m"), "2025-03-04");
}
