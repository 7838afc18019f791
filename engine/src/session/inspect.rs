//! The rows of SHOW and DESCRIBE.

use chrono::{DateTime, Utc};
use glob::{MatchOptions, Pattern};
use lakewire_catalog::{
    Arrangement, Body, Expectation, Flow, Id, Kind, Manner, Namespace, Need, Object, OnViolation, Relation, Right,
    Sink, Volume,
};
use lakewire_planner::{Caller, Inspect};
use lakewire_syntax::{HIDDEN, hide_secrets, is_secret};
use lakewire_values::{Result, Type, Value, text};

use crate::execute::Execution;
use crate::files::Row;
use crate::refresh::next_run;
use crate::transaction::Snapshot;

fn row<const N: usize>(cells: [&str; N]) -> Row {
    cells.into_iter().map(|cell| cell.to_owned().into()).collect()
}

pub(super) fn rows(execution: &Execution, user: Id, process_id: i32, what: Inspect) -> Result<Vec<Row>> {
    let root = &execution.snapshot.root;
    match what {
        Inspect::List { parent, kinds, pattern } if kinds == [Kind::Flow] => {
            let targets =
                root.children(parent).filter(|target| root.allows(Need { user, right: Right::See(target.id) }));
            let flows = targets
                .flat_map(|target| root.flows(target.id))
                .filter(|flow| pattern.as_ref().is_none_or(|pattern| matches(pattern, &flow.name)));
            Ok(flows.map(|flow| flow_row(&execution.snapshot, parent, flow)).collect())
        }
        Inspect::List { parent, kinds, pattern } => {
            let temporary = root.child(Id::SERVER, Namespace::Schemas, &Caller::temporary_schema_of(process_id));
            let temporary =
                temporary.filter(|schema| schema.id != parent && kinds[0].namespace() == Namespace::Relations);
            let is_visible = |object: &Object| {
                object.kind() == Kind::User || root.check(Need { user, right: Right::See(object.id) }).is_ok()
            };
            let is_listed = |object: &&Object| {
                kinds.contains(&object.kind())
                    && is_visible(object)
                    && pattern.as_ref().is_none_or(|pattern| matches(pattern, &object.name))
            };
            let objects =
                root.children(parent).chain(temporary.into_iter().flat_map(|schema| root.children(schema.id)));
            Ok(objects.filter(is_listed).map(|object| list_row(&execution.snapshot, object)).collect())
        }
        Inspect::Properties(id) => {
            Ok(root.relation(id)?.properties.iter().map(|(key, value)| row([key, value])).collect())
        }
        Inspect::DescribeSystem(table) => {
            Ok(table.columns.iter().map(|column| column_row(&column.name, &column.ty, None)).collect())
        }
        Inspect::Describe { object, extended } => describe(execution, root.object(object)?, extended),
    }
}

/// Databricks' patterns: `*` for anything and `|` between choices, without regard to case. `%` is taken as `*`.
fn matches(pattern: &str, name: &str) -> bool {
    let options = MatchOptions { case_sensitive: false, ..MatchOptions::new() };
    pattern.split('|').any(|choice| {
        let literals: Vec<_> = choice.trim().split(['*', '%']).map(Pattern::escape).collect();
        Pattern::new(&literals.join("*").replace("**", "*")).is_ok_and(|pattern| pattern.matches_with(name, options))
    })
}

fn name_of(snapshot: &Snapshot, id: Id) -> &str {
    snapshot.root.get(id).map_or("", |object| &object.name)
}

fn list_row(snapshot: &Snapshot, object: &Object) -> Row {
    let temporary = snapshot.root.is_temporary(object.id);
    let schema = if temporary { "" } else { name_of(snapshot, object.parent) };
    if let Some(sink) = object.relation().and_then(|relation| relation.sink.as_ref()) {
        let (format, target) = destination(sink);
        return row([schema, &object.name, format, &target]);
    }
    match object.kind().namespace() {
        Namespace::Relations => [row([schema, &object.name]), vec![temporary.into()]].concat(),
        Namespace::Volumes => row([schema, &object.name]),
        _ => row([&object.name]),
    }
}

fn flow_row(snapshot: &Snapshot, schema: Id, flow: &Object) -> Row {
    let kind = match flow.flow().filter(|_| flow.definition().is_some()) {
        None => "NO QUERY",
        Some(Flow { manner: Manner::Changes { .. }, once: true, .. }) => "AUTO CDC ONCE",
        Some(Flow { manner: Manner::Changes { .. }, .. }) => "AUTO CDC",
        Some(Flow { once: true, .. }) => "INSERT ONCE",
        Some(Flow { manner: Manner::Totals, .. }) => "TOTALS",
        Some(_) => "INSERT",
    };
    [
        row([name_of(snapshot, schema), &flow.name, name_of(snapshot, flow.parent), kind]),
        vec![flow.comment.clone().into()],
    ]
    .concat()
}

/// A sink's format, and where it writes.
fn destination(sink: &Sink) -> (&'static str, String) {
    match sink {
        Sink::Path(path) => ("delta", path.clone()),
        Sink::Table(name) => ("delta", name.iter().map(|part| text::quote_ident(part)).collect::<Vec<_>>().join(".")),
        Sink::Kafka { topic, .. } => ("kafka", topic.clone().unwrap_or_default()),
    }
}

/// How the relation is fed, checked, arranged and sent on.
fn workings(snapshot: &Snapshot, object: &Object, relation: &Relation) -> Vec<(String, String)> {
    let mut rows = Vec::new();
    if let Some(sink) = &relation.sink {
        let (format, target) = destination(sink);
        rows.extend([("Provider".into(), format.into()), ("Target".into(), target)]);
    }
    if let Some(Sink::Kafka { client, .. }) = &relation.sink {
        let settings = client.iter().map(|(name, value)| (format!("kafka.{name}"), value));
        rows.extend(
            settings.map(|(name, value)| (name.clone(), if is_secret(&name) { HIDDEN.into() } else { value.clone() })),
        );
    }
    match &relation.arrangement {
        Arrangement::AsWritten => {}
        Arrangement::Partitioned(columns) => rows.push(("Partitioned By".into(), columns.join(", "))),
        Arrangement::Clustered(columns) => rows.push(("Clustered By".into(), columns.join(", "))),
    }
    for defined in std::iter::once(object).chain(snapshot.root.flows(object.id)) {
        let label = if defined.flow().is_none_or(|flow| flow.inline) {
            "View Text".into()
        } else {
            format!("Flow {}", defined.name)
        };
        rows.extend(defined.definition().map(|definition| (label, hide_secrets(&definition.text).into_owned())));
    }
    for Expectation { name, predicate, on_violation } in &relation.expectations {
        let action = if *on_violation == OnViolation::Keep {
            String::new()
        } else {
            format!(" ON VIOLATION {}", on_violation.name())
        };
        rows.push((format!("Expectation {name}"), format!("EXPECT ({predicate}){action}")));
    }
    rows
}

fn column_row(name: &str, ty: &Type, comment: Option<&String>) -> Row {
    [row([name, &ty.to_string()]), vec![comment.cloned().into()]].concat()
}

fn describe(execution: &Execution, object: &Object, extended: bool) -> Result<Vec<Row>> {
    let snapshot = &execution.snapshot;
    let (name, parent, owner) =
        (object.name.as_str(), name_of(snapshot, object.parent), name_of(snapshot, object.owner));
    let catalog = snapshot.root.get(object.parent).map_or("", |schema| name_of(snapshot, schema.parent));
    let comment = object.comment.as_deref().unwrap_or_default();
    let relation = match &object.body {
        Body::Relation(relation) => relation,
        Body::Volume(volume) => {
            let kind = if matches!(volume, Volume::Managed(_)) { "MANAGED" } else { "EXTERNAL" };
            return Ok(vec![row([
                name,
                catalog,
                parent,
                owner,
                &snapshot.core.layout.volume(volume).to_string_lossy(),
                kind,
                comment,
            ])]);
        }
        Body::Catalog => return Ok([["Catalog Name", name], ["Comment", comment], ["Owner", owner]].map(row).into()),
        _ => {
            return Ok([["Catalog Name", parent], ["Namespace Name", name], ["Comment", comment], ["Owner", owner]]
                .map(row)
                .into());
        }
    };
    let mut rows: Vec<Row> =
        relation.columns.iter().map(|column| column_row(&column.name, &column.ty, column.comment.as_ref())).collect();
    if !extended {
        return Ok(rows);
    }
    let mut add = |name: &str, value: &str| rows.push(row([name, value, ""]));
    let kind = if relation.kind == Kind::Table { "MANAGED".into() } else { relation.kind.keyword().replace(' ', "_") };
    let details = [
        ("", ""),
        ("# Detailed Table Information", ""),
        ("Catalog", catalog),
        ("Database", parent),
        ("Table", name),
        ("Type", &kind),
        ("Owner", owner),
    ];
    details
        .into_iter()
        .chain(object.comment.as_deref().map(|comment| ("Comment", comment)))
        .for_each(|(name, value)| add(name, value));
    if relation.storage.is_some() {
        add("Location", &snapshot.folder(object.id)?.to_string_lossy());
        add("Provider", "delta");
    }
    workings(snapshot, object, relation).iter().for_each(|(name, value)| add(name, value));
    let properties: Vec<_> = relation.properties.iter().map(|(key, value)| format!("{key}={value}")).collect();
    add("Table Properties", &format!("[{}]", properties.join(",")));
    if relation.kind.is_dataset() {
        refresh_information(execution, object.id, relation)?.iter().for_each(|(name, value)| add(name, value));
    }
    Ok(rows)
}

fn refresh_information(execution: &Execution, dataset: Id, relation: &Relation) -> Result<Vec<(&'static str, String)>> {
    let snapshot = &execution.snapshot;
    let time = |time: Option<DateTime<Utc>>| {
        time.map(|time| text::to_string(&Value::Timestamp(time.timestamp_micros()), &Type::TIMESTAMPTZ, &execution.env))
            .unwrap_or_default()
    };
    let (latest, success) = (snapshot.last_refresh(dataset, false)?, snapshot.last_refresh(dataset, true)?);
    let next =
        relation.schedule.as_ref().map(|scheduled| next_run(&snapshot.core, dataset, scheduled)).transpose()?.flatten();
    let mut lines = vec![
        ("", String::new()),
        ("# Refresh Information", String::new()),
        (
            "Refresh Schedule",
            relation.schedule.as_ref().map_or("MANUAL".into(), |scheduled| scheduled.schedule.to_string()),
        ),
        ("Next Refresh", time(next)),
        ("Last Refreshed", time(success.as_ref().map(|record| record.finished()))),
        ("Last Refresh Type", success.map_or("", |record| record.technique.name()).into()),
        ("Latest Refresh Status", latest.map_or("", |record| record.status()).into()),
    ];
    lines.extend((relation.kind == Kind::MaterializedView).then(|| ("Refresh Policy", relation.policy.name().into())));
    Ok(lines)
}
