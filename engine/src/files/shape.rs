//! The type that some values suggest, and reading text as a type without guessing.

use lakewire_values::cast::{self, Context};
use lakewire_values::{Env, Field, Result, Type, Value, error, text};

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) enum Shape {
    /// Only NULLs so far.
    #[default]
    Unknown,
    Scalar(Type),
    /// Integers, of which a float could not hold them all.
    LongInteger,
    Array(Box<Shape>),
    Struct(Vec<(String, Shape)>),
}

pub(super) fn same_name(left: &str, right: &str) -> bool {
    left.eq_ignore_ascii_case(right) || !left.is_ascii() && left.to_lowercase() == right.to_lowercase()
}

impl Shape {
    pub fn of_type(ty: Type) -> Self {
        match ty {
            Type::Array(element) => Self::Array(Box::new(Self::of_type(*element))),
            Type::Struct(fields) => {
                Self::Struct(fields.into_iter().map(|field| (field.name, Self::of_type(field.ty))).collect())
            }
            other => Self::Scalar(other),
        }
    }

    /// Values that share no other type are text.
    pub fn merge(&mut self, other: Shape) {
        match (&mut *self, other) {
            (_, Self::Unknown) => {}
            (Self::Unknown, other) => *self = other,
            (Self::Array(own), Self::Array(other)) => own.merge(*other),
            (Self::Struct(own), Self::Struct(others)) => {
                for (name, shape) in others {
                    match own.iter_mut().find(|(known, _)| same_name(known, &name)) {
                        Some((_, known)) => known.merge(shape),
                        None => own.push((name, shape)),
                    }
                }
            }
            (Self::LongInteger | Self::Scalar(Type::Int8), Self::LongInteger)
            | (Self::LongInteger, Self::Scalar(Type::Int8)) => *self = Self::LongInteger,
            (Self::Scalar(own), Self::Scalar(other)) if *own == other => {}
            (Self::Scalar(own), Self::Scalar(other)) => *own = covering(own, &other),
            _ => *self = Self::Scalar(Type::Text),
        }
    }

    pub fn into_type(self) -> Type {
        match self {
            Self::Scalar(ty) => ty,
            Self::LongInteger => Type::Int8,
            Self::Array(element) => element.into_type().array(),
            Self::Struct(fields) if !fields.is_empty() => {
                Type::Struct(fields.into_iter().map(|(name, shape)| Field::new(name, shape.into_type())).collect())
            }
            Self::Unknown | Self::Struct(_) => Type::Text,
        }
    }
}

fn covering(left: &Type, right: &Type) -> Type {
    let is_number = |ty: &Type| ty.is_integer() || ty.is_float() || matches!(ty, Type::Numeric(_));
    match (left, right) {
        (Type::Date, Type::Timestamp(_)) | (Type::Timestamp(_), Type::Date) => Type::TIMESTAMP,
        _ if (left.is_float() || right.is_float()) && is_number(left) && is_number(right) => Type::Float8,
        _ if is_number(left) && is_number(right) => {
            lakewire_values::functions::common_type("", &[left.clone(), right.clone()]).unwrap_or(Type::Text)
        }
        _ => Type::Text,
    }
}

/// Known columns keep their types and places, and those that were found beside them follow.
pub(super) fn widen(known: &[Field], found: &[Field]) -> Vec<Field> {
    fn widen_type(known: &Type, found: &Type) -> Type {
        match (known, found) {
            (Type::Array(known), Type::Array(found)) => widen_type(known, found).array(),
            (Type::Struct(known), Type::Struct(found)) => Type::Struct(widen(known, found)),
            _ => known.clone(),
        }
    }
    let mut fields = known.to_vec();
    for field in found {
        match fields.iter_mut().find(|known| same_name(&known.name, &field.name)) {
            Some(known) => known.ty = widen_type(&known.ty, &field.ty),
            None => fields.push(field.clone()),
        }
    }
    fields
}

/// Every integer of up to this many digits is a float too.
const FLOAT_DIGITS: usize = 15;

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
        [b'0'..=b'9' | b'.', ..] if whole <= FLOAT_DIGITS => {
            text.parse::<f64>().ok().filter(|number| number.is_finite()).map(|_| Shape::Scalar(Type::Float8))
        }
        _ => None,
    }
}

/// Only ISO 8601 counts, since 03/04 may be March or April.
fn time_form(text: &str) -> Option<Type> {
    let fits = |text: &[u8], form: &[u8]| {
        text.len() >= form.len()
            && text.iter().zip(form).all(|(byte, wanted)| byte == wanted || *wanted == b'0' && byte.is_ascii_digit())
    };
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

pub(super) fn time_type(text: &str) -> Option<Type> {
    time_form(text).filter(|ty| text::parse(text, ty, &Env::default()).is_ok())
}

/// A type that was only `inferred` takes just the text that could have suggested it. One that was declared takes all
/// that PostgreSQL's input does, except that dates are ISO 8601 and a zone is converted, never dropped.
pub(super) fn parse(text: &str, ty: &Type, inferred: bool, env: &Env) -> Result<Value<'static>> {
    if !matches!(ty, Type::Date | Type::Timestamp(_) | Type::Timestamptz(_)) {
        let value = text::parse(text, ty, env)?.into_owned();
        let is_lossy = match (ty, &value) {
            (Type::Int8, _) => inferred && number_shape(text).is_none(),
            (Type::Float8, Value::Float(number)) => {
                inferred && number.is_finite() && !matches!(number_shape(text), Some(Shape::Scalar(_)))
            }
            _ => false,
        };
        return if is_lossy {
            Err(error!(InvalidTextRepresentation, "\"{text}\" would not stay the same as a {ty}"))
        } else {
            Ok(value)
        };
    }
    match time_form(text.trim()) {
        Some(Type::Timestamptz(_)) if inferred && *ty == Type::TIMESTAMP => {
            Err(error!(InvalidDatetimeFormat, "\"{text}\" has a zone, and the column has none"))
        }
        Some(form) if form == Type::Date || *ty != Type::Date => {
            cast::apply(text::parse(text, &form, env)?, &form, ty, Context::Assignment, env).map(Value::into_owned)
        }
        _ => Err(error!(InvalidDatetimeFormat, "\"{text}\" is not an ISO 8601 {}", ty.short_name())),
    }
}
