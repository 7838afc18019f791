//! The first things that somebody tries: the demo, the README, and the main job from psql.

use std::fs;

use lakewire_tests::tools::Psql;
use lakewire_tests::{Folder, Process, Server, lakewire};

use crate::support::start;

const MAIN_JOB: &str = r#"
CREATE CATALOG shop;  CREATE SCHEMA shop.landing;  CREATE SCHEMA shop.bronze;  CREATE SCHEMA shop.gold;
CREATE EXTERNAL VOLUME shop.landing.sales LOCATION '/some/folder';
CREATE OR REFRESH STREAMING TABLE shop.bronze.sales COMMENT "As they arrive" SCHEDULE EVERY 1 HOUR
  AS SELECT *, current_timestamp() AS _loaded FROM STREAM read_files('/Volumes/shop/landing/sales/', format => 'json');
CREATE OR REPLACE MATERIALIZED VIEW shop.gold.daily SCHEDULE CRON '0 30 2 * * ?' AT TIME ZONE 'Europe/Paris'
  AS SELECT store, window(timestamp, '1 day') AS day, sum(total) AS total
     FROM shop.bronze.sales GROUP BY store, window(timestamp, '1 day');
SELECT store, day.start, total FROM shop.gold.daily;
"#;

const SALES: &str = r#"{"store": "Lyon", "timestamp": "2025-03-03T09:15:00", "total": 10.5}
{"store": "Lyon", "timestamp": "2025-03-03T23:59:59", "total": 2.25}
{"store": "Lyon", "timestamp": "2025-03-04T00:00:00", "total": 4}
{"store": "Nice", "timestamp": "2025-03-03T12:00:00", "total": 7.5}
"#;

fn landed_sales() -> Folder {
    let landing = Folder::new();
    landing.write("sales.json", SALES);
    landing
}

#[test]
fn psql_runs_the_main_job() {
    let Some(psql) = Psql::find() else { return };
    let (mut server, landing, scripts) = (Server::start(), landed_sales(), Folder::new());
    let run = |server: &Server, script: &str| {
        let script = scripts.write("job.sql", script.replace("/some/folder", &landing.to_string()));
        let exit = Process::run(psql.command(&server.url()).arg("--file").arg(script));
        assert!(exit.status.success(), "{exit:?}");
        let mut rows: Vec<_> = exit.stdout.lines().map(str::to_owned).collect();
        rows.sort();
        rows
    };
    assert_eq!(
        run(&server, MAIN_JOB),
        ["Lyon|2025-03-03 00:00:00|12.75", "Lyon|2025-03-04 00:00:00|4", "Nice|2025-03-03 00:00:00|7.5"]
    );

    server.restart();
    landing.write("late.json", r#"{"store": "Nice", "timestamp": "2025-03-03T18:00:00", "total": 1}"#);
    let datasets = &MAIN_JOB[MAIN_JOB.find("CREATE OR REFRESH").unwrap()..];
    assert_eq!(
        run(&server, datasets),
        ["Lyon|2025-03-03 00:00:00|12.75", "Lyon|2025-03-04 00:00:00|4", "Nice|2025-03-03 00:00:00|8.5"]
    );
    assert_eq!(run(&server, "SELECT count(*), count(DISTINCT _loaded) FROM shop.bronze.sales"), ["5|2"]);
}

#[test]
fn the_sql_in_the_readme_runs() {
    let readme = fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../README.md")).unwrap();
    let ((_server, db), landing) = (start(), landed_sales());
    let blocks: Vec<_> = readme.split("```sql\n").skip(1).map(|rest| rest.split_once("```").unwrap().0).collect();
    assert!(!blocks.is_empty(), "the README has no SQL");
    // One at a time, as psql would send them: a whole block would be one transaction.
    let mut statement = String::new();
    for piece in blocks.iter().flat_map(|block| block.split_inclusive(";\n")) {
        statement += piece;
        if statement.matches("$$").count().is_multiple_of(2) {
            db.run(&std::mem::take(&mut statement).replace("/some/folder", &landing.to_string()));
        }
    }
}

#[test]
fn the_demo_runs_anywhere_and_leaves_nothing_behind() {
    let folder = Folder::new();
    let exit = Process::run(lakewire().arg("demo").current_dir(folder.path()).env("TMPDIR", folder.path()));
    assert_eq!(exit.status.code(), Some(0), "{exit:?}");
    for phrase in ["shop.bronze.sales", "shop.silver.sales", "shop.gold.daily_revenue", "INCREMENTAL"] {
        assert!(exit.stdout.contains(phrase), "{phrase} is not in:\n{}", exit.stdout);
    }
    let last_report = exit.stdout.rsplit_once("FROM shop.gold.daily_revenue").unwrap().1;
    assert!(last_report.contains("2025-03-05"), "the last file did not reach gold:\n{last_report}");
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
}
