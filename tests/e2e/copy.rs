//! COPY FROM STDIN and TO STDOUT.

use lakewire_tests::Connection;
use lakewire_tests::tools::Oracle;
use lakewire_tests::wire::Wire;

use crate::support::{NO_ROWS, assert_mentions, like_postgres, sqlstate, start};

const CREATE: &str = "CREATE TABLE t (id int, word text, ok boolean, x double precision, price numeric(8, 2),
    bytes bytea, day date, clock time, naive timestamp, zoned timestamptz, span interval, key uuid,
    doc jsonb, list text[])";

const FILL: &str = r#"
    INSERT INTO t VALUES (1, E'tab\t line\n return\r slash\\ comma, quote" é', true, 'NaN', -12.5, '\x00ff5c',
        '1999-12-31', '23:59:59.5', '2025-03-03 09:30:00.123456', '2025-03-03 09:30+02', '1 mon 2 days 00:00:03',
        'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', '{"a": [1, "\n"]}', ARRAY['a,b', '', NULL]);
    INSERT INTO t (id, word) VALUES (2, ''), (3, NULL), (4, '\N'), (5, '\.'), (6, 'NA')"#;

#[test]
fn every_format_matches_postgresql_byte_for_byte() {
    let Some(oracle) = Oracle::create() else { return };
    let (postgres, (_server, db)) = (oracle.connect(), start());
    postgres.run(&format!("{CREATE}; {FILL}"));
    db.run(CREATE);
    let contents = "SELECT * FROM t ORDER BY id";
    for options in [
        "",
        "(DELIMITER '|', NULL 'nil', HEADER)",
        "(FORMAT csv)",
        "WITH CSV HEADER",
        r"(FORMAT csv, DELIMITER ';', NULL 'NA', QUOTE '''', ESCAPE '\')",
        "(FORMAT binary)",
    ] {
        let export = format!("COPY ({contents}) TO STDOUT {options}");
        let bytes = postgres.copy_out(&export);
        // A message may end anywhere, even inside a character.
        for chunk_size in [bytes.len(), 1] {
            db.run("TRUNCATE t");
            let copied = db.copy_in(&format!("COPY t FROM STDIN {options}"), bytes.chunks(chunk_size));
            assert_eq!(copied.unwrap(), 6, "{options}");
            assert_eq!(db.rows(contents), postgres.rows(contents), "{options}");
        }
        assert_eq!(db.copy_out(&export).escape_ascii().to_string(), bytes.escape_ascii().to_string(), "{options}");
    }
}

#[test]
fn input_is_read_as_postgresql_reads_it() {
    let cases: [(&str, &str, &[&str]); 8] = [
        ("", "1\tno newline", &["1|no newline"]),
        ("", "1\ta\r\n2\tb\r\n", &["1|a", "2|b"]),
        ("", "1\t\\x41\\101\\q\n\\.\n", &["1|AAq"]),
        ("", "", &[]),
        ("(FORMAT csv)", "1,\n2,\"\"\n3,a\"b,c\"d\n", &["1|NULL", "2|", "3|ab,cd"]),
        ("(FORMAT csv, FORCE_NOT_NULL (b))", "1,\n", &["1|"]),
        ("(FORMAT csv, FORCE_NULL (b))", "1,\"\"\n", &["1|NULL"]),
        ("(FORMAT csv, HEADER MATCH)", "a,b\n1,x\n", &["1|x"]),
    ];
    like_postgres(|url| {
        let db = Connection::open(url);
        db.run("CREATE TABLE t (a int, b text)");
        for (options, input, rows) in cases {
            db.copy_in(&format!("COPY t FROM STDIN {options}"), [input]).unwrap();
            assert_eq!(db.sorted("DELETE FROM t RETURNING *"), rows, "{input:?}");
        }
    });
}

#[test]
fn a_column_list_leaves_the_rest_to_their_defaults() {
    like_postgres(|url| {
        let db = Connection::open(url);
        db.run("CREATE TABLE t (id serial, a int, b text DEFAULT 'x', c int GENERATED ALWAYS AS (a * 2) STORED)");
        db.copy_in("COPY t (a) FROM STDIN", ["5\n"]).unwrap();
        assert_eq!(db.row("SELECT * FROM t"), "1|5|x|10");
        assert_eq!(db.copy_out("COPY t (b, a) TO STDOUT (FORMAT csv, FORCE_QUOTE (b))"), b"\"x\",5\n");
    });
}

#[test]
fn a_bad_row_fails_the_whole_copy() {
    let cases: [(&str, &[u8], &str, &str); 10] = [
        ("", b"1\ta\nx\tb\n", "22P02", "line 2"),
        ("", b"1\ta\n2\n", "22P04", "line 2"),
        ("", b"1\ta\tsurplus\n", "22P04", "line 1"),
        ("", b"1\t\xff\n", "22021", "line 1"),
        ("", b"1\ttoo long\n", "22001", "line 1"),
        ("", b"1\ta\n\\N\tb\n", "23502", "\"a\""),
        ("", b"-1\ta\n", "23514", "positive"),
        ("(FORMAT csv)", b"1,\"open\n", "22P04", "unterminated"),
        ("(FORMAT csv, HEADER MATCH)", b"b,a\n", "22P04", "header"),
        ("(FORMAT binary)", b"1\tnot binary at all\n", "22P04", "signature"),
    ];
    like_postgres(|url| {
        let db = Connection::open(url);
        db.run("CREATE TABLE t (a int NOT NULL CONSTRAINT positive CHECK (a > 0), b varchar(3))");
        for (options, input, expected, cause) in cases {
            let error = db.copy_in(&format!("COPY t FROM STDIN {options}"), [input]).unwrap_err();
            assert_eq!(sqlstate(&error), expected, "{error:?}");
            assert_mentions(error.as_db_error().unwrap(), &[cause]);
            assert_eq!(db.rows("SELECT * FROM t"), NO_ROWS);
        }
    });
}

#[test]
fn a_copy_that_is_abandoned_or_rolled_back_leaves_nothing() {
    like_postgres(|url| {
        let (db, mut wire) = (Connection::open(url), Wire::log_in(url));
        db.run("CREATE TABLE t (a int)");
        wire.query("COPY t FROM STDIN").send(b'd', b"1\n").send(b'f', b"changed my mind\0");
        assert_eq!(wire.answers(), ["CopyIn", "Error 57014", "Ready I"]);
        wire.query("BEGIN; COPY t FROM STDIN; SELECT a FROM t; ROLLBACK").send(b'd', b"2\n").send(b'c', b"");
        assert_eq!(wire.answers()[1..5], ["CopyIn", "Complete COPY 1", "Columns a:23", "DataRow 2"]);
        assert_eq!(wire.query("COPY t FROM STDIN").send(b'd', b"3\n").answer().unwrap(), "CopyIn");
        drop(wire);
        // This waits for the lock of the COPY, and so for its end.
        db.run("ALTER TABLE t ADD COLUMN b int");
        assert_eq!(db.rows("SELECT * FROM t"), NO_ROWS);
    });
}

#[test]
fn a_bad_row_is_reported_before_the_input_ends() {
    like_postgres(|url| {
        let db = Connection::open(url);
        db.run("CREATE TABLE t (a int)");
        let mut wire = Wire::log_in(url);
        wire.query("COPY t FROM STDIN").send(b'd', b"x\n");
        for _ in 0..200 {
            wire.send(b'd', "1\n".repeat(10_000).as_bytes());
        }
        assert_eq!(wire.answers(), ["CopyIn", "Error 22P02", "Ready I"]);
    });
}

#[test]
fn copies_follow_one_another_on_one_connection() {
    let (_server, db) = start();
    db.run("CREATE TABLE t (a int); BEGIN");
    // The start of a COPY hands the session between threads, so it takes many to try each order.
    for _ in 0..200 {
        db.copy_in("COPY t FROM STDIN", ["1\n"]).unwrap();
    }
    assert_eq!(db.row("COMMIT; SELECT count(*) FROM t"), "200");
}

#[test]
fn many_rows_make_the_round_trip() {
    let (_server, db) = start();
    db.run("CREATE TABLE t (a int, b text)");
    let input: String = (0..100_000).map(|a| format!("{a}\trow {a}\n")).collect();
    assert_eq!(db.copy_in("COPY t FROM STDIN", input.as_bytes().chunks(4099)).unwrap(), 100_000);
    assert!(db.copy_out("COPY (SELECT * FROM t ORDER BY a) TO STDOUT") == input.as_bytes());
}
