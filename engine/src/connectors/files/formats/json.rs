//! JSON files: the columns that their objects suggest, and reading those.

use std::collections::HashSet;
use std::sync::Arc;

use lakewire_planner::Malformed;
use lakewire_values::json::{self, Kind, Node};
use lakewire_values::text::same_name;
use lakewire_values::{Error, Result, Type, Value, error};
use serde_json::value::RawValue;

use super::json_records::{Key, Members, NON_FINITE, Objects, Record};
use crate::connectors::files::assembler::{Assembler, Route, with_remedy};
use crate::connectors::files::decoding::{Decoding, Reader, place};
use crate::connectors::files::typing::numbers::number_shape;
use crate::connectors::files::typing::shape::{MAX_FIELDS, Shape, too_many_keys};
use crate::connectors::files::{FileSource, InputFile};
use crate::runtime::BATCH_BYTES;

/// The parser checks a nested value's syntax, but not its depth.
fn node(raw: &RawValue) -> Result<Node<'_>> {
    let node = Node::new(raw.get());
    if node.kind().is_scalar() { Ok(node) } else { json::validate(raw.get()).map(|()| node) }
}

pub(crate) fn infer(source: &Arc<FileSource>, file: &InputFile, sample: usize) -> Result<Shape> {
    let (mut objects, mut columns, mut rows) = (Objects::open(source, file)?, Vec::<(String, Shape)>::new(), 0);
    while rows < sample || columns.iter().any(|(_, shape)| shape.has_unknown()) {
        source.check_cancel()?;
        let found = objects.next_chunk(BATCH_BYTES / 8, |record, _| {
            let members = match record {
                Record::Object(members) => members,
                Record::Broken(_, cause) => {
                    return if source.read.malformed == Malformed::Fail { Err(with_remedy(cause)) } else { Ok(()) };
                }
            };
            rows += 1;
            for (index, (Key(key), raw)) in members.0.into_iter().enumerate() {
                let known = columns.get(index).filter(|(name, _)| *name == key).map(|_| index);
                let place =
                    known.or_else(|| columns.iter().position(|(name, _)| same_name(name, &key))).unwrap_or_else(|| {
                        // Nothing is looked for in a column whose type is given.
                        let is_inferred = source.read.infer_types && place(&source.read.hints, &key).is_none();
                        columns.push((
                            key.into_owned(),
                            if is_inferred { Shape::Unknown } else { Shape::Scalar(Type::Text) },
                        ));
                        columns.len() - 1
                    });
                if columns.len() > MAX_FIELDS {
                    return Err(too_many_keys(None));
                }
                let (name, shape) = &mut columns[place];
                if *shape != Shape::Scalar(Type::Text) {
                    shape.merge(shape_of(source, name, node(raw)?, 0)?);
                    shape.expect_moderate(name)?;
                }
            }
            Ok(())
        });
        // The rows before a failure that is excused will be read, so they must have their columns.
        if !found.or_else(|failure| source.excuse(file, failure).map(|()| false))? {
            break;
        }
    }
    Ok(Shape::Struct(columns))
}

/// `depth` is the count of arrays and objects around the value. Those that no table could hold stay JSON text.
fn shape_of(source: &FileSource, column: &str, node: Node<'_>, depth: usize) -> Result<Shape> {
    Ok(match node.kind() {
        Kind::Null => Shape::Unknown,
        Kind::Boolean => Shape::Scalar(Type::Bool),
        Kind::Number => number_shape(node.as_str()).unwrap_or(Shape::Scalar(Type::Text)),
        Kind::Object | Kind::Array if depth == Type::MAX_STORED_DEPTH => Shape::Scalar(Type::Text),
        Kind::String if NON_FINITE.iter().any(|(_, string)| *string == node.as_str()) => Shape::Scalar(Type::Float8),
        // A string that no text can hold is rescued when it is read.
        Kind::String => {
            node.to_text().ok().flatten().map(|text| source.scalars.shape_of_string(&text)).unwrap_or_default()
        }
        Kind::Object => {
            let members = node.members().map(|member| {
                member.and_then(|(key, value)| Ok((key.into_owned(), shape_of(source, column, value, depth + 1)?)))
            });
            let members: Vec<_> = members.take(MAX_FIELDS + 1).collect::<Result<_>>()?;
            if members.len() > MAX_FIELDS {
                return Err(too_many_keys(Some(column)));
            }
            let mut merged = Shape::Struct(Vec::new());
            merged.merge(Shape::Struct(members));
            merged
        }
        Kind::Array => {
            let mut element = Shape::Unknown;
            for node in node.elements() {
                element.merge(shape_of(source, column, node, depth + 1)?);
                element.expect_moderate(column)?;
            }
            Shape::Array(Box::new(element))
        }
    })
}

pub(crate) fn read(assembler: Assembler) -> Result<Reader> {
    let mut objects = Objects::open(assembler.source(), &assembler.file)?;
    // Most objects have the keys of the one before, in the same order.
    let mut routes: Vec<(String, Route)> = Vec::new();
    let mut superseded = Vec::new();
    let takes_plain = !assembler.source().scalars.has_formats();
    let mut add = move |assembler: &mut Assembler, members: Members<'_>| {
        let Members(members) = members;
        let is_known = |((Key(key), _), (known, _)): (&(Key, _), &(String, Route))| key == known;
        let known = members.iter().zip(&routes).take_while(|pair| is_known(*pair)).count();
        if known < members.len().max(routes.len()) {
            routes.truncate(known);
            for (Key(key), _) in &members[known..] {
                routes.push((key.to_string(), assembler.route(key)?));
            }
            superseded = superseded_keys(&routes);
        }
        for (index, (Key(key), raw)) in members.into_iter().enumerate() {
            match routes[index].1 {
                _ if superseded.contains(&index) => {}
                _ if raw.get() == "null" => {}
                Route::Skip => {}
                Route::Rescue => assembler.rescue(&key, raw.get()),
                Route::Column(column) if assembler.has_value(column) => assembler.misfit_named(
                    column,
                    &key,
                    raw.get(),
                    error!(DuplicateColumn, "an object has the key \"{key}\" twice, in one case or another"),
                )?,
                Route::Column(column)
                    if takes_plain && plain_text(raw.get()).is_some_and(|text| assembler.put_plain(column, text)) => {}
                Route::Column(column) => put(assembler, column, node(raw)?)?,
            }
        }
        Ok::<_, Error>(())
    };
    Ok(assembler.into_reader(move |assembler| {
        let visit = |record: Record<'_>, text: &[u8]| match record {
            Record::Object(members) => add(assembler, members).map(|()| assembler.end_row(text)),
            Record::Broken(line, cause) => assembler.broken(line, text, cause),
        };
        objects.next_chunk(BATCH_BYTES, visit).map(drop)
    }))
}

/// The places of the keys that come again later. As in `jsonb` and in Spark, the last value counts.
fn superseded_keys(routes: &[(String, Route)]) -> Vec<usize> {
    let mut later = HashSet::with_capacity(routes.len());
    (0..routes.len()).rev().filter(|index| !later.insert(&routes[*index].0)).collect()
}

/// A scalar's text, if it has no escapes.
#[inline]
fn plain_text(json: &str) -> Option<&str> {
    match json.as_bytes() {
        [b'"', inner @ .., _] => memchr::memchr(b'\\', inner).is_none().then(|| &json[1..json.len() - 1]),
        [b'{' | b'[', ..] => None,
        _ => Some(json),
    }
}

/// Where a part of a nested value does not fit, the rest is kept, and the whole is rescued too.
fn put(assembler: &mut Assembler, index: usize, node: Node<'_>) -> Result<()> {
    let decoding = assembler.decoding.clone();
    let column = &decoding.columns[index];
    let mut conversion =
        Conversion { decoding: &decoding, inferred: decoding.is_inferred(column), misfit: None, has_strays: false };
    assembler.put(index, conversion.value(node, &column.ty)?)?;
    match conversion.misfit {
        Some(cause) => return assembler.misfit(index, node.as_str(), cause),
        None if conversion.has_strays => assembler.rescue(&column.name, node.as_str()),
        None => {}
    }
    Ok(())
}

struct Conversion<'d> {
    decoding: &'d Decoding,
    inferred: bool,
    misfit: Option<Error>,
    /// Whether an object had a key that its struct lacks.
    has_strays: bool,
}

impl Conversion<'_> {
    fn value(&mut self, node: Node<'_>, ty: &Type) -> Result<Value<'static>> {
        let scalars = &self.decoding.source.scalars;
        let converted = match (node.kind(), ty) {
            (Kind::Null, _) => Ok(Value::Null),
            (Kind::Array, Type::Array(element)) => {
                Ok(Value::Array(node.elements().map(|node| self.value(node, element)).collect::<Result<_>>()?))
            }
            (Kind::Object, Type::Struct(fields)) => {
                let mut row = vec![Value::Null; fields.len()];
                let members = node.members().collect::<Result<Vec<_>>>()?;
                // Which of the members gave each field its value. They go backwards, since a key's last value counts.
                let mut givers: Vec<Option<&str>> = vec![None; fields.len()];
                for (key, value) in members.iter().rev() {
                    match place(fields, key) {
                        Some(place) if givers[place] == Some(key) => {}
                        Some(place) if row[place].is_null() => {
                            givers[place] = Some(key);
                            row[place] = self.value(*value, &fields[place].ty)?;
                        }
                        Some(_) if value.kind() == Kind::Null => {}
                        Some(_) => {
                            self.misfit = Some(error!(
                                DuplicateColumn,
                                "an object has the key \"{key}\" twice, in one case or another"
                            ))
                        }
                        None if self.inferred => self.has_strays |= self.decoding.meet_unknown(key)?,
                        None => self.has_strays = true,
                    }
                }
                Ok(Value::Row(row))
            }
            (_, Type::Array(_) | Type::Struct(_) | Type::Map(..) | Type::Json | Type::Jsonb) => {
                json::read_value(node.as_str(), ty, &scalars.env)
            }
            _ => node.to_text().and_then(|text| scalars.parse(&text.unwrap_or_default(), ty, self.inferred)),
        };
        Ok(converted.map_err(|cause| self.misfit.get_or_insert(cause)).unwrap_or_default())
    }
}
