//! What it means when two answers differ.

use crate::answer::{Answer, Failure};
use crate::compare::{Tolerance, same_rows};
use crate::server::CONNECTION_FAILURE;

/// SQL leaves the order of evaluation open, so one server may meet a bad value that the other never computes. Such a
/// data error has verdicts of its own, apart from a wrong answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    DifferentRows,
    DifferentColumns,
    /// PostgreSQL finds the query invalid, and the server answers or gives another SQLSTATE.
    DifferentError,
    /// An internal error, a lost connection or a hang.
    Crash,
    Refused,
    DataErrorOnlyHere,
    DataErrorOnlyInPostgres,
    /// With the same SQLSTATE, or with two data errors.
    BothFail,
    Same,
}

impl Verdict {
    pub fn describe(self) -> &'static str {
        match self {
            Verdict::DifferentRows => "different rows",
            Verdict::DifferentColumns => "different names or types",
            Verdict::DifferentError => "different error",
            Verdict::Crash => "crash",
            Verdict::Refused => "refused",
            Verdict::DataErrorOnlyHere => "data error only in the server",
            Verdict::DataErrorOnlyInPostgres => "data error only in PostgreSQL",
            Verdict::BothFail => "both fail",
            Verdict::Same => "same",
        }
    }
}

pub fn judge(expected: &Answer, actual: &Answer, ordered: bool, tolerance: Tolerance) -> Verdict {
    match (expected, actual) {
        (_, Answer::Failed(failure)) if is_crash(failure) => Verdict::Crash,
        (Answer::Failed(expected), Answer::Failed(actual)) => {
            let agree = expected.sqlstate == actual.sqlstate || is_data_error(expected) && is_data_error(actual);
            match agree {
                true => Verdict::BothFail,
                false if is_data_error(expected) => Verdict::Refused,
                false => Verdict::DifferentError,
            }
        }
        (Answer::Failed(failure), _) if is_data_error(failure) => Verdict::DataErrorOnlyInPostgres,
        (Answer::Failed(_), _) => Verdict::DifferentError,
        (_, Answer::Failed(failure)) if is_data_error(failure) => Verdict::DataErrorOnlyHere,
        (_, Answer::Failed(_)) => Verdict::Refused,
        (Answer::Rows(expected), Answer::Rows(actual)) if expected.header() == actual.header() => {
            if same_rows(&expected.rows, actual, ordered, tolerance) { Verdict::Same } else { Verdict::DifferentRows }
        }
        _ => Verdict::DifferentColumns,
    }
}

fn is_data_error(failure: &Failure) -> bool {
    failure.sqlstate.starts_with("22") || failure.sqlstate == "21000"
}

fn is_crash(failure: &Failure) -> bool {
    failure.sqlstate.starts_with("XX") || failure.sqlstate == CONNECTION_FAILURE
}
