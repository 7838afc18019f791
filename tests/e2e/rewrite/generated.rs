//! Random views, and random queries that are nearly like them.

use lakewire_tests::tools::run_all;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, SeedableRng};

use super::{TABLES, is_rewritten};
use crate::support::start;

const JOINS: &[&str] = &[
    "sales JOIN shops ON shop = id",
    "shops JOIN sales ON id = shop",
    "sales LEFT JOIN shops ON shop = id",
    "shops RIGHT JOIN sales ON id = shop",
    "shops LEFT JOIN sales ON shop = id",
    "shops LEFT JOIN sales ON shop = id AND kind = 'a'",
    "shops LEFT JOIN (SELECT * FROM sales WHERE kind = 'a') s ON shop = id",
    "shops LEFT JOIN (SELECT shop, at, coalesce(kind, 'a') AS kind, units, price FROM sales) s ON shop = id",
    "sales FULL JOIN shops ON shop = id",
    "sales JOIN shops ON units = id",
    "sales CROSS JOIN shops",
];
const CONDITIONS: &[&str] = &[
    "kind = 'a'",
    "kind IS NULL",
    "region <> 'south'",
    "units > 1",
    "shop = id",
    "shop = units",
    "id < 3",
    "price * 2 < 10 OR region IS NULL",
    "false",
];
const KEYS: &[&str] = &["region", "kind", "shop", "id", "units", "at::date", "coalesce(kind, 'a')", "price"];
const AGGREGATES: &[&str] = &[
    "count(*)",
    "count(price)",
    "sum(price)",
    "avg(price)",
    "sum(units)",
    "sum(shop::bigint)",
    "sum(units * price) / 2",
    "min(price)",
    "max(kind)",
    "count(DISTINCT kind)",
    "sum(DISTINCT units)",
    "count(*) FILTER (WHERE kind = 'a')",
    "bool_or(units > 2)",
];
const HAVING: &[&str] = &["count(*) > 1", "min(price) < 5"];

#[derive(Clone)]
struct Select {
    join: &'static str,
    conditions: Vec<&'static str>,
    keys: Vec<&'static str>,
    aggregates: Vec<&'static str>,
    having: Vec<&'static str>,
}

fn some(rng: &mut StdRng, choices: &[&'static str], chance: f64) -> Vec<&'static str> {
    let mut chosen = Vec::from_iter(choices.iter().copied().filter(|_| rng.random_bool(chance)));
    chosen.shuffle(rng);
    chosen
}

impl Select {
    fn random(rng: &mut StdRng) -> Self {
        let is_grouped = rng.random_bool(0.85);
        Self {
            join: JOINS.choose(rng).unwrap(),
            conditions: some(rng, CONDITIONS, 0.08),
            keys: some(rng, KEYS, if is_grouped { 0.4 } else { 0.8 }),
            aggregates: some(rng, AGGREGATES, if is_grouped { 0.6 } else { 0.0 }),
            having: some(rng, HAVING, if is_grouped { 0.08 } else { 0.0 }),
        }
    }

    fn nearly(&self, rng: &mut StdRng) -> Self {
        let mut vary = |own: &[_], kept, all, added| [some(rng, own, kept), some(rng, all, added)].concat();
        let kept_keys = if self.having.is_empty() { 0.6 } else { 0.95 };
        Self {
            conditions: vary(&self.conditions, 0.9, CONDITIONS, 0.07),
            keys: vary(&self.keys, kept_keys, KEYS, 0.02),
            aggregates: vary(&self.aggregates, 0.25, AGGREGATES, 0.03),
            having: vary(&self.having, 0.9, HAVING, 0.08),
            join: if rng.random_bool(0.8) { self.join } else { JOINS.choose(rng).unwrap() },
        }
    }

    fn sql(&self) -> String {
        let clause = |word: &str, parts: &[&str], between: &str| match parts {
            [] => String::new(),
            _ => format!(" {word} ({})", parts.join(between)),
        };
        let items =
            self.keys.iter().chain(&self.aggregates).zip(0..).map(|(item, number)| format!(", {item} AS c{number}"));
        let is_grouped = !self.aggregates.is_empty() || !self.having.is_empty();
        format!(
            "SELECT 1 AS one{} FROM {}{}{}{}",
            String::from_iter(items),
            self.join,
            clause("WHERE", &self.conditions, ") AND ("),
            clause("GROUP BY", if is_grouped { &self.keys } else { &[] }, "), ("),
            clause("HAVING", &self.having, ") AND (")
        )
    }
}

#[test]
fn a_rewritten_query_has_the_answer_that_it_has_from_the_tables() {
    let (_server, db) = start();
    db.run(TABLES);
    db.run("INSERT INTO sales SELECT nullif(i % 6, 0), '2024-01-01', (ARRAY['a', 'b'])[i % 3], nullif(i % 5, 0), nullif(i % 7, 0) / 4.0 FROM generate_series(1, 60) i");
    let (views, mut rewritten) = (if run_all() { 2000 } else { 30 }, 0);
    for seed in 0..views {
        let rng = &mut StdRng::seed_from_u64(seed);
        let view = Select::random(rng);
        db.run(&format!(
            "DROP MATERIALIZED VIEW IF EXISTS m; CREATE MATERIALIZED VIEW m REFRESH POLICY FULL AS {}",
            view.sql()
        ));
        println!("{seed}: {}", view.sql());
        rewritten += (0..8).filter(|_| is_rewritten(&db, &view.nearly(rng).sql())).count() as u64;
    }
    assert!(rewritten > views, "only {rewritten} queries were rewritten");
}
