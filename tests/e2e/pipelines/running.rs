//! Updates.

use lakewire_tests::{Connection, Folder, eventually};

use super::{define, layered, progress, reading, update_states};
use crate::support::{assert_mentions, ids, start};

fn has_status(db: &Connection, dataset: &str, status: &str) -> bool {
    progress(db, "status").contains(&format!("{dataset}|{status}"))
}

#[test]
fn a_failure_skips_only_what_depends_on_it() {
    let (_server, db) = start();
    db.run("CREATE TABLE t AS SELECT 0 AS x");
    db.run(&define(
        "",
        "CREATE MATERIALIZED VIEW broken AS SELECT 1 / x AS y FROM t; CREATE MATERIALIZED VIEW below AS SELECT * FROM broken;
         CREATE MATERIALIZED VIEW further AS SELECT * FROM below; CREATE MATERIALIZED VIEW apart AS SELECT * FROM t",
    ));
    assert_mentions(&db.fails("REFRESH PIPELINE p", "22012"), &["Failed: main.public.broken", "main.public.further"]);
    assert_eq!(progress(&db, "status"), ["apart|COMPLETED", "below|SKIPPED", "broken|FAILED", "further|SKIPPED"]);
    db.run("UPDATE t SET x = 2");
    db.run("REFRESH PIPELINE p");
    assert_eq!(db.row("SELECT * FROM further"), "0.5");
    assert_eq!(update_states(&db), ["FAILED", "COMPLETED"]);
    db.fails("BEGIN; REFRESH PIPELINE p", "25001");
}

/// A lock on `slow` holds that dataset up, and with it `late`.
fn held_up(server: &lakewire_tests::Server, db: &Connection) -> Connection {
    db.run("CREATE TABLE t AS SELECT 1 AS x");
    db.run(&define(
        "",
        "CREATE STREAMING TABLE early AS SELECT * FROM STREAM t; CREATE MATERIALIZED VIEW slow AS SELECT 1 AS one;
         CREATE MATERIALIZED VIEW late AS SELECT count(*) AS n FROM t, slow",
    ));
    db.run("REFRESH PIPELINE p");
    db.run("INSERT INTO t VALUES (2)");
    let holder = server.connect();
    holder.run("BEGIN; REFRESH MATERIALIZED VIEW slow");
    holder
}

fn wait_until_held(db: &Connection) {
    eventually("early is done beside slow", || {
        has_status(db, "early", "COMPLETED") && has_status(db, "slow", "RUNNING")
    });
}

#[test]
fn independent_datasets_run_side_by_side_on_one_version_of_their_source() {
    let (server, db) = start();
    let holder = held_up(&server, &db);
    db.run("REFRESH PIPELINE p ASYNC");
    wait_until_held(&db);
    db.run("INSERT INTO t VALUES (3)");
    holder.run("COMMIT");
    eventually("the update ends", || update_states(&db).len() == 2);
    let counts = "SELECT n, (SELECT count(*) FROM early) FROM late";
    assert_eq!(db.row(counts), "2|2");
    db.run("REFRESH PIPELINE p");
    assert_eq!(db.row(counts), "3|3");
}

#[test]
fn a_cancelled_update_keeps_what_it_had_finished() {
    let (server, db) = start();
    let _holder = held_up(&server, &db);
    db.run("REFRESH PIPELINE p ASYNC");
    wait_until_held(&db);
    db.run("CANCEL PIPELINE p");
    eventually("the update ends", || update_states(&db) == ["COMPLETED", "CANCELED"]);
    assert_eq!(progress(&db, "status"), ["early|COMPLETED", "late|STOPPED", "slow|STOPPED"]);
    db.run("SET statement_timeout = 1000");
    db.fails("REFRESH PIPELINE p", "57014");
}

#[test]
fn an_update_that_a_crash_cut_short_is_marked_and_runs_again() {
    let (mut server, db) = start();
    let _holder = held_up(&server, &db);
    db.run("REFRESH PIPELINE p FULL ASYNC");
    wait_until_held(&db);
    server.kill();
    server.restart();
    let db = server.connect();
    eventually("it has run again", || update_states(&db) == ["COMPLETED", "FAILED", "COMPLETED"]);
    assert_eq!(progress(&db, "technique"), ["early|NO_OP", "late|FULL", "slow|FULL"]);
    assert_eq!(db.row("SELECT error.exceptions[1].sql_state FROM event_log('p') WHERE level = 'ERROR'"), "57P01");
}

#[test]
fn a_passing_fault_is_tried_again() {
    let ((_server, db), outside) = (start(), Folder::new());
    db.run("CREATE TABLE t AS SELECT 1 AS x");
    let source = format!("CREATE SINK s USING delta OPTIONS (path = '{outside}/table') AS SELECT * FROM STREAM t");
    db.run(&define("CONFIGURATION (pipelines.maxFlowRetryAttempts = 9)", &source));
    let obstacle = outside.write("table", "a file where the folder must be");
    db.run("REFRESH PIPELINE p ASYNC");
    eventually("it fails twice", || {
        db.number("SELECT count(*) FROM system.pipelines.refreshes WHERE status = 'Failed'") >= 2
    });
    std::fs::remove_file(obstacle).unwrap();
    eventually("the update ends", || update_states(&db) == ["COMPLETED"]);
    assert!(outside.path().join("table/_delta_log").is_dir());
}

#[test]
fn a_full_refresh_spares_what_may_not_be_reset() {
    let ((_server, db), landing) = (start(), Folder::new());
    let file = landing.write("1.json", ids([1]));
    let table = |name: &str, clause: &str| {
        format!("CREATE STREAMING TABLE {name} {clause} AS SELECT * FROM STREAM read_files('${{landing}}');")
    };
    db.run(&reading(
        &landing,
        "",
        &(table("kept", "TBLPROPERTIES (pipelines.reset.allowed = false)") + &table("emptied", "")),
    ));
    db.run("REFRESH PIPELINE p");
    std::fs::remove_file(file).unwrap();
    landing.write("2.json", ids([2]));
    db.fails("REFRESH PIPELINE p FULL ONLY (kept)", "55000");
    db.fails("REFRESH PIPELINE p ONLY (nothing)", "42P01");
    db.run("REFRESH PIPELINE p FULL");
    assert_eq!([db.sorted("SELECT id FROM kept"), db.sorted("SELECT id FROM emptied")], [vec!["1", "2"], vec!["2"]]);
}

#[test]
fn a_continuous_pipeline_follows_its_files_until_it_is_paused() {
    let (mut server, db, landing) = layered("CONTINUOUS");
    let reaches = |db: &Connection, count: &str| {
        eventually("gold follows", || db.try_rows("SELECT n FROM gold").is_ok_and(|rows| rows == [count]))
    };
    reaches(&db, "2");
    landing.write("2.json", ids([3]));
    reaches(&db, "3");
    assert_eq!(db.number("SELECT count(*) FROM system.pipelines.refreshes WHERE technique = 'NO_OP'"), 0);

    db.run("REFRESH PIPELINE p FULL");
    server.restart();
    let db = server.connect();
    landing.write("3.json", ids([4]));
    reaches(&db, "4");
    db.run("CANCEL PIPELINE p");
    eventually("it stops", || db.row("SHOW PIPELINES").contains("|CONTINUOUS|PAUSED|"));
    landing.write("4.json", ids([5]));
    db.run("ALTER PIPELINE p RESUME");
    reaches(&db, "5");
    db.run("DROP PIPELINE p CASCADE");
}

#[test]
fn a_continuous_pipeline_goes_on_once_a_failure_is_mended() {
    let (_server, db) = start();
    db.run("CREATE TABLE t AS SELECT 0 AS x");
    db.run(&define(
        "CONTINUOUS",
        "CREATE MATERIALIZED VIEW a AS SELECT 1 / x AS y FROM t; CREATE MATERIALIZED VIEW b AS SELECT * FROM a",
    ));
    eventually("it fails", || has_status(&db, "b", "SKIPPED"));
    db.run("UPDATE t SET x = 4");
    eventually("it goes on", || db.try_rows("SELECT * FROM b").is_ok_and(|rows| rows == ["0.25"]));
}

#[test]
fn a_schedule_updates_it() {
    let (_server, db, _landing) = layered("SCHEDULE EVERY 1 SECOND");
    eventually("it runs twice", || update_states(&db).len() >= 2);
    db.run("ALTER PIPELINE p SET TRIGGERED");
    assert!(db.row("SHOW PIPELINES").starts_with("p|main|public|TRIGGERED|"));
}
