//! What SHOW PIPELINES and DESCRIBE PIPELINE tell.

use lakewire_catalog::{Mode, Object, Pipeline};
use lakewire_syntax::{HIDDEN, hide_secrets, is_secret};
use lakewire_values::{Result, Type, Value, text};

use crate::datasets::Datasets;
use crate::execute::Execution;

/// What it is doing, and how its latest update stands.
pub(crate) fn standing(datasets: &Datasets, pipeline: &Object) -> (&'static str, &'static str) {
    let state = match datasets.pipelines.is_busy(pipeline.id) {
        true => "RUNNING",
        false if pipeline.pipeline().is_some_and(|pipeline| pipeline.paused) => "PAUSED",
        false => "IDLE",
    };
    (state, datasets.transactions.root().cursor(pipeline.id).update.as_ref().map_or("", |update| update.state.name()))
}

/// The source and the configuration are for those who manage it.
pub(crate) fn describe(
    datasets: &Datasets,
    execution: &Execution,
    object: &Object,
    pipeline: &Pipeline,
    extended: bool,
    manages: bool,
) -> Result<Vec<(String, String)>> {
    let (snapshot, root) = (&execution.snapshot, &execution.snapshot.root);
    let time = |micros| text::to_string(&Value::Timestamp(micros), &Type::TIMESTAMPTZ, &execution.env);
    let ((state, last), update) = (standing(datasets, object), root.cursor(object.id).update.clone());
    let next = match &pipeline.mode {
        Mode::Scheduled(scheduled) if !pipeline.paused => {
            scheduled.run_after(snapshot.storage.reader.last_scheduled_run(object.id)?)
        }
        _ => None,
    };
    let facts = [
        ("Name", Some(object.name.clone())),
        ("Owner", Some(root.name_parts(object.owner).concat())),
        ("Comment", object.comment.clone()),
        ("Catalog", Some(pipeline.catalog.clone())),
        ("Schema", Some(pipeline.schema.clone())),
        ("Storage", pipeline.storage.clone()),
        ("Mode", Some(pipeline.mode.to_string())),
        ("State", Some(state.into())),
        ("Paused", pipeline.paused.then(|| "true".into())),
        ("Next Update", next.map(|next| time(next.timestamp_micros()))),
        ("Last Update", update.as_ref().map(|update| update.id.to_string())),
        ("Last Update Started", update.as_ref().map(|update| time(update.started))),
        ("Last Update State", update.map(|_| last.into())),
    ];
    let mut rows: Vec<_> = facts.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect();
    for member in root.members(object.id).into_iter().filter(|_| manages) {
        let is_active = root.pipeline_of(member.id).is_some();
        if is_active || !root.is_private(member) {
            let label = format!("{}{}", if is_active { "" } else { "INACTIVE " }, member.kind().keyword());
            rows.push((label, root.full_name(member.id)));
        }
    }
    for (key, value) in pipeline.configuration.iter().filter(|_| manages) {
        rows.push((
            format!("Configuration {key}"),
            if is_secret(&format!("kafka.{key}")) { HIDDEN } else { value }.into(),
        ));
    }
    for (name, text) in pipeline.files.iter().filter(|_| manages) {
        rows.push(if extended {
            (format!("File {name}"), hide_secrets(text).into_owned())
        } else {
            ("File".into(), name.clone())
        });
    }
    Ok(rows)
}
