//! Writes whose rules are Databricks', or that depend on how tables are stored.

use lakewire_tests::Connection;

use crate::support::{assert_mentions, like_postgres, start};

#[test]
fn merge_refuses_to_change_a_row_twice() {
    like_postgres(|url| {
        let db = Connection::open(url);
        db.run("CREATE TABLE t (k int, v text); INSERT INTO t VALUES (1, 'a')");
        db.run("CREATE TABLE s (k int, v text); INSERT INTO s VALUES (1, 'b'), (1, 'c')");
        db.fails("MERGE INTO t USING s ON t.k = s.k WHEN MATCHED THEN UPDATE SET v = s.v", "21000");
        assert_eq!(db.row("SELECT * FROM t"), "1|a");
    });
}

#[test]
fn merge_accepts_many_unique_keys() {
    like_postgres(|url| {
        let db = Connection::open(url);
        db.run("CREATE TABLE t AS SELECT k, 'a' AS v FROM generate_series(1, 50000) AS g (k)");
        db.run("INSERT INTO t SELECT k + 50000, v FROM t");
        db.run("CREATE TABLE s AS SELECT k, 'b' AS v FROM t");
        assert_eq!(db.changed("MERGE INTO t USING s ON t.k = s.k WHEN MATCHED THEN UPDATE SET v = s.v"), 100_000);
        assert_eq!(db.row("SELECT count(*), count(DISTINCT k), min(v) FROM t"), "100000|100000|b");
    });
}

#[test]
fn merge_takes_databricks_clauses() {
    let (_server, db) = start();
    db.run("CREATE TABLE t (k int, v text); INSERT INTO t VALUES (1, 'old'), (2, 'gone'), (4, 'stale')");
    db.run("CREATE TABLE s (v text, k int); INSERT INTO s VALUES ('changed', 1), ('new', 3)");
    let merge = "MERGE INTO t USING s ON t.k = s.k WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *
        WHEN NOT MATCHED BY SOURCE AND t.k = 2 THEN DELETE WHEN NOT MATCHED BY SOURCE THEN UPDATE SET t.v = 'orphan'";
    assert_eq!(db.changed(merge), 4);
    assert_eq!(db.sorted("SELECT * FROM t"), ["1|changed", "3|new", "4|orphan"]);
}

#[test]
fn insert_overwrite_may_read_what_it_replaces() {
    let (_server, db) = start();
    db.run("CREATE TABLE t AS SELECT generate_series(0, 2) AS a");
    db.fails("INSERT OVERWRITE t SELECT 1 / a FROM t", "22012");
    assert_eq!(db.sorted("INSERT OVERWRITE t SELECT a * 10 FROM t WHERE a > 0; SELECT a FROM t"), ["10", "20"]);
}

#[test]
fn the_right_rows_change_in_a_file_of_many_batches() {
    like_postgres(|url| {
        let db = Connection::open(url);
        db.run("CREATE TABLE t AS SELECT i, i % 3 AS same FROM generate_series(1, 200000) AS g (i)");
        assert_eq!(db.changed("DELETE FROM t WHERE i IN (1, 8192, 8193, 200000)"), 4);
        assert_eq!(db.changed("UPDATE t SET i = -i WHERE i BETWEEN 150000 AND 150001"), 2);
        assert_eq!(db.row("SELECT count(*), sum(i), min(i) FROM t"), "199996|19999283612|-150001");
    });
}

#[test]
fn views_and_materialized_views_refuse_writes() {
    let (_server, db) = start();
    db.run("CREATE TABLE t AS SELECT 1 AS a; CREATE VIEW v AS TABLE t; CREATE MATERIALIZED VIEW m AS TABLE t");
    for name in ["v", "m"] {
        for sql in [
            "INSERT INTO {} VALUES (2)",
            "INSERT OVERWRITE {} VALUES (2)",
            "UPDATE {} SET a = 2",
            "DELETE FROM {}",
            "TRUNCATE {}",
            "MERGE INTO {} USING t ON true WHEN MATCHED THEN DELETE",
        ] {
            db.fails(&sql.replace("{}", name), "42809");
        }
    }
    assert_eq!(db.row("SELECT * FROM t, v, m"), "1|1|1");
}

#[test]
fn keys_are_recorded_but_not_enforced_and_a_notice_says_so() {
    let (_server, db) = start();
    for sql in [
        "CREATE TABLE t (id int PRIMARY KEY)",
        "CREATE TABLE u (id int REFERENCES t)",
        "ALTER TABLE u ADD UNIQUE (id)",
        "CREATE UNIQUE INDEX ON t (id)",
    ] {
        let notices = db.notices(sql);
        assert!(notices.iter().any(|notice| notice.message().contains("enforced")), "{sql}: {notices:?}");
    }
    assert_eq!(db.changed("INSERT INTO t VALUES (1), (1)"), 2);
    assert_eq!(db.changed("INSERT INTO u VALUES (9), (9)"), 2);
    assert_mentions(&db.fails("INSERT INTO t VALUES (1) ON CONFLICT DO NOTHING", "0A000"), &["MERGE"]);
}
