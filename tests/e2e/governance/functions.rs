//! SQL functions. What they share with PostgreSQL's is in `conformance/`.

use super::shop;
use crate::support::{assert_mentions, refreshes};

#[test]
fn a_function_reads_as_its_owner_and_knows_its_caller() {
    let (_server, db, ann) = shop();
    db.run(
        "CREATE FUNCTION peek(n INT DEFAULT 1 COMMENT 'the key') RETURNS STRING COMMENT 'who' READS SQL DATA
         RETURN SELECT current_user() || max(a) FROM t WHERE a = peek.n; GRANT EXECUTE ON SCHEMA gold TO ann",
    );
    assert_eq!(ann.row("SELECT peek(), shop.gold.peek(n => 2), p FROM gold.peek(1) p"), "ann1|NULL|ann1");
    // Its plan would show what it reads, and so would its text.
    assert_mentions(&ann.fails("EXPLAIN SELECT peek()", "42501"), &["MANAGE", "peek"]);
    let body = "SELECT routine_definition IS NULL FROM information_schema.routines";
    assert_eq!([ann.row(body), db.row(body)], ["t", "f"]);
    assert_eq!(ann.rows("SHOW FUNCTIONS"), ["shop.gold.peek"]);
}

#[test]
fn a_view_keeps_calling_the_function_that_it_was_written_with() {
    let (mut server, db, _) = shop();
    db.run("CREATE FUNCTION t(x int) RETURN x * 2; CREATE VIEW v AS SELECT t(a) AS a, nvl2(a, 1, 0) AS b FROM t");
    db.run("CREATE FUNCTION nvl2(x int, y int, z int) RETURN 9");
    server.restart();
    assert_eq!(server.connect().row("SELECT * FROM shop.gold.v"), "2|1");
}

#[test]
fn replacing_a_function_starts_its_materialized_views_over() {
    let (_server, db, _) = shop();
    db.run("CREATE FUNCTION f(x int) RETURN x + x; CREATE MATERIALIZED VIEW m REFRESH POLICY INCREMENTAL AS SELECT f(a) FROM t");
    db.run("INSERT INTO t VALUES (3); REFRESH MATERIALIZED VIEW m");
    db.run("CREATE OR REPLACE FUNCTION f(x int) RETURN x * x; REFRESH MATERIALIZED VIEW m");
    assert_eq!(db.sorted("SELECT * FROM m"), ["1", "9"]);
    assert_eq!(refreshes(&db, "m", "technique"), ["FULL", "INCREMENTAL", "FULL"]);
    db.fails("CREATE OR REPLACE FUNCTION f(x int) RETURN 'text'", "2BP01");
}

#[test]
fn a_function_cannot_call_itself_or_be_part_of_a_table() {
    let (_server, db, _) = shop();
    db.run("CREATE FUNCTION f(x int) RETURN x; CREATE FUNCTION g(x int) RETURN f(x); CREATE TEMPORARY FUNCTION h() RETURN 1");
    db.fails("CREATE OR REPLACE FUNCTION f(x int) RETURN g(x)", "42P17");
    db.fails("CREATE TABLE checked (a int CHECK (f(a) > 0))", "0A000");
    db.fails("CREATE FUNCTION lasting() RETURN h()", "0A000");
    db.fails("CREATE FUNCTION f(x text) RETURN x", "42723");
}
