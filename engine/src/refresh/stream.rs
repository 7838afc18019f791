//! Refreshing a streaming table: each file and each appended row exactly once.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use lakewire_catalog::{Change, Cursor, FilesRead, Id, Relation, SourceFile, Technique};
use lakewire_planner::{FileColumns, FileRead, Refresh};
use lakewire_values::{Field, Result, error};

use super::{Run, versions};
use crate::execute::StreamInput;
use crate::files::{self, InputFile, Location};
use crate::storage::Files;
use crate::transaction::Snapshot;

/// Databricks' default.
const BATCH_FILES: usize = 1000;

impl Run<'_> {
    pub(super) fn take_new_input(&mut self) -> Result<()> {
        if self.request.full {
            self.start_over()?;
        }
        let (plan, _) = self.bind(FileColumns::AsDefined)?;
        self.seal_sources(&plan)?;
        let snapshot = self.transaction.snapshot()?;
        let files = self.unread_files(&snapshot, &plan)?;
        let has_rows = new_table_files(&snapshot, &plan)?.values().any(|files| !files.is_empty());
        if files.is_empty() && !has_rows {
            self.technique = if self.technique == Technique::Full { Technique::Full } else { Technique::NoOp };
            // Even with no rows, the versions seen are where the stream now stands.
            let sources = merged(&snapshot.root.cursor(plan.progress), &snapshot, &plan)?;
            return if sources == snapshot.root.cursor(plan.progress).sources {
                Ok(())
            } else {
                self.advance(plan.progress, sources)
            };
        }
        let mut batches = files.chunks(BATCH_FILES);
        self.take_batch(batches.next().unwrap_or_default())?;
        for batch in batches {
            if self.request.alone && !self.request.full {
                self.transaction.commit_and_continue()?;
                self.rows_committed = self.rows;
            }
            self.take_batch(batch)?;
        }
        Ok(())
    }

    /// Empties the table, forgets what it has read, and infers its files' columns anew.
    fn start_over(&mut self) -> Result<()> {
        let (plan, _) = self.bind(FileColumns::InferAgain)?;
        self.transaction.truncate(self.request.dataset, "WRITE")?;
        self.transaction.change(plan.evolved.into_iter().map(Change::put));
        let root = self.transaction.snapshot()?.root;
        let relation = root.relation(self.request.dataset)?;
        let renewed = Relation { generation: relation.generation + 1, ..relation.clone() };
        self.transaction.change([Change::put(root.object(self.request.dataset)?.with_relation(renewed))]);
        self.transaction.staged.files_read.push_back(FilesRead {
            flow: plan.progress,
            reset: true,
            files: Arc::new([]),
        });
        self.advance(plan.progress, Vec::new())
    }

    fn unread_files(&self, snapshot: &Snapshot, plan: &Refresh) -> Result<Vec<InputFile>> {
        if plan.file_streams.is_empty() {
            return Ok(Vec::new());
        }
        let mut read: HashSet<String> = snapshot.core.reader.files_read(plan.progress)?;
        for own in snapshot.staged.files_read.iter().filter(|own| own.flow == plan.progress) {
            if own.reset {
                read.clear();
            }
            read.extend(own.files.iter().map(|file| file.path.clone()));
        }
        let mut unread = Vec::new();
        for (stream, _) in &plan.file_streams {
            let listed = Location::resolve(snapshot, &stream.path)?.list(self.cancel)?;
            // An empty file may be one whose writer has only just opened it.
            unread.extend(listed.into_iter().filter(|file| file.bytes > 0 && read.insert(file_key(snapshot, file))));
        }
        unread.sort();
        Ok(unread)
    }

    /// Most batches have no new column, so one is looked for only after the batch has run into it.
    fn take_batch(&mut self, files: &[InputFile]) -> Result<()> {
        let before = self.transaction.savepoint();
        let mut columns = FileColumns::AsDefined;
        loop {
            let may_widen = matches!(columns, FileColumns::AsDefined);
            let (plan, execution) = self.bind(columns)?;
            let snapshot = &execution.snapshot;
            let (flow, streams) = (plan.progress, plan.file_streams.clone());
            let (tables, sources) =
                (new_table_files(snapshot, &plan)?, merged(&snapshot.root.cursor(flow), snapshot, &plan)?);
            execution.stream_input.get_or_init(|| StreamInput { tables, files: files.to_vec() });
            match self.write(plan, &execution) {
                Err(_) if may_widen && execution.outgrown.load(Ordering::Relaxed) => {
                    self.transaction.roll_back_to(&before);
                    columns = FileColumns::Widened(self.widened(snapshot, &streams, files)?);
                }
                outcome => {
                    outcome?;
                    let read = files.iter().map(|file| SourceFile {
                        path: file_key(snapshot, file),
                        bytes: file.bytes as i64,
                        modified: file.modified,
                    });
                    self.transaction.staged.files_read.push_back(FilesRead {
                        flow,
                        reset: false,
                        files: read.collect(),
                    });
                    return self.advance(flow, sources);
                }
            }
        }
    }

    fn widened(
        &self,
        snapshot: &Snapshot,
        streams: &[(Arc<FileRead>, Vec<Field>)],
        files: &[InputFile],
    ) -> Result<BTreeMap<String, Vec<Field>>> {
        let widen = |(stream, known): &(Arc<FileRead>, Vec<Field>)| {
            let location = Location::resolve(snapshot, &stream.path)?;
            let own: Vec<_> = files.iter().filter(|file| location.holds(&file.path)).cloned().collect();
            Ok((stream.key.clone(), files::infer_columns(stream, &own, known, self.cancel)?))
        };
        streams.iter().filter(|(stream, _)| stream.schema.is_none()).map(widen).collect()
    }
}

/// A managed volume's files go by their place in the data directory, which may be moved.
fn file_key(snapshot: &Snapshot, file: &InputFile) -> String {
    file.path.strip_prefix(&snapshot.core.layout.root).unwrap_or(&file.path).to_string_lossy().into_owned()
}

/// The cursor's versions, with those of the plan's streams moved up. A source that it no longer reads keeps its place.
fn merged(cursor: &Cursor, snapshot: &Snapshot, plan: &Refresh) -> Result<Vec<lakewire_catalog::SourceVersion>> {
    let mut sources = versions(snapshot, &plan.table_streams)?;
    sources.extend(
        cursor
            .sources
            .iter()
            .filter(|source| !plan.table_streams.contains(&source.table) && snapshot.root.get(source.table).is_some()),
    );
    Ok(sources)
}

/// A stream begins with all that its table holds, and then takes what is appended.
fn new_table_files(snapshot: &Snapshot, plan: &Refresh) -> Result<HashMap<Id, Files>> {
    let (root, cursor) = (&snapshot.root, snapshot.root.cursor(plan.progress));
    let new_files = |&table: &Id| {
        let files = match cursor.source(table) {
            None => Some(snapshot.files(table)?.to_vec()),
            Some(seen) if seen.generation == root.relation(table)?.generation => {
                snapshot.appended(table, seen.version)?
            }
            Some(_) => None,
        };
        let files = files.ok_or_else(|| {
            let dataset = root.full_name(plan.write.table);
            error!(
                FeatureNotSupported,
                "{} has changed other than by appending, so its stream cannot go on",
                root.full_name(table)
            )
            .with_hint(format!("Start over with REFRESH STREAMING TABLE {dataset} FULL, or use a materialized view."))
        })?;
        Ok((table, files))
    };
    plan.table_streams.iter().map(new_files).collect()
}
