//! The files that a flow has not read. A file is known by its path.

use std::collections::VecDeque;
use std::sync::Arc;

use lakewire_catalog::{Id, SourceFile};
use lakewire_planner::{BatchLimits, FileRead};
use lakewire_values::{Error, Result, error};

use crate::cancel::Cancel;
use crate::files::{FileSource, InputFile, file_key, files_read};
use crate::refresh::binding::Prepared;

#[derive(Default)]
pub(super) struct FileBacklog {
    /// In the order of their paths, each with the record that it is to get.
    unread: VecDeque<(InputFile, SourceFile)>,
    /// Those that are recorded without being read.
    passed_over: Vec<SourceFile>,
    limits: Option<BatchLimits>,
}

impl FileBacklog {
    pub fn find(bound: &Prepared, flow: Id, has_begun: bool, cancel: &Cancel) -> Result<Self> {
        let (snapshot, streams, mut backlog) = (&bound.snapshot, &bound.plan.streams.files, Self::default());
        if streams.is_empty() {
            return Ok(backlog);
        }
        let list = |(read, _): &(Arc<FileRead>, _)| {
            FileSource::new(snapshot, read.clone(), &bound.env, cancel).and_then(|source| Ok((source.list()?, source)))
        };
        // Both grow with the files that there are, so neither waits for the other.
        let (listings, read) = std::thread::scope(|scope| {
            let read = scope.spawn(|| files_read(snapshot, flow));
            (streams.iter().map(list).collect::<Result<Vec<_>>>(), read.join())
        });
        let (listings, read) =
            (listings?, read.map_err(|_| Error::internal("reading the list of files read panicked"))??);
        let mut unread = Vec::new();
        for (files, source) in listings {
            let BatchLimits { files: count, bytes } = source.read.limits;
            backlog.limits = Some(backlog.limits.map_or(source.read.limits, |other| BatchLimits {
                files: other.files.min(count),
                bytes: other.bytes.min(bytes),
            }));
            let mut changed = Vec::new();
            for file in files {
                let (key, bytes, modified) = (file_key(snapshot, &file), file.bytes as i64, file.modified);
                let record = || SourceFile { path: key.to_owned(), bytes, modified };
                match read.get(key) {
                    Some(then) if *then == (bytes, modified) => {}
                    Some(_) if !source.read.allow_overwrites => changed.push(file.path),
                    None if !has_begun && !source.read.include_existing => backlog.passed_over.push(record()),
                    _ => unread.push((file.clone(), record())),
                }
            }
            changed.sort();
            for path in changed {
                let warning = error!(
                    Warning,
                    "file \"{}\" has changed since it was read, and is not read again",
                    source.shown(&path)
                );
                snapshot.notices.warn(warning.with_hint("Land each file whole, by renaming it into place. REFRESH … FULL reads all files anew, and allowOverwrites => true adds changed ones again."));
            }
        }
        unread.sort_unstable_by(|(left, _), (right, _)| left.path.cmp(&right.path));
        unread.dedup_by(|(left, _), (right, _)| left.path == right.path);
        Ok(Self { unread: unread.into(), ..backlog })
    }

    pub fn is_empty(&self) -> bool {
        self.unread.is_empty()
    }

    pub fn take(&mut self) -> (Vec<InputFile>, Vec<SourceFile>) {
        let count = self.limits.map_or(0, |limits| limits.count(self.unread.iter().map(|(file, _)| file.bytes)));
        let (files, mut records): (Vec<_>, Vec<_>) = self.unread.drain(..count).unzip();
        records.append(&mut self.passed_over);
        (files, records)
    }
}
