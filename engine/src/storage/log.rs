//! The text of a Delta commit.

use datafusion::arrow::datatypes::DataType;
use lakewire_catalog::{DataFile, Object, Relation};
use lakewire_planner::columns::stored_type;
use lakewire_values::Type;
use serde_json::{Value as Json, json};

use crate::transaction::FileChanges;

/// Whether two states of a table have the same Delta metadata.
pub(crate) fn describes_alike(old: &Object, new: &Object) -> bool {
    old == new || metadata(old) == metadata(new)
}

/// `old` is the table as of the version before, if there is one.
pub(crate) fn log_entry(old: Option<&Object>, new: &Object, changes: &FileChanges, millis: i64) -> String {
    let operation = if old.is_none() { "CREATE TABLE" } else { changes.operation.unwrap_or("ALTER TABLE") };
    let engine = concat!("Lakewire/", env!("CARGO_PKG_VERSION"));
    let mut actions = vec![
        json!({"commitInfo": {"timestamp": millis, "operation": operation, "operationParameters": {}, "engineInfo": engine}}),
    ];
    // A protocol is never lowered again.
    match (old.map(has_local_timestamps), has_local_timestamps(new)) {
        (None, false) => actions.push(json!({"protocol": {"minReaderVersion": 1, "minWriterVersion": 2}})),
        (None | Some(false), true) => actions.push(json!({"protocol": {
            "minReaderVersion": 3,
            "minWriterVersion": 7,
            "readerFeatures": ["timestampNtz"],
            "writerFeatures": ["appendOnly", "invariants", "timestampNtz"],
        }})),
        _ => {}
    }
    if old.is_none_or(|old| !describes_alike(old, new)) {
        actions.push(json!({"metaData": metadata(new)}));
    }
    actions.extend(changes.removed.iter().map(|file| {
        json!({"remove": {
            "path": file.path,
            "deletionTimestamp": millis,
            "dataChange": true,
            "extendedFileMetadata": true,
            "partitionValues": {},
            "size": file.bytes,
        }})
    }));
    actions.extend(changes.added.iter().map(|file| {
        let DataFile { path, bytes, statistics, .. } = file.as_ref();
        json!({"add": {"path": path, "partitionValues": {}, "size": bytes, "modificationTime": millis, "dataChange": true, "stats": statistics}})
    }));
    actions.iter().map(|action| format!("{action}\n")).collect()
}

fn metadata(table: &Object) -> Option<Json> {
    let Relation { columns, properties, storage, .. } = table.relation()?;
    let fields = columns.iter().map(|column| {
        let mut metadata = json!({"lakewire.type": column.ty.to_string()});
        if let Some(comment) = &column.comment {
            metadata["comment"] = json!(comment);
        }
        json!({"name": column.name, "type": delta_type(&stored_type(&column.ty)), "nullable": !column.not_null, "metadata": metadata})
    });
    Some(json!({
        "id": storage,
        "description": table.comment,
        "format": {"provider": "parquet", "options": {}},
        "schemaString": json!({"type": "struct", "fields": fields.collect::<Json>()}).to_string(),
        "partitionColumns": [],
        "configuration": properties,
    }))
}

fn delta_type(stored: &DataType) -> Json {
    match stored {
        DataType::Boolean => json!("boolean"),
        DataType::Int16 => json!("short"),
        DataType::Int32 => json!("integer"),
        DataType::Int64 => json!("long"),
        DataType::Float32 => json!("float"),
        DataType::Float64 => json!("double"),
        DataType::Decimal128(precision, scale) => json!(format!("decimal({precision},{scale})")),
        DataType::Binary => json!("binary"),
        DataType::Date32 => json!("date"),
        DataType::Timestamp(_, None) => json!("timestamp_ntz"),
        DataType::Timestamp(_, Some(_)) => json!("timestamp"),
        DataType::List(element) => {
            json!({"type": "array", "elementType": delta_type(element.data_type()), "containsNull": true})
        }
        DataType::Map(entry, _) => {
            let entry = delta_type(entry.data_type());
            json!({"type": "map", "keyType": entry["fields"][0]["type"], "valueType": entry["fields"][1]["type"], "valueContainsNull": true})
        }
        DataType::Struct(fields) => {
            let fields = fields.iter().map(|field| json!({"name": field.name(), "type": delta_type(field.data_type()), "nullable": true, "metadata": {}}));
            json!({"type": "struct", "fields": fields.collect::<Json>()})
        }
        _ => json!("string"),
    }
}

fn has_local_timestamps(table: &Object) -> bool {
    fn holds_one(ty: &Type) -> bool {
        match ty.innermost() {
            Type::Timestamp(_) => true,
            Type::Map(key, value) => holds_one(key) || holds_one(value),
            other => other.fields().is_some_and(|fields| fields.iter().any(|field| holds_one(&field.ty))),
        }
    }
    table.relation().is_some_and(|relation| relation.columns.iter().any(|column| holds_one(&column.ty)))
}
