//! JSON files: objects one after another, on a line each or not, or in an array.

use std::borrow::Cow;
use std::fmt;
use std::io::Read;
use std::sync::Arc;

use lakewire_planner::Malformed;
use lakewire_values::json::{self, Kind, Node};
use lakewire_values::limits::LINE_BYTES;
use lakewire_values::text::same_name;
use lakewire_values::{Error, Result, Type, Value, error};
use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::assembler::{Assembler, Route, with_remedy};
use super::decoding::{Decoding, Reader, place};
use super::input::Input;
use super::scalars::number_shape;
use super::shape::Shape;
use super::{BATCH_BYTES, FileSource, InputFile};
use crate::delimited::{input_failure, too_long};

#[derive(Deserialize)]
struct Key<'j>(#[serde(borrow)] Cow<'j, str>);

/// An object's members, checked but not yet converted.
struct Members<'j>(Vec<(Key<'j>, &'j RawValue)>);

impl<'j> Deserialize<'j> for Members<'j> {
    fn deserialize<D: Deserializer<'j>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_map(Members(Vec::with_capacity(16)))
    }
}

impl<'j> Visitor<'j> for Members<'j> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON object")
    }

    fn visit_map<A: MapAccess<'j>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}

enum Record<'j> {
    Object(Members<'j>),
    /// With the line that it is on.
    Broken(usize, Error),
}

/// Cuts a file into its objects, a chunk at a time.
struct Objects {
    source: Arc<FileSource>,
    file: InputFile,
    input: Input,
    buffer: Vec<u8>,
    /// The line that the buffer starts on.
    line: usize,
    in_array: bool,
    has_ended: bool,
}

fn invalid(message: impl fmt::Display) -> Error {
    error!(InvalidTextRepresentation, "{message}")
}

fn line_feeds(text: &[u8]) -> usize {
    memchr::memchr_iter(b'\n', text).count()
}

/// A number that the end of a chunk has cut, as in `1.`, is reported as invalid and not as unfinished.
fn is_at_end(cause: &serde_json::Error, text: &str) -> bool {
    let last_line = text.rsplit_once('\n').map_or(text, |(_, last)| last);
    cause.column() >= last_line.len() && cause.line() > line_feeds(text.as_bytes())
}

impl Objects {
    fn open(source: &Arc<FileSource>, file: &InputFile) -> Result<Self> {
        let input = source.open_text(file)?;
        Ok(Self {
            source: source.clone(),
            file: file.clone(),
            input,
            buffer: Vec::new(),
            line: 1,
            in_array: false,
            has_ended: false,
        })
    }

    /// Gives `visit` each record of the next chunk with its text, and says whether there was any.
    fn next_chunk(&mut self, bytes: usize, mut visit: impl FnMut(Record<'_>, &[u8]) -> Result<()>) -> Result<bool> {
        let mut visited = false;
        while !(visited || self.has_ended && self.buffer.is_empty()) {
            let wanted = bytes.max(self.buffer.len());
            self.buffer.reserve(wanted.min(self.file.bytes as usize));
            let read = self.input.by_ref().take(wanted as u64).read_to_end(&mut self.buffer).map_err(input_failure);
            self.has_ended = read.map_err(|cause| self.blame(self.buffer.len(), cause))? < wanted;
            let (buffer, mut start) = (std::mem::take(&mut self.buffer), 0);
            let used = self.cut(&buffer, &mut start, &mut |record, text| {
                visited = true;
                visit(record, text)
            });
            self.buffer = buffer;
            used.map_err(|cause| self.blame(start, cause))?;
            self.line += line_feeds(&self.buffer[..start]);
            self.buffer.drain(..start);
        }
        if !visited && self.in_array {
            return Err(self.blame(0, invalid("the JSON array is never closed")));
        }
        Ok(visited)
    }

    fn blame(&self, offset: usize, cause: Error) -> Error {
        self.source.blame(&self.file, Some(self.line + line_feeds(&self.buffer[..offset])), cause)
    }

    /// Moves `start` over the whole records of the buffer. On a failure it is where that lies.
    fn cut(
        &mut self,
        buffer: &[u8],
        start: &mut usize,
        visit: &mut dyn FnMut(Record<'_>, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let (mut text, mut text_start) = ("", 0);
        loop {
            match (buffer.get(*start), self.in_array) {
                (None, _) => return Ok(()),
                (Some(b' ' | b'\t' | b'\r' | b'\n' | 0x1a | 0x1e), _) | (Some(b','), true) => {
                    *start += 1;
                    continue;
                }
                (Some(b'['), false) | (Some(b']'), true) => {
                    (self.in_array, *start) = (!self.in_array, *start + 1);
                    continue;
                }
                _ => {}
            }
            if *start >= text_start + text.len() {
                let valid =
                    simdutf8::compat::from_utf8(&buffer[*start..]).map_or_else(|cause| cause.valid_up_to(), str::len);
                (text, text_start) =
                    (simdutf8::basic::from_utf8(&buffer[*start..*start + valid]).unwrap_or_default(), *start);
            }
            let (rest, is_cut_short) = (&text[*start - text_start..], text_start + text.len() < buffer.len());
            let mut objects = serde_json::Deserializer::from_str(rest).into_iter::<Members>();
            let cause = match objects.next() {
                Some(Ok(_)) if objects.byte_offset() > LINE_BYTES.get() => return Err(too_long("an object")),
                Some(Ok(members)) => {
                    visit(Record::Object(members), &rest.as_bytes()[..objects.byte_offset()])?;
                    *start += objects.byte_offset();
                    continue;
                }
                Some(Err(cause)) if !cause.is_eof() && (self.has_ended || !is_at_end(&cause, rest)) => {
                    let message = cause.to_string();
                    let lines = if cause.line() > 1 {
                        format!(" in line {} of the object", cause.line())
                    } else {
                        String::new()
                    };
                    invalid(format_args!(
                        "invalid JSON: {}{lines}",
                        message.rsplit_once(" at line ").map_or(&*message, |(what, _)| what)
                    ))
                }
                _ if buffer.len() - *start > LINE_BYTES.get() => {
                    return Err(too_long("an object"));
                }
                // A letter may lie across the end of the chunk.
                _ if !self.has_ended && text_start + text.len() + 4 > buffer.len() => return Ok(()),
                _ if is_cut_short => error!(CharacterNotInRepertoire, "the text is not valid UTF-8")
                    .with_hint("Mend the file, or give the option encoding."),
                _ => invalid("the JSON object is never closed"),
            };
            let length = match memchr::memchr(b'\n', &buffer[*start..]) {
                None if !self.has_ended && self.source.read.malformed != Malformed::Fail => return Ok(()),
                length => length.unwrap_or(buffer.len() - *start),
            };
            let line = self.line + line_feeds(&buffer[..*start]);
            visit(Record::Broken(line, cause), buffer[*start..*start + length].trim_ascii_end())?;
            *start += length;
        }
    }
}

/// The parser checks a nested value's syntax, but not its depth.
fn node(raw: &RawValue) -> Result<Node<'_>> {
    let node = Node::new(raw.get());
    if node.kind().is_scalar() { Ok(node) } else { json::validate(raw.get()).map(|()| node) }
}

pub(super) fn infer(source: &Arc<FileSource>, file: &InputFile, sample: usize) -> Result<Shape> {
    let (mut objects, mut columns, mut rows) = (Objects::open(source, file)?, Vec::<(String, Shape)>::new(), 0);
    while rows < sample || columns.iter().any(|(_, shape)| shape.has_unknown()) {
        source.cancel.check()?;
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
                        columns.push((
                            key.into_owned(),
                            if source.read.infer_types { Shape::Unknown } else { Shape::Scalar(Type::Text) },
                        ));
                        columns.len() - 1
                    });
                if columns[place].1 != Shape::Scalar(Type::Text) {
                    columns[place].1.merge(shape_of(source, node(raw)?)?);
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

fn shape_of(source: &FileSource, node: Node<'_>) -> Result<Shape> {
    Ok(match node.kind() {
        Kind::Null => Shape::Unknown,
        Kind::Boolean => Shape::Scalar(Type::Bool),
        Kind::Number => number_shape(node.as_str()).unwrap_or(Shape::Scalar(Type::Text)),
        // A string that no text can hold is rescued when it is read.
        Kind::String => {
            node.to_text().ok().flatten().map(|text| source.scalars.shape_of_string(&text)).unwrap_or_default()
        }
        Kind::Object => {
            let members = node
                .members()
                .map(|member| member.and_then(|(key, value)| Ok((key.into_owned(), shape_of(source, value)?))));
            let mut merged = Shape::Struct(Vec::new());
            merged.merge(Shape::Struct(members.collect::<Result<_>>()?));
            merged
        }
        Kind::Array => {
            let mut element = Shape::Unknown;
            node.elements().try_for_each(|node| shape_of(source, node).map(|shape| element.merge(shape)))?;
            Shape::Array(Box::new(element))
        }
    })
}

pub(super) fn read(assembler: Assembler) -> Result<Reader> {
    let mut objects = Objects::open(assembler.source(), &assembler.file)?;
    // Most objects have the keys of the one before, in the same order.
    let mut routes: Vec<(String, Route)> = Vec::new();
    let takes_plain = !assembler.source().scalars.has_formats();
    let mut add = move |assembler: &mut Assembler, members: Members<'_>| {
        for (index, (Key(key), raw)) in members.0.into_iter().enumerate() {
            if routes.get(index).is_none_or(|(known, _)| *known != key) {
                routes.truncate(index);
                routes.push((key.to_string(), assembler.route(&key)?));
            }
            match routes[index].1 {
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
                for member in node.members() {
                    let (key, value) = member?;
                    match place(fields, &key) {
                        Some(place) if row[place].is_null() => row[place] = self.value(value, &fields[place].ty)?,
                        Some(_) => {
                            self.misfit = Some(error!(
                                DuplicateColumn,
                                "an object has the key \"{key}\" twice, in one case or another"
                            ))
                        }
                        None if self.inferred => self.has_strays |= self.decoding.meet_unknown(&key)?,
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
