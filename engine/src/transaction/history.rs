//! Finding a table's past versions.

use std::ops::RangeInclusive;
use std::sync::Arc;

use lakewire_catalog::{DataFile, Effect, Id, VersionChanges, VersionSummary};
use lakewire_planner::{Moment, PastTable};
use lakewire_values::{Error, Result, bail, error};

use super::Snapshot;
use crate::storage::ChangeKind;

/// A file of a table's stream, with the version that it is taken from.
#[derive(Clone)]
pub(crate) struct TableFile {
    pub file: Arc<DataFile>,
    /// A change file has a kind for each row.
    pub kind: Option<ChangeKind>,
    pub version: i64,
    pub time: i64,
}

pub(crate) fn changed_rows(VersionChanges { summary, added, removed, change_files }: VersionChanges) -> Vec<TableFile> {
    let of_kind = |files: Vec<_>, kind| {
        files.into_iter().map(move |file| TableFile { file, kind, version: summary.version, time: summary.time })
    };
    match change_files.is_empty() {
        _ if summary.effect == Effect::None => Vec::new(),
        true => of_kind(removed, Some(ChangeKind::Delete)).chain(of_kind(added, Some(ChangeKind::Insert))).collect(),
        false => of_kind(change_files, None).collect(),
    }
}

impl Snapshot {
    /// The committed version that was the latest at a moment.
    fn version_at(&self, table: Id, moment: Moment) -> Result<i64> {
        let (name, latest) = (self.root.full_name(table), self.root.version(table).unwrap_or(-1));
        match moment {
            _ if latest < 0 => bail!(InvalidParameterValue, "{name} has no committed version yet"),
            Moment::Version(version) if (0..=latest).contains(&version) => Ok(version),
            Moment::Version(version) => {
                bail!(InvalidParameterValue, "{name} has no version {version}: its latest is {latest}")
            }
            Moment::Time(time) if time > self.storage.runtime.now_micros() => {
                bail!(InvalidParameterValue, "that time is still to come")
            }
            Moment::Time(time) => match self.storage.reader.version_at(table, time)? {
                Some(version) => Ok(version.min(latest)),
                None => bail!(InvalidParameterValue, "{name} has no version from that time"),
            },
        }
    }

    pub fn expect_present<'f>(
        &self,
        table: Id,
        version: i64,
        files: impl Iterator<Item = &'f Arc<DataFile>>,
    ) -> Result<()> {
        if self.folder(table)?.has_all(files.map(|file| file.path.as_str()))? {
            return Ok(());
        }
        Err(error!(UndefinedFile, "the files of version {version} of {} have been removed", self.root.full_name(table))
            .with_hint(match self.root.relation(table)?.attachment {
                Some(_) => "Its other writer has vacuumed them.",
                None => "The server keeps old versions for as long as --file-retention says.",
            }))
    }

    pub fn past_table(&self, table: Id, moment: Moment) -> Result<PastTable> {
        let version = self.version_at(table, moment)?;
        // Of an attached table, the versions before a checkpoint may never have been seen.
        let latest = self.root.version(table).unwrap_or(-1);
        let needed = if matches!(moment, Moment::Time(_)) { latest.min(version + 1) } else { version };
        if self.storage.reader.changes(table, needed - 1, needed)?.is_empty() {
            bail!(
                InvalidParameterValue,
                "the history of {} does not reach version {needed}",
                self.root.full_name(table)
            );
        }
        let (files, shape) =
            (self.storage.reader.files_at(table, version)?, self.storage.reader.shape_at(table, version)?);
        self.expect_present(table, version, files.iter())?;
        Ok(PastTable { relation: shape.ok_or_else(|| Error::internal("a version has no definition"))?, files })
    }

    pub fn changed_versions(&self, table: Id, from: Moment, to: Option<Moment>) -> Result<RangeInclusive<i64>> {
        let first = match from {
            Moment::Time(time) => {
                self.storage.reader.version_at(table, time.saturating_sub(1))?.map_or(0, |before| before + 1)
            }
            version => self.version_at(table, version)?,
        };
        let is_past =
            |moment: &Moment| !matches!(moment, Moment::Time(time) if *time >= self.storage.runtime.now_micros());
        let last = to
            .filter(is_past)
            .map_or(Ok(self.root.version(table).unwrap_or(-1)), |moment| self.version_at(table, moment))?;
        if first > last && matches!((from, to), (Moment::Version(_), Some(Moment::Version(_)))) {
            bail!(InvalidParameterValue, "the changes would start at version {first}, after their end at {last}");
        }
        let oldest = self.oldest_followable(table)?;
        if first < oldest {
            return Err(Error::unsupported(format!(
                "reading the changes of {} from before {}",
                self.root.full_name(table),
                self.break_in_history(table)
            ))
            .with_hint(format!("Start at version {oldest} or later.")));
        }
        Ok(first..=last)
    }

    /// What it is that no reader of changes can follow.
    pub fn break_in_history(&self, table: Id) -> &'static str {
        match self.root.get(table).and_then(|table| table.attachment()) {
            Some(_) => "its known history begins, or it was rewritten",
            None => "it was replaced or rewritten",
        }
    }

    /// The files of an earlier generation may have other columns, and the version that replaced them removes them.
    pub fn oldest_followable(&self, table: Id) -> Result<i64> {
        let (generation, history) = (self.root.relation(table)?.generation, self.storage.reader.summaries(table, -1)?);
        Ok(match history.iter().rposition(|version| version.generation != generation) {
            // An attached table's history may begin with all that it held at a checkpoint.
            None => history.first().filter(|first| first.version > 0).map_or(0, |first| first.version + 1),
            Some(last) => history
                .get(last + 1)
                .map_or(history[last].version + 1, |next| next.version + i64::from(next.effect == Effect::Changes)),
        })
    }

    /// Without a change feed, another writer's version does not tell the rows that it changed from those that it copied.
    pub fn expect_change_feed(&self, table: Id, version: &VersionSummary) -> Result<()> {
        if version.effect == Effect::Changes
            && !version.features.change_feed
            && self.root.relation(table)?.attachment.is_some()
        {
            return Err(error!(
                ObjectNotInPrerequisiteState,
                "version {} of {} has no change feed",
                version.version,
                self.root.full_name(table)
            )
            .with_hint("Have the table's writer set delta.enableChangeDataFeed."));
        }
        Ok(())
    }

    pub fn changes_in(&self, table: Id, versions: &RangeInclusive<i64>) -> Result<Vec<TableFile>> {
        let changes = self.storage.reader.changes(table, versions.start() - 1, *versions.end())?;
        changes.iter().try_for_each(|version| self.expect_change_feed(table, &version.summary))?;
        let files: Vec<_> = changes.into_iter().flat_map(changed_rows).collect();
        files.iter().try_for_each(|each| self.expect_present(table, each.version, [&each.file].into_iter()))?;
        Ok(files)
    }
}
