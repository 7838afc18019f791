//! The simple and extended protocols, message by message.

use std::thread;

use chrono::{DateTime, NaiveDate, NaiveDateTime, Utc};
use lakewire_tests::tools::Python;
use lakewire_tests::wire::Wire;
use lakewire_tests::{Connection, block_on, eventually};

use crate::support::{CREATE_BIG, ENDLESS, NO_ROWS, like_postgres, start};

#[track_caller]
fn expect(wire: &mut Wire, answers: &str) {
    assert_eq!(wire.answers().join(", "), answers);
}

#[test]
fn a_simple_query_answers_each_statement_until_one_fails() {
    like_postgres(|url| {
        let wire = &mut Wire::log_in(url);
        expect(
            wire.query("SELECT 1 AS a, NULL AS b; SELECT 'x'::varchar(3) AS c WHERE false"),
            "Columns a:23|b:25, DataRow 1|NULL, Complete SELECT 1, Columns c:1043(7), Complete SELECT 0, Ready I",
        );
        expect(wire.query(" ; -- nothing"), "Empty, Ready I");
        expect(
            wire.query("CREATE TABLE t (a int); SELECT * FROM missing; SELECT 1"),
            "Complete CREATE TABLE, Error 42P01, Ready I",
        );
        // The whole message is parsed before any of it runs.
        expect(wire.query("SELECT 1; SELEC 2"), "Error 42601, Ready I");
    });
}

#[test]
fn command_tags_are_postgresqls() {
    let cases = [
        ("CREATE SCHEMA s", "CREATE SCHEMA"),
        ("CREATE TABLE t (a int)", "CREATE TABLE"),
        ("INSERT INTO t VALUES (1), (2), (3)", "INSERT 0 3"),
        ("UPDATE t SET a = a + 1 WHERE a > 1", "UPDATE 2"),
        ("DELETE FROM t WHERE a = 1", "DELETE 1"),
        ("CREATE TABLE u AS SELECT * FROM t", "SELECT 2"),
        ("MERGE INTO t USING u ON t.a = u.a WHEN MATCHED AND u.a = 3 THEN DELETE", "MERGE 1"),
        ("CREATE VIEW v AS SELECT * FROM t", "CREATE VIEW"),
        ("CREATE MATERIALIZED VIEW m AS SELECT * FROM t", "SELECT 1"),
        // Only Lakewire sends a notice of how it refreshed.
        ("SET client_min_messages = warning", "SET"),
        ("REFRESH MATERIALIZED VIEW m", "REFRESH MATERIALIZED VIEW"),
        ("RESET client_min_messages", "RESET"),
        ("COMMENT ON TABLE t IS 'x'", "COMMENT"),
        ("GRANT SELECT ON t TO PUBLIC", "GRANT"),
        ("REVOKE SELECT ON t FROM PUBLIC", "REVOKE"),
        ("ALTER TABLE u ADD COLUMN b int", "ALTER TABLE"),
        ("TRUNCATE u", "TRUNCATE TABLE"),
        ("DROP MATERIALIZED VIEW m", "DROP MATERIALIZED VIEW"),
        ("DROP VIEW v", "DROP VIEW"),
        ("DROP TABLE t, u", "DROP TABLE"),
        ("SET search_path = s", "SET"),
        ("RESET search_path", "RESET"),
        ("DISCARD ALL", "DISCARD ALL"),
    ];
    like_postgres(|url| {
        let wire = &mut Wire::log_in(url);
        for (sql, tag) in cases {
            expect(wire.query(sql), &format!("Complete {tag}, Ready I"));
        }
    });
}

#[test]
fn ready_for_query_carries_the_transaction_status() {
    like_postgres(|url| {
        let wire = &mut Wire::log_in(url);
        expect(wire.query("BEGIN"), "Complete BEGIN, Ready T");
        expect(wire.query("BEGIN"), "Notice 25001, Complete BEGIN, Ready T");
        expect(wire.query("SELEC"), "Error 42601, Ready E");
        expect(wire.query("SELECT 1"), "Error 25P02, Ready E");
        expect(wire.run("SELECT 1").sync(), "Error 25P02, Ready E");
        expect(wire.query("COMMIT"), "Complete ROLLBACK, Ready I");
        expect(wire.query("COMMIT"), "Notice 25P01, Complete COMMIT, Ready I");
    });
}

#[test]
fn a_changed_setting_is_reported() {
    like_postgres(|url| {
        let wire = &mut Wire::log_in(url);
        expect(wire.query("SET TIME ZONE 'Asia/Tokyo'"), "Complete SET, Setting TimeZone=Asia/Tokyo, Ready I");
        wire.query("BEGIN; SET TIME ZONE 'Europe/Paris'").answers();
        expect(wire.query("ROLLBACK"), "Complete ROLLBACK, Setting TimeZone=Asia/Tokyo, Ready I");
    });
}

#[test]
fn describe_gives_the_types_of_parameters_and_columns() {
    like_postgres(|url| {
        let wire = &mut Wire::log_in(url);
        wire.query("CREATE TABLE t (id bigint, price numeric(8, 2), day date)").answers();
        expect(
            wire.parse("q", "SELECT id, price FROM t WHERE day > $1 LIMIT $2").describe_statement("q").sync(),
            "Parsed, Parameters 1082|20, Columns id:20|price:1700(524294), Ready I",
        );
        expect(
            wire.parse("i", "INSERT INTO t VALUES ($1, $2, $3)").describe_statement("i").sync(),
            "Parsed, Parameters 20|1700|1082, NoData, Ready I",
        );
        expect(wire.parse("q", "SELECT 1").sync(), "Error 42P05, Ready I");
        expect(wire.parse("", "SELECT 1; SELECT 2").sync(), "Error 42601, Ready I");
        expect(wire.bind("", "missing", &[], &[]).sync(), "Error 26000, Ready I");
        expect(wire.bind("", "i", &["1"], &[]).sync(), "Error 08P01, Ready I");
        expect(wire.bind("", "i", &["one", "2", "2025-03-03"], &[]).sync(), "Error 22P02, Ready I");
    });
}

#[test]
fn each_column_has_its_own_format() {
    like_postgres(|url| {
        let wire = &mut Wire::log_in(url);
        expect(
            wire.parse("", "SELECT $1::int, $1::int, true").bind("", "", &["258"], &[0, 1, 1]).execute("", 0).sync(),
            r"Parsed, Bound, DataRow 258|\x00\x00\x01\x02|\x01, Complete SELECT 1, Ready I",
        );
    });
}

#[test]
fn an_error_skips_to_sync_and_undoes_the_pipeline() {
    like_postgres(|url| {
        let db = Connection::open(url);
        db.run("CREATE TABLE t (a int)");
        let wire = &mut Wire::log_in(url);
        wire.run("INSERT INTO t VALUES (1)").run("SELECT * FROM missing").run("INSERT INTO t VALUES (2)").sync();
        wire.run("INSERT INTO t VALUES (3)").sync();
        expect(wire, "Parsed, Bound, Complete INSERT 0 1, Error 42P01, Ready I");
        expect(wire, "Parsed, Bound, Complete INSERT 0 1, Ready I");
        assert_eq!(db.rows("SELECT a FROM t"), ["3"]);
    });
}

#[test]
fn a_fetch_size_gives_every_row_once() {
    like_postgres(|url| {
        let wire = &mut Wire::log_in(url);
        wire.query("CREATE TABLE t AS SELECT generate_series(1, 4) AS a; BEGIN").answers();
        wire.parse("q", "SELECT a FROM t WHERE a <= $1 ORDER BY a").sync().answers();
        wire.bind("three", "q", &["3"], &[]).bind("four", "q", &["4"], &[]).sync().answers();
        expect(wire.execute("three", 2).sync(), "DataRow 1, DataRow 2, Suspended, Ready T");
        expect(wire.execute("four", 2).sync(), "DataRow 1, DataRow 2, Suspended, Ready T");
        // An open portal keeps the rows that it started with.
        wire.query("DELETE FROM t").answers();
        expect(wire.execute("three", 2).sync(), "DataRow 3, Complete SELECT 1, Ready T");
        expect(wire.execute("three", 2).sync(), "Complete SELECT 0, Ready T");
        expect(wire.execute("four", 2).sync(), "DataRow 3, DataRow 4, Suspended, Ready T");
        expect(wire.execute("four", 2).sync(), "Complete SELECT 0, Ready T");
        wire.query("COMMIT").answers();
        expect(wire.execute("four", 2).sync(), "Error 34000, Ready I");
    });
}

#[test]
fn a_prepared_statement_sees_later_data_and_definitions() {
    like_postgres(|url| {
        let (db, wire) = (Connection::open(url), &mut Wire::log_in(url));
        db.run("CREATE TABLE t AS SELECT 1 AS a");
        wire.parse("q", "SELECT * FROM t").sync().answers();
        let mut run = || wire.bind("", "q", &[], &[]).execute("", 0).sync().answers().join(", ");
        db.run("UPDATE t SET a = 2");
        assert_eq!(run(), "Bound, DataRow 2, Complete SELECT 1, Ready I");
        db.run("DROP TABLE t; CREATE TABLE t AS SELECT 3 AS a");
        assert_eq!(run(), "Bound, DataRow 3, Complete SELECT 1, Ready I");
        db.run("ALTER TABLE t ADD COLUMN b int");
        assert!(run().ends_with("Error 0A000, Ready I"));
    });
}

#[test]
fn binary_parameters_and_results_round_trip() {
    like_postgres(|url| {
        let db = Connection::open(url);
        db.run(
            "CREATE TABLE t (a boolean, b smallint, c bigint, d real, e text, f bytea, g date, h timestamp,
                             i timestamptz, j int[], k int)",
        );
        let day = NaiveDate::from_ymd_opt(1999, 12, 31).unwrap();
        let moment = day.and_hms_micro_opt(23, 59, 59, 123_456).unwrap();
        let (bytes, list, null) = (vec![0_u8, 255], vec![Some(1), None], None::<i32>);
        let row = block_on(db.client().query_one(
            "INSERT INTO t VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11) RETURNING *",
            &[&true, &-2_i16, &i64::MIN, &1.5_f32, &"é", &bytes, &day, &moment, &moment.and_utc(), &list, &null],
        ));
        for row in [row.unwrap(), block_on(db.client().query_one("SELECT * FROM t", &[])).unwrap()] {
            assert_eq!((row.get(0), row.get(1), row.get(2), row.get(3)), (true, -2_i16, i64::MIN, 1.5_f32));
            assert_eq!((row.get(4), row.get(5), row.get(6)), ("é", bytes.clone(), day));
            assert_eq!((row.get::<_, NaiveDateTime>(7), row.get::<_, DateTime<Utc>>(8)), (moment, moment.and_utc()));
            assert_eq!((row.get(9), row.get(10)), (list.clone(), null));
        }
        assert_eq!(
            db.row("SELECT * FROM t"),
            "t|-2|-9223372036854775808|1.5|é|\\x00ff|1999-12-31|1999-12-31 23:59:59.123456|\
             1999-12-31 23:59:59.123456+00|{1,NULL}|NULL"
        );
    });
}

#[test]
fn psycopg_runs_a_session() {
    let Some(python) = Python::find() else { return };
    like_postgres(|url| drop(python.run("psycopg_session.py", &[url])));
}

#[test]
fn rows_arrive_before_the_query_ends() {
    // No server could hold this result, so any row of it proves that it is streamed.
    const EVERY_PAIR: &str = "SELECT 7 AS seven FROM big a, big b";
    like_postgres(|url| {
        let db = Connection::open(url);
        db.run(CREATE_BIG);
        let (mut simple, mut extended, mut copy) = (Wire::log_in(url), Wire::log_in(url), Wire::log_in(url));
        simple.query(EVERY_PAIR);
        extended.run(EVERY_PAIR).sync();
        copy.query(&format!("COPY ({EVERY_PAIR}) TO STDOUT"));
        for (mut wire, row) in [(simple, "DataRow 7"), (extended, "DataRow 7"), (copy, r"d 7\n")] {
            assert_eq!(std::iter::from_fn(|| wire.answer()).nth(20_000).unwrap(), row);
        }
        assert_eq!(db.row("SELECT count(*) FROM big"), "300000");
    });
}

#[test]
fn an_error_after_some_rows_leaves_the_connection_usable() {
    like_postgres(|url| {
        let db = Connection::open(url);
        db.run(CREATE_BIG);
        db.fails("SELECT 1 / (100000 - i) FROM big", "22012");
        assert_eq!(db.row("SELECT 1"), "1");
    });
}

/// Runs a statement that cannot end by itself, and cancels it.
pub fn assert_cancels(db: &Connection, sql: &str) {
    thread::scope(|scope| {
        let statement = scope.spawn(|| db.fails(sql, "57014"));
        // A cancel that comes before its statement is lost, as in PostgreSQL.
        eventually("the statement is cancelled", || {
            db.cancel();
            statement.is_finished()
        });
    });
    // The last cancel may still be on its way.
    eventually("the connection answers again", || db.try_rows("SELECT 1").is_ok());
}

#[test]
fn cancel_stops_a_statement_and_undoes_it() {
    like_postgres(|url| {
        let (db, observer) = (Connection::open(url), Connection::open(url));
        db.run(&format!("{CREATE_BIG}; CREATE TABLE t (n bigint)"));
        assert_cancels(&db, ENDLESS);
        assert_cancels(&db, &format!("INSERT INTO t VALUES (1); INSERT INTO t {ENDLESS}"));
        assert_cancels(&db, &format!("CREATE MATERIALIZED VIEW m AS {ENDLESS}"));
        assert_eq!(observer.rows("SELECT * FROM t"), NO_ROWS);
        observer.run("CREATE MATERIALIZED VIEW m AS SELECT 1 AS a");
    });
}

#[test]
fn a_client_that_vanishes_releases_its_locks() {
    let (server, db) = start();
    db.run(&format!("{CREATE_BIG}; CREATE TABLE t AS SELECT 1 AS a"));
    let mut wire = Wire::log_in(&server.url());
    wire.query("BEGIN; UPDATE t SET a = 100").answers();
    wire.query(ENDLESS);
    drop(wire);
    assert_eq!(db.row("UPDATE t SET a = a + 1 RETURNING a"), "2");
}
