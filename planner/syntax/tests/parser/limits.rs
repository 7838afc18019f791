//! Deep input is an error and never a crash, and wide input takes linear time.

use std::thread;
use std::time::{Duration, Instant};

use lakewire_values::limits::SQL_DEPTH;

use crate::parse;
use lakewire_values::SqlState;

/// What comes before, what opens a level, what is innermost, and what closes a level.
const NESTINGS: &[[&str; 4]] = &[
    ["select ", "(", "1", ")"],
    ["select ", "- ", "a", ""],
    ["select ", "not ", "a", ""],
    ["select ", "", "1", " + 1"],
    ["select ", "1 + (", "1", ")"],
    ["select ", "", "a", "::int"],
    ["select ", "", "a", "[1]"],
    ["select ", "a[", "1", "]"],
    ["select ", "", "(a)", ".b"],
    ["select ", "", "a", " is null"],
    ["select ", "a and (", "a", ")"],
    ["select ", "a in (", "1", ")"],
    ["select ", "a = any (", "1", ")"],
    ["select ", "a like (", "b", ") escape c"],
    ["select ", "f(", "1", ")"],
    ["select ", "f(1 order by ", "1", ")"],
    ["select ", "f() filter (where ", "a", ")"],
    ["select ", "f() within group (order by ", "a", ")"],
    ["select ", "f() over (rows ", "1", " preceding)"],
    ["select ", "substring(a for ", "1", ")"],
    ["select ", "trim(from ", "a", ")"],
    ["select ", "struct(", "1", ")"],
    ["select ", "cast(", "1", " as int)"],
    ["select ", "case when a then ", "1", " end"],
    ["select array", "[", "1", "]"],
    ["select a::", "array<", "int", ">"],
    ["select a::", "struct<a:", "int", ">"],
    ["select ", "(select ", "1", ")"],
    ["select ", "(select 1 limit ", "1", ")"],
    ["select ", "(select group by cube (", "1", "))"],
    ["select ", "(select window w as (rows ", "1", " preceding))"],
    ["select ", "(select from a join b on ", "1", ")"],
    ["select ", "(select from rows from (f(", "1", ")))"],
    ["select group by ", "grouping sets (", "a", ")"],
    ["", "(", "select", ")"],
    ["", "", "select", " union select"],
    ["", "", "select", " intersect select"],
    ["", "select union (", "select", ")"],
    ["", "with a as (", "select", ") select"],
    ["select from ", "", "t", " cross join t"],
    ["select from ", "t join ", "t", " on true"],
    ["select from ", "t cross join (", "t cross join t", ")"],
    ["select from ", "(select from ", "t", ") t"],
];

/// Parses on a thread with as much stack as the server gives.
fn state(sql: &str) -> Result<(), SqlState> {
    let work = || parse(sql).map(drop).map_err(|error| error.state());
    thread::scope(|scope| {
        thread::Builder::new().stack_size(16 << 20).spawn_scoped(scope, work).unwrap().join().unwrap()
    })
}

#[test]
fn nesting_is_limited() {
    for [before, open, core, close] in NESTINGS {
        let nest = |levels| format!("{before}{}{core}{}", open.repeat(levels), close.repeat(levels));
        assert_eq!(state(&nest(SQL_DEPTH.get() / 5)), Ok(()), "{}", nest(2));
        assert_eq!(state(&nest(SQL_DEPTH.get() * 5)), Err(SqlState::StatementTooComplex), "{}", nest(2));
    }
}

#[test]
fn chains_inside_chains_add_up() {
    let chain = " + 1".repeat(SQL_DEPTH.get() * 2 / 3);
    assert_eq!(state(&format!("select 1{chain}, 1{chain}")), Ok(()));
    assert_eq!(state(&format!("select (1{chain}){chain}")), Err(SqlState::StatementTooComplex));
    let unions = " union select 1".repeat(SQL_DEPTH.get() * 2 / 3);
    assert_eq!(state(&format!("select 1{chain}{unions}")), Err(SqlState::StatementTooComplex));
}

#[test]
fn spelling_out_grouping_sets_is_limited() {
    let sql = format!("select {}1{}", "(select group by grouping sets (rollup (".repeat(50), ", a)))".repeat(50));
    assert_eq!(state(&sql), Err(SqlState::StatementTooComplex));
}

#[test]
fn wide_statements_parse_in_linear_time() {
    for (start, repeated, end) in [
        ("insert into t values (0, '')", ", (1, 'é')", ""),
        ("select a = 0", " and a = 1", ""),
        ("select a", " or a and b", ""),
        ("select a in (0", ", 1", ")"),
        ("select 1", "; select 1", ""),
        ("select 'a'", "\n'b'", ""),
        ("select 1 ", "+-+-", " 1"),
    ] {
        let sql = format!("{start}{}{end}", repeated.repeat(100_000));
        let started = Instant::now();
        let expected = if repeated == "+-+-" { Err(SqlState::StatementTooComplex) } else { Ok(()) };
        assert_eq!(state(&sql), expected, "{start}");
        // A second or so is usual, and anything quadratic takes many minutes.
        assert!(started.elapsed() < Duration::from_secs(30), "{start} took {:?}", started.elapsed());
    }
}
