//! Delta tables that another engine writes.

use std::{fs, thread};

use lakewire_tests::tools::Python;
use lakewire_tests::{Connection, Folder, eventually};

use crate::support::{NO_ROWS, assert_mentions, refreshes, start};

struct Other(Python, Folder);

impl Other {
    fn new() -> Option<Self> {
        Some(Self(Python::find()?, Folder::new()))
    }

    /// Steps of `foreign_table.py`.
    fn steps(&self, steps: &[&str]) -> Vec<String> {
        self.0.run("foreign_table.py", &[&[&*self.1.to_string()], steps].concat())
    }

    fn deltalake(&self, action: &str, arguments: &[&str]) -> Vec<String> {
        self.0.run("delta_table.py", &[&[action, &*self.1.to_string()], arguments].concat())
    }

    fn attach(&self, db: &Connection) {
        db.run(&format!("CREATE TABLE t USING DELTA LOCATION '{}'", self.1));
    }

    #[track_caller]
    fn assert_agrees(&self, db: &Connection, query: &str) {
        let theirs = self.steps(&[&format!("show:{}", serde_json::json!([query]))]);
        assert!(!theirs.is_empty());
        assert_eq!(db.rows(query), theirs);
    }
}

const TWO_DAYS: [&str; 2] = [r#"append:[1, 10, "2024-05-01"]"#, "append:[11, 20, null]"];
const ROWS: &str = "SELECT id, day, price FROM t ORDER BY id";

#[test]
fn every_checkpoint_form_is_read_with_its_deletion_vectors() {
    let (_server, db) = start();
    for form in ["classic", "parts", "json", "parquet"] {
        let Some(other) = Other::new() else { return };
        let create = if matches!(form, "json" | "parquet") { r#"create:[null, ["v2Checkpoint"]]"# } else { "create" };
        let checkpoint = format!(r#"checkpoint:["{form}"]"#);
        other.steps(&[create, TWO_DAYS[0], TWO_DAYS[1], "delete:[2, 11, 20]", &checkpoint, "delete:[5]"]);
        other.attach(&db);
        other.assert_agrees(&db, ROWS);
        assert_eq!(db.row("SELECT count(*), (SELECT count(*) FROM t VERSION AS OF 3) FROM t"), "16|17");
        db.fails("SELECT * FROM t VERSION AS OF 2", "22023");
        let files = other.1.files();
        db.run("DROP TABLE t");
        assert_eq!(other.1.files(), files);
    }
}

#[test]
fn mapped_and_nested_columns_are_read_and_keep_their_masks_through_a_rename() {
    for mode in ["name", "id"] {
        let (Some(other), (_server, db)) = (Other::new(), start()) else { return };
        other.steps(&[&format!(r#"create:["{mode}"]"#), TWO_DAYS[0], TWO_DAYS[1], "delete:[1]"]);
        other.attach(&db);
        let third = r#"3|2024-05-01|0.75|2500-01-01 00:00:00.000503+00|{"home":[{"city":"c3","zip":3},null]}"#;
        assert_eq!(
            db.row("SELECT * FROM t WHERE id = 3").replace(": ", ":").replace(", ", ",").replace(" :", ":"),
            third
        );
        assert_eq!(db.row("SELECT count(*), count(day), count(tags) FROM t"), "19|9|9");
        for (filter, files) in [("id > 10", 1), ("day = '2024-05-01' AND id > 10", 0), ("day IS NULL", 1)] {
            let plan = db.rows(&format!("EXPLAIN ANALYZE SELECT id FROM t WHERE {filter}")).join("\n");
            assert!(plan.contains(&format!("{files} of 2 files")), "{plan}");
        }
        assert_mentions(&db.fails("INSERT INTO t (id) VALUES (1)", "0A000"), &["columnMapping"]);

        db.run("CREATE FUNCTION hide(x numeric) RETURNS numeric RETURN 0; ALTER TABLE t ALTER price SET MASK hide");
        db.run("CREATE VIEW v AS SELECT id, price FROM t");
        other.steps(&[r#"rename:["price", "cost"]"#, r#"add_column:["note"]"#]);
        assert_eq!(db.row("SELECT cost, note FROM t WHERE id = 3"), "0.00|NULL");
        assert_eq!(db.row("SELECT * FROM v WHERE id = 3"), "3|0.00");
        db.run("ALTER TABLE t ALTER cost DROP MASK; CREATE TABLE own CLONE t; INSERT INTO own (id) VALUES (0)");
        assert_eq!(db.row("SELECT price, (SELECT count(*) FROM own) FROM t VERSION AS OF 2 WHERE id = 1"), "0.25|20");
    }
}

#[test]
fn views_streams_and_triggers_follow_the_other_writer() {
    let (Some(other), (mut server, db)) = (Other::new(), start()) else { return };
    other.steps(&["create", r#"set_property:["delta.enableChangeDataFeed", "true"]"#, TWO_DAYS[0]]);
    other.attach(&db);
    let totals = "SELECT day, count(*) AS n, sum(price) AS total FROM t GROUP BY day";
    db.run(&format!(
        "CREATE MATERIALIZED VIEW m REFRESH POLICY INCREMENTAL AS {totals};
         CREATE STREAMING TABLE s TRIGGER ON UPDATE AS SELECT id FROM STREAM(t) WITH (skipChangeCommits)"
    ));
    for steps in
        [&[TWO_DAYS[1]][..], &["delete:[1, 2, 12]"], &["restore:[2, 12]", "delete:[3]", "delete:[12]", "restore:[12]"]]
    {
        other.steps(steps);
        db.run("REFRESH MATERIALIZED VIEW m");
        assert_eq!(db.sorted("TABLE m"), db.sorted(totals));
        other.assert_agrees(&db, ROWS);
    }
    assert_eq!(refreshes(&db, "m", "technique")[1..], ["INCREMENTAL"; 3]);
    let changes = db.sorted("SELECT _commit_version, _change_type, id FROM table_changes('t', 4, 5)");
    assert_eq!(changes, ["4|delete|1", "4|delete|12", "4|delete|2", "5|insert|12", "5|insert|2"]);
    other.steps(&[r#"append:[21, 25, "2024-05-02"]"#]);
    eventually("the trigger fires", || db.row("SELECT count(*), count(DISTINCT id) FROM s") == "25|25");

    // The commits between are cleaned away while the server is down.
    server.kill();
    other.steps(&[r#"append:[26, 30, "2024-05-02"]"#, "delete:[26]", r#"checkpoint:["classic"]"#]);
    server.restart();
    let db = server.connect();
    db.run("REFRESH MATERIALIZED VIEW m");
    assert_eq!(db.sorted("TABLE m"), db.sorted(totals));
    other.assert_agrees(&db, ROWS);
    assert_mentions(&db.fails("REFRESH STREAMING TABLE s", "0A000"), &["FULL"]);

    fs::remove_dir_all(other.1.path()).unwrap();
    db.fails("TABLE t", "58P01");
    other.steps(&["create"]);
    assert_mentions(&db.fails("TABLE t", "55000"), &["attach it again"]);
}

#[test]
fn deltalake_reads_every_kind_of_write_over_deleted_rows() {
    let (Some(other), (_server, db)) = (Other::new(), start()) else { return };
    other.steps(&["create", TWO_DAYS[0], TWO_DAYS[1], "delete:[1, 4, 12]"]);
    other.attach(&db);
    for (write, count) in [
        ("UPDATE t SET price = -1 WHERE id = 6", 17),
        ("DELETE FROM t WHERE id = 13", 16),
        ("BEGIN; INSERT INTO t (id, day) VALUES (30, '2024-05-01'); UPDATE t SET day = NULL WHERE id = 30; COMMIT", 17),
        (
            "MERGE INTO t USING (VALUES (2), (40)) s (id) ON t.id = s.id WHEN MATCHED THEN DELETE WHEN NOT MATCHED THEN INSERT (id) VALUES (s.id)",
            17,
        ),
        ("OPTIMIZE t", 17),
        ("RESTORE t TO VERSION AS OF 2", 20),
    ] {
        db.run(write);
        assert_eq!(db.number("SELECT count(DISTINCT id) FROM t"), count, "{write}");
        other.assert_agrees(&db, ROWS);
    }
    assert_eq!(db.rows("SELECT id FROM t VERSION AS OF 4 WHERE price < 0"), ["6"]);
    db.fails("SELECT * FROM table_changes('t', 4)", "55000");

    db.run("CREATE TABLE own (a int)");
    db.fails("INSERT INTO own VALUES (1); DELETE FROM t", "25001");
    for refused in ["VACUUM t", "ALTER TABLE t ADD b int", "CREATE OR REPLACE TABLE t (a int)"] {
        db.fails(refused, "0A000");
    }
    for (key, value, feature) in
        [("appendOnly", "true", "appendOnly"), ("constraints.positive", "id > 0", "checkConstraints")]
    {
        other.steps(&[&format!(r#"set_property:["delta.{key}", "{value}"]"#)]);
        assert_mentions(&db.fails("DELETE FROM t", "0A000"), &[feature]);
    }
    assert_eq!((db.rows("TABLE own"), db.number("SELECT count(*) FROM t")), (NO_ROWS.map(String::from).into(), 20));
}

#[test]
fn two_writers_share_a_table_and_its_change_feed() {
    let (Some(other), (_server, db)) = (Other::new(), start()) else { return };
    other.deltalake(
        "append",
        &[r#"[{"id": 0, "who": "both"}]"#, r#"{"configuration": {"delta.enableChangeDataFeed": "true"}}"#],
    );
    other.attach(&db);
    thread::scope(|scope| {
        let appends = "for n in range(40): write(at, pyarrow.table({'id': [n], 'who': ['they']}), mode='append', commit_properties=patient)";
        let theirs = scope.spawn(|| other.deltalake("call", &[appends]));
        eventually("they have begun", || theirs.is_finished() || db.number("SELECT count(*) FROM t") > 1);
        (0..70).for_each(|id| db.run(&format!("INSERT INTO t VALUES ({id}, 'we')")));
    });
    assert_eq!(db.sorted("SELECT who, count(*) FROM t GROUP BY who"), ["both|1", "they|40", "we|70"]);

    db.run("BEGIN; UPDATE t SET who = 'lost' WHERE id = 0");
    other.deltalake("call", &["table.update({'id': '-1'}, predicate=\"who = 'both'\")"]);
    db.fails("COMMIT", "40001");
    db.run("BEGIN ISOLATION LEVEL REPEATABLE READ");
    assert_eq!(db.number("SELECT min(id) FROM t"), -1);
    other.deltalake("call", &["table.delete('id = -1')"]);
    assert_eq!(db.number("SELECT min(id) FROM t"), -1);
    db.run("COMMIT; DELETE FROM t WHERE id = 69");
    let ours = db.sorted("SELECT id, who, _change_type, _commit_version FROM table_changes('t', 111)");
    assert_eq!((ours.len(), &ours), (4, &other.deltalake("changes", &["111"])));
    other.assert_agrees(&db, "SELECT who, id FROM t ORDER BY who, id");
}

#[test]
fn a_table_reaches_nothing_outside_its_folder() {
    let (Some(other), (_server, db)) = (Other::new(), start()) else { return };
    let (empty, secret) = (Folder::new(), other.1.path().join("private"));
    db.fails(&format!("CREATE TABLE t LOCATION '{empty}'"), "58P01");
    db.run(&format!(
        "CREATE EXTERNAL LOCATION open URL '{}/open'; CREATE TABLE own AS SELECT 7::bigint AS id",
        other.1
    ));
    db.fails(&format!("CREATE TABLE t LOCATION '{}'", db.detail("own", "Location")), "42501");
    let table = other.1.path().join("open/t");
    for folder in [&secret, &table] {
        other.0.run("delta_table.py", &["append", &folder.to_string_lossy(), r#"[{"id": 1}]"#]);
    }
    db.run(&format!("CREATE TABLE t LOCATION '{}'", table.display()));
    std::os::unix::fs::symlink(&table, other.1.path().join("open/alias")).unwrap();
    for same in ["t", "./t", "alias"] {
        db.fails(&format!("CREATE TABLE twin LOCATION '{}/open/{same}'", other.1), "22023");
        db.fails(&format!("CREATE EXTERNAL VOLUME twin LOCATION '{}/open/{same}'", other.1), "22023");
    }
    db.fails(&format!("CREATE EXTERNAL VOLUME over LOCATION '{}/open'", other.1), "22023");
    db.fails("DROP EXTERNAL LOCATION open CASCADE", "2BP01");

    let hidden = other
        .1
        .files()
        .into_iter()
        .map(|file| other.1.path().join(file))
        .find(|file| file.parent() == Some(&secret))
        .unwrap();
    std::os::unix::fs::symlink(&hidden, table.join("link.parquet")).unwrap();
    let name = hidden.file_name().unwrap().to_string_lossy();
    for path in [format!("file://{}", hidden.display()), format!("..%2F../private/{name}"), "link.parquet".into()] {
        let add = serde_json::json!({"add": {"path": path, "size": hidden.metadata().unwrap().len(), "partitionValues": {}, "dataChange": true}});
        fs::write(table.join(format!("_delta_log/{:020}.json", 1)), add.to_string()).unwrap();
        let error = db.error("TABLE t");
        assert!(["0A000", "42501"].contains(&error.code().code()), "{path}: {error}");
    }
}

#[test]
fn a_new_field_stops_no_stream_and_a_new_type_is_never_cast_to_the_old() {
    let (Some(other), (_server, db)) = (Other::new(), start()) else { return };
    other.deltalake("append", &[r#"[{"id": 1, "s": {"a": 1}}]"#]);
    other.attach(&db);
    db.run("CREATE STREAMING TABLE s AS SELECT id, s.a FROM STREAM t; CREATE VIEW v AS SELECT id FROM t");
    db.run("CREATE MATERIALIZED VIEW m AS SELECT id FROM t");
    other.deltalake("append", &[r#"[{"id": 2, "s": {"a": 2, "b": "x"}}]"#, r#"{"schema_mode": "merge"}"#]);
    assert_eq!(db.sorted("REFRESH TABLE s; TABLE s"), ["1|1", "2|2"]);
    assert_eq!(db.sorted("SELECT s.b FROM t"), ["NULL", "x"]);

    other.deltalake("call", &["write(at, pyarrow.table({'id': [1.5]}), mode='overwrite', schema_mode='overwrite')"]);
    for stale in ["TABLE v", "REFRESH MATERIALIZED VIEW m"] {
        assert_mentions(&db.fails(stale, "42703"), &["another type"]);
    }
    assert_eq!(db.row("CREATE OR REPLACE MATERIALIZED VIEW m AS SELECT id FROM t; TABLE m"), "1.5");
}
