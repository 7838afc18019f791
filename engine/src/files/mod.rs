//! Files from outside: finding them, inferring their columns, and reading them.
//!
//! A file's bytes are decompressed (`input`) and, if they are text, made UTF-8 (`encoding`). A format's reader cuts
//! them into values, which the `assembler` puts into columns by name. Nothing is dropped or guessed in silence: what
//! fits no column is rescued, or is an error that names the file and the line.

mod assembler;
mod avro;
mod builder;
mod columnar;
mod comparison;
mod csv;
mod decoding;
mod dialect;
mod encoding;
mod header;
mod inference;
mod input;
mod json;
mod json_records;
mod listing;
mod location;
mod marks;
mod notation;
mod numbers;
mod parquet_batches;
mod parquet_footer;
mod plain;
mod portion;
mod prefetch;
mod progress;
mod scalars;
mod shape;
mod site;
mod times;
mod transfer;

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use lakewire_planner::{FileRead, columns};
use lakewire_values::{Env, Error, Result, Severity, SqlState, Value, supervisor};

pub(crate) use columnar::convert_exactly;
pub(crate) use comparison::Comparison;
pub(crate) use decoding::{Decoding, Growth, deciding_columns};
use location::Location;
pub(crate) use location::file_name;
pub(crate) use marks::MarkSurvey;
pub(crate) use parquet_batches::parquet_batch_rows;
pub(crate) use portion::{LastLine, Portion, Receipt};
pub(crate) use progress::{file_key, files_read};
use scalars::Scalars;
pub(crate) use site::{Site, expect_apart};
pub(crate) use transfer::{file_site, list_folder, remove_file, write_file};

use crate::cancel::Cancel;
use crate::notices::Notices;
use crate::transaction::Snapshot;

pub(crate) const BATCH_ROWS: usize = 8192;
/// Cuts a batch of wide rows short.
pub(crate) const BATCH_BYTES: usize = 2 << 20;

/// Batches that blocking code makes.
pub(crate) type Reading = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

pub(crate) type Row = Vec<Value<'static>>;

pub(crate) fn batches(mut rows: impl Iterator<Item = Result<Row>> + Send + 'static, schema: SchemaRef) -> Reading {
    let mut next = move || {
        let (mut taken, mut bytes) = (Vec::new(), 0);
        while taken.len() < BATCH_ROWS
            && bytes < BATCH_BYTES
            && let Some(row) = rows.next().transpose()?
        {
            bytes += taken.push_mut(row).iter().map(Value::size).sum::<usize>();
        }
        (!taken.is_empty()).then(|| columns::batch(taken, schema.clone())).transpose()
    };
    Box::new(std::iter::from_fn(move || next().transpose()))
}

#[derive(Clone, Debug)]
pub(crate) struct InputFile {
    /// A URL, or an absolute path with no link in its base.
    pub path: String,
    pub bytes: u64,
    /// Microseconds since the Unix epoch.
    pub modified: i64,
    /// A hash of a local file's inode and time of birth, or of an object's ETag.
    pub identity: Option<i64>,
    pub etag: Option<String>,
    pub portion: Portion,
}

/// One call of `read_files`, within one statement.
pub(crate) struct FileSource {
    pub read: Arc<FileRead>,
    location: Location,
    scalars: Scalars,
    cancel: Cancel,
    notices: Notices,
}

impl FileSource {
    pub fn new(snapshot: &Snapshot, read: Arc<FileRead>, env: &Env, cancel: &Cancel) -> Result<Arc<Self>> {
        let (location, scalars) = (Location::resolve(snapshot, &read)?, Scalars::new(&read.text, env)?);
        read.text.encoding.as_deref().map(encoding::named).transpose()?;
        Ok(Arc::new(Self { read, location, scalars, cancel: cancel.clone(), notices: snapshot.notices.clone() }))
    }

    /// In no order. An empty file is left out, since its writer may only just have opened it.
    pub fn list(&self) -> Result<Vec<InputFile>> {
        let mut files = self.location.list(&self.cancel, &self.notices)?;
        if !self.read.is_stream {
            files.iter_mut().for_each(|file| file.portion = Portion::default());
        }
        Ok(files)
    }

    pub fn list_in_order(&self) -> Result<Vec<InputFile>> {
        let mut files = self.list()?;
        files.sort_unstable_by(|left, right| left.path.cmp(&right.path));
        Ok(files)
    }

    pub fn holds(&self, file: &InputFile) -> bool {
        self.location.holds(file)
    }

    pub fn check_cancel(&self) -> Result<()> {
        self.cancel.check().and_then(|()| supervisor().check())
    }

    pub fn is_local(&self) -> bool {
        self.location.store.is_none()
    }

    /// The file or the folder that all its files are at or below.
    pub fn base(&self) -> &str {
        &self.location.base
    }

    /// A file's path as its reader would write it.
    pub fn shown(&self, path: &str) -> String {
        self.location.shown(path)
    }

    /// Puts the place in the message itself, which is all that some clients show.
    pub fn blame(&self, file: &InputFile, line: Option<usize>, cause: Error) -> Error {
        let line = line.map(|line| format!(", line {line}")).unwrap_or_default();
        match cause.state() {
            SqlState::QueryCanceled | SqlState::OutOfMemory => cause,
            _ if cause.message().starts_with("file \"") => cause,
            _ => cause.map_message(|message| format!("file \"{}\"{line}: {message}", self.shown(&file.path))),
        }
    }

    /// Tells of something that was worked out from a file, and that an option would settle.
    fn remark(&self, file: &InputFile, message: String, hint: &str) {
        let report = Error::new(SqlState::SuccessfulCompletion, message).with_hint(hint);
        self.notices.remark(Severity::Notice, self.blame(file, None, report));
    }

    /// Turns a failure into a warning if the options say to pass over such a file.
    pub fn excuse(&self, file: &InputFile, failure: Error) -> Result<()> {
        let failure = self.blame(file, None, failure);
        let is_excused = match failure.state() {
            SqlState::UndefinedFile => self.read.ignore_missing_files,
            SqlState::BadCopyFileFormat | SqlState::InvalidTextRepresentation | SqlState::CharacterNotInRepertoire => {
                self.read.ignore_corrupt_files
            }
            _ => false,
        };
        if !is_excused {
            return Err(failure);
        }
        self.notices.warn(Error::new(SqlState::Warning, format!("skipped the rest of {failure}")));
        Ok(())
    }
}
