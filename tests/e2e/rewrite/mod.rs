//! Queries that are answered from materialized views, and those that must not be.

mod generated;

use lakewire_tests::{Connection, Server};

const TABLES: &str = "
    CREATE TABLE shops (id int, region text, opened date);
    INSERT INTO shops VALUES (1, 'north', '2020-01-01'), (2, 'north', '2021-06-01'), (3, 'south', NULL), (4, NULL, '2020-01-01');
    CREATE TABLE sales (shop int, at timestamptz, kind text, units int, price numeric(8, 2), weight float8);
    INSERT INTO sales VALUES (1, '2024-01-01 23:30Z', 'a', 1, 1.5, 0.1), (1, '2024-01-02 10:00Z', 'b', 2, NULL, 0.2),
        (2, '2024-02-01 12:00Z', 'a', NULL, 10, 0.3), (3, NULL, NULL, 4, 2.25, NULL), (NULL, '2024-02-01 01:00Z', 'a', 8, 7, 1)";
const VIEW: &str = "CREATE MATERIALIZED VIEW totals AS
    SELECT region, kind, at::date AS day, count(*) AS n, sum(units * price) AS revenue, max(price) AS top, avg(units) AS mean, sum(weight) AS weight
    FROM sales JOIN shops ON shop = id WHERE units > 0 GROUP BY 1, 2, 3";
const FROM: &str = "FROM shops, sales WHERE 0 < units AND id = shop";

fn start() -> (Server, Connection) {
    let (server, db) = crate::support::start();
    db.run(TABLES);
    db.run(VIEW);
    (server, db)
}

fn by_region() -> String {
    format!("SELECT region, count(*), sum(units * price) {FROM} GROUP BY 1")
}

/// Says whether the query is rewritten, having checked that its answer does not depend on that.
#[track_caller]
fn is_rewritten(db: &Connection, query: &str) -> bool {
    let shows_it =
        || db.rows(&format!("EXPLAIN {query}"))[0].starts_with("Rewritten to read the materialized view main.public.");
    let (rewritten, answer) = (shows_it(), db.sorted(query));
    db.run("SET materialized_view_rewrite = off");
    assert_eq!((answer, shows_it()), (db.sorted(query), false), "{query}");
    db.run("RESET materialized_view_rewrite");
    rewritten
}

#[test]
fn the_same_or_a_coarser_grouping_with_filters_on_keys_reads_the_view() {
    let (_server, db) = start();
    assert_eq!(db.sorted(&by_region()), ["north|2|1.50", "south|1|9.00"]);
    let plan = db.rows(&format!("EXPLAIN {}", by_region())).join("\n");
    assert!(plan.contains("TableScan: totals") && !plan.contains("TableScan: sales"), "{plan}");
    for query in [
        by_region(),
        format!(
            "SELECT kind, at::date, region, avg(units) {FROM} AND kind <> 'b' GROUP BY 1, 2, 3 HAVING count(*) > 0 ORDER BY 4"
        ),
        format!("SELECT count(*), max(price), count(DISTINCT kind), min(region) {FROM} AND at::date > current_date"),
        format!("SELECT upper(region), date_trunc('month', at::date), max(price) {FROM} GROUP BY 1, 2"),
        format!(
            "SELECT region, count(1), count(*) FILTER (WHERE kind = 'z'), sum(units * price) FILTER (WHERE kind = 'a') {FROM} GROUP BY 1"
        ),
        format!("SELECT *, rank() OVER (ORDER BY sum) FROM ({}) r LEFT JOIN shops USING (region)", by_region()),
    ] {
        assert!(is_rewritten(&db, &query), "{query}");
    }
    for query in [
        "SELECT region, count(*) FROM shops JOIN sales ON id = shop GROUP BY 1".into(),
        "SELECT region, count(*) FROM shops LEFT JOIN sales ON id = shop AND units > 0 GROUP BY 1".into(),
        format!("SELECT region, count(*) {FROM} AND price > 2 GROUP BY 1"),
        format!("SELECT opened, count(*) {FROM} GROUP BY 1"),
        format!("SELECT region, count(NULL::int) {FROM} GROUP BY 1"),
        format!("SELECT region, count(*) FILTER (WHERE price > 2) {FROM} GROUP BY 1"),
        format!("SELECT region, min(price) {FROM} GROUP BY 1"),
        format!("SELECT region, sum(weight) {FROM} GROUP BY 1"),
        format!("SELECT region, count(*) {FROM} AND random() < 2 GROUP BY 1"),
    ] {
        assert!(!is_rewritten(&db, &query), "{query}");
    }
    db.run("SET TIME ZONE 'Asia/Tokyo'");
    assert!(
        is_rewritten(&db, &by_region()) && !is_rewritten(&db, &format!("SELECT at::date, count(*) {FROM} GROUP BY 1"))
    );
}

#[test]
fn a_view_of_time_windows_is_read() {
    let (_server, db) = start();
    let day = "window(at, '1 day')";
    db.run(&format!(
        "CREATE MATERIALIZED VIEW daily AS SELECT kind, {day} AS day, sum(price) AS total FROM sales GROUP BY 1, 2"
    ));
    for (query, expected) in [
        (format!("SELECT kind, {day}, sum(price) FROM sales GROUP BY 1, 2"), true),
        (format!("SELECT window.start, sum(price) FROM sales WHERE kind = 'a' GROUP BY {day}"), true),
        ("SELECT window.start, sum(price) FROM sales GROUP BY window(at, '1 hour')".into(), false),
        // A row without a time is in no window.
        ("SELECT sum(price) FROM sales".into(), false),
    ] {
        assert_eq!(is_rewritten(&db, &query), expected, "{query}");
    }
}

#[test]
fn what_depends_on_the_order_of_rows_or_the_sign_of_zero_is_not_taken_from_a_view() {
    let (_server, db) = start();
    let joined = "FROM sales JOIN shops ON shop = id";
    db.run(&format!(
        "INSERT INTO sales (weight) VALUES (0), ('-0');
         CREATE MATERIALIZED VIEW joined AS SELECT kind, region, units, weight {joined} ORDER BY weight DESC;
         CREATE MATERIALIZED VIEW weights AS SELECT weight, weight::text AS shown, count(*) AS n FROM sales GROUP BY 1"
    ));
    for (query, expected) in [
        (format!("SELECT region, sum(units) {joined} GROUP BY 1"), true),
        (format!("SELECT region, sum(weight) {joined} GROUP BY 1"), false),
        (format!("SELECT region, string_agg(kind, ',') {joined} GROUP BY 1"), false),
        ("SELECT weight, count(*) FROM sales WHERE weight > 0 GROUP BY 1".into(), true),
        ("SELECT count(*) FROM sales WHERE weight = '-0'".into(), true),
        ("SELECT weight::text, count(*) FROM sales GROUP BY 1".into(), false),
        ("SELECT count(*) FROM sales WHERE atan2(weight, -1) > 0".into(), false),
        ("SELECT count(DISTINCT weight::text) FROM sales".into(), false),
    ] {
        assert_eq!(is_rewritten(&db, &query), expected, "{query}");
    }
}

#[test]
fn a_total_over_no_rows_does_not_stand_for_a_row() {
    let (_server, db) = start();
    let none = "FROM sales WHERE units < 0";
    db.run(&format!("CREATE MATERIALIZED VIEW nothing AS SELECT count(*) AS n, max(price) AS top {none}"));
    assert!(is_rewritten(&db, &format!("SELECT max(price), count(*) + 1 {none}")));
    for query in [format!("SELECT 'a'::text, count(*) {none} GROUP BY 1"), format!("SELECT min(1), count(*) {none}")] {
        assert!(!is_rewritten(&db, &query), "{query}");
    }
}

#[test]
fn only_a_view_that_is_current_for_what_the_query_sees_is_read() {
    let ((server, db), query) = (start(), by_region());
    let reader = server.connect();
    reader.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1 FROM shops");
    for change in [
        "INSERT INTO sales VALUES (3, NULL, 'c', 1, 1)",
        "UPDATE shops SET region = 'east' WHERE id = 1",
        "RESTORE sales VERSION AS OF 0",
        "ALTER TABLE sales ALTER price TYPE numeric(8, 2) USING price + 1",
        "REFRESH MATERIALIZED VIEW totals WITH NO DATA",
    ] {
        db.run(&format!("BEGIN; {change}"));
        assert!(!is_rewritten(&db, &query), "before the commit of {change}");
        db.run("COMMIT");
        assert!(!is_rewritten(&db, &query), "after {change}");
        db.run("REFRESH MATERIALIZED VIEW totals");
        assert!(is_rewritten(&db, &query), "after {change} and a refresh");
    }
    assert!(is_rewritten(&reader, &query));
    assert_eq!(reader.sorted(&query), ["north|2|1.50", "south|1|9.00"]);
    db.run("INSERT INTO shops VALUES (5); REFRESH MATERIALIZED VIEW totals");
    db.run("OPTIMIZE shops");
    assert!(
        is_rewritten(&db, &query) && !is_rewritten(&db, &query.replace("FROM shops", "FROM shops VERSION AS OF 0"))
    );
}

#[test]
fn a_view_whose_query_has_come_to_mean_something_else_is_not_read() {
    let (_server, db) = start();
    let query = "SELECT kind, count(*) FROM chosen GROUP BY 1";
    db.run(&format!(
        "CREATE VIEW chosen AS SELECT * FROM sales WHERE units > shop; CREATE MATERIALIZED VIEW m AS {query}"
    ));
    assert!(is_rewritten(&db, query));
    db.run("CREATE OR REPLACE VIEW chosen AS SELECT * FROM sales WHERE units < shop");
    assert!(!is_rewritten(&db, query));

    db.run(
        "CREATE FUNCTION few(units int) RETURNS boolean RETURN units < 3; ALTER TABLE sales SET ROW FILTER few ON (units);
         REFRESH MATERIALIZED VIEW totals; ALTER TABLE sales DROP ROW FILTER",
    );
    assert!(!is_rewritten(&db, &by_region()));
    let query = "SELECT shop, count(*) AS n FROM sales GROUP BY 1";
    db.run(&format!(
        "CREATE MATERIALIZED VIEW dropping (CONSTRAINT c EXPECT (n > 1) ON VIOLATION DROP ROW) AS {query}"
    ));
    assert!(!is_rewritten(&db, query));
}

#[test]
fn the_user_must_be_free_to_read_all_of_both() {
    let ((server, db), query) = (start(), by_region());
    db.run(&format!(
        "CREATE USER ann PASSWORD 'pw'; GRANT USE CATALOG ON CATALOG main TO ann; GRANT USE SCHEMA ON SCHEMA public TO ann;
         CREATE VIEW report AS {query}; GRANT SELECT ON totals TO ann; GRANT SELECT ON report TO ann;
         CREATE FUNCTION northern(region text) RETURNS boolean RETURN region = 'north' OR current_user = 'admin'"
    ));
    let ann = Connection::open(&server.url_for("ann", "pw", "main"));
    ann.fails(&query, "42501");
    assert!(!is_rewritten(&ann, "TABLE report"));
    db.run("GRANT SELECT ON sales TO ann; GRANT SELECT ON shops TO ann");
    assert!(is_rewritten(&ann, &query) && is_rewritten(&ann, "TABLE report"));
    for (restrict, lift) in [
        ("REVOKE SELECT ON totals FROM ann", "GRANT SELECT ON totals TO ann"),
        (
            "ALTER MATERIALIZED VIEW totals SET ROW FILTER northern ON (region)",
            "ALTER MATERIALIZED VIEW totals DROP ROW FILTER",
        ),
        ("ALTER TABLE shops SET ROW FILTER northern ON (region); REFRESH MATERIALIZED VIEW totals", "SELECT 1"),
    ] {
        assert!(is_rewritten(&ann, &query), "before {restrict}");
        db.run(restrict);
        assert!(!is_rewritten(&ann, &query), "after {restrict}");
        db.run(lift);
    }
}
