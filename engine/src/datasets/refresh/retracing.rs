//! Finding the rows that a part of a file gave, by running the flow's query on that part again.
//!
//! Many a whole file has no line end after its last line, so such a line is read. If the file then goes on within that
//! line, the row was wrong, and goes as the whole line's comes. The rows also show whether a file that has no digest
//! still begins as it did.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::concat_batches;
use futures::TryStreamExt;
use lakewire_catalog::{Id, Object, Relation};
use lakewire_planner::incremental::{PlanDependencies, RowChange, Stop};
use lakewire_planner::{BatchLimits, FileColumns, IntoSql, Operation, Refresh};
use lakewire_values::{Error, Result, SqlState, error, supervisor};

use super::Run;
use super::binding::Prepared;
use crate::connectors::files::{FileSource, InputFile, MarkSurvey};
use crate::execute::{StreamInput, Target, apply_change};

/// The most of the files without a digest whose rows one refresh looks for.
const CHECKED: BatchLimits = BatchLimits { files: 1000, bytes: 64 << 20 };

#[derive(PartialEq)]
pub(super) enum Search {
    Removed,
    Missing,
    /// The rows have gone into totals, captured changes or a sink, or the query would not give them again.
    Untraceable,
}

impl Run<'_> {
    /// The paths of those of the files whose rows should be in the table, and are not.
    pub(super) fn files_without_their_rows(&mut self, flow: Id, files: &[InputFile]) -> Result<HashSet<String>> {
        let mut files = files.to_vec();
        files.sort_unstable_by_key(|file| std::cmp::Reverse(file.modified));
        files.retain(|file| file.bytes <= CHECKED.bytes);
        files.truncate(CHECKED.count(files.iter().map(|file| file.bytes)));
        let mut missing = HashSet::new();
        let mut pending = Vec::from_iter(Some(&files[..]).filter(|files| !files.is_empty()));
        while let Some(files) = pending.pop() {
            let before = self.transaction.savepoint();
            let search = self.take_back(flow, files, &BTreeMap::new());
            self.transaction.roll_back_to(&before);
            supervisor().check()?;
            match (search, files) {
                (Ok(Search::Removed | Search::Untraceable), _) => {}
                (Ok(Search::Missing), [file]) => missing.extend([file.path.clone()]),
                (Err(error), [_]) if error.state() == SqlState::OutOfMemory => return Err(error),
                // An earlier release may have read what this one refuses.
                (Err(_), [_]) => {}
                _ => pending.extend(<[_; 2]>::from(files.split_at(files.len() / 2))),
            }
        }
        Ok(missing)
    }

    pub(super) fn take_back(
        &mut self,
        flow: Id,
        parts: &[InputFile],
        marks: &BTreeMap<String, Arc<MarkSurvey>>,
    ) -> Result<Search> {
        let mut bound = self.bind_flow(flow, FileColumns::AsDefined)?;
        let table = self.request.dataset;
        let Refresh { writes, tables, evolved, streams, .. } = &mut bound.plan;
        let only_appends =
            matches!(&writes[..], [write] if write.table == table && write.operation == Operation::Insert);
        let is_retyped = |new: &Object| {
            let columns = |relation: &Relation| relation.fields();
            new.id == table && new.relation().map(columns) != bound.snapshot.root.relation(table).ok().map(columns)
        };
        if !only_appends
            || !tables.is_empty()
            || evolved.iter().any(is_retyped)
            || PlanDependencies::of(&writes[0].plan).varies
        {
            return Ok(Search::Untraceable);
        }
        let (target, plan) = Target::of(writes.remove(0));
        self.transaction.flush(table)?;
        let input = StreamInput {
            files: parts.to_vec(),
            marks: marks.clone(),
            meters: None,
            tables: streams.tables.iter().map(|stream| (stream.table, Vec::new())).collect(),
            spans: streams.topics.iter().map(|read| (read.clone(), Vec::new())).collect(),
            growth: Arc::default(),
        };
        let execution = self.execution(&bound, &Arc::new(input))?;
        let rows: Vec<RecordBatch> = self.cancel.wait(execution.stream(plan)?.try_collect())??;
        let Some(first) = rows.first() else { return Ok(Search::Removed) };
        let removed = concat_batches(first.schema_ref(), &rows).sql()?;
        let change = RowChange { added: removed.slice(0, 0), removed };
        match apply_change(self.transaction, &execution, target, change) {
            Ok(_) => Ok(Search::Removed),
            Err(Stop::Failed(error)) => Err(error),
            Err(Stop::Inconsistent) => Ok(Search::Missing),
            Err(Stop::Recompute(_)) => Ok(Search::Untraceable),
        }
    }

    pub(super) fn cut_line_stands(&self, bound: &Prepared, line: &InputFile, start_over: &str) -> Error {
        let error = error!(
            ObjectNotInPrerequisiteState,
            "its last line was read while it was still being written, and what came of that cannot be taken back"
        )
        .with_hint(format!("Start over with {start_over}, or give allowOverwrites => true to load the file again."));
        let sources = bound.plan.streams.files.iter();
        let mut sources = sources.filter_map(|(read, _)| {
            FileSource::new(bound.snapshot.places(), read.clone(), &bound.env, self.cancel, &bound.snapshot.notices)
                .ok()
        });
        match sources.find(|source| source.holds(line)) {
            Some(source) => source.blame(line, None, error),
            None => error,
        }
    }
}
