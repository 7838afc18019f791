//! Files from outside: finding them, inferring their columns, and reading them.
//!
//! Columns match by name, without regard to case. A value that does not fit its column is an error that names the file
//! and the line: nothing is dropped or guessed.

mod csv;
mod json;
mod location;
mod parquet;
mod shape;

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use lakewire_planner::{FileFormat, FileRead, columns};
use lakewire_values::{Env, Error, Field, Result, Value, error};

pub(crate) use location::{InputFile, Location};
use shape::Shape;

use crate::cancel::Cancel;

const BATCH_ROWS: usize = 8192;

/// Batches that blocking code makes.
pub(crate) type Reading = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

pub(crate) type Row = Vec<Value<'static>>;

pub(crate) fn batches(mut rows: impl Iterator<Item = Result<Row>> + Send + 'static, schema: SchemaRef) -> Reading {
    Box::new(std::iter::from_fn(move || match rows.by_ref().take(BATCH_ROWS).collect::<Result<Vec<_>>>() {
        Ok(rows) if rows.is_empty() => None,
        rows => Some(rows.and_then(|rows| columns::batch(rows, schema.clone()))),
    }))
}

/// The `known` columns, followed by the others that the files have. Known structs gain fields in the same way.
pub(crate) fn infer_columns(
    read: &FileRead,
    files: &[InputFile],
    known: &[Field],
    cancel: &Cancel,
) -> Result<Vec<Field>> {
    let mut row = Shape::Struct(Vec::new());
    for file in files.iter().filter(|file| file.bytes > 0) {
        let found = match format_of(read, file)? {
            FileFormat::Csv => csv::infer(read, file, cancel),
            FileFormat::Json => json::infer(read, file, cancel),
            FileFormat::Parquet => parquet::infer(file),
        };
        row.merge(found?);
    }
    Ok(shape::widen(known, row.into_type().fields().unwrap_or_default()))
}

/// How one scan reads its files.
pub(crate) struct Decoding {
    pub read: Arc<FileRead>,
    pub columns: Vec<Field>,
    pub projection: Vec<usize>,
    pub env: Env,
    /// Where a column that is not among `columns` is reported. Without it such a column is left unread.
    pub outgrown: Option<Arc<AtomicBool>>,
}

impl Decoding {
    pub fn read_all(self: Arc<Self>, files: Vec<InputFile>) -> Reading {
        let open = move |file: InputFile| match format_of(&self.read, &file)? {
            FileFormat::Csv => csv::read(self.clone(), file),
            FileFormat::Json => json::read(self.clone(), file),
            FileFormat::Parquet => parquet::read(self.clone(), file),
        };
        let or_failure = |opened: Result<Reading>| opened.unwrap_or_else(|error| Box::new(std::iter::once(Err(error))));
        Box::new(files.into_iter().filter(|file| file.bytes > 0).map(open).flat_map(or_failure))
    }

    fn projected(&self) -> Vec<Field> {
        self.projection.iter().map(|index| self.columns[*index].clone()).collect()
    }

    fn is_inferred(&self, column: &Field) -> bool {
        self.read.schema.is_none() && self.read.hints.iter().all(|hint| !shape::same_name(&hint.name, &column.name))
    }

    /// The place among `fields` of a name in a file.
    fn place(&self, fields: &[Field], name: &str) -> Result<Option<usize>> {
        let exact = fields.iter().position(|field| field.name == name);
        let place = exact.or_else(|| fields.iter().position(|field| shape::same_name(&field.name, name)));
        match (place, &self.outgrown) {
            (None, Some(outgrown)) => {
                outgrown.store(true, Ordering::Relaxed);
                Err(error!(UndefinedColumn, "there is no column or field for \"{name}\""))
            }
            _ => Ok(place),
        }
    }

    /// For each projected column, its place among a file's names.
    fn sources<'n>(&self, names: impl Iterator<Item = &'n str>) -> Result<Vec<Option<usize>>> {
        let places = names.map(|name| self.place(&self.columns, name)).collect::<Result<Vec<_>>>()?;
        Ok(self.projection.iter().map(|column| places.iter().position(|place| *place == Some(*column))).collect())
    }
}

fn format_of(read: &FileRead, file: &InputFile) -> Result<FileFormat> {
    let extension = file.path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    match (read.format, extension.as_str()) {
        (_, "gz" | "zst" | "bz2" | "xz" | "zip") => {
            Err(Error::unsupported(format!("the compressed file \"{}\"", file.path.display())))
        }
        (Some(format), _) => Ok(format),
        (None, "csv") => Ok(FileFormat::Csv),
        (None, "json" | "jsonl" | "ndjson") => Ok(FileFormat::Json),
        (None, "parquet") => Ok(FileFormat::Parquet),
        (None, _) => {
            Err(error!(InvalidParameterValue, "cannot tell the format of \"{}\" from its name", file.path.display())
                .with_hint("Give it, as in format => 'csv'."))
        }
    }
}

impl InputFile {
    fn open(&self) -> Result<File> {
        File::open(&self.path).map_err(|cause| Error::io(format_args!("open \"{}\"", self.path.display()), &cause))
    }

    /// Past a byte order mark.
    fn open_text(&self) -> Result<BufReader<File>> {
        let mut input = BufReader::with_capacity(1 << 16, self.open()?);
        match input.fill_buf().map_err(|cause| Error::io(format_args!("read \"{}\"", self.path.display()), &cause))? {
            [0xef, 0xbb, 0xbf, ..] => input.consume(3),
            [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => {
                return Err(Error::unsupported(format!("the UTF-16 of \"{}\"", self.path.display())));
            }
            _ => {}
        }
        Ok(input)
    }

    /// Puts the place in the message itself, which is all that some clients show.
    fn blame(&self, place: impl std::fmt::Display, cause: Error) -> Error {
        cause.map_message(|message| format!("file \"{}\"{place}: {message}", self.path.display()))
    }

    fn blame_line(&self, line: usize, cause: Error) -> Error {
        self.blame(format_args!(", line {line}"), cause)
    }
}

fn misfit(column: &Field, cause: Error) -> Error {
    Error::new(cause.state(), format!("column \"{}\": {cause}", column.name))
        .with_hint("Mend or remove the file, or give the column another type with schemaHints. REFRESH … FULL infers the types anew.")
}
