//! Seeded histories of writes, definitions, savepoints and refreshes, played on Lakewire and PostgreSQL side by side.

use lakewire_tests::Connection;
use lakewire_tests::tools::{Oracle, Python, run_all};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::support::{sqlstate, start};

const SET_UP: &str = "CREATE TABLE t (k int, v int); CREATE TABLE u (k int, v int);
    CREATE MATERIALIZED VIEW m AS SELECT k, count(*) AS n, sum(v) AS total FROM t GROUP BY k";

const STEPS: usize = 250;

/// Some fail, depending on what came before, and that is compared too.
fn statement(random: &mut StdRng) -> String {
    let (k, v, savepoint) = (random.random_range(0..6), random.random_range(1..9), random.random_range(0..2));
    let (table, other) = if random.random_bool(0.7) { ("t", "u") } else { ("u", "t") };
    match random.random_range(0..36) {
        0..6 => format!("INSERT INTO {table} (k, v) VALUES ({k}, {v}), (NULL, {v})"),
        6 => format!("INSERT INTO {table} (k, v) SELECT i % 6, i FROM generate_series(1, {v} * 5) AS g (i)"),
        7 => format!("INSERT INTO {table} (k, v) SELECT DISTINCT k, v FROM {other} WHERE k = {k}"),
        8..11 => format!("UPDATE {table} SET v = v + {v} WHERE k = {k} RETURNING v"),
        11 => format!("UPDATE {table} SET v = 100 / (v - {v})"),
        12..14 => format!("DELETE FROM {table} WHERE k = {k} OR v = {v}"),
        14 => format!("DELETE FROM {table} USING {other} WHERE t.k = u.k AND t.v = {v}"),
        15 => format!(
            "MERGE INTO {table} x USING (SELECT k, max(v) AS v FROM {other} GROUP BY k) s ON x.k = s.k
             WHEN MATCHED AND x.v > s.v THEN DELETE WHEN MATCHED THEN UPDATE SET v = s.v
             WHEN NOT MATCHED THEN INSERT (k, v) VALUES (s.k, s.v)"
        ),
        16 => format!("TRUNCATE {table}"),
        17 => format!("ALTER TABLE {table} ADD COLUMN IF NOT EXISTS extra int DEFAULT {v}"),
        18 => format!("ALTER TABLE {table} ADD COLUMN IF NOT EXISTS extra int"),
        19 => format!("ALTER TABLE {table} DROP COLUMN IF EXISTS extra"),
        20 => format!("ALTER TABLE u ALTER v TYPE {}", ["int", "bigint"][savepoint]),
        21 => "ALTER TABLE u RENAME TO old; CREATE TABLE u AS SELECT k, v FROM old; DROP TABLE old".into(),
        22..25 => "REFRESH MATERIALIZED VIEW m".into(),
        25..29 => "BEGIN; SAVEPOINT s0".into(),
        29..31 => format!("SAVEPOINT s{savepoint}"),
        31..33 => format!("ROLLBACK TO s{savepoint}"),
        33 => "ROLLBACK".into(),
        _ => "COMMIT".into(),
    }
}

fn outcome(db: &Connection, sql: &str) -> Result<Vec<String>, String> {
    let mut rows = db.try_rows(sql).map_err(|error| sqlstate(&error).to_owned())?;
    rows.sort();
    Ok(rows)
}

#[test]
fn every_step_has_postgresqls_outcome() {
    const CONTENTS: &str = "SELECT 't', * FROM t; SELECT 'u', * FROM u; SELECT 'm', * FROM m";
    for seed in 0..if run_all() { 40 } else { 2 } {
        let Some(oracle) = Oracle::create() else { return };
        let (postgres, (mut server, db), mut random) = (oracle.connect(), start(), StdRng::seed_from_u64(seed));
        let history = (0..STEPS).map(|_| statement(&mut random));
        for sql in [SET_UP.to_owned()].into_iter().chain(history).chain(["COMMIT".to_owned()]) {
            println!("{sql};");
            assert_eq!(outcome(&db, &sql), outcome(&postgres, &sql), "seed {seed}: {sql}");
            assert_eq!(outcome(&db, CONTENTS), outcome(&postgres, CONTENTS), "seed {seed}: after {sql}");
        }

        server.kill();
        server.restart();
        let db = server.connect();
        assert_eq!(db.sorted(CONTENTS), postgres.sorted(CONTENTS), "seed {seed}: after a restart");
        let Some(python) = Python::find() else { continue };
        for table in ["t", "u", "m"] {
            let mut rows = python.run("query_delta.py", &[&db.detail(table, "Location"), "SELECT * FROM t"]);
            rows.sort();
            assert_eq!(rows, postgres.sorted(&format!("TABLE {table}")), "seed {seed}: {table} in Delta");
        }
    }
}
