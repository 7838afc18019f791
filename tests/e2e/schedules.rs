//! Schedules on the real clock. Quartz's rules and clock changes are tested beside their code, with an injected one.

use chrono::{TimeDelta, Timelike, Utc};
use lakewire_tests::{Connection, Folder, eventually};

use crate::support::{assert_mentions, ids, refreshes, start, stream_files};

fn scheduled_runs(db: &Connection, dataset: &str) -> usize {
    refreshes(db, dataset, "lower(trigger)").iter().filter(|trigger| *trigger == "schedule").count()
}

/// Lets the scheduler do several rounds of work, to show that something else does not happen meanwhile.
fn let_the_scheduler_run(db: &Connection) {
    db.run("CREATE MATERIALIZED VIEW ticker SCHEDULE EVERY 1 SECOND AS SELECT now() AS moment");
    eventually("the ticker has run three times", || scheduled_runs(db, "ticker") >= 3);
}

#[test]
fn files_reach_gold_by_themselves_before_and_after_a_restart() {
    let ((mut server, db), landing) = (start(), Folder::new());
    landing.write("1.json", ids([1]));
    db.run(&stream_files("bronze SCHEDULE EVERY 1 SECOND", &landing, "json"));
    db.run("CREATE MATERIALIZED VIEW gold SCHEDULE CRON '* * * * * ?' AS SELECT sum(id) AS total FROM bronze");
    landing.write("2.json", ids([2]));
    eventually("the second file arrives", || db.row("SELECT total FROM gold") == "3");
    assert!(scheduled_runs(&db, "bronze") > 0 && scheduled_runs(&db, "gold") > 0);

    server.kill();
    landing.write("3.json", ids([4]));
    server.restart();
    let db = server.connect();
    eventually("the third file arrives", || db.row("SELECT total FROM gold") == "7");
}

#[test]
fn runs_missed_while_down_become_one_run() {
    let (mut server, db) = start();
    db.run("CREATE MATERIALIZED VIEW m AS SELECT now() AS moment");
    // Three runs and never another. If the server is too slow to stop before the first, try further ahead.
    let mut lead = TimeDelta::seconds(3);
    let (last, runs_before) = loop {
        let soon = Utc::now().with_nanosecond(0).unwrap() + lead;
        let first = if soon.second() > 57 { soon + TimeDelta::seconds(2) } else { soon };
        let cron = format!("{}-{} {}", first.second(), first.second() + 2, first.format("%-M %-H %-d %-m ? %Y"));
        let db = server.connect();
        let set = db.try_rows(&format!(
            "CREATE OR REPLACE MATERIALIZED VIEW m SCHEDULE CRON '{cron}' AT TIME ZONE 'UTC' AS SELECT now() AS moment"
        ));
        let runs = scheduled_runs(&db, "m");
        server.terminate();
        if Utc::now() < first {
            set.unwrap();
            break (first + TimeDelta::seconds(2), runs);
        }
        lead = lead * 2;
        server.restart();
    };
    eventually("all three runs are missed", || Utc::now() > last);

    server.restart();
    let db = server.connect();
    eventually("the missed runs are made up", || scheduled_runs(&db, "m") > runs_before);
    server.restart();
    let db = server.connect();
    let_the_scheduler_run(&db);
    assert_eq!(scheduled_runs(&db, "m"), runs_before + 1);
}

#[test]
fn a_restart_neither_runs_a_schedule_nor_moves_it() {
    let (mut server, db) = start();
    db.run("CREATE MATERIALIZED VIEW m SCHEDULE EVERY 5 HOURS AS SELECT 1 AS a");
    let next = db.detail("m", "Next Refresh");
    server.restart();
    let db = server.connect();
    let_the_scheduler_run(&db);
    assert_eq!((db.detail("m", "Next Refresh"), scheduled_runs(&db, "m")), (next, 0));
}

#[test]
fn a_schedule_can_be_added_altered_and_dropped() {
    let (_server, db) = start();
    db.run(
        "CREATE TABLE t (a int); CREATE MATERIALIZED VIEW m AS SELECT a FROM t;
         CREATE STREAMING TABLE s AS SELECT a FROM STREAM t",
    );
    for (kind, name) in [("MATERIALIZED VIEW", "m"), ("STREAMING TABLE", "s")] {
        db.run(&format!("ALTER {kind} {name} ADD SCHEDULE EVERY 3 DAYS"));
        assert_eq!(db.detail(name, "Refresh Schedule"), "EVERY 3 DAYS");
        db.run(&format!("ALTER {kind} {name} ALTER SCHEDULE EVERY 1 SECOND"));
        eventually("the new schedule runs", || scheduled_runs(&db, name) > 0);
        db.run(&format!("ALTER {kind} {name} DROP SCHEDULE"));
        assert_eq!(db.detail(name, "Refresh Schedule"), "MANUAL");
        db.run(&format!("BEGIN; ALTER {kind} {name} ADD SCHEDULE EVERY 1 SECOND; ROLLBACK"));
    }
    // A run that had already begun may still finish.
    let most = ["m", "s"].map(|name| scheduled_runs(&db, name) + 1);
    let_the_scheduler_run(&db);
    assert!(scheduled_runs(&db, "m") <= most[0] && scheduled_runs(&db, "s") <= most[1]);
    db.fails("ALTER TABLE t ADD SCHEDULE EVERY 1 HOUR", "42809");
}

#[test]
fn describe_gives_the_schedule_and_its_next_run() {
    let (_server, db) = start();
    db.run("SET TIME ZONE 'Asia/Tokyo'");
    let cases = [
        ("CRON '0 30 2 1 7 ? 2099' AT TIME ZONE 'Europe/Paris'", "Europe/Paris", "2099-07-01 00:30:00+00"),
        ("CRON '0 30 2 1 7 ? 2099'", "Asia/Tokyo", "2099-06-30 17:30:00+00"),
    ];
    for (schedule, zone, expected) in cases {
        db.run(&format!("CREATE OR REPLACE MATERIALIZED VIEW m SCHEDULE {schedule} AS SELECT 1 AS a"));
        assert_eq!(db.detail("m", "Refresh Schedule"), format!("CRON '0 30 2 1 7 ? 2099' AT TIME ZONE '{zone}'"));
        let next = db.detail("m", "Next Refresh");
        assert_eq!(db.row(&format!("SELECT '{next}'::timestamptz = '{expected}'")), "t", "{next}");
    }
    for every in ["90 SECONDS", "5 MINUTES", "2 HOURS", "2 WEEKS"] {
        db.run(&format!("ALTER MATERIALIZED VIEW m ALTER SCHEDULE EVERY {every}"));
        assert_eq!(db.detail("m", "Refresh Schedule"), format!("EVERY {every}"));
    }
}

#[test]
fn a_failing_schedule_keeps_trying() {
    let (_server, db) = start();
    db.run("CREATE TABLE t AS SELECT 1 AS a");
    db.run("CREATE MATERIALIZED VIEW m SCHEDULE EVERY 1 SECOND AS SELECT 10 / a AS b FROM t");
    db.run("UPDATE t SET a = 0");
    eventually("a run fails", || db.detail("m", "Latest Refresh Status") == "Failed");
    assert_eq!(db.row("SELECT b FROM m"), "10");
    db.run("UPDATE t SET a = 5");
    eventually("a run succeeds", || db.row("SELECT b FROM m") == "2");
    db.run("DROP TABLE t CASCADE");
    let_the_scheduler_run(&db);
}

#[test]
fn a_dataset_that_is_held_up_does_not_hold_up_the_others() {
    let (server, db) = start();
    db.run("CREATE MATERIALIZED VIEW m SCHEDULE EVERY 1 SECOND AS SELECT now() AS moment");
    let holder = server.connect();
    holder.run("BEGIN; REFRESH MATERIALIZED VIEW m");
    let before = db.row("SELECT moment FROM m");
    let_the_scheduler_run(&db);
    assert_eq!(db.row("SELECT moment FROM m"), before, "two refreshes overlapped");
    holder.run("ROLLBACK");
    eventually("the schedule resumes", || db.row("SELECT moment FROM m") != before);
}

#[test]
fn a_bad_schedule_names_its_fault_and_creates_nothing() {
    let (_server, db) = start();
    let cases = [
        ("CRON '0 30 2 * *'", "6 or 7 fields"),
        ("CRON '0 61 2 * * ?'", "minute"),
        ("CRON '0 0 24 * * ?'", "hour"),
        ("CRON '0 0 4 ? * 0'", "day-of-week"),
        ("CRON '0 0 4 * * *'", "?"),
        ("CRON '0 0 4 30 2 ?'", "never"),
        ("CRON '0 0 4 * * ?' AT TIME ZONE 'Europe/Atlantis'", "Europe/Atlantis"),
        ("EVERY 0 HOURS", "EVERY 0"),
        ("EVERY 1 MONTH", "month"),
    ];
    for (schedule, fault) in cases {
        let error = db.fails(&format!("CREATE MATERIALIZED VIEW m SCHEDULE {schedule} AS SELECT 1 AS a"), "22023");
        assert_mentions(&error, &[fault]);
    }
    db.fails("SELECT * FROM m", "42P01");
}
