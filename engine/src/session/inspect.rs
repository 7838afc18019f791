//! The rows of SHOW and DESCRIBE.

use chrono::{DateTime, Utc};
use glob::{MatchOptions, Pattern};
use lakewire_catalog::{
    Arrangement, Body, Expectation, Flow, FlowKind, Grant, Id, Kind, Namespace, Object, OnViolation, Parameter, Policy,
    Relation, Right, Root, Sink, Volume,
};
use lakewire_planner::{Caller, Inspect};
use lakewire_syntax::{HIDDEN, hide_secrets, is_secret};
use lakewire_values::{Result, Type, Value, text};

use super::Server;
use super::history;
use crate::connectors::files::list_folder;
use crate::datasets::pipelines;
use crate::execute::Execution;
use crate::runtime::Row;
use crate::transaction::Snapshot;

fn row<const N: usize>(cells: [&str; N]) -> Row {
    cells.into_iter().map(|cell| cell.to_owned().into()).collect()
}

pub(super) fn rows(
    server: &Server,
    execution: &Execution,
    grants: &Root,
    user: Id,
    process_id: i32,
    what: Inspect,
) -> Result<Vec<Row>> {
    let root = &execution.snapshot.root;
    let name = |id| name_of(&execution.snapshot, id);
    match what {
        Inspect::Files { path, limit } => list_folder(execution.snapshot.places(), &path, limit, &execution.cancel),
        Inspect::Groups { member, pattern } => {
            let roles = member.map(|member| grants.roles_of(member));
            let is_listed = |group: &&Object| {
                (roles.as_ref()).map_or(group.is_group(), |roles| roles[1..].contains(&group.id))
                    && pattern.as_ref().is_none_or(|pattern| matches(pattern, &group.name))
            };
            let group_row = |group: &Object| {
                let is_direct =
                    member.map(|member| grants.grants_on(group.id).any(|grant| grant.principal == member).into());
                row([&group.name]).into_iter().chain(is_direct).collect()
            };
            Ok(grants.children_in(Id::SERVER, Namespace::Users).filter(is_listed).map(group_row).collect())
        }
        Inspect::Grants { object, principal } => {
            let roles = principal.map(|principal| grants.roles_of(principal));
            let reaches = |grant: &Grant| {
                grant.principal == Id::PUBLIC || roles.as_ref().is_none_or(|roles| roles.contains(&grant.principal))
            };
            let grant_row = |grant: Grant| {
                let principal = if grant.principal == Id::PUBLIC { "account users" } else { name(grant.principal) };
                let kind = root.kind_of(grant.object);
                let kind =
                    if kind.namespace() == Namespace::Relations && kind != Kind::Sink { Kind::Table } else { kind };
                row([principal, grant.privilege.name(), &kind.keyword(), &root.full_name(grant.object)])
            };
            Ok(grants.grants_shown(user, object).into_iter().filter(reaches).map(grant_row).collect())
        }
        Inspect::List { parent, kinds, pattern } if kinds == [Kind::Flow] => {
            let targets = root.children(parent).filter(|target| grants.allows(user, Right::See(target.id)));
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
                if object.kind() == Kind::User {
                    !object.is_group()
                } else {
                    grants.allows(user, Right::See(object.id))
                }
            };
            let is_listed = |object: &&Object| {
                kinds.contains(&object.kind())
                    && is_visible(object)
                    && pattern.as_ref().is_none_or(|pattern| matches(pattern, &object.name))
            };
            let objects =
                root.children(parent).chain(temporary.into_iter().flat_map(|schema| root.children(schema.id)));
            Ok(objects.filter(is_listed).map(|object| list_row(server, &execution.snapshot, object)).collect())
        }
        Inspect::Rows(rows) => Ok(rows.into_iter().map(|cells| cells.into_iter().map(Value::from).collect()).collect()),
        Inspect::History { table, limit } => history::versions(&execution.snapshot, table, limit),
        Inspect::Detail(table) => history::detail(&execution.snapshot, table).map(|row| vec![row]),
        Inspect::Expired(tables) => history::expired_files(server, root, &tables),
        Inspect::Properties(id) => {
            Ok(root.relation(id)?.properties.iter().map(|(key, value)| row([key, value])).collect())
        }
        Inspect::DescribeSystem(table) => {
            Ok(table.columns.iter().map(|column| column_row(&column.name, &column.ty, None)).collect())
        }
        Inspect::Describe { object, extended } => {
            describe(server, execution, root.object(object)?, extended, grants.allows(user, Right::Manage(object)))
        }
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

fn list_row(server: &Server, snapshot: &Snapshot, object: &Object) -> Row {
    let temporary = snapshot.root.is_temporary(object.id);
    let schema = if temporary { "" } else { name_of(snapshot, object.parent) };
    if let Some(sink) = object.relation().and_then(|relation| relation.sink.as_ref()) {
        let (format, target) = destination(sink);
        return row([schema, &object.name, format, &target]);
    }
    if let Some(pipeline) = object.pipeline() {
        let (state, last) = pipelines::standing(&server.datasets, object);
        let owner = name_of(snapshot, object.owner);
        return row([
            &object.name,
            &pipeline.catalog,
            &pipeline.schema,
            &pipeline.mode.to_string(),
            state,
            last,
            owner,
        ]);
    }
    let comment = || vec![object.comment.clone().into()];
    match object.kind().namespace() {
        _ if let Body::ExternalLocation(location) = &object.body => {
            [row([&object.name, &location.url]), comment()].concat()
        }
        Namespace::Credentials | Namespace::Connections => [row([&object.name]), comment()].concat(),
        Namespace::Functions if !temporary => row([&snapshot.root.full_name(object.id)]),
        Namespace::Relations => [row([schema, &object.name]), vec![temporary.into()]].concat(),
        Namespace::Volumes => row([schema, &object.name]),
        _ => row([&object.name]),
    }
}

fn flow_row(snapshot: &Snapshot, schema: Id, flow: &Object) -> Row {
    let kind = match flow.flow().filter(|_| flow.definition().is_some()) {
        None => "NO QUERY",
        Some(Flow { flow_kind: FlowKind::Changes { .. }, once: true, .. }) => "AUTO CDC ONCE",
        Some(Flow { flow_kind: FlowKind::Changes { .. }, .. }) => "AUTO CDC",
        Some(Flow { once: true, .. }) => "INSERT ONCE",
        Some(Flow { flow_kind: FlowKind::Totals, .. }) => "TOTALS",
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
fn workings(snapshot: &Snapshot, object: &Object, relation: &Relation, manages: bool) -> Vec<(String, String)> {
    let mut rows = Vec::new();
    if let Some(sink) = &relation.sink {
        let (format, target) = destination(sink);
        rows.extend([("Provider".into(), format.into()), ("Target".into(), target)]);
    }
    if let Some(Sink::Kafka { client, connection, .. }) = &relation.sink {
        rows.extend(connection.clone().map(|name| ("Connection".into(), name)));
        let settings = client.iter().map(|(name, value)| (format!("kafka.{name}"), value));
        rows.extend(
            settings.map(|(name, value)| (name.clone(), if is_secret(&name) { HIDDEN.into() } else { value.clone() })),
        );
    }
    let spelled = |policy: &Policy, clause: &str| {
        let function = snapshot
            .root
            .get(policy.function)
            .map_or("(dropped)".into(), |function| snapshot.root.full_name(function.id));
        if policy.arguments.is_empty() {
            function
        } else {
            format!("{function} {clause} ({})", policy.argument_list(manages))
        }
    };
    rows.extend(relation.policies.row_filter.iter().map(|filter| ("Row Filter".into(), spelled(filter, "ON"))));
    rows.extend(
        relation.policies.masks.iter().map(|(column, mask)| (format!("Mask {column}"), spelled(mask, "USING COLUMNS"))),
    );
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
        for (column, marks) in snapshot.root.cursor(defined.id).decimal_marks.values().flatten() {
            let mark = match (marks.point, marks.comma) {
                (true, true) => "both",
                (false, true) => ",",
                (_, false) => ".",
            };
            rows.push((format!("Decimal Mark {column}"), mark.into()));
        }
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

fn describe(
    server: &Server,
    execution: &Execution,
    object: &Object,
    extended: bool,
    manages: bool,
) -> Result<Vec<Row>> {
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
                &snapshot.storage.layout.volume(volume).to_string_lossy(),
                kind,
                comment,
            ])]);
        }
        Body::ExternalLocation(location) => {
            let credential = location.credential.map(|id| name_of(snapshot, id).to_owned());
            return Ok(vec![[row([name, &location.url]), vec![credential.into()], row([owner, comment])].concat()]);
        }
        Body::StorageCredential(secrets) | Body::Connection(secrets) => {
            let option = |(name, value): (&String, &String)| {
                let is_plain =
                    matches!(name.as_str(), "endpoint" | "region" | "bootstrap.servers" | "security.protocol");
                format!("{name}={}", if is_plain { value } else { HIDDEN })
            };
            return Ok(vec![row([name, owner, &secrets.0.iter().map(option).collect::<Vec<_>>().join(", "), comment])]);
        }
        Body::Function(function) => {
            let input = |Parameter { name, ty, default, .. }: &Parameter| {
                row([
                    "Input",
                    &format!(
                        "{name} {ty}{}",
                        default.as_ref().map(|text| format!(" DEFAULT {text}")).unwrap_or_default()
                    ),
                ])
            };
            let mut rows = vec![row(["Function", &snapshot.root.full_name(object.id)]), row(["Type", "SCALAR"])];
            rows.extend(function.parameters.iter().map(input));
            rows.extend([["Returns", &function.result.to_string()], ["Comment", comment], ["Owner", owner]].map(row));
            rows.extend((extended && manages).then(|| row(["Body", &hide_secrets(&function.definition.text)])));
            return Ok(rows);
        }
        Body::Pipeline(pipeline) => {
            let facts = pipelines::describe(&server.datasets, execution, object, pipeline, extended, manages)?;
            return Ok(facts.iter().map(|(name, value)| row([name, value])).collect());
        }
        _ => {
            let names = if object.kind() == Kind::Catalog {
                vec![["Catalog Name", name]]
            } else {
                vec![["Catalog Name", parent], ["Namespace Name", name]]
            };
            let location = object.storage_root().map(|root| ["Managed Location", root]);
            return Ok(names
                .into_iter()
                .chain([["Comment", comment], ["Owner", owner]])
                .chain(location)
                .map(row)
                .collect());
        }
    };
    let mut rows: Vec<Row> =
        relation.columns.iter().map(|column| column_row(&column.name, &column.ty, column.comment.as_ref())).collect();
    if !extended {
        return Ok(rows);
    }
    let mut add = |name: &str, value: &str| rows.push(row([name, value, ""]));
    let kind = match relation.kind {
        Kind::Table => if relation.attachment.is_some() { "EXTERNAL" } else { "MANAGED" }.into(),
        other => other.keyword().replace(' ', "_"),
    };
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
    snapshot.root.pipeline_of(object.id).iter().for_each(|pipeline| add("Pipeline", &pipeline.name));
    if relation.storage.is_some() {
        add(
            "Location",
            &relation.attachment.as_ref().map_or_else(
                || snapshot.folder(object.id).map(|folder| folder.to_string()),
                |attached| Ok(attached.location.clone()),
            )?,
        );
        add("Provider", "delta");
    }
    workings(snapshot, object, relation, manages).iter().for_each(|(name, value)| add(name, value));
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
    let last = snapshot.storage.reader.last_scheduled_run(dataset)?;
    let next = relation.schedule.as_ref().and_then(|scheduled| scheduled.run_after(last));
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
