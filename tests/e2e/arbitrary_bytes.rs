//! Seeded damage to what COPY, parameters and files hold. Any error will do but an internal one.

use std::fs;
use std::io::Write;

use lakewire_tests::tools::{Python, run_all};
use lakewire_tests::wire::Wire;
use lakewire_tests::{Folder, Server};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::support::start;

#[rustfmt::skip]
const VALUES: &[(&str, &str)] = &[
    ("bool", "true"), ("smallint", "-3"), ("int", "7"), ("bigint", "9223372036854775807"), ("real", "1.5e10"),
    ("float8", "NaN"), ("numeric", "-12345.6789e3"), ("numeric(9,2)", "10.25"), ("text", "é"), ("varchar(3)", "abc"),
    ("char(2)", "a"), ("bytea", "\\x00ff"), ("date", "2024-02-29"), ("time", "23:59:59.5"),
    ("timestamp", "2024-01-01 10:00"), ("timestamptz", "2024-01-01 10:00 Europe/Oslo"), ("interval", "1 year -2 days 03:04"),
    ("uuid", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"), ("json", r#"{"a": [1, "\u00e9"]}"#), ("jsonb", r#"[1e5, {"b": null}]"#),
    ("int[]", "{1,NULL,3}"), ("text[]", r#"{"a b",c}"#), ("numeric[]", "{1.5}"), ("struct<a: int, b: text>", r#"{"a": 1, "b": "x"}"#),
];

#[rustfmt::skip]
const SPLICES: &[&[u8]] = &[
    b"\0", b"\xff\xff\xff\xff", b"\x7f\xff\xff\xff", b"\x80\0\0\0", b"\xc3", b"\"", b"\\", b"\r", b"\n", b",", b"\t", b"{", b"[",
    b"-", b"e999", b"99999999999999999999", b"\xef\xbb\xbf", b"\xff\xfe",
];

fn rounds(quick: usize) -> usize {
    if run_all() { quick * 50 } else { quick }
}

fn damaged(sound: &[u8], random: &mut StdRng) -> Vec<u8> {
    let mut bytes = sound.to_vec();
    for _ in 0..random.random_range(1..4) {
        let (start, splice) = (random.random_range(0..=bytes.len()), *SPLICES.choose(random).unwrap());
        let reach = |length: usize| start..bytes.len().min(start + length);
        let (range, new) = match random.random_range(0..10) {
            0..4 => (reach(1), vec![random.random()]),
            4 | 5 => (reach(splice.len()), splice.to_vec()),
            6 | 7 => (reach(0), splice.to_vec()),
            8 => (reach(random.random_range(1..40)), Vec::new()),
            _ => (reach(bytes.len()), random.random_iter().take(start % 50).collect()),
        };
        bytes.splice(range, new);
    }
    bytes
}

#[track_caller]
fn assert_clean<T>(outcome: Result<T, tokio_postgres::Error>, input: &[u8]) {
    let code = outcome.as_ref().err().map(|error| error.code().map_or("no code", |code| code.code()));
    assert!(!matches!(code, Some("XX000" | "no code")), "{:?}\n{}", outcome.err(), input.escape_ascii());
}

fn assert_no_panic(server: &Server) {
    assert!(!server.log().contains("panicked"));
}

#[test]
fn copy_takes_any_bytes() {
    let ((server, db), mut random) = (start(), StdRng::seed_from_u64(1));
    let columns = VALUES.iter().enumerate().map(|(number, (ty, text))| format!("'{text}'::{ty} AS c{number}"));
    db.run(&format!("CREATE TABLE t AS SELECT {}", columns.collect::<Vec<_>>().join(", ")));
    for format in ["text", "csv", "binary"] {
        let (sound, sql) = (
            db.copy_out(&format!("COPY (TABLE t LIMIT 1) TO STDOUT (FORMAT {format})")),
            format!("COPY t FROM STDIN (FORMAT {format})"),
        );
        assert_eq!(db.copy_in(&sql, [&sound]).unwrap(), 1);
        for _ in 0..rounds(150) {
            let bytes = damaged(&sound, &mut random);
            assert_clean(db.copy_in(&sql, bytes.chunks(random.random_range(1..500))), &bytes);
        }
    }
    db.run("TABLE t");
    assert_no_panic(&server);
}

#[test]
fn a_parameter_takes_any_bytes() {
    let ((server, db), mut random) = (start(), StdRng::seed_from_u64(2));
    let mut wire = Wire::log_in(&server.url());
    for (ty, text) in VALUES {
        // A header, a count of fields and a length come before the value, and a trailer after it.
        let copied = db.copy_out(&format!("COPY (SELECT '{text}'::{ty}) TO STDOUT (FORMAT binary)"));
        wire.parse("", &format!("SELECT $1::{ty}, $1::{ty}::text")).sync().answers();
        for (format, sound) in [(0, text.as_bytes()), (1, &copied[25..copied.len() - 2])] {
            for round in 0..rounds(25) {
                let bytes = if round == 0 { sound.to_vec() } else { damaged(sound, &mut random) };
                let body = [
                    &[0, 0, 0, 1, 0, format, 0, 1][..],
                    &(bytes.len() as u32).to_be_bytes(),
                    &bytes,
                    &[0, 1, 0, format],
                ]
                .concat();
                let answers = wire.send(b'B', &body).execute("", 0).sync().answers().join(" ");
                assert!(
                    !answers.contains("XX000") && (round > 0 || answers.contains("SELECT 1")),
                    "{ty} {}: {answers}",
                    bytes.escape_ascii()
                );
            }
        }
    }
    assert_no_panic(&server);
}

#[test]
fn a_file_may_hold_any_bytes() {
    let Some(python) = Python::find() else { return };
    let ((_server, db), mut random, [made, landing]) =
        (start(), StdRng::seed_from_u64(3), [Folder::new(), Folder::new()]);
    ["write_parquet.py", "write_avro.py"].iter().for_each(|script| _ = python.run(script, &[&made.to_string()]));
    let csv = "id;name;day\r\n1;\"a\"\"b\nc\";2024-01-02\r\n2,5;é;\r\n";
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    packed.write_all(csv.as_bytes()).unwrap();
    let mut files = vec![
        csv.into(),
        [0xfeff].into_iter().chain(csv.encode_utf16()).flat_map(u16::to_le_bytes).collect(),
        packed.finish().unwrap(),
        zstd::encode_all(csv.as_bytes(), 0).unwrap(),
        b"{\"a\": 1, \"b\": {\"c\": [1.5, null]}}\n{\"a\": \"2024-01-01T00:00:00Z\"}\n".into(),
        b"[{\"a\": [[], [{}]]},\n {\"A\": \"\\ud83d\\ude00\"}]".into(),
    ];
    files.extend(made.files().iter().map(|file| fs::read(file).unwrap()));
    for bytes in
        files.iter().flat_map(|sound| std::iter::repeat_n(sound, rounds(60))).map(|sound| damaged(sound, &mut random))
    {
        assert_clean(
            db.try_rows(&format!("SELECT * FROM read_files('{}')", landing.write("file", &bytes).display())),
            &bytes,
        );
    }
}
