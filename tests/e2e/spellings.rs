//! What Databricks' pipelines write, old and new.

use lakewire_tests::Folder;

use crate::support::{NO_ROWS, start};

#[test]
fn live_tables_are_materialized_views_and_streaming_tables() {
    let (_server, db) = start();
    db.run("CREATE TABLE t AS SELECT 1 AS a");
    for (rows, verb) in (1..).zip(["CREATE", "CREATE OR REFRESH", "CREATE OR REPLACE"]) {
        db.run(&format!("{verb} STREAMING LIVE TABLE bronze AS SELECT a FROM STREAM(LIVE.t)"));
        db.run(&format!("{verb} LIVE TABLE gold AS SELECT count(*) AS n FROM live.bronze"));
        assert_eq!(db.number("SELECT n FROM gold"), rows);
        db.run("INSERT INTO t VALUES (1)");
    }
    assert_eq!([db.detail("bronze", "Type"), db.detail("gold", "Type")], ["STREAMING_TABLE", "MATERIALIZED_VIEW"]);
    assert_eq!(db.row("REFRESH TABLE bronze; REFRESH MATERIALIZED VIEW gold; SELECT n FROM gold"), "4");
}

#[test]
fn double_quotes_make_a_string_only_where_a_name_cannot_stand() {
    let ((_server, db), folder) = (start(), Folder::new());
    folder.write("a.csv", "Name\nAnn\n");
    db.run(&format!(
        r#"CREATE MATERIALIZED VIEW m COMMENT "People" TBLPROPERTIES ("quality" = "gold")
           SCHEDULE CRON "0 0 4 * * ?" AT TIME ZONE "Europe/Paris"
           AS SELECT "Name" FROM read_files("{folder}", format => "csv", header => "true")"#
    ));
    assert_eq!(db.row("SELECT * FROM m"), "Ann");
    assert_eq!(db.row("SHOW TBLPROPERTIES m"), "quality|gold");
    db.fails(r#"SELECT * FROM m WHERE "Name" = "Ann""#, "42703");
}

#[test]
fn time_windows_are_aligned_to_the_epoch() {
    let (_server, db) = start();
    db.run(
        "CREATE TABLE e (timestamp timestamp, n int);
         INSERT INTO e VALUES ('2025-03-03 09:00:00', 1), ('2025-03-03 09:09:59.999999', 2), ('2025-03-03 09:10', 4)",
    );
    let windows = |spans: &str| {
        db.sorted(&format!("SELECT window.start, window.end, sum(n) FROM e GROUP BY window(timestamp, {spans})"))
    };
    assert_eq!(
        windows("'10 minutes'"),
        ["2025-03-03 09:00:00|2025-03-03 09:10:00|3", "2025-03-03 09:10:00|2025-03-03 09:20:00|4"]
    );
    assert_eq!(
        windows("'20 minutes', '10 minutes'"),
        [
            "2025-03-03 08:50:00|2025-03-03 09:10:00|3",
            "2025-03-03 09:00:00|2025-03-03 09:20:00|7",
            "2025-03-03 09:10:00|2025-03-03 09:30:00|4",
        ]
    );
    // The epoch was a Thursday.
    assert_eq!(windows("'7 days'"), ["2025-02-27 00:00:00|2025-03-06 00:00:00|7"]);
    assert_eq!(
        db.row("SELECT w.start FROM (SELECT window(timestamp '1969-12-31 23:59', '1 day') AS w) s"),
        "1969-12-31 00:00:00"
    );
    for spans in ["'1 month'", "'0 seconds'", "'5 minutes', '10 minutes'"] {
        db.error(&format!("SELECT window(timestamp, {spans}) FROM e"));
    }
    assert_eq!(db.rows("SELECT n FROM e WHERE timestamp < timestamp '2025-01-01'"), NO_ROWS);
}

#[test]
fn a_dataset_may_group_by_an_alias() {
    let (_server, db) = start();
    db.run("CREATE TABLE e (timestamp TIMESTAMP, store STRING, total DOUBLE)");
    db.run("INSERT INTO e VALUES ('2025-03-03 09:00', 'a', 1.5), ('2025-03-03 10:00', 'A', 2)");
    db.run(
        "CREATE MATERIALIZED VIEW m AS
           SELECT upper(store) AS shop, window(timestamp, '1 day') AS day, sum(total) AS total
           FROM e GROUP BY shop, day",
    );
    assert_eq!(db.row("SELECT shop, day.end, `total` FROM m"), "A|2025-03-04 00:00:00|3.5");
}
