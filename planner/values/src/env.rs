//! The part of a session that can change a value.

use crate::datetime::TimeZone;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Env {
    pub time_zone: TimeZone,
    /// When the transaction began, in microseconds since the Unix epoch. This is `now()`.
    pub transaction_time: i64,
    pub statement_time: i64,
}
