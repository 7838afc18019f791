//! Sessions that race. Each assertion holds in whatever order they run.

use std::thread;
use std::time::Duration;

use lakewire_tests::{Connection, Folder};

use crate::protocol::assert_cancels;
use crate::support::{DeltaLog, ids, like_postgres, sqlstate, start, stream_files};

/// Runs `work` on several connections at once, and gives each its number.
fn in_parallel<T: Send>(url: &str, sessions: i64, work: impl Fn(&Connection, i64) -> T + Sync) -> Vec<T> {
    let connections: Vec<_> = (0..sessions).map(|_| Connection::open(url)).collect();
    let work = &work;
    thread::scope(|scope| {
        let threads: Vec<_> = connections.iter().zip(0..).map(|(db, n)| scope.spawn(move || work(db, n))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

/// Sends `sql` while `holder` has a transaction open, and then commits that. Returns the SQLSTATE of any error.
fn race_with_commit(holder: &Connection, waiter: &Connection, sql: &str) -> Option<String> {
    thread::scope(|scope| {
        let waiting = scope.spawn(|| waiter.try_rows(sql));
        // Only makes it likely that the statement is waiting for its lock.
        thread::sleep(Duration::from_millis(200));
        holder.run("COMMIT");
        waiting.join().unwrap().err().map(|error| sqlstate(&error).to_owned())
    })
}

#[test]
fn concurrent_updates_all_succeed_and_none_is_lost() {
    like_postgres(|url| {
        let db = Connection::open(url);
        db.run("CREATE TABLE t AS SELECT 0 AS n");
        let seen = in_parallel(url, 8, |db, _| [(); 15].map(|()| db.number("UPDATE t SET n = n + 1 RETURNING n")));
        let mut seen = seen.concat();
        seen.sort();
        assert_eq!(seen, Vec::from_iter(1..=120));
        assert_eq!(db.row("SELECT n FROM t"), "120");
    });
}

#[test]
fn concurrent_inserts_get_their_own_identities_and_versions() {
    let (server, db) = start();
    db.run("CREATE TABLE t (id serial, session int) TBLPROPERTIES (delta.autoOptimize.autoCompact = false)");
    in_parallel(&server.url(), 8, |db, session| {
        (0..15).for_each(|_| db.run(&format!("INSERT INTO t (session) VALUES ({session})")));
    });
    assert_eq!(db.row("SELECT count(*), count(DISTINCT id), sum(session) FROM t"), "120|120|420");
    let log = DeltaLog::of(&db, "t");
    assert_eq!((0..=log.version()).flat_map(|version| log.files(version, "add")).count(), 120);
}

#[test]
fn a_reader_never_sees_half_a_transfer() {
    like_postgres(|url| {
        Connection::open(url).run("CREATE TABLE a AS SELECT 100 AS n; CREATE TABLE b AS SELECT 0 AS n");
        in_parallel(url, 5, |db, session| {
            for _ in 0..20 {
                if session < 3 {
                    db.run("BEGIN; UPDATE a SET n = n - 1");
                    db.run("UPDATE b SET n = n + 1; COMMIT");
                }
                assert_eq!(db.row("SELECT a.n + (SELECT n FROM b) FROM a"), "100");
            }
        });
        assert_eq!(Connection::open(url).row("SELECT * FROM a, b"), "40|60");
    });
}

#[test]
fn two_hundred_connections_transfer_and_always_find_the_same_total() {
    let (server, db) = start();
    db.run("CREATE TABLE a AS SELECT i, 100 AS n FROM generate_series(0, 199) i; CREATE TABLE b AS SELECT i, 0 AS n FROM a");
    in_parallel(&server.url(), 200, |db, session| {
        if session % 2 == 0 {
            db.run(&format!("BEGIN; UPDATE a SET n = n - 7 WHERE i = {session}"));
            db.run(&format!("UPDATE b SET n = n + 7 WHERE i = {session}; COMMIT"));
        }
        db.run("BEGIN ISOLATION LEVEL REPEATABLE READ");
        let first = db.number("SELECT sum(n) FROM a");
        thread::sleep(Duration::from_millis(session as u64 * 10));
        assert_eq!(first + db.number("SELECT sum(n) FROM b; COMMIT"), 20_000);
        assert_eq!(db.number("SELECT sum(n) FROM (TABLE a UNION ALL TABLE b) both_sides"), 20_000);
    });
    assert_eq!(db.number("SELECT sum(n) FROM b"), 700);
}

#[test]
fn an_insert_does_not_wait_for_an_update() {
    like_postgres(|url| {
        let (db, other) = (Connection::open(url), Connection::open(url));
        db.run("CREATE TABLE t AS SELECT 1 AS a");
        db.run("BEGIN; UPDATE t SET a = 10");
        other.run("INSERT INTO t VALUES (2)");
        db.run("UPDATE t SET a = a + 1; COMMIT");
        assert_eq!(other.sorted("SELECT a FROM t"), ["11", "3"]);
    });
}

#[test]
fn a_statement_that_waited_sees_what_it_waited_for() {
    like_postgres(|url| {
        let (holder, waiter) = (Connection::open(url), Connection::open(url));
        holder.run("CREATE TABLE t AS SELECT 1 AS a");
        holder.run("BEGIN; UPDATE t SET a = a + 1");
        assert_eq!(race_with_commit(&holder, &waiter, "UPDATE t SET a = a * 10"), None);
        holder.run("BEGIN; ALTER TABLE t ADD COLUMN b int DEFAULT 7");
        assert_eq!(race_with_commit(&holder, &waiter, "INSERT INTO t (a) VALUES (3)"), None);
        assert_eq!(waiter.sorted("SELECT * FROM t"), ["20|7", "3|7"]);

        holder.run("BEGIN; ALTER TABLE t ADD CONSTRAINT positive CHECK (a > 0)");
        assert_eq!(race_with_commit(&holder, &waiter, "INSERT INTO t VALUES (-1)").unwrap(), "23514");
        holder.run("BEGIN; INSERT INTO t VALUES (NULL)");
        assert_eq!(race_with_commit(&holder, &waiter, "ALTER TABLE t ALTER a SET NOT NULL").unwrap(), "23502");
        holder.run("BEGIN; CREATE VIEW v AS SELECT a FROM t");
        assert_eq!(race_with_commit(&holder, &waiter, "DROP TABLE t").unwrap(), "2BP01");
        holder.run("BEGIN; DROP TABLE t CASCADE");
        assert_eq!(race_with_commit(&holder, &waiter, "INSERT INTO t VALUES (1)").unwrap(), "42P01");
    });
}

#[test]
fn a_deadlock_fails_exactly_one_side() {
    like_postgres(|url| {
        let sessions = [(Connection::open(url), "a", "b"), (Connection::open(url), "b", "a")];
        sessions[0].0.run("CREATE TABLE a AS SELECT 0 AS n; CREATE TABLE b AS SELECT 0 AS n");
        for (db, first, _) in &sessions {
            db.run(&format!("BEGIN; UPDATE {first} SET n = n + 1"));
        }
        // The loser's locks go with its error, before it says ROLLBACK.
        let outcomes = thread::scope(|scope| {
            let finish = sessions.each_ref().map(|(db, _, second)| {
                scope.spawn(move || db.try_rows(&format!("UPDATE {second} SET n = n + 1; COMMIT")))
            });
            finish.map(|thread| thread.join().unwrap())
        });
        let errors: Vec<_> = outcomes.iter().filter_map(|outcome| outcome.as_ref().err().map(sqlstate)).collect();
        assert_eq!(errors, ["40P01"]);
        assert_eq!(Connection::open(url).row("SELECT * FROM a, b"), "1|1");
    });
}

#[test]
fn a_wait_for_a_lock_can_be_cancelled() {
    like_postgres(|url| {
        let (holder, waiter) = (Connection::open(url), Connection::open(url));
        holder.run("CREATE TABLE t AS SELECT 1 AS a");
        holder.run("BEGIN; UPDATE t SET a = 2");
        assert_cancels(&waiter, "UPDATE t SET a = 3");
        holder.run("COMMIT");
        assert_eq!(holder.row("UPDATE t SET a = a + 10 RETURNING a"), "12");
    });
}

#[test]
fn one_of_several_creators_of_a_name_wins() {
    let (server, db) = start();
    let outcomes = in_parallel(&server.url(), 6, |db, n| db.try_rows(&format!("CREATE TABLE t AS SELECT {n} AS a")));
    let errors: Vec<_> = outcomes.iter().filter_map(|outcome| outcome.as_ref().err().map(sqlstate)).collect();
    assert_eq!(errors, ["42P07"; 5]);
    assert!(outcomes[db.number("SELECT a FROM t") as usize].is_ok());

    in_parallel(&server.url(), 6, |db, _| {
        db.run("CREATE SCHEMA IF NOT EXISTS s");
        db.run("CREATE TABLE IF NOT EXISTS s.once AS SELECT 1 AS a");
        db.run("CREATE OR REPLACE TABLE s.replaced AS SELECT 1 AS a");
    });
    assert_eq!(db.row("SELECT * FROM s.once, s.replaced"), "1|1");
}

#[test]
fn racing_refreshes_take_each_row_once() {
    let ((server, db), landing) = (start(), Folder::new());
    landing.write("first.json", ids([-1]));
    db.run(&stream_files("bronze SCHEDULE EVERY 1 SECOND", &landing, "json"));
    db.run("CREATE STREAMING TABLE silver AS SELECT id FROM STREAM bronze");
    in_parallel(&server.url(), 4, |db, session| {
        for id in (0..10).map(|round| round * 4 + session) {
            landing.write(&format!("{id}.json"), ids([id]));
            db.run("REFRESH TABLE bronze");
            db.run("REFRESH TABLE silver");
            assert_eq!(db.row(&format!("SELECT count(*) FROM silver WHERE id = {id}")), "1");
        }
    });
    assert_eq!(db.row("SELECT count(*), count(DISTINCT id) FROM silver"), "41|41");
}
