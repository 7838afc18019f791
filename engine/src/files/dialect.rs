//! Working out from its first lines how a CSV file is written: its separator, where its header is, and its numbers.

use lakewire_planner::CsvOptions;
use lakewire_values::{Result, error};

use super::notation::{Evidence, Notation};
use super::scalars::number_shape;
use crate::delimited::{Dialect, Records};

pub(super) const HEAD_BYTES: usize = 64 << 10;
const SEPARATORS: [u8; 4] = [b',', b';', b'\t', b'|'];
/// The most records that are looked at, and the most lines of a title.
const SAMPLE_RECORDS: usize = 200;
const TITLE_RECORDS: usize = 10;

pub(super) struct Layout {
    pub dialect: Dialect,
    /// The lines above the header.
    pub skipped: usize,
    /// The first of them that has text, if the options did not ask to skip it.
    pub title: Option<String>,
    pub notations: Vec<Notation>,
}

/// The head as one dialect reads it.
struct Trial {
    dialect: Dialect,
    /// Those that are not blank, each with its line. A broken one has no fields.
    records: Vec<(usize, Vec<String>)>,
    header: usize,
}

impl Trial {
    fn new(head: &[u8], skipped: usize, dialect: Dialect, options: &CsvOptions) -> Self {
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
            trial.header = trial.find_header().unwrap_or(0);
        }
        trial
    }

    /// A title is a few lines with one or two cells each, above a header that names more columns than that.
    fn find_header(&self) -> Option<usize> {
        let filled = |fields: &[String]| fields.iter().filter(|field| !field.is_empty()).count();
        let mut widest_title = 0;
        for (index, (_, fields)) in self.records.iter().enumerate().take(TITLE_RECORDS + 1) {
            let names = filled(fields);
            let has_number = fields.iter().any(|field| number_shape(field).is_some());
            let later = &self.records[index + 1..];
            let is_usual = later.iter().filter(|(_, other)| other.len() == fields.len()).count() * 2 >= later.len();
            // Two named columns under a line that has two cells, one of them empty, may be data under a header.
            let stands_out = index > 0
                && names > widest_title
                && (names >= 2 * widest_title)
                && (!has_number || names > 2 && widest_title == 1 && number_shape(&fields[0]).is_none());
            if stands_out && is_usual && !later.is_empty() && fields.iter().take(names).all(|field| !field.is_empty()) {
                let is_index_header =
                    |(_, first): &(usize, Vec<String>)| first.len() == fields.len() && first[0].is_empty();
                return (!is_index_header(&self.records[0]) || names > 2).then_some(index);
            }
            widest_title = widest_title.max(names.max(1));
            if widest_title > 2 {
                return None;
            }
        }
        None
    }

    fn table(&self) -> &[(usize, Vec<String>)] {
        &self.records[self.header..]
    }

    fn width(&self) -> usize {
        self.table().first().map_or(0, |(_, fields)| fields.len())
    }

    /// Ranks a table over a single column, and then by how many records are as wide as the first.
    fn merit(&self) -> (bool, usize) {
        let regular =
            self.table().iter().filter(|(_, fields)| !fields.is_empty() && fields.len() == self.width()).count();
        (self.width() > 1, 1000 * regular / self.table().len().max(1))
    }
}

fn trials(head: &[u8], skipped: usize, stated: Option<u8>, options: &CsvOptions) -> Vec<Trial> {
    let is_possible = |separator: &u8| *separator == b',' || head.contains(separator);
    let separators = options
        .separator
        .or(stated)
        .map_or_else(|| SEPARATORS.into_iter().filter(is_possible).collect(), |only| vec![only]);
    let best = |separator: u8| {
        let quote = options.quote;
        let trial =
            |escape| Trial::new(head, skipped, Dialect { separator, quote, escape, quotes_anywhere: false }, options);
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

pub(super) fn is_tabular(head: &[u8], options: &CsvOptions) -> bool {
    stated_separator(head).is_some()
        || trials(head, 0, None, options).first().is_some_and(|trial| trial.merit() == (true, 1000))
}

pub(super) fn layout(head: &[u8], options: &CsvOptions) -> Result<Layout> {
    let stated = stated_separator(head);
    let skipped = options.skip_rows.unwrap_or(usize::from(stated.is_some()));
    let mut trials = trials(head, skipped, stated, options);
    // A tab is no part of a name, and a comma between digits is no separator where a semicolon is one too.
    if let [first, second, ..] = &trials[..]
        && first.merit() == (true, 1000)
        && (second.merit(), second.header) == (first.merit(), first.header)
    {
        let has_decimals = |trial: &Trial| {
            trial
                .table()
                .iter()
                .flat_map(|(_, fields)| fields)
                .any(|field| Evidence::of(field).notation(Evidence::default()) == Notation::Comma)
        };
        let [one, other] = [first, second].map(|trial| char::from(trial.dialect.separator));
        if other != '\t' && !(one == ',' && has_decimals(second)) {
            return Err(error!(InvalidParameterValue, "its fields may be separated by {one:?} or by {other:?}")
                .with_hint("Say which, with the option sep."));
        }
        trials.remove(0);
    }
    let trial = trials.remove(0);
    let mut evidence = vec![Evidence::default(); trial.width()];
    for (_, fields) in trial.table().iter().skip(usize::from(options.header)) {
        evidence.iter_mut().zip(fields).for_each(|(evidence, field)| *evidence = evidence.and(Evidence::of(field)));
    }
    let of_file = evidence.iter().copied().fold(Evidence::default(), Evidence::and);
    let notation = |evidence: Evidence| match options.decimal_separator {
        Some(b',') => Notation::Comma,
        Some(_) => Notation::Point,
        None => evidence.notation(of_file),
    };
    let has_title = trial.header > 0;
    Ok(Layout {
        dialect: trial.dialect,
        skipped: if has_title { trial.table()[0].0 - 1 } else { skipped },
        title: has_title.then(|| trial.records[0].1.iter().find(|cell| !cell.is_empty()).cloned().unwrap_or_default()),
        notations: evidence.into_iter().map(notation).collect(),
    })
}
