//! Generated queries, views and streams over long text, nested values, wide rows and many groups. Under a limit that
//! makes them spill, they give PostgreSQL's answers.

use lakewire_tests::tools::run_all;
use rand::prelude::*;

use super::beside_postgres;
use crate::incremental::generator::Generator;

const MORE_COLUMNS: usize = 30;

/// Every relation has the columns `k int, v int, s text, tags text[]`. Few rows share a `k`, and many a `v`.
const OPERATORS: &[&str] = &[
    "SELECT k, v, {s|repeat(s, 2)|upper(s)} AS s, {tags|array_append(tags, s)} AS tags FROM $1 x WHERE {k % 3 > 0|length(s) > v|tags IS NOT NULL}",
    "SELECT DISTINCT {k|k / 2} AS k, v, s, tags FROM $1 x",
    "SELECT k, v, s, tags FROM $1 x {UNION|INTERSECT|EXCEPT ALL} SELECT k, v, s, tags FROM $2 y WHERE k % 4 > 0",
    "SELECT x.k, y.v, {x.s|y.s} AS s, y.tags FROM $1 x {JOIN|LEFT JOIN|FULL JOIN} $2 y ON x.k = y.k{| + 1| AND x.s = y.s}",
    "SELECT * FROM $1 x WHERE {|NOT }EXISTS (SELECT FROM $2 y WHERE y.s = x.s AND y.k {=|<} x.k)",
    "SELECT * FROM $1 x WHERE s {|NOT }IN (SELECT s FROM $2 y WHERE k % 2 = 0 AND s IS NOT NULL){| OR v = 1}",
    "SELECT k, count({*|DISTINCT s})::int AS v, {max(s)|string_agg(s, ',' ORDER BY s)} AS s,
       {max(tags)|array_agg(left(s, 50) ORDER BY s)} AS tags FROM $1 x GROUP BY k",
    "SELECT min(k) AS k, percentile_disc(0.5) WITHIN GROUP (ORDER BY v) AS v, s, min(tags) AS tags FROM $1 x GROUP BY s",
    "SELECT k, ({count(*)|sum(v)|rank()|100 * cume_dist()} OVER ({|PARTITION BY v|ORDER BY k|PARTITION BY v ORDER BY s}))::int % 5 AS v, s, tags FROM $1 x",
    "SELECT DISTINCT ON (k) * FROM $1 x ORDER BY k, s, v, tags",
    "SELECT * FROM $1 x ORDER BY s {ASC|DESC}, k, v, tags OFFSET 100",
    "SELECT k, v, unnest(tags[1:2]) AS s, tags FROM $1 x",
];

/// What a stream of `events` is made with, and the query that its table must equal.
const STREAMS: [(&str, &str); 3] = [
    (
        "CREATE STREAMING TABLE $s AS SELECT * FROM STREAM events WHERE k % 5 > 0",
        "SELECT * FROM events WHERE k % 5 > 0",
    ),
    (
        "CREATE STREAMING TABLE $s AS SELECT k, count(*)::int AS v, max(s) AS s, ARRAY[min(s)] AS tags FROM STREAM events GROUP BY k",
        "SELECT k, count(*)::int AS v, max(s) AS s, ARRAY[min(s)] AS tags FROM events GROUP BY k",
    ),
    (
        "CREATE STREAMING TABLE $s; CREATE FLOW f AS AUTO CDC INTO $s FROM STREAM events KEYS (k) SEQUENCE BY id",
        "SELECT DISTINCT ON (k) * FROM events ORDER BY k, id DESC",
    ),
];

fn rows(first: usize, count: usize, random: &mut StdRng) -> String {
    let (keys, length) = (random.random_range(count / 2..count), random.random_range(20..60));
    let more = String::from_iter((0..MORE_COLUMNS).map(|number| format!(", id + {number} AS c{number}")));
    format!(
        "SELECT id, nullif(id * 7919 % {keys}, 1) AS k, nullif(id % 5, 2) AS v,
           CASE WHEN id % 50 > 0 THEN repeat(md5((id % {keys})::text), 1 + id % {length}) END AS s,
           CASE WHEN id % 70 > 0 THEN ARRAY[md5(id::text), NULL, 'tag ' || id % 9] END AS tags{more}
         FROM generate_series({first}, {}) id",
        first + count - 1
    )
}

fn digest(rows: &str) -> String {
    let weighed = "sum(k::int8 * v), sum(octet_length(s)::int8 * (k % 7)), sum(cardinality(tags) * v)";
    format!("SELECT count(*), {weighed}, max(left(s, 40)), left(min(tags[1]), 40) FROM ({rows}) q")
}

#[test]
fn bulky_data_under_a_small_limit_gives_postgresqls_answers() {
    let (seeds, count) = if run_all() { (0..40, 20_000) } else { (0..1, 3000) };
    for seed in seeds {
        let mut generator = Generator(StdRng::seed_from_u64(seed));
        beside_postgres(8, |db, postgres| {
            let both = |sql: &str| [db, postgres].iter().for_each(|db| db.run(sql));
            let expect_same = |own: &str, theirs: &str| {
                assert_eq!(db.row(&digest(own)), postgres.row(&digest(theirs)), "seed {seed}: {theirs}")
            };
            both(&format!("CREATE TABLE events AS {}", rows(1, count, &mut generator.0)));
            let sources = ["(SELECT k, v, s, tags FROM events)".to_owned()];
            for _ in 0..8 {
                let query = generator.composed(OPERATORS, &sources, 2);
                expect_same(&query, &query);
            }

            let views = [1, 2].map(|depth| generator.composed(OPERATORS, &sources, depth));
            let views = views.map(|query| (format!("CREATE MATERIALIZED VIEW $s AS {query}"), query));
            let datasets =
                Vec::from_iter(views.into_iter().chain(STREAMS.map(|(create, query)| (create.into(), query.into()))));
            (0..).zip(&datasets).for_each(|(number, (create, _))| db.run(&create.replace("$s", &format!("d{number}"))));
            both(&format!("INSERT INTO events {}", rows(count + 1, count / 20, &mut generator.0)));
            for (number, (create, query)) in datasets.iter().enumerate() {
                db.run(&format!(
                    "REFRESH {} d{number}",
                    if create.contains("VIEW") { "MATERIALIZED VIEW" } else { "TABLE" }
                ));
                expect_same(&format!("TABLE d{number}"), query);
            }
        });
    }
}
