//! PARTITIONED BY, CLUSTER BY and OPTIMIZE.

use lakewire_tests::Folder;
use lakewire_tests::tools::Python;

use crate::support::{DeltaLog, assert_mentions, read_with_deltalake, start};

#[test]
fn every_kind_of_table_can_be_partitioned_and_deltalake_reads_the_same_rows() {
    let Some(python) = Python::find() else { return };
    let (_server, db) = start();
    db.run("CREATE TABLE source (id int, name text, day date, at timestamptz, naive timestamp, price numeric(4,2), ok bool)");
    db.run("INSERT INTO source VALUES (1, 'a/b=c %é', '2025-03-03', '2025-03-03 09:00:00.25+02', '2025-03-03 09:00', 1.5, true)");
    db.run(
        "INSERT INTO source SELECT 2, name, day, at, naive, price, ok FROM source; INSERT INTO source (id) VALUES (3)",
    );
    let rows = read_with_deltalake(&python, &db, "source");
    for (kind, from) in [("TABLE", "source"), ("MATERIALIZED VIEW", "source"), ("STREAMING TABLE", "STREAM source")] {
        db.run(&format!("CREATE {kind} t PARTITIONED BY (name, day, at, naive, price, ok) AS SELECT * FROM {from}"));
        assert_eq!(
            python.run("delta_table.py", &["partitions", &db.detail("t", "Location")]),
            ["name day at naive price ok 2"]
        );
        assert_eq!(read_with_deltalake(&python, &db, "t"), rows, "{kind}");
        assert_eq!(db.sorted("SELECT id FROM t WHERE day = '2025-03-03'"), ["1", "2"]);
        db.run(&format!("DROP {kind} t"));
    }
}

#[test]
fn optimize_makes_one_file_of_each_partitions_small_ones() {
    let Some(python) = Python::find() else { return };
    let (_server, db) = start();
    db.run("CREATE TABLE t (id int) PARTITIONED BY (p text)");
    (1..=3).for_each(|id| db.run(&format!("INSERT INTO t VALUES ({id}, 'a'), ({id}, 'b')")));
    db.run("UPDATE t SET p = 'c' WHERE id = 1 AND p = 'a'; ALTER TABLE t RENAME p TO q; INSERT INTO t VALUES (4, 'a')");
    let (log, before) = (DeltaLog::of(&db, "t"), read_with_deltalake(&python, &db, "t"));
    db.run("OPTIMIZE t");
    let version = log.version();
    db.run("OPTIMIZE t");
    assert_eq!(python.run("delta_table.py", &["partitions", &log.location]), ["q 3"]);
    assert_eq!((read_with_deltalake(&python, &db, "t"), log.version()), (before, version));
    assert_mentions(&db.fails("INSERT INTO t VALUES (5, '')", "22023"), &["empty"]);
    db.fails("ALTER TABLE t DROP COLUMN q", "42703");
}

#[test]
fn clustered_rows_are_stored_in_order() {
    let (_server, db) = start();
    db.run("CREATE TABLE source AS SELECT i * 7 % 10 AS k FROM generate_series(0, 9) g (i)");
    for (kind, from) in [("MATERIALIZED VIEW", "source"), ("STREAMING TABLE", "STREAM source"), ("TABLE", "source")] {
        db.run(&format!("CREATE {kind} t CLUSTER BY (k) AS SELECT k FROM {from}"));
        let (log, copy) = (DeltaLog::of(&db, "t"), Folder::new());
        for name in log.files(log.version(), "add") {
            copy.write(&name, std::fs::read(format!("{}/{name}", log.location)).unwrap());
        }
        let stored = format!("SELECT string_agg(k::text, '') FROM read_files('{copy}')");
        assert_eq!((db.row(&stored), db.detail("t", "Clustered By")), ("0123456789".into(), "k".into()));
        db.run(&format!("DROP {kind} t"));
    }
    db.run("INSERT INTO source VALUES (5); ALTER TABLE source CLUSTER BY (k); OPTIMIZE source");
    assert_eq!(db.rows("SELECT k FROM source").concat(), "01234556789");
    for (clauses, sqlstate) in [
        ("CLUSTER BY (missing)", "42703"),
        ("PARTITIONED BY (a, b)", "42P16"),
        ("PARTITIONED BY (a) CLUSTER BY (b)", "42601"),
    ] {
        db.fails(&format!("CREATE TABLE x (a int, b int) {clauses}"), sqlstate);
    }
}

#[test]
fn after_zorder_a_filter_on_either_column_skips_row_groups() {
    let (_server, db) = start();
    db.run("CREATE TABLE t AS SELECT i * 7919 % 1024 AS x, i / 1024 AS y FROM generate_series(0::bigint, 524287) i");
    let rows_scanned = |filter: &str| {
        let plan = db.rows(&format!("EXPLAIN ANALYZE SELECT x + y FROM t WHERE {filter}")).join("\n");
        let (_, scan) = plan.split_once("TableScanExec").unwrap();
        let count = scan.split_once("rows_read=").unwrap().1.split([',', ']']).next().unwrap();
        count.trim_end_matches(" K").parse::<f64>().unwrap() * 1000.0
    };
    let summary = "SELECT count(DISTINCT x * 1024 + y), sum(x * y) FROM t";
    let before = db.row(summary);
    assert!(rows_scanned("x < 100") > 500_000.0);
    db.run(
        "CREATE STREAMING TABLE s AS SELECT x FROM STREAM t WHERE y = 0; OPTIMIZE t ZORDER BY (x, y); REFRESH TABLE s",
    );
    assert!(rows_scanned("x < 100") < 300_000.0 && rows_scanned("y < 50") < 300_000.0);
    assert_eq!((db.row(summary), db.number("SELECT count(*) FROM s")), (before, 1024));
    db.run("CREATE TABLE parted (a int, b int) PARTITIONED BY (a)");
    db.fails("OPTIMIZE parted ZORDER BY a", "22023");
    db.fails("OPTIMIZE parted ZORDER BY c", "42703");
}
