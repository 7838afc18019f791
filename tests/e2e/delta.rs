//! The tables on disk: what each commit writes, and what the Python `deltalake` package reads there.

use std::fs;

use lakewire_tests::Folder;
use lakewire_tests::tools::Python;

use crate::support::{DeltaLog, NO_ROWS, ids, read_with_deltalake, start, stream_files};

/// A type, a value of it, that value's text in PostgreSQL, and its stored form as `read_delta.py` prints it.
const TYPES: [(&str, &str, &str, &str); 26] = [
    ("boolean", "true", "t", "true"),
    ("smallint", "-32768", "-32768", "-32768"),
    ("integer", "2147483647", "2147483647", "2147483647"),
    ("bigint", "9223372036854775807", "9223372036854775807", "9223372036854775807"),
    ("real", "1.5", "1.5", "1.5"),
    ("double precision", "0.1", "0.1", "0.1"),
    ("double precision", "'-Infinity'", "-Infinity", "-Infinity"),
    ("double precision", "'NaN'", "NaN", "NaN"),
    (
        "numeric(38,10)",
        "1234567890123456789012345678.05",
        "1234567890123456789012345678.0500000000",
        r#""1234567890123456789012345678.0500000000""#,
    ),
    ("numeric", "1.25", "1.25", r#""1.25000000000000000000""#),
    ("text", "'é🌊'", "é🌊", r#""é🌊""#),
    ("character varying(5)", "'ab'", "ab", r#""ab""#),
    ("character(4)", "'ab'", "ab  ", r#""ab""#),
    ("bytea", r"'\x41ff'", r"\x41ff", r#""b'A\\xff'""#),
    ("date", "'1969-12-31'", "1969-12-31", r#""1969-12-31""#),
    ("time without time zone", "'00:00:01.5'", "00:00:01.5", "1500000"),
    (
        "timestamp without time zone",
        "'2025-03-03 09:30:00.123456'",
        "2025-03-03 09:30:00.123456",
        r#""2025-03-03 09:30:00.123456""#,
    ),
    ("timestamp with time zone", "'2025-03-03 09:30+02'", "2025-03-03 07:30:00+00", r#""2025-03-03 07:30:00+00:00""#),
    (
        "interval",
        "'14 mons -2 days 3 s'",
        "1 year 2 mons -2 days +00:00:03",
        r#"{"months": 14, "days": -2, "microseconds": 3000000}"#,
    ),
    (
        "uuid",
        "'A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11'",
        "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11",
        r#""a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11""#,
    ),
    ("json", "'[1,  2]'", "[1,  2]", r#""[1,  2]""#),
    ("jsonb", "'[1,  2]'", "[1, 2]", r#""[1, 2]""#),
    ("integer[]", "ARRAY[1, NULL]", "{1,NULL}", "[1, null]"),
    ("timestamp without time zone[]", "'{2025-03-03}'", r#"{"2025-03-03 00:00:00"}"#, r#"["2025-03-03 00:00:00"]"#),
    ("STRUCT<a: INT, b: STRING>", "named_struct('a', 1, 'b', 'x')", r#"{"a":1,"b":"x"}"#, r#"{"a": 1, "b": "x"}"#),
    ("MAP<STRING, INT>", "map('k', 1)", r#"{"k":1}"#, r#"[["k", 1]]"#),
];

#[test]
fn every_type_comes_back_as_declared_and_deltalake_reads_it() {
    let (mut server, db) = start();
    let columns: Vec<_> = TYPES.iter().enumerate().map(|(n, (name, ..))| format!("c{n} {name}")).collect();
    db.run(&format!("CREATE TABLE t ({})", columns.join(", ")));
    db.run(&format!("INSERT INTO t VALUES ({})", TYPES.map(|(_, value, ..)| value).join(", ")));
    db.run("INSERT INTO t DEFAULT VALUES");
    server.restart();
    let db = server.connect();
    for (n, ((name, _, text, _), described)) in TYPES.iter().zip(db.rows("DESCRIBE t")).enumerate() {
        assert_eq!(db.rows(&format!("SELECT c{n} FROM t ORDER BY c0")), [*text, "NULL"], "{name}");
        assert!(name.contains('<') || described.starts_with(&format!("c{n}|{name}|")), "{described}");
    }

    let Some(python) = Python::find() else { return };
    let object = |values: [&str; 26]| {
        let fields: Vec<_> = values.iter().enumerate().map(|(n, value)| format!("\"c{n}\": {value}")).collect();
        format!("{{{}}}", fields.join(", "))
    };
    assert_eq!(read_with_deltalake(&python, &db, "t"), [object(["null"; 26]), object(TYPES.map(|(.., form)| form))]);
}

#[test]
fn timestamps_are_stored_in_microseconds() {
    let (_server, db) = start();
    db.run("CREATE TABLE e (ts TIMESTAMP)");
    let same = "CREATE TABLE f AS SELECT current_timestamp() AS ts; SELECT ts = current_timestamp() FROM f";
    assert_eq!(db.row(same), "t");
    let Some(python) = Python::find() else { return };
    assert_eq!(read_with_deltalake(&python, &db, "e"), NO_ROWS);
    let stored = db.row(r#"SELECT to_char(ts, 'YYYY-MM-DD HH24:MI:SS.US') FROM f"#).replace(".000000", "");
    assert_eq!(read_with_deltalake(&python, &db, "f"), [format!(r#"{{"ts": "{stored}+00:00"}}"#)]);
}

#[test]
fn deltalake_reads_datasets() {
    let Some(python) = Python::find() else { return };
    let ((_server, db), landing) = (start(), Folder::new());
    landing.write("1.json", ids([1]));
    db.run(&stream_files("s", &landing, "json"));
    db.run("CREATE MATERIALIZED VIEW m AS SELECT count(*) AS n, sum(id)::bigint AS total FROM s");
    landing.write("2.json", r#"{"id": 2, "seen": "2025-03-03T09:00:00"}"#);
    db.run("REFRESH TABLE s; REFRESH MATERIALIZED VIEW m");
    assert_eq!(
        read_with_deltalake(&python, &db, "s"),
        [
            r#"{"id": 1, "_rescued_data": null, "seen": null}"#,
            r#"{"id": 2, "_rescued_data": null, "seen": "2025-03-03 09:00:00"}"#
        ]
    );
    assert_eq!(read_with_deltalake(&python, &db, "m"), [r#"{"n": 2, "total": 3}"#]);
}

#[test]
fn deltalake_reads_odd_column_names() {
    let Some(python) = Python::find() else { return };
    let (_server, db) = start();
    db.run(r#"CREATE TABLE t AS SELECT 1 AS "Full Name", 2 AS "a.b", 3 AS "(x=é);""#);
    db.run(r#"UPDATE t SET "Full Name" = 4 WHERE "a.b" = 2"#);
    assert_eq!(read_with_deltalake(&python, &db, "t"), [r#"{"Full Name": 4, "a.b": 2, "(x=é);": 3}"#]);
}

#[test]
fn deltalake_reads_every_version_of_a_changing_table() {
    let Some(python) = Python::find() else { return };
    let (_server, db) = start();
    let steps = [
        ("CREATE TABLE t AS SELECT generate_series(1, 2) AS a; DELETE FROM t WHERE a = 2", r#"{"a": 1}"#),
        ("ALTER TABLE t ADD COLUMN b text DEFAULT 'x'", r#"{"a": 1, "b": "x"}"#),
        ("ALTER TABLE t RENAME COLUMN a TO renamed", r#"{"renamed": 1, "b": "x"}"#),
        ("ALTER TABLE t ALTER renamed TYPE text", r#"{"renamed": "1", "b": "x"}"#),
        ("ALTER TABLE t DROP COLUMN b; ALTER TABLE t ADD COLUMN b int", r#"{"renamed": "1", "b": null}"#),
        ("UPDATE t SET b = 2; ALTER TABLE t ADD CHECK (b > 0), ALTER b SET NOT NULL", r#"{"renamed": "1", "b": 2}"#),
        ("INSERT OVERWRITE t VALUES ('z', 3)", r#"{"renamed": "z", "b": 3}"#),
        ("CREATE OR REPLACE TABLE t AS SELECT timestamp '2025-03-03' AS c", r#"{"c": "2025-03-03 00:00:00"}"#),
    ];
    let versions = steps.map(|(sql, _)| {
        db.run(sql);
        DeltaLog::of(&db, "t").version()
    });
    let location = db.detail("t", "Location");
    for ((sql, row), version) in steps.into_iter().zip(versions) {
        assert_eq!(python.run("read_delta.py", &[&location, &version.to_string()]), [row], "{sql}");
    }
}

#[test]
fn statistics_never_hide_a_row() {
    let (_server, db) = start();
    let long = "é".repeat(200);
    db.run("CREATE TABLE t (id int, word text, x float8, price numeric(30, 10), moment timestamptz)");
    db.run(&format!(
        "INSERT INTO t VALUES (1, '{long}z', 'NaN', 12345678901234567890.0000000001, '2025-03-03 00:00:00.000999+00')"
    ));
    db.run("INSERT INTO t VALUES (2, 'a', 1, 0, '2000-01-01'), (NULL, NULL, NULL, NULL, NULL)");
    let filters = [
        format!("word = '{long}z'"),
        "price > CAST('12345678901234567890' AS decimal(30, 10))".to_owned(),
        "moment > '2025-03-03T00:00:00.000500Z'".to_owned(),
        "x > 5".to_owned(),
        "id < 2".to_owned(),
    ];
    let query = filters.map(|filter| format!("SELECT id FROM t WHERE {filter}")).join(" UNION ALL ");
    assert_eq!(db.rows(&query), ["1"; 5]);
    let Some(python) = Python::find() else { return };
    assert_eq!(python.run("query_delta.py", &[&db.detail("t", "Location"), &query]), ["1"; 5]);
}

#[test]
fn only_files_that_hold_a_changed_row_are_rewritten() {
    let (_server, db) = start();
    db.run("CREATE TABLE t (k int, v int)");
    let log = DeltaLog::of(&db, "t");
    // The ranges overlap, so statistics alone cannot tell which file has a key.
    let files = [1, 2, 3, 4].map(|k| {
        db.run(&format!("INSERT INTO t VALUES (0, 0), ({k}, 0), (9, 0)"));
        log.files(log.version(), "add")
    });
    let changes = [
        "UPDATE t SET v = 1 WHERE k = 1",
        "DELETE FROM t WHERE k IN (SELECT 2)",
        "MERGE INTO t USING (SELECT 3 AS k) s ON t.k = s.k WHEN MATCHED THEN UPDATE SET v = 1",
    ];
    for (sql, file) in changes.into_iter().zip(files) {
        let before = log.version();
        db.run(sql);
        assert_eq!((log.version(), log.files(before + 1, "remove")), (before + 1, file), "{sql}");
    }

    let before = log.version();
    db.run("UPDATE t SET v = 1 WHERE k = 5; DELETE FROM t WHERE k = 5; SELECT * FROM t");
    db.run("BEGIN; DELETE FROM t; ROLLBACK");
    assert_eq!(log.version(), before);
}

#[test]
fn a_thousand_inserts_in_a_transaction_make_one_version_and_few_files() {
    let (_server, db) = start();
    db.run("CREATE TABLE t (a int)");
    let log = DeltaLog::of(&db, "t");
    let before = log.version();
    db.run("BEGIN");
    for a in 1..=1000 {
        db.run(&format!("INSERT INTO t VALUES ({a})"));
    }
    db.run("COMMIT");
    assert_eq!(db.row("SELECT count(*), sum(a) FROM t"), "1000|500500");
    assert_eq!(log.version(), before + 1);
    assert!(log.files(before + 1, "add").len() <= 10);
    assert!(fs::read_dir(&log.location).unwrap().count() <= 20, "files were written and then abandoned");
}

#[test]
fn deltalake_reads_a_long_history() {
    let Some(python) = Python::find() else { return };
    let (mut server, db) = start();
    db.run("CREATE TABLE t (a int)");
    // Long enough for a checkpoint at Delta's usual interval of 100.
    for a in 1..=120 {
        db.run(&format!("INSERT INTO t VALUES ({a})"));
        if a == 50 {
            db.run("DELETE FROM t WHERE a <= 10");
        }
    }
    let location = db.detail("t", "Location");
    server.terminate();
    assert_eq!(python.run("query_delta.py", &[&location, "SELECT count(*), sum(a) FROM t"]), ["110|7205"]);
}

#[test]
fn a_foreign_commit_is_never_overwritten() {
    let (mut server, db) = start();
    db.run("CREATE TABLE t AS SELECT 1 AS a; CREATE TABLE other (a int)");
    let log = DeltaLog::of(&db, "t");
    let (path, foreign) =
        (log.commit_path(log.version() + 1), "{\"commitInfo\":{\"engineInfo\":\"another writer\"}}\n");
    fs::write(&path, foreign).unwrap();
    // The commit may stand with a warning, since the catalog is the commit point.
    let committed = db.try_rows("INSERT INTO t VALUES (2)").is_ok();
    server.restart();
    assert_eq!(fs::read_to_string(&path).unwrap(), foreign);
    let db = server.connect();
    assert_eq!(db.number("SELECT count(*) FROM t"), 1 + i64::from(committed));
    db.run("INSERT INTO other VALUES (1)");
}

#[test]
fn deltalake_reads_the_same_rows_and_changes_after_every_kind_of_write() {
    let Some(python) = Python::find() else { return };
    let (_server, db) = start();
    db.run(
        "CREATE TABLE t (id int, part text) PARTITIONED BY (part) TBLPROPERTIES (delta.enableChangeDataFeed = true)",
    );
    let odd = "'a/b=c %20+:?#\"\\' || chr(10) || chr(127) || '😀'";
    db.copy_in("COPY t FROM STDIN", ["0\t..\n"]).unwrap();
    for write in [
        &format!(
            "INSERT INTO t VALUES (1, {odd}), (2, {odd}), (3, ' '), (4, NULL), (5, '__HIVE_DEFAULT_PARTITION__x')"
        ),
        "UPDATE t SET part = ' ' WHERE id = 1",
        "DELETE FROM t WHERE id = 3",
        "MERGE INTO t USING (VALUES (2), (6)) s (id) ON t.id = s.id WHEN MATCHED THEN UPDATE SET id = 20 WHEN NOT MATCHED THEN INSERT VALUES (s.id, ' ')",
        "BEGIN; INSERT INTO t VALUES (7, ' '); DELETE FROM t WHERE id = 1; COMMIT",
        "OPTIMIZE t ZORDER BY (id)",
        "INSERT OVERWRITE t SELECT id + 100, part FROM t WHERE id < 7",
        "TRUNCATE t",
        "RESTORE t TO VERSION AS OF 4",
    ] {
        db.run(write);
        let rows = db.sorted("SELECT json_build_object('id', id, 'part', part) FROM t");
        let parsed = |rows: Vec<String>| {
            let mut rows: Vec<_> =
                rows.iter().map(|row| serde_json::from_str::<serde_json::Value>(row).unwrap()).collect();
            rows.sort_by_key(|row| row["id"].as_i64());
            rows
        };
        assert_eq!(parsed(read_with_deltalake(&python, &db, "t")), parsed(rows), "{write}");
    }
    let ours = db.sorted("SELECT id, part, _change_type, _commit_version FROM table_changes('t', 0)").join("\n");
    assert_eq!(python.run("delta_table.py", &["changes", &db.detail("t", "Location"), "0"]).join("\n"), ours);
}
