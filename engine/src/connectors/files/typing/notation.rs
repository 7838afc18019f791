//! How a CSV file writes numbers: 1,234.5 or 1.234,5. Only a value that can be read one way alone is evidence.

use std::borrow::Cow;

use lakewire_catalog::DecimalMarks;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Notation {
    /// A point is decimal, and commas group digits only before one.
    #[default]
    Plain,
    Point,
    Comma,
    /// Other columns have decimal commas, so a point here may be either mark.
    CommaNearby,
    /// Each value must be its own evidence.
    Unsettled,
}

/// What a value shows of the decimal mark.
pub(crate) fn evidence(text: &str) -> DecimalMarks {
    let [point, comma] = ['.', ','].map(|mark| text.contains(mark) && plain(text, mark).is_some());
    DecimalMarks {
        point: point && plain(text, ',').is_none(),
        comma: comma && plain(text, '.').is_none(),
        assumed_point: false,
    }
}

/// Whether it is one number with a decimal point and another with a decimal comma, as 1.500 is.
pub(crate) fn is_ambiguous(text: &str) -> bool {
    text.contains(['.', ',']) && plain(text, '.').is_some() && plain(text, ',').is_some()
}

/// The number without the marks that group its digits, and with a decimal point, if it is one with this decimal mark.
fn plain(text: &str, decimal: char) -> Option<String> {
    let unsigned = text.strip_prefix('-').unwrap_or(text);
    let (whole, fraction) =
        unsigned.split_once(decimal).map_or((unsigned, None), |(whole, fraction)| (whole, Some(fraction)));
    let are_digits = |digits: &str| !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
    let groups: Vec<&str> = whole.split(['.', ',', ' ', '\'', '\u{a0}', '\u{202f}']).collect();
    let is_grouped =
        || groups[0].len() <= 3 && !groups[0].starts_with('0') && groups[1..].iter().all(|group| group.len() == 3);
    let (mantissa, exponent) = fraction.map_or(("0", None), |fraction| {
        fraction.split_once(['e', 'E']).map_or((fraction, None), |(mantissa, exponent)| (mantissa, Some(exponent)))
    });
    let is_number = groups.iter().all(|group| are_digits(group))
        && are_digits(mantissa)
        && exponent.is_none_or(|exponent| exponent.parse::<i16>().is_ok());
    (is_number && (groups.len() == 1 || is_grouped())).then(|| {
        let sign = &text[..text.len() - unsigned.len()];
        format!("{sign}{}{}", groups.concat(), fraction.map(|fraction| format!(".{fraction}")).unwrap_or_default())
    })
}

impl Notation {
    /// That of a column, by what it shows in this file, or else in the others, or else by what the file's other columns do.
    /// Semicolons are the separator of the countries that write a thousand as 1.000.
    pub fn of(here: DecimalMarks, elsewhere: DecimalMarks, of_file: DecimalMarks, separator: u8) -> Self {
        match ((here.point, here.comma), (elsewhere.point, elsewhere.comma)) {
            ((true, true), _) => Self::Plain,
            ((true, false), _) | ((false, false), (true, false)) => Self::Point,
            ((false, true), _) | ((false, false), (false, true)) => Self::Comma,
            (_, (true, true)) => Self::Unsettled,
            _ if of_file.is_comma() => Self::CommaNearby,
            _ if of_file.comma || separator == b';' && !of_file.point => Self::Unsettled,
            _ => Self::Plain,
        }
    }

    /// Whether text that reads as a plain number is that number.
    pub fn takes_plain(self) -> bool {
        matches!(self, Self::Plain | Self::Point)
    }

    /// The text as a plain number if it is one in this notation, and otherwise as it is. `None` could be two numbers.
    pub fn read(self, text: &str) -> Option<Cow<'_, str>> {
        let (trimmed, as_it_is) = (text.trim_ascii(), Cow::Borrowed(text));
        let marked = |decimal| plain(trimmed, decimal).map(Cow::Owned);
        if !trimmed.ends_with(|last: char| last.is_ascii_digit())
            || !trimmed.starts_with(|first: char| first.is_ascii_digit() || first == '-')
        {
            return Some(as_it_is);
        }
        match self {
            _ if trimmed
                .bytes()
                .all(|byte| byte.is_ascii_digit() || byte == b'-' || byte == b'.' && self.takes_plain()) =>
            {
                Some(as_it_is)
            }
            Self::Point => marked('.').or(Some(as_it_is)),
            Self::Comma => marked(',').or_else(|| marked('.').is_none().then_some(as_it_is)),
            Self::CommaNearby if trimmed.contains(',') => marked(',').or(Some(as_it_is)),
            Self::Plain | Self::Unsettled | Self::CommaNearby => match evidence(trimmed) {
                DecimalMarks { point: true, .. } => marked('.'),
                DecimalMarks { comma: true, .. } => marked(',').filter(|_| self != Self::Plain),
                _ if is_ambiguous(trimmed) => None,
                _ => Some(as_it_is),
            },
        }
    }
}
