//! What OR REPLACE and OR REFRESH keep.

use lakewire_tests::{Connection, Folder, block_on};

use crate::support::{assert_mentions, ids, refreshes, start, stream_files};

/// An object's id is the OID that a result's description gives for its columns.
fn id_of(db: &Connection, relation: &str) -> u32 {
    let statement = block_on(db.client().prepare(&format!("SELECT * FROM {relation}"))).unwrap();
    statement.columns()[0].table_oid().unwrap()
}

#[test]
fn the_id_the_grants_and_the_dependents_stay() {
    let (server, db) = start();
    db.run("CREATE USER ann PASSWORD 'secret'; GRANT USE CATALOG, USE SCHEMA ON CATALOG main TO ann");
    let ann = Connection::open(&server.url_for("ann", "secret", "main"));
    for (kind, name) in [("TABLE", "t"), ("VIEW", "v"), ("MATERIALIZED VIEW", "m")] {
        db.run(&format!("CREATE OR REPLACE {kind} {name} AS SELECT 1 AS a"));
        db.run(&format!("GRANT SELECT ON {name} TO ann; CREATE VIEW over_{name} AS SELECT * FROM {name}"));
        let id = id_of(&db, name);
        db.run(&format!("CREATE OR REPLACE {kind} {name} AS SELECT 'new' AS first, 2 AS a"));
        assert_eq!(id_of(&db, name), id, "{kind}");
        assert_eq!(ann.row(&format!("SELECT * FROM {name}")), "new|2", "{kind}");
        assert_eq!(db.row(&format!("SELECT * FROM over_{name}")), "2", "{kind}");

        db.run(&format!("DROP {kind} {name} CASCADE; CREATE {kind} {name} AS SELECT 3 AS a"));
        assert_ne!(id_of(&db, name), id, "{kind}");
        ann.fails(&format!("SELECT * FROM {name}"), "42501");
    }
}

#[test]
fn a_change_that_would_break_a_view_is_refused() {
    let (_server, db) = start();
    for (kind, name) in [("TABLE", "t"), ("VIEW", "v"), ("MATERIALIZED VIEW", "m")] {
        db.run(&format!("CREATE {kind} {name} AS SELECT 1 AS a, 2 AS unused"));
        db.run(&format!("CREATE VIEW over_{name} AS SELECT a + 1 AS b FROM {name}"));
        for columns in ["1 AS renamed", "true AS a"] {
            let error = db.fails(&format!("CREATE OR REPLACE {kind} {name} AS SELECT {columns}"), "2BP01");
            assert_mentions(&error, &[&format!("over_{name}")]);
        }
        assert_eq!(db.row(&format!("SELECT * FROM {name}")), "1|2");
        db.run(&format!("CREATE OR REPLACE {kind} {name} AS SELECT 5 AS a"));
        assert_eq!(db.row(&format!("SELECT b FROM over_{name}")), "6");
    }
}

#[test]
fn a_replacement_that_fails_leaves_the_old_object() {
    let (_server, db) = start();
    db.run("CREATE TABLE zero AS SELECT 0 AS n");
    for (kind, name) in [("TABLE", "t"), ("MATERIALIZED VIEW", "m")] {
        db.run(&format!("CREATE {kind} {name} AS SELECT 1 AS a"));
        db.fails(&format!("CREATE OR REPLACE {kind} {name} AS SELECT 1 / n AS b FROM zero"), "22012");
        assert_eq!(db.row(&format!("SELECT a FROM {name}")), "1");
    }
    db.fails("CREATE OR REPLACE VIEW t AS SELECT 1 AS a", "42809");
    db.fails("CREATE OR REPLACE TABLE m AS SELECT 1 AS a", "42809");
}

#[test]
fn a_table_can_be_replaced_by_a_query_on_itself() {
    let (_server, db) = start();
    db.run("CREATE TABLE t AS SELECT 1 AS a");
    db.run("CREATE OR REPLACE TABLE t AS SELECT a::text || '!' AS b, a + 1 AS a FROM t");
    assert_eq!(db.row("SELECT * FROM t"), "1!|2");
    db.run("CREATE OR REPLACE TABLE t (c date)");
    assert_eq!(db.row("SELECT count(c), count(*) FROM t"), "0|0");
}

#[test]
fn a_view_cannot_come_to_read_itself() {
    let (_server, db) = start();
    db.run("CREATE VIEW a AS SELECT 1 AS x; CREATE VIEW b AS SELECT x FROM a");
    db.error("CREATE OR REPLACE VIEW a AS SELECT x FROM b");
    db.error("CREATE OR REPLACE VIEW a AS SELECT x FROM a");
    assert_eq!(db.row("SELECT x FROM b"), "1");
}

#[test]
fn a_streaming_table_keeps_its_rows_and_its_progress() {
    let ((_server, db), landing) = (start(), Folder::new());
    let create = stream_files("s", &landing, "json");
    landing.write("1.json", ids([1]));
    db.run(&format!("{create}; CREATE VIEW over_s AS SELECT id FROM s"));
    let id = id_of(&db, "s");
    db.run(&create);
    landing.write("2.json", ids([2]));
    db.run(&create.replace("OR REFRESH", "OR REPLACE"));
    assert_eq!(db.sorted("SELECT id FROM over_s"), ["1", "2"]);
    assert_eq!(id_of(&db, "s"), id);
    assert_eq!(refreshes(&db, "s", "technique, rows_written"), ["FULL|1", "NO_OP|0", "INCREMENTAL|1"]);
}

#[test]
fn redefining_a_streaming_table_affects_future_rows_only() {
    let (_server, db) = start();
    db.run("CREATE TABLE t AS SELECT 1 AS a; CREATE STREAMING TABLE s AS SELECT a FROM STREAM t");
    db.run("INSERT INTO t VALUES (2)");
    db.run("CREATE OR REFRESH STREAMING TABLE s AS SELECT a * 10 AS a, 'new' AS note FROM STREAM t");
    assert_eq!(db.sorted("SELECT * FROM s"), ["1|NULL", "20|new"]);
    db.run("REFRESH STREAMING TABLE s FULL");
    assert_eq!(db.sorted("SELECT * FROM s"), ["10|new", "20|new"]);
}

#[test]
fn spelling_a_source_differently_does_not_load_it_again() {
    let ((_server, db), landing) = (start(), Folder::new());
    landing.write("1.json", ids([1]));
    db.run(&stream_files("s", &landing, "json"));
    for arguments in ["/', format => 'json'", "', FORMAT => 'JSON', schemaHints => 'id bigint'"] {
        db.run(&format!(
            "CREATE OR REFRESH STREAMING TABLE s AS SELECT * FROM STREAM read_files('{landing}{arguments})"
        ));
        assert_eq!(db.rows("SELECT id FROM s"), ["1"], "{arguments}");
    }
}

#[test]
fn leaving_out_the_schedule_drops_it_with_a_notice() {
    let (_server, db) = start();
    db.run("CREATE TABLE t (a int)");
    for (kind, name, source) in [("MATERIALIZED VIEW", "m", "t"), ("STREAMING TABLE", "s", "STREAM t")] {
        let create = |schedule| format!("CREATE OR REFRESH {kind} {name} {schedule} AS SELECT a FROM {source}");
        db.run(&create("SCHEDULE EVERY 2 HOURS"));
        assert_eq!(db.notices(&create("SCHEDULE EVERY 3 HOURS")), []);
        assert_eq!(db.detail(name, "Refresh Schedule"), "EVERY 3 HOURS");
        let notices = db.notices(&create(""));
        assert!(notices.iter().any(|notice| notice.message().to_lowercase().contains("schedule")), "{notices:?}");
        assert_eq!(db.detail(name, "Refresh Schedule"), "MANUAL");
        assert_eq!(db.notices(&create("")), []);
    }
}
