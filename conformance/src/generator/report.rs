//! The outcome of a run, and the bar that it has to clear.

use std::collections::BTreeMap;
use std::fmt;

use super::Case;
use super::verdict::Verdict;
use crate::answer::Answer;

/// Of all queries.
const LEAST_ACCEPTED_PERCENT: f64 = 90.0;
/// Of those that PostgreSQL accepts. A data error that only the server raises counts as a refusal.
const REFUSED_PERCENT_LIMIT: f64 = 0.5;
/// Of all queries. Evaluation order explains a few such errors; more would mean that a check is missing.
const UNRAISED_PERCENT_LIMIT: f64 = 1.0;
const SHOWN_LINES: usize = 6;

pub struct Report {
    seed: u32,
    total: usize,
    accepted: usize,
    /// How many were answered from a materialized view.
    pub rewritten: usize,
    verdicts: BTreeMap<Verdict, usize>,
    findings: Vec<Finding>,
    /// Why the run ended early, such as a server that went away.
    interruption: Option<String>,
}

pub(super) struct Finding {
    pub verdict: Verdict,
    pub case: Case,
    pub expected: Answer,
    pub actual: Answer,
}

impl Report {
    pub(super) fn new(seed: u32) -> Self {
        Self {
            seed,
            total: 0,
            accepted: 0,
            rewritten: 0,
            verdicts: BTreeMap::new(),
            findings: Vec::new(),
            interruption: None,
        }
    }

    pub(super) fn count(&mut self, verdict: Verdict, accepted: bool) {
        self.total += 1;
        self.accepted += usize::from(accepted);
        *self.verdicts.entry(verdict).or_default() += 1;
    }

    pub(super) fn list(&mut self, finding: Finding) {
        let after = self.findings.partition_point(|known| known.verdict <= finding.verdict);
        self.findings.insert(after, finding);
    }

    pub(super) fn interrupt(&mut self, reason: String) {
        self.interruption = Some(reason);
    }

    pub fn passed(&self) -> bool {
        let wrong = [Verdict::DifferentRows, Verdict::DifferentColumns, Verdict::DifferentError, Verdict::Crash];
        self.interruption.is_none()
            && self.sum(&wrong) == 0
            && self.accepted_percent() >= LEAST_ACCEPTED_PERCENT
            && self.refused_percent() < REFUSED_PERCENT_LIMIT
            && self.unraised_percent() < UNRAISED_PERCENT_LIMIT
    }

    fn sum(&self, verdicts: &[Verdict]) -> usize {
        verdicts.iter().filter_map(|verdict| self.verdicts.get(verdict)).sum()
    }

    fn accepted_percent(&self) -> f64 {
        percent(self.accepted, self.total)
    }

    fn refused_percent(&self) -> f64 {
        percent(self.sum(&[Verdict::Refused, Verdict::DataErrorOnlyHere]), self.accepted)
    }

    fn unraised_percent(&self) -> f64 {
        percent(self.sum(&[Verdict::DataErrorOnlyInPostgres]), self.total)
    }
}

fn percent(part: usize, whole: usize) -> f64 {
    100.0 * part as f64 / whole.max(1) as f64
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for finding in &self.findings {
            writeln!(f, "{finding}")?;
        }
        if let Some(reason) = &self.interruption {
            writeln!(f, "STOPPED EARLY: {reason}")?;
        }
        writeln!(f, "{} queries of seed {}", self.total, self.seed)?;
        for (verdict, count) in &self.verdicts {
            writeln!(f, "{count:>7} {}", verdict.describe())?;
        }
        if self.rewritten > 0 {
            writeln!(f, "{} of them were answered from a materialized view", self.rewritten)?;
        }
        writeln!(f, "PostgreSQL accepts {:.2}% (at least {LEAST_ACCEPTED_PERCENT}%)", self.accepted_percent())?;
        writeln!(f, "The server refuses {:.2}% of those (under {REFUSED_PERCENT_LIMIT}%)", self.refused_percent())?;
        write!(
            f,
            "Only PostgreSQL raises a data error in {:.2}% (under {UNRAISED_PERCENT_LIMIT}%)",
            self.unraised_percent()
        )
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Case { number, query, zone, protocol, .. } = &self.case;
        writeln!(f, "{}: query {number} ({protocol}, {zone})\n{query};", self.verdict.describe().to_uppercase())?;
        let (expected, actual) = (self.expected.lines(), self.actual.lines());
        for (label, own, other) in [("postgres:", &expected, &actual), ("server:  ", &actual, &expected)] {
            // The rows that the other side lacks say the most, unless only order or repetition differs.
            let mut shown: Vec<&str> =
                own[1..].iter().filter(|line| !other.contains(line)).map(String::as_str).collect();
            if own.iter().all(|line| other.contains(line)) && other.iter().all(|line| own.contains(line)) {
                shown = own[1..].iter().map(String::as_str).collect();
            }
            let rows = if own.len() > 1 { format!("  ({} rows)", own.len() - 1) } else { String::new() };
            writeln!(f, "  {label} {}{rows}", own[0])?;
            if matches!(self.verdict, Verdict::DifferentRows) {
                shown.iter().take(SHOWN_LINES).try_for_each(|line| writeln!(f, "            {line}"))?;
            }
        }
        Ok(())
    }
}
