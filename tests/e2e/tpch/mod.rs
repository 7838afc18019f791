//! The 22 TPC-H queries at scale factor 0.01, against PostgreSQL's answers on the same rows.

use std::fmt::Display;

use lakewire_tests::s3::S3;
use lakewire_tests::tools::{Oracle, oracle_url};
use lakewire_tests::{Connection, Server, Worker, eventually};
use tpchgen::distribution::Distributions;
use tpchgen::generators::{
    CustomerGenerator, LineItemGenerator, NationGenerator, OrderGenerator, PartGenerator, PartSuppGenerator,
    RegionGenerator, SupplierGenerator,
};
use tpchgen::q_and_a::queries;
use tpchgen::text::TextPool;

const SCALE: f64 = 0.01;

/// Each query's parameters, chosen so that it finds rows at this scale.
const PARAMETERS: &str = include_str!("parameters.txt");

/// Each table as COPY's text, with `|` between the values.
fn generate() -> [(&'static str, String); 8] {
    fn lines(rows: impl Iterator<Item = impl Display>) -> String {
        rows.map(|row| format!("{}\n", row.to_string().trim_end_matches('|'))).collect()
    }
    let words = Distributions::static_default();
    // The usual pool of 300 MB takes a debug build longer to make than the whole test takes.
    let text = &TextPool::new(1 << 20, words);
    [
        ("region", lines(RegionGenerator::new_with_distributions_and_text_pool(words, text).iter())),
        ("nation", lines(NationGenerator::new_with_distributions_and_text_pool(words, text).iter())),
        ("part", lines(PartGenerator::new_with_distributions_and_text_pool(SCALE, 1, 1, words, text).iter())),
        ("supplier", lines(SupplierGenerator::new_with_distributions_and_text_pool(SCALE, 1, 1, words, text).iter())),
        ("partsupp", lines(PartSuppGenerator::new_with_text_pool(SCALE, 1, 1, text).iter())),
        ("customer", lines(CustomerGenerator::new_with_distributions_and_text_pool(SCALE, 1, 1, words, text).iter())),
        ("orders", lines(OrderGenerator::new_with_distributions_and_text_pool(SCALE, 1, 1, words, text).iter())),
        ("lineitem", lines(LineItemGenerator::new_with_distributions_and_text_pool(SCALE, 1, 1, words, text).iter())),
    ]
}

fn query(number: i32, parameters: &str) -> String {
    // PostgreSQL takes no precision after DAY, and `:s` is the number of a benchmark stream.
    let template = queries::query(number).unwrap().replace("day (3)", "day").replace(":s", "0");
    let parameters: Vec<_> = parameters.split(',').collect();
    // Backwards, since `:1` is the start of `:10`.
    parameters.iter().enumerate().rfold(template, |sql, (index, value)| sql.replace(&format!(":{}", index + 1), value))
}

/// Quotients may differ from PostgreSQL's after 16 significant digits, and any numeric in its padding zeros.
fn same_value(ours: &str, theirs: &str) -> bool {
    // In units of 1e-20, which is exact for every number here.
    let decimal = |text: &str| {
        let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
        format!("{whole}{fraction:0<20.20}").parse::<i128>().ok()
    };
    match (decimal(ours), decimal(theirs)) {
        (Some(ours), Some(theirs)) => (ours - theirs).abs() <= theirs.abs() / 10_i128.pow(15),
        _ => ours == theirs,
    }
}

fn same_row(ours: &str, theirs: &str) -> bool {
    ours.split('|').count() == theirs.split('|').count()
        && ours.split('|').zip(theirs.split('|')).all(|(ours, theirs)| same_value(ours, theirs))
}

fn load(db: &Connection, tables: &[(&str, String)]) {
    db.run(include_str!("schema.sql"));
    for (table, rows) in tables {
        // A file for each worker.
        let lines = Vec::from_iter(rows.split_inclusive('\n'));
        for third in lines.chunks(lines.len().div_ceil(3)) {
            db.copy_in(&format!("COPY {table} FROM STDIN (DELIMITER '|')"), third.concat().as_bytes().chunks(1 << 16))
                .unwrap();
        }
    }
}

#[test]
fn all_22_queries_give_postgresqls_answers() {
    check(&Server::start().connect());
}

#[test]
fn they_do_when_planned_as_large_queries() {
    check(&Server::start_with(&["--parallel-rows", "0"]).connect());
}

#[test]
fn they_do_on_three_workers_over_s3_and_each_reads_its_share() {
    let (Some(s3), Some(_)) = (S3::start(), oracle_url()) else { return };
    let workers = [(); 3].map(|()| Worker::start(&s3.variables(), &[]));
    let server = Server::with_workers(&workers, &s3.variables(), &["--warehouse", "s3://lake/tpch"]);
    let db = server.connect();
    check(&db);
    for (number, parameters) in (1..).zip(PARAMETERS.lines()).filter(|(number, _)| *number != 15) {
        let plan = db.rows(&format!("EXPLAIN {}", query(number, parameters))).join("\n");
        assert!(plan.contains("Workers: 3"), "Q{number} stays on the server: {plan}");
    }
    eventually("the tasks end", || workers.iter().all(|worker| worker.tasks_running() == 0));
    let shares = workers.each_ref().map(Worker::rows_read);
    assert!(shares.iter().all(|share| *share > shares.iter().sum::<u64>() / 6), "{shares:?}");
}

fn check(db: &Connection) {
    let Some(oracle) = Oracle::create() else { return };
    let (postgres, tables) = (oracle.connect(), generate());
    load(&postgres, &tables);
    // Without these, PostgreSQL scans lineitem once for each row of a correlated subquery.
    postgres.run("CREATE INDEX ON lineitem (l_partkey); CREATE INDEX ON lineitem (l_orderkey); ANALYZE");
    let answer = |(number, parameters)| {
        let sql = query(number, parameters);
        let expected = postgres.rows(&sql);
        assert!(expected.first().is_some_and(|row| row != "NULL"), "Q{number} finds nothing, so it tests little");
        (number, sql, expected)
    };
    let cases: Vec<_> = (1..).zip(PARAMETERS.lines()).map(answer).collect();

    load(db, &tables);
    let mut faults = Vec::new();
    for (number, sql, expected) in cases {
        match db.try_rows(&sql) {
            Err(error) => faults.push(format!("Q{number}: {error:?}")),
            Ok(rows) if rows.len() != expected.len() => {
                faults.push(format!("Q{number}: {} rows, and PostgreSQL has {}", rows.len(), expected.len()));
            }
            Ok(rows) => {
                let wrong = rows.iter().zip(&expected).find(|(ours, theirs)| !same_row(ours, theirs));
                faults.extend(wrong.map(|(ours, theirs)| format!("Q{number}: {ours}, and PostgreSQL has {theirs}")));
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}
