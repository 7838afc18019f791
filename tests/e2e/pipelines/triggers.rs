//! TRIGGER ON UPDATE.

use lakewire_tests::eventually;

use super::define;
use crate::support::{refreshes, start};

#[test]
fn a_commit_runs_down_a_chain_of_triggers() {
    let (mut server, db) = start();
    db.run("CREATE TABLE t AS SELECT 1 AS x; CREATE VIEW v AS SELECT * FROM t");
    db.run("CREATE STREAMING TABLE s TRIGGER ON UPDATE AS SELECT * FROM STREAM t");
    db.run(
        "CREATE MATERIALIZED VIEW m AS SELECT count(*) AS n FROM s, v; ALTER MATERIALIZED VIEW m ADD TRIGGER ON UPDATE",
    );
    db.run(&define("TRIGGER ON UPDATE", "CREATE MATERIALIZED VIEW last AS SELECT * FROM m"));
    db.run("REFRESH PIPELINE p");
    db.run("INSERT INTO t VALUES (2)");
    eventually("the last has it", || db.number("SELECT n FROM last") == 4);
    server.restart();
    let db = server.connect();
    db.run("CREATE OR REPLACE VIEW v AS SELECT 1 AS x");
    eventually("a replaced view counts too", || db.number("SELECT n FROM last") == 2);
    assert_eq!(refreshes(&db, "s", "trigger"), ["CREATE", "UPDATE"]);
}

#[test]
fn at_most_holds_the_next_refresh_back() {
    let (_server, db) = start();
    db.run("CREATE TABLE t (x int)");
    db.run(
        "CREATE MATERIALIZED VIEW slow TRIGGER ON UPDATE AT MOST EVERY INTERVAL 1 HOUR AS SELECT count(*) AS n FROM t",
    );
    db.run("CREATE MATERIALIZED VIEW quick TRIGGER ON UPDATE AS SELECT count(*) AS n FROM t");
    assert_eq!(db.detail("slow", "Refresh Schedule"), "TRIGGER ON UPDATE AT MOST EVERY INTERVAL 3600 SECOND");
    for count in 1..=3 {
        db.run("INSERT INTO t VALUES (1)");
        eventually("both follow", || db.row("SELECT * FROM quick, slow") == format!("{count}|1"));
    }
    db.run("ALTER MATERIALIZED VIEW slow ALTER TRIGGER ON UPDATE");
    eventually("it catches up", || db.number("SELECT n FROM slow") == 3);
}

#[test]
fn a_failed_refresh_waits_for_the_next_change() {
    let (_server, db) = start();
    db.run("CREATE TABLE t AS SELECT 1 AS x");
    db.run("CREATE MATERIALIZED VIEW m TRIGGER ON UPDATE AS SELECT 8 / x AS y FROM t");
    db.run("UPDATE t SET x = 0");
    eventually("it fails", || refreshes(&db, "m", "status").len() == 2);
    db.run("SELECT pg_sleep(0.3)");
    db.run("UPDATE t SET x = 2");
    eventually("it is mended", || db.number("SELECT y FROM m") == 4);
    assert_eq!(refreshes(&db, "m", "status"), ["Succeeded", "Failed", "Succeeded"]);
}
