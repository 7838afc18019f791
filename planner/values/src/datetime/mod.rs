//! Dates, times, timestamps and intervals.

use std::fmt;

use crate::{Env, Interval, Result};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct TimeZone;

impl TimeZone {
    /// A zone as `SET TIME ZONE` takes it. The default is UTC.
    pub fn parse(_name: &str) -> Result<Self> { todo!() }
    /// The wall-clock time of an instant.
    pub fn to_local(&self, _instant: i64) -> Result<i64> { todo!() }
    /// The instant of a wall-clock time.
    pub fn to_instant(&self, _local: i64) -> Result<i64> { todo!() }
}

impl fmt::Display for TimeZone {
    fn fmt(&self, _f: &mut fmt::Formatter<'_>) -> fmt::Result { todo!() }
}

pub const MICROS_PER_DAY: i64 = 86_400_000_000;

pub fn parse_date(_text: &str, _env: &Env) -> Result<i32> { todo!() }
pub fn parse_time(_text: &str, _env: &Env) -> Result<i64> { todo!() }
pub fn parse_timestamp(_text: &str, _env: &Env) -> Result<i64> { todo!() }
pub fn parse_timestamptz(_text: &str, _env: &Env) -> Result<i64> { todo!() }
pub fn parse_interval(_text: &str) -> Result<Interval> { todo!() }
/// `INTERVAL 'text' leading [TO last]`, with the fields in lower case and singular, such as `day`.
pub fn parse_qualified_interval(_text: &str, _leading: &str, _last: Option<&str>) -> Result<Interval> { todo!() }
pub fn write_date(_days: i32, _out: &mut String) { todo!() }
pub fn write_time(_micros: i64, _out: &mut String) { todo!() }
pub fn write_timestamp(_micros: i64, _out: &mut String) { todo!() }
pub fn write_timestamptz(_micros: i64, _zone: &TimeZone, _out: &mut String) { todo!() }
pub fn write_interval(_interval: Interval, _out: &mut String) { todo!() }
/// Casts among date, time, timestamp, timestamptz and interval, rounding to the target's fractional digits.
pub fn cast(_value: &crate::Value<'_>, _from: &crate::Type, _to: &crate::Type, _env: &Env) -> Result<crate::Value<'static>> { todo!() }
