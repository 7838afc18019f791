//! `kill -9` at moments that the server does not choose.

use std::fs;
use std::sync::Mutex;
use std::sync::atomic::{AtomicI64, Ordering};

use lakewire_tests::tools::Python;
use lakewire_tests::{Folder, Server};

use crate::support::{DeltaLog, NO_ROWS, ids, kill_during, kills, start, stream_files};

#[test]
fn every_acknowledged_commit_survives_whole() {
    let (mut server, db) = start();
    db.run("CREATE TABLE a (id bigint); CREATE TABLE b (id bigint); CREATE TABLE counter AS SELECT 0 AS n");
    let (next_id, acknowledged) = (AtomicI64::new(0), Mutex::new(Vec::new()));
    for _ in 0..kills() {
        kill_during(&mut server, 4, |db| {
            let id = next_id.fetch_add(1, Ordering::Relaxed);
            db.try_rows(&format!("BEGIN; INSERT INTO a VALUES ({id}); INSERT INTO b VALUES ({id})"))?;
            db.try_rows(if id % 2 == 0 { "UPDATE counter SET n = n + 1; COMMIT" } else { "COMMIT" })?;
            acknowledged.lock().unwrap().push(id.to_string());
            Ok(())
        });
        let db = server.connect();
        let stored = db.sorted("SELECT id FROM a");
        assert_eq!(stored, db.sorted("SELECT DISTINCT id FROM b"));
        assert_eq!(db.row("SELECT n FROM counter"), db.row("SELECT count(*) FROM b WHERE id % 2 = 0"));
        for id in acknowledged.lock().unwrap().iter() {
            assert!(stored.contains(id), "{id} was acknowledged and lost");
        }
    }

    // Start-up has published whatever the kills left in the outbox.
    let (Some(python), db) = (Python::find(), server.connect()) else { return };
    for (table, column) in [("a", "id"), ("b", "id"), ("counter", "n")] {
        let totals = |from| format!("SELECT count(*), sum({column}) FROM {from}");
        assert_eq!(
            python.run("query_delta.py", &[&db.detail(table, "Location"), &totals("t")]),
            db.rows(&totals(table))
        );
    }
}

#[test]
fn a_stream_loses_and_repeats_nothing() {
    let ((mut server, db), landing) = (start(), Folder::new());
    landing.write("0.json", ids(0..100));
    db.run(&stream_files("bronze", &landing, "json"));
    db.run("CREATE STREAMING TABLE silver AS SELECT id FROM STREAM bronze");
    let files = AtomicI64::new(1);
    for _ in 0..kills() {
        kill_during(&mut server, 2, |db| {
            let file = files.fetch_add(1, Ordering::Relaxed);
            landing.write(&format!("{file}.json"), ids(file * 100..file * 100 + 100));
            db.try_rows("REFRESH TABLE bronze")?;
            db.try_rows("REFRESH TABLE silver").map(drop)
        });
    }
    let (db, rows) = (server.connect(), files.into_inner() * 100);
    db.run("REFRESH TABLE bronze; REFRESH TABLE silver");
    assert_eq!(db.row("SELECT count(*), count(DISTINCT id) FROM silver"), format!("{rows}|{rows}"));
}

#[test]
fn definitions_and_their_rows_survive_together() {
    let mut server = Server::start();
    let swap = "CREATE TABLE next AS SELECT n + 1 AS n FROM t; DROP TABLE t CASCADE; ALTER TABLE next RENAME TO t;
                CREATE MATERIALIZED VIEW m AS SELECT n FROM t";
    server.connect().run("CREATE TABLE t AS SELECT 0 AS n");
    for _ in 0..kills() {
        kill_during(&mut server, 1, |db| db.try_rows(swap).map(drop));
        let db = server.connect();
        assert_eq!(db.row("SELECT t.n = m.n FROM t, m"), "t");
        db.fails("SELECT * FROM next", "42P01");
    }
}

#[test]
fn open_transactions_and_temporary_objects_die_with_the_server() {
    let (mut server, db) = start();
    db.run("CREATE TABLE t AS SELECT 1 AS a; CREATE TEMPORARY VIEW v AS TABLE t; CREATE TEMPORARY TABLE u AS TABLE t");
    db.run("BEGIN; UPDATE t SET a = 2; INSERT INTO t SELECT generate_series(1, 100000); CREATE TABLE new AS TABLE t");
    server.kill();
    server.restart();
    let db = server.connect();
    assert_eq!(db.rows("SELECT a FROM t"), ["1"]);
    assert_eq!(db.rows("DROP TABLE t; SHOW TABLES; SHOW VIEWS"), NO_ROWS);
}

#[test]
fn an_identity_is_not_handed_out_twice() {
    let (mut server, db) = start();
    db.run("CREATE TABLE t (id bigint GENERATED ALWAYS AS IDENTITY, a int)");
    for _ in 0..3 {
        server.connect().run("INSERT INTO t (a) VALUES (1), (2)");
        server.kill();
        server.restart();
    }
    assert_eq!(server.connect().row("SELECT count(DISTINCT id) FROM t"), "6");
}

#[test]
fn a_commit_that_could_not_be_published_stands_and_is_published_later() {
    let (mut server, db) = start();
    db.run("CREATE TABLE t AS SELECT 1 AS a");
    let log = DeltaLog::of(&db, "t");
    let (version, folder) = (log.version(), log.commit_path(0).parent().unwrap().to_owned());
    // Permissions would not stop root, but a file in the folder's place stops anyone.
    let aside = folder.with_extension("aside");
    fs::rename(&folder, &aside).and_then(|()| fs::write(&folder, "")).unwrap();
    db.run("INSERT INTO t VALUES (2)");
    db.run("DELETE FROM t WHERE a = 1");
    assert_eq!(db.row("SELECT a FROM t"), "2");

    server.kill();
    fs::remove_file(&folder).and_then(|()| fs::rename(&aside, &folder)).unwrap();
    server.restart();
    assert_eq!(log.version(), version + 2);
    let Some(python) = Python::find() else { return };
    assert_eq!(python.run("read_delta.py", &[&log.location]), [r#"{"a": 2}"#]);
}
