//! How far a flow or a materialized view has read its sources.

use serde::{Deserialize, Serialize};

use crate::Id;

/// Commits with the rows that it accounts for. The files that a flow has read are beside it in the store.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor {
    /// Raised by every advance, so that the committer can tell that a refresh built on the latest one.
    pub batch: u64,
    pub sources: Vec<SourceVersion>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceVersion {
    pub table: Id,
    pub generation: u32,
    pub version: i64,
}

impl Cursor {
    pub fn source(&self, table: Id) -> Option<SourceVersion> {
        self.sources.iter().copied().find(|source| source.table == table)
    }
}
