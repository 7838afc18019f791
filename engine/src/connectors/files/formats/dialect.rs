//! Working out from its first lines how a CSV file is written: its separator, where its header is, and its numbers.

use lakewire_catalog::DecimalMarks;
use lakewire_planner::CsvOptions;
use lakewire_values::{Error, Field, Result, error};

use super::header::{Record, SEPARATORS, doubt_header, doubt_title, find_header};
use crate::connectors::delimited::{Dialect, Records};
use crate::connectors::files::typing::notation::{evidence, is_ambiguous};

pub(crate) const HEAD_BYTES: usize = 64 << 10;
/// The most records that are looked at.
const SAMPLE_RECORDS: usize = 200;

pub(crate) struct Layout {
    pub dialect: Dialect,
    /// The lines above the header.
    pub skipped: usize,
    /// The first of them that has text, if the options did not ask to skip it.
    pub title: Option<String>,
    /// A line that could be data, and that would not be read as such.
    pub doubt: Option<(usize, Error)>,
    pub columns: Vec<ColumnSample>,
    /// Whether the file has more records than were looked at.
    pub has_more: bool,
}

/// What a column's first values show of its numbers.
#[derive(Clone, Default)]
pub(crate) struct ColumnSample {
    pub name: String,
    pub marks: DecimalMarks,
    /// Whether it has a number such as 1.500, and one such as 1,500.
    pub has_ambiguous_point: bool,
    pub has_ambiguous_comma: bool,
}

/// The head as one dialect reads it.
struct Trial {
    dialect: Dialect,
    records: Vec<Record>,
    header: usize,
}

pub(crate) fn single_spaced(name: &str) -> String {
    name.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// The name of a column that has none.
pub(crate) fn numbered(index: usize) -> String {
    format!("_c{index}")
}

impl Trial {
    fn new(head: &[u8], skipped: usize, dialect: Dialect, options: &CsvOptions, known: &[Field]) -> Self {
        let (mut reader, mut records) = (Records::new(head), Vec::new());
        _ = reader.skip_to(skipped);
        while records.len() < SAMPLE_RECORDS {
            _ = options.comment.map(|mark| reader.skip_comments(mark));
            let fields = match reader.next_csv(dialect) {
                Ok(false) => break,
                Ok(true) if reader.is_blank() => continue,
                Ok(true) => (0..reader.len())
                    .map(|index| String::from_utf8_lossy(reader.field(index).0).trim().to_owned())
                    .collect(),
                Err(_) => Vec::new(),
            };
            records.push((reader.line_number, fields));
        }
        // The head may end in the middle of a record.
        if head.len() == HEAD_BYTES && records.len() > 1 {
            records.pop();
        }
        let mut trial = Self { dialect, records, header: 0 };
        if options.header && options.skip_rows.is_none() {
            trial.header = find_header(&trial.records, known);
        }
        trial
    }

    fn table(&self) -> &[Record] {
        &self.records[self.header..]
    }

    fn width(&self) -> usize {
        self.table().first().map_or(0, |(_, fields)| fields.len())
    }

    fn samples(&self, has_header: bool) -> Vec<ColumnSample> {
        let mut samples = vec![ColumnSample::default(); self.width()];
        for (index, sample) in samples.iter_mut().enumerate() {
            let name = &self.table()[0].1[index];
            sample.name = if has_header && !name.is_empty() { single_spaced(name) } else { numbered(index) };
        }
        for (_, fields) in self.table().iter().skip(usize::from(has_header)) {
            for (sample, field) in samples.iter_mut().zip(fields) {
                let shown = evidence(field);
                sample.marks = sample.marks.union(shown);
                if shown == DecimalMarks::default() && is_ambiguous(field) {
                    sample.has_ambiguous_point |= field.contains('.');
                    sample.has_ambiguous_comma |= field.contains(',');
                }
            }
        }
        samples
    }

    /// Ranks a table over a single column, and then by how many records are as wide as the first.
    fn merit(&self) -> (bool, usize) {
        let regular =
            self.table().iter().filter(|(_, fields)| !fields.is_empty() && fields.len() == self.width()).count();
        (self.width() > 1, 1000 * regular / self.table().len().max(1))
    }
}

fn trials(head: &[u8], skipped: usize, stated: Option<u8>, options: &CsvOptions, known: &[Field]) -> Vec<Trial> {
    let is_possible = |separator: &u8| *separator == b',' || head.contains(separator);
    let separators = options
        .separator
        .or(stated)
        .map_or_else(|| SEPARATORS.into_iter().filter(is_possible).collect(), |only| vec![only]);
    let best = |separator: u8| {
        let quote = options.quote;
        let trial = |escape| {
            Trial::new(head, skipped, Dialect { separator, quote, escape, quotes_anywhere: false }, options, known)
        };
        let doubled = trial(options.escape.filter(|escape| *escape != 0).unwrap_or(quote));
        // Spark writes \" for a quote. That is assumed only where the file cannot be read otherwise.
        let may_escape = options.escape.is_none() && doubled.records.iter().any(|(_, fields)| fields.is_empty());
        may_escape.then(|| trial(b'\\')).filter(|escaped| escaped.merit() > doubled.merit()).unwrap_or(doubled)
    };
    let mut trials: Vec<Trial> = separators.into_iter().map(best).collect();
    trials.sort_by_key(|trial| (std::cmp::Reverse(trial.merit()), trial.header));
    trials
}

/// Excel's way to state it.
fn stated_separator(head: &[u8]) -> Option<u8> {
    match head {
        [b's', b'e', b'p', b'=', separator, b'\r' | b'\n', ..] if separator.is_ascii() => Some(*separator),
        _ => None,
    }
}

pub(crate) fn is_tabular(head: &[u8], options: &CsvOptions) -> bool {
    stated_separator(head).is_some()
        || trials(head, 0, None, options, &[]).first().is_some_and(|trial| trial.merit() == (true, 1000))
}

/// `known` are the columns that the file is expected to have, if any are.
pub(crate) fn layout(head: &[u8], options: &CsvOptions, known: &[Field]) -> Result<Layout> {
    let stated = stated_separator(head);
    let skipped = options.skip_rows.unwrap_or(usize::from(stated.is_some()));
    let mut trials = trials(head, skipped, stated, options, known);
    // A tab is no part of a name, and a comma between digits is no separator where a semicolon is one too.
    if let [first, second, ..] = &trials[..]
        && first.merit() == (true, 1000)
        && (second.merit(), second.header) == (first.merit(), first.header)
    {
        let has_decimals =
            |trial: &Trial| trial.table().iter().flat_map(|(_, fields)| fields).any(|field| evidence(field).is_comma());
        let [one, other] = [first, second].map(|trial| char::from(trial.dialect.separator));
        if other != '\t' && !(one == ',' && has_decimals(second)) {
            return Err(error!(InvalidParameterValue, "its fields may be separated by {one:?} or by {other:?}")
                .with_hint("Say which, with the option sep."));
        }
        trials.remove(0);
    }
    let trial = trials.remove(0);
    let mut doubt = doubt_title(&trial.records, trial.header, known);
    if options.header && !options.is_header_stated {
        doubt = doubt.or_else(|| doubt_header(trial.table(), known));
    }
    let has_title = trial.header > 0;
    Ok(Layout {
        dialect: trial.dialect,
        skipped: if has_title { trial.table()[0].0 - 1 } else { skipped },
        title: has_title.then(|| trial.records[0].1.iter().find(|cell| !cell.is_empty()).cloned().unwrap_or_default()),
        doubt,
        columns: trial.samples(options.header),
        has_more: head.len() == HEAD_BYTES || trial.records.len() == SAMPLE_RECORDS,
    })
}
