//! Expectations on streaming tables and materialized views.

use lakewire_tests::{Connection, Folder};

use crate::support::{assert_mentions, ids, refreshes, start};

const CONSTRAINTS: &str = "(CONSTRAINT positive EXPECT (n > 0), CONSTRAINT named EXPECT (name <> '') ON VIOLATION DROP ROW, \
                           CONSTRAINT small EXPECT (n IS NULL OR n < 100) ON VIOLATION FAIL UPDATE)";

fn tallies(db: &Connection) -> Vec<String> {
    db.rows(
        "SELECT name, action, passed_records, failed_records FROM system.pipelines.expectations
             WHERE refresh_id = (SELECT max(id) FROM system.pipelines.refreshes) ORDER BY name",
    )
}

#[test]
fn rows_are_kept_dropped_or_refused_and_counted() {
    for (kind, source) in [("STREAMING TABLE", "STREAM t"), ("MATERIALIZED VIEW", "t")] {
        let (mut server, db) = start();
        db.run("CREATE TABLE t (n int, name text); INSERT INTO t VALUES (1, 'a'), (-1, 'b'), (NULL, 'c'), (2, ''), (-3, NULL)");
        db.run(&format!("CREATE {kind} d {CONSTRAINTS} AS SELECT * FROM {source}"));
        server.restart();
        let db = server.connect();
        assert_eq!(db.sorted("SELECT name FROM d"), ["a", "b", "c"]);
        assert_eq!(tallies(&db), ["named|DROP ROW|3|2", "positive|WARN|2|3", "small|FAIL UPDATE|5|0"]);
        assert_eq!(refreshes(&db, "d", "rows_written, rows_dropped"), ["3|2"]);

        db.run("INSERT INTO t VALUES (5, 'fine'), (500, 'large')");
        assert_mentions(&db.fails(&format!("REFRESH {kind} d"), "23514"), &["small", r#"{"n":500,"name":"large"}"#]);
        assert_eq!((db.number("SELECT count(*) FROM d"), tallies(&db).len()), (3, 0));
        db.run(&format!("ALTER {kind} d DROP CONSTRAINT small; REFRESH {kind} d"));
        assert_eq!(db.sorted("SELECT name FROM d"), ["a", "b", "c", "fine", "large"]);
        assert_eq!(db.detail("d", "Expectation named"), "EXPECT (name <> '') ON VIOLATION DROP ROW");
    }
}

#[test]
fn a_failure_keeps_the_batches_before_it() {
    let ((_server, db), folder) = (start(), Folder::new());
    db.run(&format!(
        "CREATE STREAMING TABLE s (id int, CONSTRAINT small EXPECT (id < 100) ON VIOLATION FAIL UPDATE)
         AS SELECT * FROM STREAM read_files('{folder}', maxFilesPerTrigger => 1)"
    ));
    folder.write("1.json", ids([1, 2]));
    folder.write("2.json", ids([3, 400]));
    db.fails("REFRESH TABLE s", "23514");
    assert_eq!(db.sorted("SELECT id FROM s"), ["1", "2"]);
    assert_eq!(tallies(&db), ["small|FAIL UPDATE|2|0"]);
    folder.write("2.json", ids([3, 4]));
    assert_eq!(db.row("REFRESH TABLE s; SELECT sum(id) FROM s"), "10");
}

#[test]
fn a_row_is_dropped_before_it_can_break_a_constraint() {
    let (_server, db) = start();
    db.run("CREATE TABLE t AS VALUES (1), (NULL)");
    db.run("CREATE STREAMING TABLE s (a int NOT NULL, b int GENERATED ALWAYS AS (a * 2), CONSTRAINT c EXPECT (b > 0) ON VIOLATION DROP ROW)
            AS SELECT column1 AS a FROM STREAM t");
    assert_eq!(db.rows("SELECT * FROM s"), ["1|2"]);
}

#[test]
fn a_bad_expectation_is_refused_when_it_is_stated() {
    let (_server, db) = start();
    db.run("CREATE TABLE t (a int); CREATE MATERIALIZED VIEW kept (CONSTRAINT c EXPECT (a > 0)) AS SELECT a FROM t");
    for (constraints, sqlstate) in [
        ("CONSTRAINT c EXPECT (b > 0)", "42703"),
        ("CONSTRAINT c EXPECT (a)", "42804"),
        ("CONSTRAINT c EXPECT (sum(a) > 0)", "42803"),
        ("CONSTRAINT c EXPECT (a IN (SELECT 1))", "0A000"),
        ("CONSTRAINT c EXPECT (a > 0), CONSTRAINT c EXPECT (a < 9)", "42710"),
    ] {
        db.fails(&format!("CREATE MATERIALIZED VIEW m ({constraints}) AS SELECT a FROM t WITH NO DATA"), sqlstate);
        db.fails(&format!("CREATE STREAMING TABLE s ({constraints}) AS SELECT a FROM STREAM t"), sqlstate);
    }
    db.fails("ALTER MATERIALIZED VIEW kept RENAME COLUMN a TO b", "42703");
    db.run("CREATE STREAMING TABLE later (CONSTRAINT c EXPECT (b > 0))");
    db.fails("CREATE FLOW f AS INSERT INTO later BY NAME SELECT a FROM STREAM t", "42703");
}
