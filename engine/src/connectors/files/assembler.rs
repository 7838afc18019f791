//! Putting one file's values into batches, with what its path says, and with what fits no column rescued.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, BooleanArray, RecordBatch, RecordBatchOptions, StringViewArray, new_null_array,
};
use datafusion::arrow::compute::filter_record_batch;
use lakewire_planner::{FileRead, IntoSql, Malformed, columns};
use lakewire_values::json::{write_string, write_value};
use lakewire_values::{Error, Field, Result, Severity, SqlState, Value, error};

use super::builder::Builder;
use super::decoding::{Reader, place};
use super::location::file_name;
use super::{Decoding, FileSource, InputFile};

/// Where the values under one of a file's names go.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Route {
    Column(usize),
    Rescue,
    Skip,
}

/// A folder's value, which every row of the file has.
struct Partition {
    name: String,
    text: Option<String>,
    route: Route,
}

pub(super) struct Assembler {
    pub decoding: Arc<Decoding>,
    pub file: InputFile,
    /// The row being filled, which is also the count of those before it.
    pub row: usize,
    /// For each column, if it is needed.
    builders: Vec<Option<Builder>>,
    partitions: Vec<Partition>,
    /// The columns that follow those of the files.
    added: Vec<Field>,
    /// Whether the scan has the column for them.
    pub keeps_rescued: bool,
    /// For each row that has any, the members of its JSON object.
    rescued: BTreeMap<usize, String>,
    /// The rows that are malformed, with their text once it is known.
    malformed: BTreeMap<usize, Option<String>>,
    /// The columns that a misfit has been reported for.
    reported: BTreeSet<usize>,
}

pub(super) fn json_string(text: &str) -> String {
    let mut json = String::new();
    write_string(text, &mut json);
    json
}

/// For a broken record.
pub(super) fn with_remedy(cause: Error) -> Error {
    if cause.hint().is_some() {
        cause
    } else {
        cause.with_hint("Mend or remove the file. The option mode can keep or drop such records.")
    }
}

impl Assembler {
    pub fn new(decoding: Arc<Decoding>, file: InputFile) -> Result<Self> {
        let Decoding { source, columns, projection, .. } = decoding.as_ref();
        let added = source.read.added_columns();
        let keeps_rescued =
            source.read.rescue_column.is_some() && projection.contains(&(columns.len() + added.len() - 2));
        // Which rows are rescued or malformed must not depend on which columns are asked for.
        let needs_all = keeps_rescued || source.read.malformed != Malformed::Fail;
        let builder = |(index, column): (usize, &Field)| {
            (needs_all || projection.contains(&index)).then(|| Builder::new(&column.ty))
        };
        let (builders, named) = (columns.iter().enumerate().map(builder).collect(), source.partitions(&file));
        let (partitions, rescued, malformed, reported) = Default::default();
        let mut assembler =
            Self { decoding, file, row: 0, builders, partitions, added, keeps_rescued, rescued, malformed, reported };
        for (name, text) in named {
            let route = assembler.route(&name)?;
            assembler.partitions.retain(|outer| outer.name != name);
            assembler.partitions.push(Partition { name, text, route });
        }
        Ok(assembler)
    }

    pub fn source(&self) -> &Arc<FileSource> {
        &self.decoding.source
    }

    pub fn column(&self, index: usize) -> &Field {
        &self.decoding.columns[index]
    }

    pub fn route(&self, name: &str) -> Result<Route> {
        match place(&self.decoding.columns, name) {
            Some(column) => Ok(self.route_to(column)),
            None if self.decoding.meet_unknown(name)? && self.keeps_rescued => Ok(Route::Rescue),
            None => Ok(Route::Skip),
        }
    }

    pub fn route_to(&self, column: usize) -> Route {
        if self.builders[column].is_some() { Route::Column(column) } else { Route::Skip }
    }

    pub fn has_value(&self, column: usize) -> bool {
        self.builders[column].as_ref().is_some_and(|builder| builder.len() > self.row)
    }

    /// Takes text that is in its type's plainest form, and says whether it was.
    #[inline]
    pub fn put_plain(&mut self, column: usize, text: &str) -> bool {
        self.builders[column].as_mut().is_none_or(|builder| builder.push_plain(text))
    }

    pub fn put(&mut self, column: usize, value: Value<'static>) -> Result<()> {
        self.builders[column].as_mut().map_or(Ok(()), |builder| builder.push(value, &self.decoding.columns[column].ty))
    }

    pub fn parse(&self, column: usize, text: &str) -> Result<Value<'static>> {
        let column = self.column(column);
        self.source().scalars.parse(text, &column.ty, self.decoding.is_inferred(column))
    }

    pub fn rescue(&mut self, name: &str, json: &str) {
        if self.keeps_rescued {
            self.rescued.entry(self.row).or_default().extend([&json_string(name), ":", json, ","]);
        }
    }

    /// Deals with a value of the current row, given as JSON, that its column cannot hold.
    pub fn misfit(&mut self, index: usize, json: &str, cause: Error) -> Result<()> {
        let name = self.column(index).name.clone();
        self.misfit_named(index, &name, json, cause)
    }

    /// The same, rescuing it under another name than the column's.
    pub fn misfit_named(&mut self, index: usize, name: &str, json: &str, cause: Error) -> Result<()> {
        let decoding = self.decoding.clone();
        let (column, read) = (&decoding.columns[index], &decoding.source.read);
        let cause = cause.map_message(|message| format!("column \"{}\": {message}", column.name));
        decoding.meet_misfit(column, &cause, self.keeps_rescued)?;
        let (severity, outcome) = match (&read.rescue_column, read.malformed) {
            (Some(rescued), Malformed::Fail) if self.keeps_rescued && decoding.deciding.contains(&index) => {
                return Err(Error::new(cause.state(), cause.message()).with_hint(format!(
                    "A condition or a key uses the column, so a NULL in its place could lose the row. Mend or remove \
                     the file, give the column another type, or say in WHERE what is to become of rows with {rescued}."
                )));
            }
            (Some(rescued), _) if self.keeps_rescued => (Severity::Notice, format!("such values are in {rescued}")),
            (rescued, Malformed::Fail) => {
                let remedy = rescued.as_ref().map_or_else(
                    || format!("add the option rescuedDataColumn => '{}'", FileRead::RESCUED),
                    |rescued| match decoding.growth {
                        Some(_) => format!("give the table the column {rescued}"),
                        None => format!("select the column {rescued} too"),
                    },
                );
                return Err(Error::new(cause.state(), cause.message()).with_hint(format!(
                    "Mend or remove the file, give the column another type, or {remedy} to keep such values."
                )));
            }
            (_, mode) => {
                self.malformed.entry(self.row).or_default();
                (
                    Severity::Warning,
                    if mode == Malformed::Drop { "such rows are dropped" } else { "such values are NULL" }.into(),
                )
            }
        };
        self.rescue(name, json);
        if self.reported.insert(index) {
            self.report(severity, None, &format!("{cause}; {outcome}"));
        }
        Ok(())
    }

    /// Deals with a record that cannot be cut into values. It is a row of its own, unless it is an error.
    pub fn broken(&mut self, line: usize, text: &[u8], cause: Error) -> Result<()> {
        let outcome = match self.source().read.malformed {
            Malformed::Fail => return Err(with_remedy(cause)),
            Malformed::Keep => format!("the record is in {}", FileRead::CORRUPT),
            Malformed::Drop => "the record is dropped".into(),
        };
        self.report(Severity::Warning, Some(line), &format!("{cause}; {outcome}"));
        self.malformed.entry(self.row).or_default();
        self.end_row(text);
        Ok(())
    }

    fn report(&self, severity: Severity, line: Option<usize>, message: &str) {
        let state = if severity == Severity::Warning { SqlState::Warning } else { SqlState::SuccessfulCompletion };
        self.source().notices.remark(severity, self.source().blame(&self.file, line, Error::new(state, message)));
    }

    /// Columns that got no value are NULL.
    #[inline]
    pub fn end_row(&mut self, text: &[u8]) {
        if let Some(mut last) = self.malformed.last_entry().filter(|last| *last.key() == self.row) {
            last.insert(Some(String::from_utf8_lossy(text).replace('\0', "\u{fffd}")));
        }
        self.row += 1;
        self.builders.iter_mut().flatten().filter(|builder| builder.len() < self.row).for_each(Builder::push_null);
    }

    /// A reader whose batches are each filled by one call. The whole rows before a failure come out before it does.
    pub fn into_reader(mut self, mut fill: impl FnMut(&mut Self) -> Result<()> + 'static) -> Reader {
        let mut outcome = Ok(());
        Box::new(move || {
            outcome.clone()?;
            outcome = fill(&mut self);
            match self.take_batch()? {
                None => outcome.clone().map(|()| None),
                batch => Ok(batch),
            }
        })
    }

    /// The whole rows so far, if there are any.
    fn take_batch(&mut self) -> Result<Option<RecordBatch>> {
        let finish = |(builder, column): (&mut Option<Builder>, &Field)| {
            builder.as_mut().map(|builder| builder.finish(&column.ty).map(|array| array.slice(0, self.row))).transpose()
        };
        let arrays = self.builders.iter_mut().zip(&self.decoding.columns).map(finish).collect::<Result<_>>()?;
        (self.row > 0).then(|| self.batch_of(arrays, self.row)).transpose()
    }

    /// Makes a batch of whole columns. Those that are not given are NULL.
    pub fn batch_of(&mut self, mut arrays: Vec<Option<ArrayRef>>, rows: usize) -> Result<RecordBatch> {
        self.add_partitions(&mut arrays, rows)?;
        let (rescued, malformed) = (std::mem::take(&mut self.rescued), std::mem::take(&mut self.malformed));
        self.row = 0;
        let (read, path) = (&self.source().read, self.source().shown(&self.file.path));
        let mut fields = Vec::new();
        let mut array = |&index: &usize| -> Result<ArrayRef> {
            let field = fields.push_mut(
                self.decoding
                    .columns
                    .iter()
                    .chain(&self.added)
                    .nth(index)
                    .cloned()
                    .ok_or_else(|| Error::internal("a scan has no such column"))?,
            );
            let texts =
                |text: &dyn Fn(usize) -> Option<String>| Arc::new((0..rows).map(text).collect::<StringViewArray>());
            Ok(match arrays.get(index) {
                Some(Some(array)) => array.clone(),
                None if index + 1 == arrays.len() + self.added.len() => {
                    columns::scalar(self.metadata(&path), &field.ty)?.to_array_of_size(rows).sql()?
                }
                None if read.rescue_column.as_ref() != Some(&field.name) => {
                    texts(&|row| malformed.get(&row).cloned().flatten())
                }
                None if !rescued.is_empty() => {
                    texts(&|row| Some(format!("{{{}\"_file_path\":{}}}", rescued.get(&row)?, json_string(&path))))
                }
                _ => new_null_array(&columns::arrow_type(&field.ty), rows),
            })
        };
        let arrays = self.decoding.projection.iter().map(&mut array).collect::<Result<_>>()?;
        let batch = RecordBatch::try_new_with_options(
            columns::schema(&fields),
            arrays,
            &RecordBatchOptions::new().with_row_count(Some(rows)),
        )
        .sql()?;
        if read.malformed != Malformed::Drop || malformed.is_empty() {
            return Ok(batch);
        }
        filter_record_batch(&batch, &(0..rows).map(|row| Some(!malformed.contains_key(&row))).collect::<BooleanArray>())
            .sql()
    }

    fn add_partitions(&mut self, arrays: &mut [Option<ArrayRef>], rows: usize) -> Result<()> {
        let partitions = std::mem::take(&mut self.partitions);
        for Partition { name, text, route } in &partitions {
            let Some(text) = text else { continue };
            let cause = match *route {
                Route::Column(column) => match self.parse(column, text) {
                    Ok(value) => {
                        let all = columns::scalar(value, &self.column(column).ty)?.to_array_of_size(rows).sql()?;
                        if let Some(own) = arrays[column].replace(all.clone()) {
                            self.rescue_overruled(column, &own, &all, text)?;
                        }
                        continue;
                    }
                    Err(cause) => Some((column, cause)),
                },
                Route::Rescue => None,
                Route::Skip => continue,
            };
            for row in 0..rows {
                self.row = row;
                match &cause {
                    Some((column, cause)) => self.misfit(*column, &json_string(text), cause.clone())?,
                    None => self.rescue(name, &json_string(text)),
                }
            }
        }
        self.partitions = partitions;
        Ok(())
    }

    /// A folder's value beats the file's own, which is then a misfit if it differs.
    fn rescue_overruled(&mut self, column: usize, own: &ArrayRef, folders: &ArrayRef, folder: &str) -> Result<()> {
        if own.null_count() == own.len() || own == folders {
            return Ok(());
        }
        for row in (0..own.len()).filter(|row| own.is_valid(*row)) {
            let value = columns::value(own, row);
            if value != columns::value(folders, row) {
                let mut json = String::new();
                write_value(&value, &self.column(column).ty, &self.source().scalars.env, &mut json);
                self.row = row;
                let cause = error!(DatatypeMismatch, "the file has {json} where its folder has \"{folder}\"");
                self.misfit(column, &json, cause)?;
            }
        }
        Ok(())
    }

    fn metadata<'p>(&self, path: &'p str) -> Value<'p> {
        let size = Value::Int(self.file.bytes as i64);
        Value::Row(vec![
            path.into(),
            file_name(path).into(),
            size.clone(),
            Value::Timestamp(self.file.modified),
            Value::Int(0),
            size,
        ])
    }
}
