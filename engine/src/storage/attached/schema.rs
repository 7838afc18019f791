//! What another engine's `protocol` and `metaData` actions mean to us.

use std::mem::discriminant;

use lakewire_catalog::{Arrangement, Attachment, Column, Relation};
use lakewire_values::text::same_name;
use lakewire_values::{Digits, Error, Field, Result, Type, error};
use serde_json::Value as Json;

use super::policies::ColumnChanges;

#[rustfmt::skip]
const READ_FEATURES: &[&str] = &[
    "columnMapping", "deletionVectors", "timestampNtz", "typeWidening", "typeWidening-preview", "v2Checkpoint",
    "vacuumProtocolCheck", "variantType", "variantType-preview",
];

/// These ask nothing of our writes, as long as the table has none of the marks in [`UNKEPT`].
#[rustfmt::skip]
const WRITE_FEATURES: &[&str] = &[
    "appendOnly", "changeDataFeed", "checkConstraints", "columnMapping", "deletionVectors", "domainMetadata",
    "generatedColumns", "identityColumns", "invariants", "timestampNtz", "v2Checkpoint", "vacuumProtocolCheck",
    "variantType",
];

/// The beginnings of keys, in a table's properties or a column's metadata, that set a rule which we would not keep.
const UNKEPT: &[(&str, &str)] = &[
    ("delta.constraints.", "checkConstraints"),
    ("delta.invariants", "invariants"),
    ("delta.generationExpression", "generatedColumns"),
    ("delta.identity.", "identityColumns"),
    ("CURRENT_DEFAULT", "allowColumnDefaults"),
    ("__CHAR_VARCHAR_TYPE_STRING", "char or varchar columns"),
];

pub(crate) struct Table<'a> {
    attachment: &'a Attachment,
    pub columns: Vec<Node>,
    /// By the columns' own names.
    pub partitions: Vec<String>,
    /// What first keeps us from writing.
    obstacle: Option<String>,
}

/// A column, or a part of one.
#[derive(Clone, PartialEq)]
pub(crate) struct Node {
    pub field: Field,
    pub nullable: bool,
    /// What the files, the statistics and the partition values call it.
    pub stored_name: String,
    /// Set where the files are to be searched by this, and not by the name.
    pub stored_id: Option<i64>,
    /// A struct's fields, an array's element, or a map's key and value.
    pub parts: Vec<Node>,
}

impl Node {
    /// Whether it is the same, but for fields that were added at the end of a struct.
    fn extends(&self, old: &Self) -> bool {
        let is_struct = |node: &Self| matches!(node.field.ty, Type::Struct(_));
        let is_same_part = |(new, old): (&Self, &Self)| {
            new.extends(old)
                && (!is_struct(self) || new.field.name == old.field.name && new.stored_name == old.stored_name)
        };
        discriminant(&self.field.ty) == discriminant(&old.field.ty)
            && (!self.parts.is_empty() || self.field.ty == old.field.ty)
            && self.parts.len() >= old.parts.len()
            && self.parts.iter().zip(&old.parts).all(is_same_part)
    }
}

fn names(list: &Json) -> impl Iterator<Item = &str> {
    list.as_array().into_iter().flatten().filter_map(Json::as_str)
}

impl<'a> Table<'a> {
    pub fn of(attachment: &'a Attachment) -> Result<Self> {
        let Attachment { location, protocol, metadata, .. } = attachment;
        let unknown =
            |key: &str, known: &[&str]| names(&protocol[key]).find(|name| !known.contains(name)).map(String::from);
        let newer = |key: &str, most| {
            protocol[key].as_i64().filter(|version| *version > most).map(|version| format!("{key} {version}"))
        };
        if let Some(feature) = unknown("readerFeatures", READ_FEATURES).or(newer("minReaderVersion", 3)) {
            return Err(Error::unsupported(format!("reading the table at \"{location}\", which uses {feature},")));
        }
        let partitions = names(&metadata["partitionColumns"]).map(String::from).collect();
        let obstacle = unknown("writerFeatures", WRITE_FEATURES).or(newer("minWriterVersion", 7));
        let mut table = Self { attachment, columns: Vec::new(), partitions, obstacle };
        table.note_rules(&metadata["configuration"]);
        if table.mapping().is_some() {
            table.note("columnMapping");
        }
        let schema =
            serde_json::from_str(metadata["schemaString"].as_str().unwrap_or_default()).map_err(|_| table.damaged())?;
        table.columns = table.fields(&schema)?;
        for name in table.partitions.clone() {
            let column = table
                .columns
                .iter()
                .find(|column| same_name(&column.field.name, &name))
                .ok_or_else(|| table.damaged())?;
            if column.field.ty == Type::Bytea {
                table.note("a binary partition column");
            }
        }
        Ok(table)
    }

    fn damaged(&self) -> Error {
        error!(DataCorrupted, "the schema of the Delta table at \"{}\" is damaged", self.attachment.location)
    }

    pub fn property(&self, key: &str) -> Option<&'a str> {
        self.attachment.metadata["configuration"][key].as_str()
    }

    /// The property has no effect unless the protocol has the feature.
    fn mapping(&self) -> Option<&'a str> {
        let protocol = &self.attachment.protocol;
        let is_supported =
            protocol["minReaderVersion"] == 2 || names(&protocol["readerFeatures"]).any(|name| name == "columnMapping");
        self.property("delta.columnMapping.mode").filter(|mode| is_supported && !mode.eq_ignore_ascii_case("none"))
    }

    fn note(&mut self, obstacle: &str) {
        self.obstacle.get_or_insert_with(|| obstacle.to_owned());
    }

    fn note_rules(&mut self, settings: &Json) {
        let keys = || settings.as_object().into_iter().flat_map(|settings| settings.keys());
        UNKEPT
            .iter()
            .filter(|(mark, _)| keys().any(|key| key.starts_with(mark)))
            .for_each(|(_, feature)| self.note(feature));
    }

    fn fields(&mut self, of: &Json) -> Result<Vec<Node>> {
        let mut nodes = Vec::new();
        for field in of["fields"].as_array().ok_or_else(|| self.damaged())? {
            let (name, metadata) = (field["name"].as_str().ok_or_else(|| self.damaged())?, &field["metadata"]);
            self.note_rules(metadata);
            let node = nodes.push_mut(self.node(name, &field["type"], field["nullable"] != false)?);
            if let Some(mode) = self.mapping() {
                node.stored_name =
                    metadata["delta.columnMapping.physicalName"].as_str().ok_or_else(|| self.damaged())?.into();
                node.stored_id =
                    metadata["delta.columnMapping.id"].as_i64().filter(|_| mode.eq_ignore_ascii_case("id"));
            }
        }
        Ok(nodes)
    }

    fn node(&mut self, name: &str, ty: &Json, nullable: bool) -> Result<Node> {
        let (ty, parts) = match ty["type"].as_str() {
            Some("struct") => {
                let fields = self.fields(ty)?;
                (Type::Struct(fields.iter().map(|node| node.field.clone()).collect()), fields)
            }
            Some("array") => {
                let element = self.node(name, &ty["elementType"], ty["containsNull"] != false)?;
                (element.field.ty.clone().array(), vec![element])
            }
            Some("map") => {
                let (key, value) = (
                    self.node(name, &ty["keyType"], true)?,
                    self.node(name, &ty["valueType"], ty["valueContainsNull"] != false)?,
                );
                (Type::Map(Box::new(key.field.ty.clone()), Box::new(value.field.ty.clone())), vec![key, value])
            }
            _ => {
                let spelled = ty.as_str().unwrap_or("of another engine");
                if matches!(spelled, "byte" | "void") {
                    self.note(&format!("the type {spelled}"));
                }
                let unsupported = || Error::unsupported(format!("the type {spelled} of the column \"{name}\""));
                (primitive(spelled).ok_or_else(unsupported)?, Vec::new())
            }
        };
        if parts.iter().any(|part| !part.nullable) {
            self.note("invariants");
        }
        Ok(Node { field: Field::new(name, ty), nullable, stored_name: name.to_owned(), stored_id: None, parts })
    }

    pub fn is_partition(&self, column: &str) -> bool {
        self.partitions.iter().any(|name| same_name(name, column))
    }

    pub fn expect_writable(&self) -> Result<()> {
        match &self.obstacle {
            Some(obstacle) => Err(Error::unsupported(format!(
                "writing to the table at \"{}\", which uses {obstacle},",
                self.attachment.location
            ))),
            None => Ok(()),
        }
    }

    pub fn arrangement(&self) -> Arrangement {
        let spelled = |name: &String| {
            Some(self.columns.iter().find(|column| same_name(&column.field.name, name))?.field.name.clone())
        };
        match self.partitions.is_empty() {
            true => Arrangement::AsWritten,
            false => Arrangement::Partitioned(self.partitions.iter().filter_map(spelled).collect()),
        }
    }

    /// The relation as it is after this metadata. A column keeps its id, and so its readers and its mask, when it is renamed.
    pub fn redefine(&self, old: &Relation) -> Result<Relation> {
        let before = old.attachment.as_deref().filter(|known| !known.metadata.is_null()).map(Table::of).transpose()?;
        let earlier: Vec<(&Node, &Column)> = before.iter().flat_map(|table| &table.columns).zip(&old.columns).collect();
        let settings = self.attachment.metadata["configuration"].as_object().into_iter().flatten();
        let mut new = Relation {
            columns: Vec::new(),
            arrangement: self.arrangement(),
            properties: settings.filter_map(|(key, value)| Some((key.clone(), value.as_str()?.to_owned()))).collect(),
            ..old.clone()
        };
        let is_kept = |stored: &str| self.columns.iter().any(|node| node.stored_name == stored);
        let mut is_rewritten = false;
        let columns_before = before.as_ref().map(|table| table.columns.as_slice()).unwrap_or_default();
        let mut changes = ColumnChanges { before: columns_before, after: Vec::new() };
        for node in &self.columns {
            let Field { name, ty } = node.field.clone();
            let same = earlier.iter().find(|(was, _)| was.stored_name == node.stored_name);
            let same = same.or_else(|| {
                earlier.iter().find(|(was, _)| same_name(&was.field.name, &name) && !is_kept(&was.stored_name))
            });
            changes.after.push((node, same.map(|(was, _)| *was)));
            if let Some((was, _)) = same {
                is_rewritten |= !node.extends(was)
                    || was.stored_name != node.stored_name
                    || before
                        .as_ref()
                        .is_some_and(|before| before.is_partition(&was.field.name) != self.is_partition(&name));
            }
            // Under another type it is another column, or a view would cast its values to the old one.
            let same = same.filter(|(was, _)| was.field.ty == ty || node.extends(was));
            new.last_column += u16::from(same.is_none());
            let (id, comment) = same.map_or((new.last_column, None), |(_, column)| (column.id, column.comment.clone()));
            new.columns.push(Column { id, name, ty, not_null: !node.nullable, default: None, comment });
        }
        let mut attachment = self.attachment.clone();
        new.policies = changes.carry_over(&old.policies, &mut attachment.dropped_masks);
        new.attachment = Some(attachment.into());
        new.generation += u32::from(is_rewritten);
        Ok(new)
    }
}

fn primitive(name: &str) -> Option<Type> {
    Some(match name {
        "boolean" => Type::Bool,
        "byte" | "short" => Type::Int2,
        "integer" => Type::Int4,
        "long" => Type::Int8,
        "float" => Type::Float4,
        "double" => Type::Float8,
        "string" | "void" => Type::Text,
        "binary" => Type::Bytea,
        "date" => Type::Date,
        "timestamp" => Type::TIMESTAMPTZ,
        "timestamp_ntz" => Type::TIMESTAMP,
        _ => {
            let (precision, scale) = name.strip_prefix("decimal(")?.strip_suffix(')')?.split_once(',')?;
            let (precision, scale) = (precision.trim().parse().ok()?, scale.trim().parse().ok()?);
            ((1..=Digits::MAX).contains(&precision) && scale <= precision)
                .then_some(Type::Numeric(Digits::Declared { precision, scale }))?
        }
    })
}
