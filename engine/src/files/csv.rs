//! CSV files.

use std::io::BufReader;
use std::sync::Arc;

use lakewire_planner::{CsvOptions, Malformed};
use lakewire_values::text::same_name;
use lakewire_values::{Error, Field, Result, SqlState, Type, bail, error};

use super::assembler::{Assembler, Route, json_string};
use super::decoding::{Reader, place};
use super::dialect::{self, Layout, is_datum};
use super::encoding::with_line_feeds;
use super::input::Input;
use super::notation::Notation;
use super::shape::{Doubt, Shape};
use super::{BATCH_BYTES, BATCH_ROWS, FileSource, InputFile};
use crate::delimited::{Dialect, Records};

struct Table {
    source: Arc<FileSource>,
    records: Records<BufReader<Input>>,
    dialect: Dialect,
    /// `None` for a column that the header leaves without one, as a separator at the end of each line does.
    names: Vec<Option<String>>,
    notations: Vec<Notation>,
    /// Without a header, the first record has been read to count its fields and is still to be used.
    is_ahead: bool,
}

enum Next {
    Row,
    Broken(Error),
    End,
}

fn single_spaced(name: &str) -> String {
    name.split_whitespace().collect::<Vec<_>>().join(" ")
}

fn numbered(index: usize) -> String {
    format!("_c{index}")
}

impl Table {
    fn open(source: &Arc<FileSource>, file: &InputFile, known: &[Field]) -> Result<Self> {
        let (head, input) = with_line_feeds(source.open_text(file)?, dialect::HEAD_BYTES)?;
        let Layout { dialect, skipped, title, notations } = dialect::layout(&head, &source.read.csv, known)?;
        if let Some(title) = title {
            let message = format!("line {} is taken as the header, and \"{title}\" above it as a title", skipped + 1);
            source.remark(file, message, "If that is wrong, give the option skipRows.");
        }
        if dialect.separator == b','
            && source.read.csv.decimal_separator.is_none()
            && notations.contains(&Notation::Comma)
        {
            source.remark(
                file,
                "quoted values such as \"1,5\" are read as numbers".into(),
                "If they are not, give the column a type with schemaHints.",
            );
        }
        if source.read.csv.escape.is_none() && dialect.escape != dialect.quote {
            source.remark(
                file,
                "a backslash within quotes is read as an escape".into(),
                "If it is none, give escape => ''.",
            );
        }
        let records = Records::new(BufReader::with_capacity(1 << 16, input));
        let mut table =
            Self { source: source.clone(), records, dialect, names: Vec::new(), notations, is_ahead: false };
        table.blamed(file, |table| table.records.skip_to(skipped).and_then(|()| table.read_names()))?;
        table.notations.resize(table.names.len(), Notation::default());
        if let Some(name) = table.names.iter().flatten().find(|name| is_datum(name) && place(known, name).is_none()) {
            let hint =
                "If the file has no header, give header => false. If that line is a title, give the option skipRows.";
            source.remark(
                file,
                format!("line {} is taken as the header, though \"{name}\" looks like data", table.records.line_number),
                hint,
            );
        }
        Ok(table)
    }

    fn options(&self) -> &CsvOptions {
        &self.source.read.csv
    }

    fn blamed<T>(&mut self, file: &InputFile, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        read(self).map_err(|cause| self.source.blame(file, Some(self.records.line_number), cause))
    }

    /// Files that were joined end to end have it more than once.
    fn is_header_again(&self) -> bool {
        let is_name = |(index, name): (usize, &Option<String>)| {
            self.records.field(index).0.trim_ascii() == name.as_deref().unwrap_or_default().as_bytes()
        };
        let is_named =
            || self.options().header && self.names.iter().flatten().filter(|name| !is_datum(name)).count() > 1;
        self.records.len() == self.names.len() && self.names.iter().enumerate().all(is_name) && is_named()
    }

    /// Skips empty rows.
    fn next_record(&mut self) -> Result<bool> {
        loop {
            self.source.read.csv.comment.map(|mark| self.records.skip_comments(mark)).transpose()?;
            let found = self.records.next_csv(self.dialect)?;
            // DOS ends a file with Ctrl-Z.
            if !found || !self.records.is_blank() && !self.records.is(b"\x1a") && !self.is_header_again() {
                return Ok(found);
            }
        }
    }

    fn read_names(&mut self) -> Result<()> {
        if !self.next_record()? {
            return Ok(());
        }
        self.is_ahead = !self.options().header;
        for (index, (name, _)) in self.records.texts()?.enumerate() {
            let name = if self.is_ahead {
                Some(numbered(index))
            } else {
                Some(single_spaced(name)).filter(|name| !name.is_empty())
            };
            if let Some(name) =
                name.as_ref().filter(|name| self.names.iter().flatten().any(|earlier| same_name(earlier, name)))
            {
                return Err(error!(DuplicateColumn, "the header has the column \"{name}\" twice")
                    .with_hint("Rename one, or give header => false and skipRows => 1."));
            }
            self.names.push(name);
        }
        Ok(())
    }

    fn next_row(&mut self) -> Result<Next> {
        match if std::mem::take(&mut self.is_ahead) { Ok(true) } else { self.next_record() } {
            Ok(false) => return Ok(Next::End),
            Ok(true) => {}
            // A quote that is never closed has swallowed the records after it, and a failure to read has lost them.
            Err(cause)
                if cause.state() == SqlState::BadCopyFileFormat
                    && self.records.is_one_line()
                    && self.records.is_at_end().is_ok() =>
            {
                return Ok(Next::Broken(cause));
            }
            Err(cause) => return Err(cause),
        }
        let (found, wanted) = (self.records.len(), self.names.len());
        let is_spare = |index: usize| self.records.field(index).0.is_empty();
        if found != wanted && !((wanted..found).all(is_spare) && self.names.iter().skip(found).all(Option::is_none)) {
            let cause = error!(BadCopyFileFormat, "the first line has {wanted} fields, and this record has {found}");
            return Ok(Next::Broken(
                cause.with_hint("Mend or remove the file, or check the options sep, skipRows and mode."),
            ));
        }
        Ok(Next::Row)
    }
}

/// `None` is NULL. In a column of text, quotes or spaces keep a field from being that.
#[inline]
fn cell<'t>(options: &CsvOptions, (mut text, quoted): (&'t str, bool), is_text: bool) -> Option<&'t str> {
    if !is_text || options.trim_start && !quoted {
        text = text.trim_ascii_start();
    }
    if !is_text || options.trim_end && !quoted {
        text = text.trim_ascii_end();
    }
    (quoted && is_text || !text.is_empty() && text != options.null).then_some(text)
}

fn unreadable(cause: Error) -> Error {
    cause.with_hint("Mend the file, or give the option encoding.")
}

pub(super) fn infer(source: &Arc<FileSource>, file: &InputFile, sample: usize) -> Result<Shape> {
    let (mut table, read) = (Table::open(source, file, &source.read.hints)?, &source.read);
    let text = Shape::Scalar(Type::Text);
    let unread = |name: &Option<String>| if read.infer_types || name.is_none() { Shape::Unknown } else { text.clone() };
    let mut shapes: Vec<_> = table.names.iter().map(unread).collect();
    table.blamed(file, |table| {
        for row in 0.. {
            if shapes.iter().all(|shape| *shape == text) || row >= sample && !shapes.contains(&Shape::Unknown) {
                break;
            }
            source.cancel.check()?;
            let fields = match table.next_row()? {
                Next::End => break,
                Next::Broken(cause) => Err(cause),
                Next::Row => table.records.texts().map_err(unreadable),
            };
            let fields = match fields {
                Err(_) if read.malformed != Malformed::Fail => continue,
                // The rows before it will be read, so they must have their columns.
                Err(cause) if read.ignore_corrupt_files => {
                    return source.excuse(file, source.blame(file, Some(table.records.line_number), cause));
                }
                fields => fields?,
            };
            for ((shape, notation), field) in
                shapes.iter_mut().zip(&table.notations).zip(fields).filter(|((shape, _), _)| **shape != text)
            {
                shape.merge(match cell(&read.csv, field, false).map(|value| (value, notation.read(value))) {
                    None => continue,
                    Some(_) if !read.infer_types => text.clone(),
                    Some((_, Some(plain))) => source.scalars.shape_of(&plain),
                    Some((value, None)) => Shape::Doubtful(Doubt::Number, value.to_owned()),
                });
            }
        }
        Ok(())
    })?;
    let column = |(index, (name, shape)): (usize, (Option<String>, Shape))| {
        Some((name.or_else(|| (shape != Shape::Unknown).then(|| numbered(index)))?, shape))
    };
    Ok(Shape::Struct(table.names.into_iter().zip(shapes).enumerate().filter_map(column).collect()))
}

/// What is done with one of a record's fields.
struct Slot {
    name: String,
    /// Not settled for a column without a name until it has a value.
    route: Option<Route>,
    is_text: bool,
    is_number: bool,
    notation: Notation,
    takes_plain: bool,
}

impl Slot {
    fn new(assembler: &Assembler, name: String, route: Option<Route>, notation: Notation) -> Self {
        let ty = if let Some(Route::Column(column)) = route { &assembler.column(column).ty } else { &Type::Text };
        let is_number = ty.is_integer() || ty.is_float() || matches!(ty, Type::Numeric(_));
        let takes_plain = if is_number {
            notation.takes_plain() || ty.is_integer()
        } else {
            ty.is_string() || !assembler.source().scalars.has_formats()
        };
        Self { name, route, is_text: ty.is_string(), is_number, notation, takes_plain }
    }

    #[inline]
    fn put(&mut self, assembler: &mut Assembler, text: &str) -> Result<()> {
        let column = match self.route {
            Some(Route::Column(column)) => column,
            Some(Route::Skip) => return Ok(()),
            Some(Route::Rescue) => {
                assembler.rescue(&self.name, &json_string(text));
                return Ok(());
            }
            None => {
                *self = Self::new(assembler, self.name.clone(), Some(assembler.route(&self.name)?), self.notation);
                return self.put(assembler, text);
            }
        };
        if self.takes_plain && assembler.put_plain(column, text) {
            return Ok(());
        }
        let plain = if self.is_number { self.notation.read(text) } else { Some(text.into()) };
        let doubt = || {
            error!(
                InvalidTextRepresentation,
                "the decimal mark of \"{text}\" is not certain without the option decimalSeparator"
            )
        };
        match plain.ok_or_else(doubt).and_then(|plain| assembler.parse(column, &plain)) {
            Ok(value) => assembler.put(column, value),
            Err(cause) => assembler.misfit(column, &json_string(text), cause),
        }
    }
}

pub(super) fn read(assembler: Assembler) -> Result<Reader> {
    let (source, file) = (assembler.source().clone(), assembler.file.clone());
    let mut table = Table::open(&source, &file, &assembler.decoding.columns)?;
    let mut slots = table.blamed(&file, |table| slots(&assembler, table))?;
    let mut fill = move |table: &mut Table, assembler: &mut Assembler| {
        let mut bytes = 0;
        while assembler.row < BATCH_ROWS && bytes < BATCH_BYTES {
            let fields = match table.next_row()? {
                Next::End => break,
                Next::Broken(cause) => Err(cause),
                Next::Row => table.records.texts().map_err(unreadable),
            };
            match fields {
                Ok(fields) => {
                    for (slot, field) in slots.iter_mut().zip(fields) {
                        bytes += field.0.len();
                        cell(&source.read.csv, field, slot.is_text)
                            .map(|text| slot.put(assembler, text))
                            .transpose()?;
                    }
                    assembler.end_row(table.records.last_line());
                }
                Err(cause) => assembler.broken(table.records.line_number, table.records.last_line(), cause)?,
            }
        }
        Ok(())
    };
    Ok(assembler.into_reader(move |assembler| table.blamed(&file, |table| fill(table, assembler))))
}

/// A declared schema applies by position to a file that has no header.
fn slots(assembler: &Assembler, table: &Table) -> Result<Vec<Slot>> {
    let (columns, header) = (&assembler.decoding.columns, table.options().header);
    if header && !table.names.is_empty() && table.names.iter().flatten().all(|name| place(columns, name).is_none()) {
        return Err(error!(BadCopyFileFormat, "the first line names none of the columns")
            .with_hint("Give the file its header, or give the option skipRows or header => false."));
    }
    let partitions = table.source.partitions(&assembler.file);
    let own =
        (0..columns.len()).filter(|column| partitions.iter().all(|(name, _)| !same_name(name, &columns[*column].name)));
    let by_position: Option<Vec<usize>> = (!header && table.source.read.schema.is_some()).then(|| own.collect());
    if let Some(declared) =
        by_position.as_ref().filter(|declared| !table.names.is_empty() && declared.len() != table.names.len())
    {
        bail!(
            BadCopyFileFormat,
            "the record has {} fields, where the schema has {}",
            table.names.len(),
            declared.len()
        );
    }
    let slot = |(index, (name, notation)): (usize, (&Option<String>, &Notation))| {
        let route = match &by_position {
            Some(declared) => Some(assembler.route_to(declared[index])),
            None => name.as_ref().map(|name| assembler.route(name)).transpose()?,
        };
        Ok(Slot::new(assembler, name.clone().unwrap_or_else(|| numbered(index)), route, *notation))
    };
    table.names.iter().zip(&table.notations).enumerate().map(slot).collect()
}
