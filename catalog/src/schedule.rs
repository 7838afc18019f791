//! When a dataset refreshes by itself.

use std::fmt;

use chrono::{DateTime, Utc};
use lakewire_values::Result;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Schedule {
    Every { count: u32, unit: String },
    Cron { expression: String, time_zone: String },
}

impl Schedule {
    pub fn every(_count: u32, _unit: &str) -> Result<Self> { todo!() }

    pub fn cron(_expression: &str, _time_zone: &str) -> Result<Self> { todo!() }

    /// The first run strictly after `after`. An `EVERY` schedule counts from `anchor`, the moment it was set.
    pub fn next_run(&self, _anchor: DateTime<Utc>, _after: DateTime<Utc>) -> Option<DateTime<Utc>> { todo!() }
}

impl fmt::Display for Schedule {
    fn fmt(&self, _f: &mut fmt::Formatter<'_>) -> fmt::Result { todo!() }
}
