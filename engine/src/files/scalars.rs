//! What a piece of text could be, and reading it as a type without guessing.

use chrono::format::{Item, Parsed, StrftimeItems};
use chrono::{Datelike, NaiveDate, NaiveTime};
use lakewire_planner::TextOptions;
use lakewire_values::cast::{self, Context};
use lakewire_values::datetime::{MICROS_PER_DAY, MICROS_PER_SECOND};
use lakewire_values::{Env, Error, Result, Type, Value, bail, error, text};

use super::shape::{Doubt, Shape};

/// Every integer of up to this many digits is a float too.
const FLOAT_DIGITS: usize = 15;

/// Java's pattern letters, and chrono's for the same text.
#[rustfmt::skip]
const PATTERNS: &[(&str, &str)] = &[
    ("yyyy", "%Y"), ("uuuu", "%Y"), ("y", "%Y"), ("yy", "%y"), ("MMMM", "%B"), ("MMM", "%b"), ("MM", "%m"), ("M", "%m"),
    ("dd", "%d"), ("d", "%d"), ("DDD", "%j"), ("EEEE", "%A"), ("EEE", "%a"), ("E", "%a"), ("HH", "%H"), ("H", "%H"),
    ("hh", "%I"), ("h", "%I"), ("mm", "%M"), ("m", "%M"), ("ss", "%S"), ("s", "%S"), ("SSS", "%3f"), ("SSSSSS", "%6f"),
    ("a", "%p"), ("X", "%#z"), ("XX", "%#z"), ("XXX", "%#z"), ("xx", "%#z"), ("xxx", "%#z"), ("Z", "%#z"),
];

pub(super) struct Scalars {
    pub env: Env,
    /// From `dateFormat` and `timestampFormat`. ISO 8601 is read beside them.
    formats: Vec<(Vec<Item<'static>>, bool)>,
    prefer_date: bool,
}

impl Scalars {
    pub fn new(options: &TextOptions, env: &Env) -> Result<Self> {
        let formats = [(&options.date_format, true), (&options.timestamp_format, false)].into_iter();
        let formats = formats
            .filter_map(|(pattern, is_date)| Some(format_items(pattern.as_ref()?).map(|items| (items, is_date))));
        Ok(Self { env: env.clone(), formats: formats.collect::<Result<_>>()?, prefer_date: options.prefer_date })
    }

    pub fn iso(env: &Env) -> Self {
        Self { env: env.clone(), formats: Vec::new(), prefer_date: true }
    }

    pub fn has_formats(&self) -> bool {
        !self.formats.is_empty()
    }

    /// The shape of a field that says nothing of its own type, as those of CSV and of a path do not.
    pub fn shape_of(&self, text: &str) -> Shape {
        let text = text.trim_ascii();
        let formatted = self.formatted(text).map(|(_, ty)| Shape::Scalar(ty));
        // A spreadsheet writes an exponent with a point or a sign, so 12E3 is a code.
        let is_code = || text.contains(['e', 'E']) && !text.trim_start_matches('-').contains(['.', '+', '-']);
        formatted
            .or_else(|| number_shape(text).filter(|_| !is_code()))
            .unwrap_or_else(|| if is_flag(text) { Shape::Scalar(Type::Bool) } else { self.shape_of_string(text) })
    }

    pub fn shape_of_string(&self, text: &str) -> Shape {
        match self.time(text) {
            Some((_, Type::Date)) if !self.prefer_date => Shape::Scalar(Type::TIMESTAMP),
            Some((_, ty)) => Shape::Scalar(ty),
            None if looks_like_date(text) => Shape::Doubtful(Doubt::Date, text.to_owned()),
            None => Shape::Scalar(Type::Text),
        }
    }

    fn formatted(&self, text: &str) -> Option<(Value<'static>, Type)> {
        self.formats.iter().find_map(|(items, is_date)| {
            let mut parsed = Parsed::new();
            chrono::format::parse(&mut parsed, text, items.iter()).ok()?;
            let (date, has_time) = (
                parsed.to_naive_date().ok().filter(|date| (1000..=9999).contains(&date.year()))?,
                parsed.hour_mod_12().is_some(),
            );
            if *is_date && !has_time {
                return Some((Value::Date(date.to_epoch_days()), Type::Date));
            }
            _ = parsed.set_minute(0);
            let micros = date
                .and_time(if has_time { parsed.to_naive_time().ok()? } else { NaiveTime::MIN })
                .and_utc()
                .timestamp_micros();
            Some(match parsed.offset() {
                Some(offset) => (Value::Timestamp(micros - i64::from(offset) * MICROS_PER_SECOND), Type::TIMESTAMPTZ),
                None => (Value::Timestamp(micros), Type::TIMESTAMP),
            })
        })
    }

    /// A date or a time, of the type that its form has.
    fn time(&self, text: &str) -> Option<(Value<'static>, Type)> {
        self.formatted(text).or_else(|| {
            let ty = iso_form(text)?;
            let quick = match ty {
                Type::Date => plain_date(text.as_bytes()).map(Value::Date),
                _ => plain_timestamp(text.strip_suffix('Z').unwrap_or(text).as_bytes()).map(Value::Timestamp),
            };
            Some((quick.or_else(|| text::parse(text, &ty, &self.env).ok().map(Value::into_owned))?, ty))
        })
    }

    /// A type that was only `inferred` takes just the text that could have suggested it. One that was declared takes
    /// all that PostgreSQL's input does, except that dates have one form and a zone is converted, never dropped.
    pub fn parse(&self, text: &str, ty: &Type, inferred: bool) -> Result<Value<'static>> {
        if matches!(ty, Type::Date | Type::Timestamp(_) | Type::Timestamptz(_)) {
            return match self.time(text.trim_ascii()) {
                Some((_, Type::Timestamptz(_))) if inferred && *ty == Type::TIMESTAMP => {
                    Err(error!(InvalidDatetimeFormat, "\"{text}\" has a zone, and the column has none"))
                }
                Some((value, form)) if form == Type::Date || *ty != Type::Date => {
                    cast::apply(value, &form, ty, Context::Assignment, &self.env).map(Value::into_owned)
                }
                _ => {
                    let option = if *ty == Type::Date { "dateFormat" } else { "timestampFormat" };
                    Err(error!(
                        InvalidDatetimeFormat,
                        "\"{text}\" is not a {ty} in ISO 8601, or in a form that the option {option} gives"
                    ))
                }
            };
        }
        let value = text::parse(text, ty, &self.env)?.into_owned();
        let is_lossy = match (ty, &value) {
            _ if !inferred => false,
            (Type::Int8, _) => number_shape(text.trim_ascii()).is_none(),
            (Type::Float8, Value::Float(number)) => {
                number.is_finite() && !matches!(number_shape(text.trim_ascii()), Some(Shape::Scalar(_)))
            }
            (Type::Bool, _) => !is_flag(text.trim_ascii()),
            _ => false,
        };
        if is_lossy {
            bail!(InvalidTextRepresentation, "\"{text}\" would not stay the same as a {ty}");
        }
        Ok(value)
    }
}

fn format_items(pattern: &str) -> Result<Vec<Item<'static>>> {
    let (mut format, mut rest) = (String::new(), pattern);
    while let Some(first) = rest.chars().next() {
        let length = match first {
            '.' if rest[1..].starts_with('S') => {
                format += "%.f";
                rest.len() - rest[1..].trim_start_matches('S').len()
            }
            'a'..='z' | 'A'..='Z' | '[' | ']' => {
                let run = &rest[..rest.len() - rest.trim_start_matches(first).len()];
                let known = PATTERNS.iter().find(|(java, _)| *java == run);
                format +=
                    known.ok_or_else(|| Error::unsupported(format!("\"{run}\" in the date pattern \"{pattern}\"")))?.1;
                run.len()
            }
            '\'' => {
                let quoted = rest[1..]
                    .split_once('\'')
                    .ok_or_else(|| error!(InvalidParameterValue, "a quote in \"{pattern}\" is never closed"))?
                    .0;
                format += &if quoted.is_empty() { "'".into() } else { quoted.replace('%', "%%") };
                quoted.len() + 2
            }
            _ => {
                format += &first.to_string().replace('%', "%%");
                first.len_utf8()
            }
        };
        rest = &rest[length..];
    }
    StrftimeItems::new(&format)
        .parse_to_owned()
        .map_err(|_| error!(InvalidParameterValue, "invalid date pattern \"{pattern}\""))
}

fn is_flag(text: &str) -> bool {
    text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false")
}

/// A code with leading zeros stays text, as does a number whose whole part would lose digits.
pub(super) fn number_shape(text: &str) -> Option<Shape> {
    let digits = text.strip_prefix('-').unwrap_or(text).as_bytes();
    let whole = digits.iter().take_while(|byte| byte.is_ascii_digit()).count();
    match digits {
        [b'0', b'0'..=b'9', ..] | [] => None,
        _ if whole == digits.len() => text
            .parse::<i64>()
            .ok()
            .map(|_| if whole > FLOAT_DIGITS { Shape::LongInteger } else { Shape::Scalar(Type::Int8) }),
        _ => plain_float(text).map(|_| Shape::Scalar(Type::Float8)),
    }
}

pub(super) fn plain_float(text: &str) -> Option<f64> {
    let digits = text.strip_prefix('-').unwrap_or(text).as_bytes();
    let whole = digits.iter().take_while(|byte| byte.is_ascii_digit()).count();
    let is_plain = matches!(digits, [b'0'..=b'9' | b'.', ..])
        && !matches!(digits, [b'0', b'0'..=b'9', ..])
        && whole <= FLOAT_DIGITS;
    // An exponent may take it to infinity, or round it to zero.
    let is_held = |number: &f64| {
        number.is_normal()
            || digits.iter().take_while(|byte| !matches!(byte, b'e' | b'E')).all(|byte| matches!(byte, b'0' | b'.'))
    };
    is_plain.then(|| text.parse().ok()).flatten().filter(is_held)
}

fn fits(text: &[u8], form: &[u8]) -> bool {
    text.len() >= form.len()
        && text.iter().zip(form).all(|(byte, wanted)| byte == wanted || *wanted == b'0' && byte.is_ascii_digit())
}

fn digits_value(digits: &[u8]) -> u32 {
    digits.iter().fold(0, |number, digit| number * 10 + u32::from(digit - b'0'))
}

pub(super) fn plain_date(text: &[u8]) -> Option<i32> {
    (text.len() == 10 && fits(text, b"0000-00-00") && !text.starts_with(b"0000")).then_some(())?;
    let date =
        NaiveDate::from_ymd_opt(digits_value(&text[..4]) as i32, digits_value(&text[5..7]), digits_value(&text[8..]));
    date.map(|date| date.to_epoch_days())
}

/// With seconds, at most six digits of their fraction, and no zone.
pub(super) fn plain_timestamp(text: &[u8]) -> Option<i64> {
    let (days, time) = (
        plain_date(text.get(..10)?)?,
        text.get(11..).filter(|time| matches!(text[10], b' ' | b'T') && fits(time, b"00:00:00"))?,
    );
    let [hours, minutes, seconds] = [0, 3, 6].map(|start| i64::from(digits_value(&time[start..start + 2])));
    let micros = match &time[8..] {
        [] => 0,
        [b'.', digits @ ..] if (1..=6).contains(&digits.len()) && digits.iter().all(u8::is_ascii_digit) => {
            digits_value(digits) * 10_u32.pow(6 - digits.len() as u32)
        }
        _ => return None,
    };
    let seconds = (hours < 24 && minutes < 60 && seconds < 60).then_some((hours * 60 + minutes) * 60 + seconds)?;
    Some(i64::from(days) * MICROS_PER_DAY + seconds * MICROS_PER_SECOND + i64::from(micros))
}

fn iso_form(text: &str) -> Option<Type> {
    let time = match text.as_bytes() {
        text if !fits(text, b"0000-00-00") => return None,
        text if text.len() == 10 => return Some(Type::Date),
        text if matches!(text[10], b' ' | b'T') && fits(&text[11..], b"00:00") => &text[16..],
        _ => return None,
    };
    match time[time.iter().take_while(|byte| matches!(byte, b'0'..=b'9' | b':' | b'.')).count()..].trim_ascii_start() {
        [] => Some(Type::TIMESTAMP),
        b"Z" | b"UTC" | [b'+' | b'-', b'0'..=b'9', ..] => Some(Type::TIMESTAMPTZ),
        _ => None,
    }
}

/// Three numbers with one mark between them, as in 03/04/2025 or 3.4.25.
fn looks_like_date(text: &str) -> bool {
    let date = text.split_once(' ').map_or(text, |(date, _)| date);
    let Some(mark) =
        date.bytes().find(|byte| !byte.is_ascii_digit()).filter(|mark| date.len() <= 10 && b"/.-".contains(mark))
    else {
        return false;
    };
    let lengths: Vec<_> = date
        .as_bytes()
        .split(|byte| *byte == mark)
        .map(|part| if part.iter().all(u8::is_ascii_digit) { part.len() } else { 0 })
        .collect();
    matches!(lengths[..], [1 | 2, 1 | 2, 4] | [2, 2, 2])
        || mark == b'/' && matches!(lengths[..], [1 | 2, 1 | 2, 2] | [4, 1 | 2, 1 | 2])
}
