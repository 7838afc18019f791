//! The text of a Delta commit.

use datafusion::arrow::datatypes::DataType;
use lakewire_catalog::{DataFile, Effect, Features, Object, Relation, VersionChanges};
use lakewire_planner::columns::stored_type;
use lakewire_values::Type;
use serde_json::{Value as Json, json};

/// Whether two states of a table have the same Delta metadata.
pub(crate) fn describes_alike(old: &Object, new: &Object) -> bool {
    old == new || metadata(old) == metadata(new)
}

/// `old` is the table as of the version before, if there is one. `protocol` is given where it is new or has grown.
pub(crate) fn log_entry(
    old: Option<&Object>,
    new: &Object,
    operation: &str,
    protocol: Option<Features>,
    changes: &VersionChanges,
) -> String {
    let (millis, data_change) = (changes.summary.time / 1000, changes.summary.effect != Effect::None);
    let mut actions = Vec::from_iter(protocol.map(protocol_action));
    if old.is_none_or(|old| !describes_alike(old, new)) {
        actions.push(json!({"metaData": metadata(new)}));
    }
    actions.extend(changes.removed.iter().map(|file| {
        json!({"remove": {
            "path": file.path,
            "deletionTimestamp": millis,
            "dataChange": data_change,
            "extendedFileMetadata": true,
            "partitionValues": file.partition,
            "size": file.bytes,
        }})
    }));
    actions.extend(changes.added.iter().map(|file| add_action(file, millis, data_change)));
    actions.extend(changes.change_files.iter().filter(|_| changes.summary.features.change_feed).map(|file| {
        json!({"cdc": {"path": file.path, "partitionValues": file.partition, "size": file.bytes, "dataChange": false}})
    }));
    commit_text(operation, millis, actions)
}

pub(crate) fn commit_text(operation: &str, millis: i64, actions: impl IntoIterator<Item = Json>) -> String {
    let engine = concat!("Lakewire/", env!("CARGO_PKG_VERSION"));
    let info = json!({"commitInfo": {"timestamp": millis, "operation": operation, "operationParameters": {}, "engineInfo": engine}});
    std::iter::once(info).chain(actions).map(|action| format!("{action}\n")).collect()
}

pub(crate) fn add_action(file: &DataFile, millis: i64, data_change: bool) -> Json {
    let DataFile { path, bytes, statistics, partition, rows: _ } = file;
    json!({"add": {"path": path, "partitionValues": partition, "size": bytes, "modificationTime": millis, "dataChange": data_change, "stats": statistics}})
}

pub(crate) fn features(table: &Object) -> Features {
    let change_feed =
        table.relation().is_some_and(|relation| relation.property_is("delta.enableChangeDataFeed", "true"));
    Features { local_timestamps: has_local_timestamps(table), change_feed }
}

fn protocol_action(Features { local_timestamps, change_feed }: Features) -> Json {
    if !local_timestamps {
        return json!({"protocol": {"minReaderVersion": 1, "minWriterVersion": if change_feed { 4 } else { 2 }}});
    }
    let of_version_4 = ["changeDataFeed", "checkConstraints", "generatedColumns"].into_iter().filter(|_| change_feed);
    let writer_features: Vec<_> =
        ["appendOnly", "invariants", "timestampNtz"].into_iter().chain(of_version_4).collect();
    json!({"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": ["timestampNtz"], "writerFeatures": writer_features}})
}

fn metadata(table: &Object) -> Option<Json> {
    let Relation { columns, properties, storage, arrangement, .. } = table.relation()?;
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
        "partitionColumns": arrangement.partition_columns(),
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
