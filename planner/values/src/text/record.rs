//! Record literals, such as `(1,"a b",)`.

use std::iter::Peekable;
use std::str::Chars;

use super::{is_space, trim_space};
use crate::{Env, Field, Result, Value, bail, error};

pub(super) fn parse(text: &str, fields: &[Field], env: &Env) -> Result<Value<'static>> {
    if fields.is_empty() {
        bail!(FeatureNotSupported, "input of anonymous composite types is not implemented");
    }
    let malformed =
        |detail| error!(InvalidTextRepresentation, "malformed record literal: \"{text}\"").with_detail(detail);
    let mut rest = trim_space(text).chars().peekable();
    let mut values = Vec::with_capacity(fields.len());
    for (index, field) in fields.iter().enumerate() {
        let (opener, missing) = if index == 0 { ('(', "Missing left parenthesis.") } else { (',', "Too few columns.") };
        rest.next_if_eq(&opener).ok_or_else(|| malformed(missing))?;
        values.push(if matches!(rest.peek(), Some(',' | ')')) {
            Value::Null
        } else {
            let text = read_field(&mut rest).ok_or_else(|| malformed("Unexpected end of input."))?;
            super::parse(&text, &field.ty, env)?.into_owned()
        });
    }
    rest.next_if_eq(&')').ok_or_else(|| malformed("Too many columns."))?;
    if rest.next().is_some() {
        return Err(malformed("Junk after right parenthesis."));
    }
    Ok(Value::Row(values))
}

fn read_field(rest: &mut Peekable<Chars<'_>>) -> Option<String> {
    let mut field = String::new();
    let mut in_quotes = false;
    while in_quotes || !matches!(rest.peek()?, ',' | ')') {
        match rest.next()? {
            '\\' => field.push(rest.next()?),
            '"' if in_quotes && rest.next_if_eq(&'"').is_some() => field.push('"'),
            '"' => in_quotes = !in_quotes,
            other => field.push(other),
        }
    }
    Some(field)
}

pub(super) fn write(values: &[Value<'_>], fields: &[Field], env: &Env, out: &mut String) {
    let is_special = |character| matches!(character, '"' | '\\' | '(' | ')' | ',') || is_space(character);
    out.push('(');
    for (index, (value, field)) in values.iter().zip(fields).enumerate() {
        if index > 0 {
            out.push(',');
        }
        let start = out.len();
        super::write(value, &field.ty, env, out);
        let text = &out[start..];
        if !value.is_null() && (text.is_empty() || text.contains(is_special)) {
            let quoted = format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\"\""));
            out.replace_range(start.., &quoted);
        }
    }
    out.push(')');
}
