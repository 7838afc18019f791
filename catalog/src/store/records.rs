//! The rows that grow with history, and so stay out of the root.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{Change, Id};

/// Everything that one transaction makes durable.
#[derive(Clone, Debug, Default)]
pub struct Commit {
    pub changes: Vec<Change>,
    pub versions: Vec<TableVersion>,
    pub files_read: Vec<FilesRead>,
    pub refreshes: Vec<RefreshRecord>,
    pub scheduled_run: Option<(Id, DateTime<Utc>)>,
}

#[derive(Clone, Debug)]
pub struct TableVersion {
    pub table: Id,
    pub added: Vec<Arc<DataFile>>,
    pub removed: Vec<Arc<DataFile>>,
    pub log: LogEntry,
}

/// One file of a table's `_delta_log`.
#[derive(Clone, Debug)]
pub struct LogEntry {
    pub storage: Uuid,
    pub version: i64,
    pub actions: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DataFile {
    /// Relative to the table's folder.
    pub path: String,
    pub bytes: i64,
    pub rows: i64,
    /// In Delta's JSON form.
    pub statistics: String,
}

#[derive(Clone, Debug)]
pub struct FilesRead {
    pub flow: Id,
    /// Whether those read before are forgotten, as by a full refresh.
    pub reset: bool,
    pub files: Arc<[SourceFile]>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceFile {
    pub path: String,
    pub bytes: i64,
    /// Microseconds since the Unix epoch.
    pub modified: i64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RefreshRecord {
    pub dataset: Id,
    /// Catalog, schema and name.
    pub name: Vec<String>,
    pub trigger: Trigger,
    pub technique: Technique,
    pub started: DateTime<Utc>,
    pub duration_micros: i64,
    pub rows_written: u64,
    pub failure: Option<Failure>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    pub sqlstate: String,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Trigger {
    Create,
    Manual,
    Schedule,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Technique {
    Full,
    Incremental,
    NoOp,
}

impl Trigger {
    pub fn name(self) -> &'static str {
        match self {
            Self::Create => "CREATE",
            Self::Manual => "MANUAL",
            Self::Schedule => "SCHEDULE",
        }
    }
}

impl Technique {
    pub fn name(self) -> &'static str {
        match self {
            Self::Full => "FULL",
            Self::Incremental => "INCREMENTAL",
            Self::NoOp => "NO_OP",
        }
    }
}

impl RefreshRecord {
    pub fn status(&self) -> &'static str {
        if self.failure.is_some() { "Failed" } else { "Succeeded" }
    }

    pub fn finished(&self) -> DateTime<Utc> {
        self.started + chrono::Duration::microseconds(self.duration_micros)
    }
}
