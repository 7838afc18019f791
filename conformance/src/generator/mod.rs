//! Generates queries, and compares a server's answers to them with PostgreSQL's.
//!
//! [`query`] and [`from`] build a query's clauses, and [`expr`] fills them with typed expressions from the forms in
//! `grammar/`. Every query has one right answer: whatever depends on order is given a total one, and values that are
//! equal but print differently, such as `0` and `-0`, are made alike before anything chooses between them.

mod expr;
mod from;
mod grammar;
mod node;
mod query;
mod report;
mod scope;
mod types;
mod verdict;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

pub use report::Report;

use self::node::Node;
use self::report::Finding;
use self::types::Ty;
use self::verdict::{Verdict, judge};
use crate::answer::{Answer, Table};
use crate::compare::Tolerance;
use crate::server::{Database, Session};
use crate::{Protocol, Result, Server};

const TABLES: &str = include_str!("tables.sql");
const ZONES: [&str; 5] = ["UTC", "UTC", "UTC", "America/New_York", "Asia/Kolkata"];
/// The most smaller queries to try for one finding.
const SHRINK_ATTEMPTS: usize = 300;

#[derive(Clone, Debug, clap::Args)]
pub struct Options {
    /// The same seed gives the same queries
    #[arg(long, default_value_t = 1)]
    pub seed: u32,
    /// The number of the first query
    #[arg(long, default_value_t = 0)]
    pub start: u32,
    /// How many queries to compare
    #[arg(long, default_value_t = 500)]
    pub count: u32,
    /// How many findings to shrink
    #[arg(long, default_value_t = 20)]
    pub shrink: usize,
    /// Also list the queries that PostgreSQL rejects
    #[arg(long)]
    pub rejected: bool,
    /// First make each query a materialized view on the server, which may then answer it
    #[arg(long)]
    pub views: bool,
}

pub async fn run(server: &Server, oracle: &Server, options: &Options) -> Report {
    let mut report = Report::new(options.seed);
    let compare = async |ours: &Database| {
        let compare = async |theirs: &Database| {
            Pair { server: ours.session(), oracle: theirs.session() }.compare_all(options, &mut report).await
        };
        oracle.with_database(compare).await
    };
    if let Err(error) = server.with_database(compare).await {
        report.interrupt(error.to_string());
    }
    report
}

/// One generated query, and how to ask it.
#[derive(Clone)]
struct Case {
    number: u32,
    query: Node,
    tolerance: Tolerance,
    zone: &'static str,
    protocol: Protocol,
}

impl Case {
    /// Each query has its own random sequence, so that any one can be made again alone.
    fn new(seed: u32, number: u32) -> Self {
        let rng = StdRng::seed_from_u64(u64::from(seed) << 32 | u64::from(number));
        let mut generator = Generator { rng, aliases: 0, subqueries: 0, common_tables: Vec::new() };
        let (query, tolerance) = generator.statement();
        Self { number, query, tolerance, zone: generator.pick(&ZONES), protocol: generator.pick(&Protocol::BOTH) }
    }
}

struct Generator {
    rng: StdRng,
    aliases: usize,
    /// How many more subqueries the statement may have.
    subqueries: usize,
    common_tables: Vec<(String, Vec<Ty>)>,
}

impl Generator {
    fn chance(&mut self, percent: u32) -> bool {
        self.rng.random_ratio(percent, 100)
    }

    fn between(&mut self, low: usize, high: usize) -> usize {
        self.rng.random_range(low..=high)
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices.choose(&mut self.rng).expect("there is a choice").clone()
    }

    fn alias(&mut self) -> String {
        self.aliases += 1;
        format!("a{}", self.aliases)
    }

    /// Decides to spend one of the statement's subqueries.
    fn nests(&mut self, percent: u32) -> bool {
        let nests = self.subqueries > 0 && self.chance(percent);
        self.subqueries -= usize::from(nests);
        nests
    }
}

struct Pair {
    server: Session,
    oracle: Session,
}

impl Pair {
    async fn compare_all(&mut self, options: &Options, report: &mut Report) -> Result<()> {
        // On tables without statistics PostgreSQL would spend its time compiling.
        self.oracle.execute("set jit = off").await?;
        for statement in TABLES.trim_end().split_terminator(';') {
            self.execute(statement).await?;
        }
        let mut shrinks = options.shrink;
        for number in (options.start..).take(options.count as usize) {
            let case = Case::new(options.seed, number);
            let expected = ask(&mut self.oracle, &case).await?;
            if options.views {
                report.rewritten += usize::from(self.materialize(&case, &expected).await?);
            }
            let actual = ask(&mut self.server, &case).await.map_err(|error| format!("query {number}: {error}"))?;
            let verdict = judge(&expected, &actual, case.query.is_ordered(), case.tolerance);
            report.count(verdict, !matches!(expected, Answer::Failed(_)));
            let mut finding = Finding { verdict, case, expected, actual };
            if !matches!(verdict, Verdict::Same | Verdict::BothFail) {
                if shrinks > 0 {
                    shrinks -= 1;
                    let unshrunk = format!("{finding}");
                    finding = self.shrink(finding).await.map_err(|error| format!("{error}, after {unshrunk}"))?;
                }
                report.list(finding);
            } else if options.rejected && verdict == Verdict::BothFail {
                report.list(finding);
            }
        }
        Ok(())
    }

    async fn execute(&mut self, sql: &str) -> Result<()> {
        self.oracle.execute(sql).await?;
        self.server.execute(sql).await
    }

    /// Says whether the server now rewrites the query. Some results cannot be stored.
    async fn materialize(&mut self, case: &Case, expected: &Answer) -> Result<bool> {
        let Answer::Rows(Table { columns, .. }) = expected else { return Ok(false) };
        let names = Vec::from_iter((0..columns.len()).map(|number| format!("c{number}"))).join(", ");
        self.server.execute(&format!("drop materialized view if exists m; set time zone '{}'", case.zone)).await?;
        let create = format!("create materialized view m ({names}) refresh policy full as {}", case.query);
        self.server.ask(&create.as_str().into(), Protocol::Simple).await?;
        let plan = self.server.ask(&format!("explain {}", case.query).as_str().into(), Protocol::Simple).await?;
        Ok(format!("{plan:?}").contains("Rewritten to read"))
    }

    /// Takes any smaller query that goes wrong in the same way, until none does.
    async fn shrink(&mut self, mut best: Finding) -> Result<Finding> {
        let (mut position, mut attempts, mut progressed) = (0, 0, false);
        while attempts < SHRINK_ATTEMPTS {
            let Some(candidates) = best.case.query.smaller_at(position) else {
                if !std::mem::take(&mut progressed) {
                    break;
                }
                position = 0;
                continue;
            };
            position += 1;
            for query in candidates {
                let case = Case { query, ..best.case.clone() };
                let expected = ask(&mut self.oracle, &case).await?;
                if sqlstate(&expected) != sqlstate(&best.expected) {
                    continue;
                }
                attempts += 1;
                let actual = ask(&mut self.server, &case).await?;
                let verdict = judge(&expected, &actual, case.query.is_ordered(), case.tolerance);
                if verdict == best.verdict && sqlstate(&actual) == sqlstate(&best.actual) {
                    best = Finding { verdict, case, expected, actual };
                    (position, progressed) = (position - 1, true);
                    break;
                }
            }
        }
        Ok(best)
    }
}

async fn ask(session: &mut Session, case: &Case) -> Result<Answer> {
    session.execute(&format!("set time zone '{}'", case.zone)).await?;
    session.ask(&case.query.to_string().as_str().into(), case.protocol).await
}

fn sqlstate(answer: &Answer) -> Option<&str> {
    match answer {
        Answer::Failed(failure) => Some(&failure.sqlstate),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::Case;

    #[test]
    fn a_seed_and_a_number_decide_the_query() {
        let queries = |seed| (0..200).map(|number| Case::new(seed, number).query.to_string()).collect::<Vec<_>>();
        assert_eq!(queries(1), queries(1));
        assert_ne!(queries(1), queries(2));
    }
}
