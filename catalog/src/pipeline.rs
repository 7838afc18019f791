//! Pipelines, what belongs to them, and their updates.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use lakewire_values::datetime::parse_interval;
use lakewire_values::{Result, error};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{Body, Id, Kind, Object, Root, Scheduled};

/// Its private datasets and its temporary views are its children. Those that it publishes are in schemas.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pipeline {
    /// Where a new dataset goes unless its statement says.
    pub catalog: String,
    pub schema: String,
    pub storage: Option<String>,
    pub configuration: BTreeMap<String, String>,
    pub mode: Mode,
    /// Whether it has stopped updating by itself.
    pub paused: bool,
    /// Each name, and its text.
    pub files: Vec<(String, String)>,
    pub time_zone: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    Triggered,
    Continuous,
    Scheduled(Scheduled),
}

impl std::fmt::Display for Mode {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Triggered => f.write_str("TRIGGERED"),
            Self::Continuous => f.write_str("CONTINUOUS"),
            Self::Scheduled(scheduled) => scheduled.schedule.fmt(f),
        }
    }
}

/// It stays when the pipeline lets go of the relation, so that a pipeline can take it up again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Membership {
    pub pipeline: Id,
    /// What the source calls it, which does not change with the pipeline's destination.
    pub key: String,
    /// `None` once the source no longer declares it.
    pub stamp: Option<Stamp>,
}

/// Fingerprints of what a definition was made from. While both hold, it need not be made again.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    pub text: u64,
    pub inputs: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Update {
    pub id: Uuid,
    pub cause: Cause,
    pub selection: Selection,
    pub state: UpdateState,
    /// In microseconds since the Unix epoch.
    pub started: i64,
}

/// What an update is to refresh.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Selection {
    /// The keys of the datasets, if not all are.
    pub only: Option<BTreeSet<String>>,
    /// The keys of those that start over.
    pub full: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    User,
    Schedule,
    Continuous,
    /// The server stopped during the update before it.
    Recovery,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum UpdateState {
    Running,
    Completed,
    Failed,
    Canceled,
}

impl UpdateState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "RUNNING",
            Self::Completed => "COMPLETED",
            Self::Failed => "FAILED",
            Self::Canceled => "CANCELED",
        }
    }
}

impl Pipeline {
    /// How often a dataset is tried again after a fault that may pass.
    pub fn retries(&self) -> Result<u32> {
        const KEY: &str = "pipelines.maxFlowRetryAttempts";
        let parse = |text: &String| text.parse().map_err(|_| error!(InvalidParameterValue, "{KEY} must be a count"));
        self.configuration.get(KEY).map_or(Ok(2), parse)
    }

    /// How often a continuous update looks at files and topics, if the configuration says.
    pub fn trigger_interval(&self) -> Result<Option<Duration>> {
        const KEY: &str = "pipelines.trigger.interval";
        let length = |text: &String| {
            let span = parse_interval(text).ok().filter(|span| span.months == 0 && span.days >= 0 && span.micros >= 0);
            let length = span
                .map(|span| Duration::from_secs(span.days as u64 * 86_400) + Duration::from_micros(span.micros as u64));
            length
                .filter(|length| !length.is_zero())
                .ok_or_else(|| error!(InvalidParameterValue, "{KEY} must be a time such as '5 seconds'"))
        };
        self.configuration.get(KEY).map(length).transpose()
    }
}

impl Object {
    pub fn pipeline(&self) -> Option<&Pipeline> {
        if let Body::Pipeline(pipeline) = &self.body { Some(pipeline) } else { None }
    }

    pub fn membership(&self) -> Option<&Membership> {
        self.relation()?.membership.as_ref()
    }
}

impl Root {
    /// The pipeline that defines a relation now.
    pub fn pipeline_of(&self, relation: Id) -> Option<&Object> {
        self.get(self.get(relation)?.membership().filter(|membership| membership.stamp.is_some())?.pipeline)
    }

    /// All that it has defined, whether or not its source still declares them, oldest first.
    pub fn members(&self, pipeline: Id) -> Vec<&Object> {
        let is_member =
            |object: &&Object| object.membership().is_some_and(|membership| membership.pipeline == pipeline);
        let mut members: Vec<_> = self.objects().filter(is_member).collect();
        members.sort_by_key(|member| member.id);
        members
    }

    /// Whether it is a private dataset or a temporary view of a pipeline.
    pub fn is_private(&self, relation: &Object) -> bool {
        self.kind_of(relation.parent) == Kind::Pipeline
    }

    /// What a relation and its flows read, directly or through views, functions and policies.
    pub fn sources_of(&self, relation: Id) -> BTreeSet<Id> {
        let read_by = |object: &Object| -> Vec<Id> {
            object.definition().iter().flat_map(|definition| &definition.references).map(|read| read.object).collect()
        };
        let mut pending: Vec<Id> =
            self.get(relation).into_iter().chain(self.flows(relation)).flat_map(read_by).collect();
        let mut found = BTreeSet::new();
        while let Some(id) = pending.pop() {
            let Some(object) = self.get(id).filter(|_| found.insert(id)) else { continue };
            if matches!(object.kind(), Kind::View | Kind::Function) {
                pending.extend(read_by(object));
            }
            let policies = object.relation().map(|relation| &relation.policies);
            pending.extend(
                policies
                    .iter()
                    .flat_map(|all| all.row_filter.iter().chain(all.masks.values()))
                    .map(|policy| policy.function),
            );
        }
        found
    }

    /// The sources that have changed since a dataset last read them, each with its version and generation now.
    pub fn unread_changes(&self, dataset: Id) -> Vec<(Id, i64, u32)> {
        let now = |id| (id, self.version(id).unwrap_or(-1), self.get(id).map_or(0, Object::generation));
        let mut changed = Vec::new();
        for reader in
            self.get(dataset).into_iter().chain(self.flows(dataset)).filter(|reader| reader.definition().is_some())
        {
            let cursor = self.cursor(reader.id);
            changed.extend((reader.flow().is_some() && !cursor.has_begun()).then(|| now(reader.id)));
            let tables = cursor
                .sources
                .iter()
                .map(|seen| (seen.table, if seen.part.is_some() { i64::MIN } else { seen.version }, seen.generation));
            let views =
                cursor.build.iter().flat_map(|build| &build.views).map(|(view, generation)| (*view, -1, *generation));
            changed.extend(tables.chain(views).filter(|seen| *seen != now(seen.0)).map(|seen| now(seen.0)));
        }
        changed
    }
}
