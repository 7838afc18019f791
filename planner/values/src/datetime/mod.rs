//! Dates, times, timestamps and intervals.

mod abbreviations;
pub mod arithmetic;
pub mod calendar;
mod cast;
mod decoder;
pub mod fields;
mod input;
pub mod interval;
mod interval_input;
mod lexer;
mod output;
mod posix;
#[cfg(test)]
mod tests;
mod words;
mod zone;

pub use cast::{cast, date_to_timestamp, round_time, round_timestamp};
pub use input::{parse_date, parse_time, parse_timestamp, parse_timestamptz};
pub use interval_input::{parse_interval, parse_qualified_interval};
pub use output::{write_date, write_interval, write_time, write_timestamp, write_timestamptz};
pub(crate) use output::{write_iso_timestamp, write_padded};
pub use zone::TimeZone;

pub const MICROS_PER_SECOND: i64 = 1_000_000;
pub const MICROS_PER_MINUTE: i64 = 60_000_000;
pub const MICROS_PER_HOUR: i64 = 3_600_000_000;
pub const MICROS_PER_DAY: i64 = 86_400_000_000;
