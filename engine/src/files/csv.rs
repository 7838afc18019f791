//! CSV files.

use std::fs::File;
use std::io::BufReader;
use std::sync::Arc;

use lakewire_planner::{CsvOptions, FileRead, columns};
use lakewire_values::{Field, Result, Type, Value, bail, error, text};

use super::shape::{self, Shape};
use super::{Decoding, InputFile, Reading, Row, batches, misfit};
use crate::cancel::Cancel;
use crate::delimited::{Dialect, Records};

struct Table {
    file: InputFile,
    records: Records<BufReader<File>>,
    options: CsvOptions,
    names: Vec<String>,
    /// Without a header, the first record has been read to count its fields and is still to be used.
    is_ahead: bool,
}

impl Table {
    fn open(options: &CsvOptions, file: &InputFile) -> Result<Self> {
        let records = Records::new(file.open_text()?);
        let mut table =
            Self { file: file.clone(), records, options: options.clone(), names: Vec::new(), is_ahead: false };
        table.blamed(Self::read_names)?;
        Ok(table)
    }

    fn blamed<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        read(self).map_err(|cause| self.file.blame_line(self.records.line_number, cause))
    }

    /// Skips empty lines.
    fn next_record(&mut self) -> Result<bool> {
        let CsvOptions { separator, quote, escape, .. } = self.options;
        let dialect = Dialect { separator, quote, escape: escape.unwrap_or(quote), quotes_anywhere: false };
        while self.records.next_csv(dialect)? {
            if !self.records.is(b"") {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn read_names(&mut self) -> Result<()> {
        if !self.next_record()? {
            return Ok(());
        }
        self.is_ahead = !self.options.header;
        for index in 0..self.records.len() {
            let name = text::from_utf8(self.records.field(index).0)?.trim();
            let name = if self.is_ahead || name.is_empty() { format!("_c{index}") } else { name.to_owned() };
            if self.names.iter().any(|earlier| shape::same_name(earlier, &name)) {
                bail!(DuplicateColumn, "the header has the column \"{name}\" twice");
            }
            self.names.push(name);
        }
        Ok(())
    }

    fn next_row(&mut self) -> Result<bool> {
        let found = std::mem::take(&mut self.is_ahead) || self.next_record()?;
        if found && self.records.len() != self.names.len() {
            let counts = format!("{} fields, where the first line has {}", self.records.len(), self.names.len());
            return Err(error!(BadCopyFileFormat, "the record has {counts}")
                .with_hint("Mend or remove the file, or check the option sep."));
        }
        Ok(found)
    }

    /// `None` is NULL. In a column of text, quotes keep a field from being that.
    fn field(&self, index: usize, is_text: bool) -> Result<Option<&str>> {
        let (bytes, quoted) = self.records.field(index);
        let is_null = (bytes.is_empty() || bytes == self.options.null.as_bytes()) && !(quoted && is_text);
        (!is_null).then(|| text::from_utf8(bytes)).transpose()
    }
}

pub(super) fn infer(read: &FileRead, file: &InputFile, cancel: &Cancel) -> Result<Shape> {
    let mut table = Table::open(&read.csv, file)?;
    let text = Shape::Scalar(Type::Text);
    let mut shapes = vec![if read.infer_types { Shape::Unknown } else { text.clone() }; table.names.len()];
    while read.infer_types && table.blamed(Table::next_row)? {
        cancel.check()?;
        for (index, shape) in shapes.iter_mut().enumerate().filter(|(_, shape)| **shape != text) {
            let ty = table.blamed(|table| Ok(table.field(index, false)?.map(shape_of)))?;
            shape.merge(ty.unwrap_or_default());
        }
    }
    Ok(Shape::Struct(table.names.into_iter().zip(shapes).collect()))
}

fn shape_of(text: &str) -> Shape {
    let is_flag = text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false");
    shape::number_shape(text).unwrap_or_else(|| {
        Shape::Scalar(if is_flag { Type::Bool } else { shape::time_type(text).unwrap_or(Type::Text) })
    })
}

pub(super) fn read(decoding: Arc<Decoding>, file: InputFile) -> Result<Reading> {
    let mut table = Table::open(&decoding.read.csv, &file)?;
    let sources = table.blamed(|table| sources(&decoding, table))?;
    let fields = decoding.projected();
    let schema = columns::schema(&fields);
    let row = move |table: &mut Table| -> Result<Option<Row>> {
        if !table.next_row()? {
            return Ok(None);
        }
        let value = |(source, column): (&Option<usize>, &Field)| {
            let text = source.map(|index| table.field(index, column.ty.is_string())).transpose()?.flatten();
            text.map_or(Ok(Value::Null), |text| {
                shape::parse(text, &column.ty, decoding.is_inferred(column), &decoding.env)
            })
            .map_err(|cause| misfit(column, cause))
        };
        sources.iter().zip(&fields).map(value).collect::<Result<_>>().map(Some)
    };
    Ok(batches(std::iter::from_fn(move || table.blamed(&row).transpose()), schema))
}

/// A declared schema applies by position to a file that has no header.
fn sources(decoding: &Decoding, table: &Table) -> Result<Vec<Option<usize>>> {
    let is_known = |name: &String| decoding.columns.iter().any(|column| shape::same_name(&column.name, name));
    if table.options.header && !table.names.is_empty() && !table.names.iter().any(is_known) {
        return Err(error!(BadCopyFileFormat, "the first line names none of the columns")
            .with_hint("Give the file its header. If no file has one, use header => false."));
    }
    let Some(declared) = decoding.read.schema.as_ref().filter(|_| !table.options.header && !table.names.is_empty())
    else {
        return decoding.sources(table.names.iter().map(String::as_str));
    };
    if declared.len() != table.names.len() {
        bail!(
            BadCopyFileFormat,
            "the record has {} fields, where the schema has {}",
            table.names.len(),
            declared.len()
        );
    }
    Ok(decoding.projection.iter().copied().map(Some).collect())
}
