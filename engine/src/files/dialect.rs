//! Working out from its first lines how a CSV file is written: its separator, where its header is, and its numbers.

use lakewire_planner::CsvOptions;
use lakewire_values::{Field, Result, error};

use super::decoding::place;
use super::notation::{Evidence, Notation};
use crate::delimited::{Dialect, Records};

pub(super) const HEAD_BYTES: usize = 64 << 10;
const SEPARATORS: [u8; 4] = [b',', b';', b'\t', b'|'];
/// The most records that are looked at, and the most lines of a title.
const SAMPLE_RECORDS: usize = 200;
const TITLE_RECORDS: usize = 10;
const TITLE_CELLS: usize = 2;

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

fn filled(fields: &[String]) -> usize {
    fields.iter().filter(|field| !field.is_empty()).count()
}

/// Whether it is a number or a date, as few names are.
pub(super) fn is_datum(field: &str) -> bool {
    field.trim_start_matches('-').starts_with(|first: char| first.is_ascii_digit())
        && field.bytes().all(|byte| byte.is_ascii_digit() || b".,-/: TZ".contains(&byte))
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
            trial.header = trial.find_known_header(known).or_else(|| trial.find_header()).unwrap_or(0);
        }
        trial
    }

    /// The first record that names mostly columns that are known.
    fn find_known_header(&self, known: &[Field]) -> Option<usize> {
        let is_header = |(_, fields): &(usize, Vec<String>)| {
            fields.iter().filter(|name| place(known, name).is_some()).count() * 2 > filled(fields).max(1)
        };
        let is_title = |(_, fields): &&(usize, Vec<String>)| {
            filled(fields) <= TITLE_CELLS && fields.iter().all(|name| place(known, name).is_none())
        };
        self.records
            .iter()
            .take(self.records.iter().take(TITLE_RECORDS).take_while(is_title).count() + 1)
            .position(is_header)
    }

    /// A title is a few lines of few cells, above a header that names more columns than that.
    fn find_header(&self) -> Option<usize> {
        let titles =
            self.records.iter().take(TITLE_RECORDS).take_while(|(_, fields)| filled(fields) <= TITLE_CELLS).count();
        (1..=titles).find(|index| self.stands_out(*index))
    }

    fn stands_out(&self, index: usize) -> bool {
        let (title, [(line, header), rows @ ..]) = self.records.split_at(index) else { return false };
        let (names, widest) =
            (filled(header), title.iter().map(|(_, fields)| filled(fields).max(1)).max().unwrap_or(1));
        let alike: Vec<_> =
            rows.iter().map(|(_, fields)| fields).filter(|fields| fields.len() == header.len()).collect();
        let heads_rows = names > widest
            && !alike.is_empty()
            && alike.len() * 2 >= rows.len()
            && header[..names].iter().all(|name| !name.is_empty())
            && alike.iter().any(|fields| filled(&fields[names..]) == 0);
        // Names above numbers are a header. So may years be, beside a first column that is named.
        let has_contrast = !header.iter().any(|name| is_datum(name))
            && alike.iter().any(|fields| fields.iter().any(|field| is_datum(field)));
        let is_set_apart = title.last().is_some_and(|(last, _)| last + 1 < *line);
        let is_lone_cell = widest == 1
            && title
                .iter()
                .flat_map(|(_, fields)| fields)
                .all(|cell| !cell.bytes().any(|byte| SEPARATORS.contains(&byte)));
        heads_rows && (has_contrast || !is_datum(&header[0]) && (is_set_apart || is_lone_cell && names > 2))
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

pub(super) fn is_tabular(head: &[u8], options: &CsvOptions) -> bool {
    stated_separator(head).is_some()
        || trials(head, 0, None, options, &[]).first().is_some_and(|trial| trial.merit() == (true, 1000))
}

/// `known` are the columns that the file is expected to have, if any are.
pub(super) fn layout(head: &[u8], options: &CsvOptions, known: &[Field]) -> Result<Layout> {
    let stated = stated_separator(head);
    let skipped = options.skip_rows.unwrap_or(usize::from(stated.is_some()));
    let mut trials = trials(head, skipped, stated, options, known);
    // A tab is no part of a name, and a comma between digits is no separator where a semicolon is one too.
    if let [first, second, ..] = &trials[..]
        && first.merit() == (true, 1000)
        && (second.merit(), second.header) == (first.merit(), first.header)
    {
        let has_decimals = |trial: &Trial| {
            trial.table().iter().flat_map(|(_, fields)| fields).any(|field| Evidence::of(field).is_comma())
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
        None => evidence.notation(of_file, trial.dialect.separator),
    };
    let has_title = trial.header > 0;
    Ok(Layout {
        dialect: trial.dialect,
        skipped: if has_title { trial.table()[0].0 - 1 } else { skipped },
        title: has_title.then(|| trial.records[0].1.iter().find(|cell| !cell.is_empty()).cloned().unwrap_or_default()),
        notations: evidence.into_iter().map(notation).collect(),
    })
}
