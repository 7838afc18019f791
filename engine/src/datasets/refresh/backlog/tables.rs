//! The files of a table that its stream has not read.

use std::collections::VecDeque;

use lakewire_catalog::{Cursor, Effect, Id, Part, SourceVersion};
use lakewire_planner::{TableStart, TableStream};
use lakewire_values::{Error, Result, bail, error};

use crate::storage::ChangeKind;
use crate::transaction::{Snapshot, TableFile, changed_rows};

pub(super) struct TableBacklog {
    stream: TableStream,
    /// Each with how much of its version has been read once it has been, unless that is all.
    unread: VecDeque<(TableFile, Option<Part>)>,
    end: SourceVersion,
}

impl TableBacklog {
    pub fn find(snapshot: &Snapshot, stream: TableStream, cursor: &Cursor, start_over: &str) -> Result<Self> {
        let table = stream.table;
        let (name, generation, latest) =
            (snapshot.root.full_name(table), snapshot.root.relation(table)?.generation, snapshot.version(table));
        let replaced = || {
            let is_attached = snapshot.root.get(table).is_some_and(|table| table.attachment().is_some());
            let cause = if is_attached {
                "rewritten, or its log was cleaned of unread versions"
            } else {
                "replaced or rewritten"
            };
            error!(FeatureNotSupported, "{name} has been {cause}, so its stream cannot go on")
                .with_hint(format!("Start over with {start_over}, or use a materialized view."))
        };
        let seen = match cursor.source(table) {
            Some(seen) if seen.generation != generation => return Err(replaced()),
            Some(seen) => seen,
            None => starting_point(snapshot, stream, generation)?,
        };
        let mut backlog =
            Self { stream, unread: VecDeque::new(), end: SourceVersion { version: latest, part: None, ..seen } };
        let mut versions =
            snapshot.changes(table, seen.version - i64::from(seen.part.is_some()))?.into_iter().peekable();
        let skipped = seen.part.map_or(0, |part| part.files_read);
        if seen.part.is_some_and(|part| part.whole_table) {
            let time = versions.next_if(|own| own.summary.version == seen.version).map_or(0, |own| own.summary.time);
            let files = if seen.version == latest {
                snapshot.files(table)?.to_vec()
            } else {
                snapshot.storage.reader.files_at(table, seen.version)?
            };
            let file = |file| TableFile { file, kind: Some(ChangeKind::Insert), version: seen.version, time };
            backlog.push(files.into_iter().map(file).collect(), true, skipped);
        }
        for changes in versions {
            let (version, skipped) =
                (changes.summary.version, if changes.summary.version == seen.version { skipped } else { 0 });
            match changes.summary.effect {
                Effect::Changes if stream.skip_change_commits => {}
                Effect::Changes if !stream.read_change_feed => {
                    return Err(error!(FeatureNotSupported, "version {version} of {name} updated or deleted rows, so its stream cannot go on").with_hint(format!(
                        "Pass over such versions with STREAM({name}) WITH (skipChangeCommits), read them with readChangeFeed, start over with {start_over}, or use a materialized view."
                    )));
                }
                Effect::None => {}
                Effect::Appends | Effect::Changes => {
                    snapshot.expect_change_feed(table, &changes.summary)?;
                    backlog.push(changed_rows(changes), false, skipped);
                }
            }
        }
        // Files are kept only for a stream that has begun.
        let unread = backlog.unread.make_contiguous().chunk_by(|left, right| left.0.version == right.0.version);
        for files in unread.filter(|_| cursor.source(table).is_none()) {
            snapshot.expect_present(table, files[0].0.version, files.iter().map(|(unread, _)| &unread.file))?;
        }
        Ok(backlog)
    }

    fn push(&mut self, files: Vec<TableFile>, whole_table: bool, skipped: usize) {
        let count = files.len();
        let part = |files_read| (files_read < count).then_some(Part { whole_table, files_read });
        self.unread.extend(files.into_iter().zip((1..).map(part)).skip(skipped));
    }

    pub fn is_empty(&self) -> bool {
        self.unread.is_empty()
    }

    pub fn expect_same_generation(&self, snapshot: &Snapshot) -> Result<()> {
        if snapshot.root.relation(self.stream.table)?.generation != self.end.generation {
            bail!(
                SerializationFailure,
                "{} was replaced while its stream was being read",
                snapshot.root.full_name(self.stream.table)
            );
        }
        Ok(())
    }

    pub fn take(&mut self, most: usize, cursor: &mut Cursor) -> (Id, Vec<TableFile>) {
        let mut count =
            self.stream.limits.count(self.unread.iter().take(most).map(|(unread, _)| unread.file.bytes as u64));
        // The changes of one version are netted against each other, so they stay together.
        let splits =
            |(_, part): &(_, Option<Part>)| self.stream.read_change_feed && part.is_some_and(|part| !part.whole_table);
        while count > 0 && splits(&self.unread[count - 1]) {
            count += 1;
        }
        let taken: Vec<_> = self.unread.drain(..count).collect();
        cursor.set_source(match taken.last().filter(|_| !self.unread.is_empty()) {
            Some((last, part)) => SourceVersion { version: last.version, part: *part, ..self.end },
            None => self.end,
        });
        (self.stream.table, taken.into_iter().map(|(file, _)| file).collect())
    }
}

/// Where a stream that has read nothing stands.
fn starting_point(snapshot: &Snapshot, stream: TableStream, generation: u32) -> Result<SourceVersion> {
    let (table, latest) = (stream.table, snapshot.version(stream.table));
    let (name, after) = (snapshot.root.full_name(table), |version| SourceVersion {
        table,
        generation,
        version,
        first: version,
        part: None,
    });
    let history = || snapshot.storage.reader.summaries(table, -1);
    let first = match stream.start {
        TableStart::Whole => {
            return Ok(SourceVersion { part: Some(Part { whole_table: true, files_read: 0 }), ..after(latest) });
        }
        TableStart::Latest => return Ok(after(latest)),
        TableStart::Version(version) if version > latest + 1 => {
            bail!(InvalidParameterValue, "{name} has no version {version}: its latest is {latest}")
        }
        TableStart::Version(version) => version,
        TableStart::Time(time) => history()?
            .iter()
            .find(|version| version.time >= time)
            .map_or(snapshot.root.version(table).map_or(0, |last| last + 1), |version| version.version),
    };
    let oldest = snapshot.oldest_followable(table)?;
    if first < oldest {
        return Err(Error::unsupported(format!("a stream of {name} from before {}", snapshot.break_in_history(table)))
            .with_hint(format!("Start at version {oldest} or later, or leave the option out.")));
    }
    Ok(after(first - 1))
}
