//! JSON files: objects one after another, on a line each or not, or in an array.

use std::fs::File;
use std::io::{BufReader, Bytes, Read};
use std::sync::Arc;

use lakewire_planner::{FileRead, columns};
use lakewire_values::json::{self, Kind, Node};
use lakewire_values::{Field, Result, Type, Value, bail, text};

use super::shape::{self, Shape};
use super::{Decoding, InputFile, Reading, Row, batches, misfit};
use crate::cancel::Cancel;
use crate::delimited::input_failure;

const MAX_OBJECT_BYTES: usize = 1 << 30;

/// Cuts a file into its objects, without holding more than one.
struct Objects {
    file: InputFile,
    input: Bytes<BufReader<File>>,
    line: usize,
    /// The line that the current object starts on.
    start: usize,
    in_array: bool,
    text: Vec<u8>,
}

impl Objects {
    fn open(file: &InputFile) -> Result<Self> {
        Ok(Self {
            input: file.open_text()?.bytes(),
            file: file.clone(),
            line: 1,
            start: 1,
            in_array: false,
            text: Vec::new(),
        })
    }

    fn next<T>(&mut self, read: impl FnOnce(Node<'_>) -> Result<T>) -> Result<Option<T>> {
        let found = self.cut().and_then(|found| {
            let Some(text) = found.then(|| text::from_utf8(&self.text)).transpose()? else { return Ok(None) };
            json::validate(text).and_then(|()| read(Node::new(text))).map(Some)
        });
        found.map_err(|cause| self.file.blame_line(self.start, cause))
    }

    fn byte(&mut self) -> Result<Option<u8>> {
        let byte = self.input.next().transpose().map_err(input_failure)?;
        self.line += usize::from(byte == Some(b'\n'));
        Ok(byte)
    }

    fn cut(&mut self) -> Result<bool> {
        loop {
            self.start = self.line;
            match (self.byte()?, self.in_array) {
                (Some(b'{'), _) => break,
                (Some(b' ' | b'\t' | b'\r' | b'\n'), _) | (Some(b','), true) => {}
                (Some(b'['), false) | (Some(b']'), true) => self.in_array = !self.in_array,
                (None, false) => return Ok(false),
                (None, true) => bail!(InvalidTextRepresentation, "the JSON array is never closed"),
                (Some(_), _) => bail!(InvalidTextRepresentation, "expected a JSON object"),
            }
        }
        self.text.clear();
        self.text.push(b'{');
        let (mut depth, mut in_string, mut escaped) = (1, false, false);
        while depth > 0 {
            let byte = self.byte()?.filter(|byte| !(in_string && *byte == b'\n') && self.text.len() < MAX_OBJECT_BYTES);
            let Some(byte) = byte else { bail!(InvalidTextRepresentation, "the JSON object is never closed") };
            self.text.push(byte);
            match byte {
                _ if std::mem::take(&mut escaped) => {}
                b'\\' => escaped = in_string,
                b'"' => in_string = !in_string,
                b'{' if !in_string => depth += 1,
                b'}' if !in_string => depth -= 1,
                _ => {}
            }
        }
        Ok(true)
    }
}

pub(super) fn infer(read: &FileRead, file: &InputFile, cancel: &Cancel) -> Result<Shape> {
    let (mut objects, mut row) = (Objects::open(file)?, Shape::Struct(Vec::new()));
    let member = |node: Node<'_>| if read.infer_types { shape_of(node) } else { Ok(Shape::Scalar(Type::Text)) };
    while let Some(found) = objects.next(|object| members_shape(object, &member))? {
        cancel.check()?;
        row.merge(found);
    }
    Ok(row)
}

fn members_shape(object: Node<'_>, shape: &dyn Fn(Node<'_>) -> Result<Shape>) -> Result<Shape> {
    let members = object.members().map(|member| member.and_then(|(key, value)| Ok((key.into_owned(), shape(value)?))));
    let mut merged = Shape::Struct(Vec::new());
    merged.merge(Shape::Struct(members.collect::<Result<_>>()?));
    Ok(merged)
}

fn shape_of(node: Node<'_>) -> Result<Shape> {
    Ok(match node.kind() {
        Kind::Null => Shape::Unknown,
        Kind::Boolean => Shape::Scalar(Type::Bool),
        Kind::Number => shape::number_shape(node.as_str()).unwrap_or(Shape::Scalar(Type::Text)),
        Kind::String => Shape::Scalar(node.to_text()?.and_then(|text| shape::time_type(&text)).unwrap_or(Type::Text)),
        Kind::Object => members_shape(node, &shape_of)?,
        Kind::Array => {
            let mut element = Shape::Unknown;
            node.elements().try_for_each(|node| shape_of(node).map(|shape| element.merge(shape)))?;
            Shape::Array(Box::new(element))
        }
    })
}

pub(super) fn read(decoding: Arc<Decoding>, file: InputFile) -> Result<Reading> {
    let (mut objects, schema) = (Objects::open(&file)?, columns::schema(&decoding.projected()));
    let row = move |object: Node<'_>| -> Result<Row> {
        let members = members(&decoding, object, &decoding.columns)?;
        let column = |index: &usize| {
            let column = &decoding.columns[*index];
            members[*index]
                .map_or(Ok(Value::Null), |node| value(&decoding, node, &column.ty, decoding.is_inferred(column)))
                .map_err(|cause| misfit(column, cause))
        };
        decoding.projection.iter().map(column).collect()
    };
    Ok(batches(std::iter::from_fn(move || objects.next(&row).transpose()), schema))
}

/// An object's value for each field.
fn members<'j>(decoding: &Decoding, object: Node<'j>, fields: &[Field]) -> Result<Vec<Option<Node<'j>>>> {
    let mut nodes = vec![None; fields.len()];
    for member in object.members() {
        let (key, node) = member?;
        if decoding.place(fields, &key)?.is_some_and(|place| nodes[place].replace(node).is_some()) {
            bail!(DuplicateColumn, "an object has the key \"{key}\" twice, in one case or another");
        }
    }
    Ok(nodes)
}

fn value(decoding: &Decoding, node: Node<'_>, ty: &Type, inferred: bool) -> Result<Value<'static>> {
    match (node.kind(), ty) {
        (Kind::Null, _) => Ok(Value::Null),
        (Kind::Array, Type::Array(element)) => node
            .elements()
            .map(|node| value(decoding, node, element, inferred))
            .collect::<Result<_>>()
            .map(Value::Array),
        (Kind::Object, Type::Struct(fields)) => {
            let field = |(node, field): (Option<Node>, &Field)| {
                node.map_or(Ok(Value::Null), |node| value(decoding, node, &field.ty, inferred))
            };
            members(decoding, node, fields)?.into_iter().zip(fields).map(field).collect::<Result<_>>().map(Value::Row)
        }
        (_, Type::Array(_) | Type::Struct(_) | Type::Map(..) | Type::Json | Type::Jsonb) => {
            json::read_value(node.as_str(), ty, &decoding.env)
        }
        _ => shape::parse(&node.to_text()?.unwrap_or_default(), ty, inferred, &decoding.env),
    }
}
