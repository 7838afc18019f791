//! What a piece of text could be, and reading it as a type without guessing.

use chrono::format::{Item, Parsed, StrftimeItems};
use chrono::{Datelike, NaiveTime};
use lakewire_planner::TextOptions;
use lakewire_values::cast::{self, Context};
use lakewire_values::datetime::MICROS_PER_SECOND;
use lakewire_values::{Digits, Env, Error, Result, Type, Value, bail, error, text};

use super::numbers::{fits_numeric, is_printed_float, number_shape, plain_float, without_zero_fraction};
use super::shape::{Ambiguity, Shape};
use super::times::{cut_to_microseconds, iso_form, looks_like_date, plain_date, plain_timestamp, with_iso_date};

/// Java's pattern letters, and chrono's for the same text.
#[rustfmt::skip]
const PATTERNS: &[(&str, &str)] = &[
    ("yyyy", "%Y"), ("uuuu", "%Y"), ("y", "%Y"), ("yy", "%y"), ("MMMM", "%B"), ("MMM", "%b"), ("MM", "%m"), ("M", "%m"),
    ("dd", "%d"), ("d", "%d"), ("DDD", "%j"), ("EEEE", "%A"), ("EEE", "%a"), ("E", "%a"), ("HH", "%H"), ("H", "%H"),
    ("hh", "%I"), ("h", "%I"), ("mm", "%M"), ("m", "%M"), ("ss", "%S"), ("s", "%S"), ("SSS", "%3f"), ("SSSSSS", "%6f"),
    ("a", "%p"), ("X", "%#z"), ("XX", "%#z"), ("XXX", "%#z"), ("xx", "%#z"), ("xxx", "%#z"), ("Z", "%#z"),
];

pub(crate) struct Scalars {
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
            None if looks_like_date(text) => Shape::Doubtful(Ambiguity::Date, text.to_owned()),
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
        if self.has_formats() {
            // With the option `yyyy/dd/MM`, 2025/03/13 must not be read another way.
            return self.formatted(text).or_else(|| self.iso_time(text));
        }
        self.iso_time(text).or_else(|| self.iso_time(&with_iso_date(text)?))
    }

    fn iso_time(&self, text: &str) -> Option<(Value<'static>, Type)> {
        let ty = iso_form(text)?;
        let text = cut_to_microseconds(text);
        let quick = match ty {
            Type::Date => plain_date(text.as_bytes()).map(Value::Date),
            _ => plain_timestamp(text.strip_suffix('Z').unwrap_or(&text).as_bytes()).map(Value::Timestamp),
        };
        Some((quick.or_else(|| text::parse(&text, &ty, &self.env).ok().map(Value::into_owned))?, ty))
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
        let text = &*match ty {
            Type::Time(_) => cut_to_microseconds(text),
            _ if ty.is_integer() => without_zero_fraction(text).into(),
            _ => text.into(),
        };
        let value = text::parse(text, ty, &self.env)?.into_owned();
        let number = text.trim_ascii();
        let is_lossy = match (ty, &value) {
            _ if !inferred => false,
            (Type::Int8, _) => number_shape(number).is_none(),
            (Type::Float8, Value::Float(float)) => {
                float.is_finite() && plain_float(number).is_none() && !is_printed_float(number, *float)
            }
            (Type::Numeric(Digits::Free), _) => number_shape(number).is_none() || !fits_numeric(number),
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
