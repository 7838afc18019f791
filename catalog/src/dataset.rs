//! What feeds a dataset, what it expects of its rows, and where a sink sends them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Definition;

/// A query that feeds its parent, a streaming table or a sink.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Flow {
    /// Its text is empty once something that it read is dropped. The progress stays.
    pub definition: Definition,
    /// Whether it is written in its target's own definition.
    pub inline: bool,
    pub once: bool,
    /// Whether the text is that of AUTO CDC.
    pub captures_changes: bool,
    /// Whether each run replaces its target's rows.
    pub keeps_totals: bool,
    /// Set when a new definition cannot use the state that the old one built. A full refresh clears it.
    pub outdated: bool,
}

/// Its predicate names the dataset's columns, which a streaming table may not have until its first flow.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Expectation {
    pub name: String,
    pub predicate: String,
    pub on_violation: OnViolation,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnViolation {
    Keep,
    Drop,
    Fail,
}

impl OnViolation {
    pub fn name(self) -> &'static str {
        match self {
            Self::Keep => "WARN",
            Self::Drop => "DROP ROW",
            Self::Fail => "FAIL UPDATE",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Sink {
    /// A Delta table that others may write too.
    Path(String),
    /// A table of the catalog, by its full name, so that the sink does not keep it from being dropped or replaced.
    Table(Vec<String>),
    /// With the client's settings, under their names after `kafka.`.
    Kafka { topic: Option<String>, client: BTreeMap<String, String> },
}
