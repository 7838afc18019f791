//! Which records of which partitions a query or a refresh is to read.

use std::collections::BTreeMap;
use std::time::Duration;

use lakewire_catalog::Cursor;
use lakewire_planner::{KafkaPosition, KafkaRead, Subscription};
use lakewire_values::{Error, Result, SqlState, bail, error};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaResult;
use rdkafka::{Offset, TopicPartitionList};

use super::{Complaints, Deadline, Settings, consumer_config};
use crate::cancel::Cancel;
use crate::notices::Notices;

/// The records from one offset up to, but not including, another.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Span {
    pub topic: String,
    pub partition: i32,
    pub start: i64,
    pub end: i64,
}

type Partition = (String, i32);
type Offsets = BTreeMap<Partition, i64>;

pub(super) struct Cluster {
    /// Taken only to be dropped.
    consumer: Option<BaseConsumer<Complaints>>,
    settings: Settings,
    pub cancel: Cancel,
}

impl Cluster {
    pub fn connect(read: &KafkaRead, cancel: &Cancel) -> Result<Self> {
        let consumer = consumer_config(&read.client).create_with_context(Complaints::new(&read.client));
        let consumer = Some(consumer.map_err(|cause| Complaints::new(&read.client).refusal(cause))?);
        Ok(Self { consumer, settings: read.client.clone(), cancel: cancel.clone() })
    }

    pub fn consumer(&self) -> &BaseConsumer<Complaints> {
        self.consumer.as_ref().expect("the consumer lasts until the drop")
    }

    pub fn failure(&self, action: impl std::fmt::Display, cause: impl std::fmt::Display) -> Error {
        self.consumer().context().failure(action, cause)
    }

    /// Asks in short turns, so that a cancel is noticed. The turns grow for a server that is far away.
    fn ask<T>(&self, action: &str, request: impl Fn(Duration) -> KafkaResult<T>) -> Result<T> {
        let (deadline, mut turn) = (Deadline::new(&self.settings), Duration::from_millis(500));
        loop {
            let cause = match tokio::task::block_in_place(|| request(turn)) {
                Ok(answer) => return Ok(answer),
                Err(cause) => cause,
            };
            self.cancel.wait(tokio::time::sleep(Duration::from_millis(50)))?;
            // Complaints are heard only by polling. Nothing is assigned while this is used, so no record is lost.
            let is_refused =
                std::iter::repeat_with(|| self.consumer().poll(Duration::ZERO)).take(20).flatten().any(|event| {
                    event.is_err_and(|cause| {
                        cause.rdkafka_error_code() == Some(rdkafka::error::RDKafkaErrorCode::Authentication)
                    })
                });
            if is_refused || deadline.has_passed() {
                return Err(self.failure(action, cause));
            }
            turn = (turn * 2).min(Duration::from_secs(4));
        }
    }

    fn partitions(&self, subscription: &Subscription) -> Result<Vec<Partition>> {
        let metadata = self.ask("list the topics", |turn| self.consumer().fetch_metadata(None, turn))?;
        let topics = metadata.topics().iter();
        let all: Vec<Partition> = topics
            .flat_map(|topic| topic.partitions().iter().map(|partition| (topic.name().to_owned(), partition.id())))
            .collect();
        let mut chosen: Vec<Partition> = match subscription {
            Subscription::Topics(names) => {
                if let Some(name) = names.iter().find(|name| all.iter().all(|(topic, _)| topic != *name)) {
                    bail!(UndefinedObject, "the Kafka topic \"{name}\" does not exist");
                }
                all.into_iter().filter(|(topic, _)| names.contains(topic)).collect()
            }
            Subscription::Pattern(pattern) => {
                let whole = regex::Regex::new(&format!("^(?:{pattern})$")).map_err(|_| {
                    error!(
                        InvalidRegularExpression,
                        "option subscribePattern: \"{pattern}\" is not a regular expression"
                    )
                })?;
                all.into_iter().filter(|(topic, _)| whole.is_match(topic) && !topic.starts_with("__")).collect()
            }
            Subscription::Partitions(named) => {
                if let Some((topic, partition)) = named.iter().find(|partition| !all.contains(partition)) {
                    bail!(UndefinedObject, "the Kafka topic \"{topic}\" has no partition {partition}");
                }
                named.clone()
            }
        };
        chosen.sort();
        chosen.dedup();
        Ok(chosen)
    }

    /// One request for each leader. Where there is no record at or after a time, the offset is left out.
    pub fn offsets_at(&self, times: impl Iterator<Item = (Partition, Offset)>) -> Result<Offsets> {
        let mut list = TopicPartitionList::new();
        for ((topic, partition), time) in times {
            list.add_partition_offset(&topic, partition, time)
                .map_err(|cause| self.failure("ask for offsets", cause))?;
        }
        if list.count() == 0 {
            return Ok(Offsets::new());
        }
        self.ask("get offsets", |turn| {
            let mut offsets = Offsets::new();
            for found in self.consumer().offsets_for_times(list.clone(), turn)?.elements() {
                found.error()?;
                if let Offset::Offset(offset) = found.offset() {
                    offsets.insert((found.topic().to_owned(), found.partition()), offset);
                }
            }
            Ok(offsets)
        })
    }

    /// What each partition holds now. The end stops short of any transaction that is still open.
    fn held(&self, subscription: &Subscription) -> Result<Vec<Span>> {
        let partitions = self.partitions(subscription)?;
        let [starts, ends] = [Offset::Beginning, Offset::End]
            .map(|edge| self.offsets_at(partitions.iter().map(|partition| (partition.clone(), edge))));
        let (starts, ends) = (starts?, ends?);
        let span = |key: Partition| match starts.get(&key).zip(ends.get(&key)) {
            Some((&start, &end)) => Ok(Span { topic: key.0, partition: key.1, start, end: end.max(start) }),
            None => Err(self.failure("get offsets", format_args!("partition {} of \"{}\" gave none", key.1, key.0))),
        };
        partitions.into_iter().map(span).collect()
    }

    /// The offset that a position means in each of the partitions.
    fn resolve(&self, position: &KafkaPosition, held: &[Span]) -> Result<Vec<i64>> {
        let key = |span: &Span| (span.topic.clone(), span.partition);
        let given = |numbers: &Offsets, span: &Span| {
            let missing = || {
                error!(
                    InvalidParameterValue,
                    "the offsets or times leave out partition {} of \"{}\"", span.partition, span.topic
                )
            };
            numbers.get(&key(span)).copied().ok_or_else(missing)
        };
        let by_time = |time: &dyn Fn(&Span) -> Result<i64>| {
            let times =
                held.iter().map(|span| Ok((key(span), Offset::Offset(time(span)?)))).collect::<Result<Vec<_>>>()?;
            let found = self.offsets_at(times.into_iter())?;
            Ok(held.iter().map(|span| found.get(&key(span)).map_or(span.end, |offset| span.end.min(*offset))).collect())
        };
        match position {
            KafkaPosition::Earliest => Ok(held.iter().map(|span| span.start).collect()),
            KafkaPosition::Latest => Ok(held.iter().map(|span| span.end).collect()),
            KafkaPosition::Time(time) => by_time(&|_| Ok(*time)),
            KafkaPosition::Times(times) => by_time(&|span| given(times, span)),
            KafkaPosition::Offsets(offsets) => {
                let offset = |span: &Span| {
                    given(offsets, span).map(|offset| {
                        [(-2, span.start), (-1, span.end)]
                            .into_iter()
                            .find(|(mark, _)| *mark == offset)
                            .map_or(offset, |(_, edge)| edge)
                    })
                };
                held.iter().map(offset).collect()
            }
        }
    }
}

/// Closing waits on the brokers, which no statement should.
impl Drop for Cluster {
    fn drop(&mut self) {
        let consumer = self.consumer.take();
        _ = std::thread::Builder::new().name("kafka-close".into()).spawn(move || drop(consumer));
    }
}

/// An error, or a warning where the loss is accepted.
pub(super) fn report_loss(read: &KafkaRead, notices: &Notices, what: String) -> Result<()> {
    if read.fail_on_data_loss {
        return Err(error!(DataException, "Kafka records were lost: {what}")
            .with_hint("To go on without them, give failOnDataLoss => false."));
    }
    notices.warn(Error::new(SqlState::Warning, format!("Kafka records were lost: {what}")));
    Ok(())
}

/// The part of what a partition holds from an offset on.
fn starting_at(start: i64, held: &Span, read: &KafkaRead, notices: &Notices) -> Result<Span> {
    if (held.start..=held.end).contains(&start) {
        return Ok(Span { start, ..held.clone() });
    }
    let Span { topic, partition, start: first, end } = held;
    let now = if start < *first { format!("begins at {first}") } else { format!("ends at {end}") };
    report_loss(
        read,
        notices,
        format!("partition {partition} of \"{topic}\" was to be read from offset {start}, and now {now}"),
    )?;
    Ok(held.clone())
}

/// For a query that is no stream.
pub(crate) fn whole_spans(read: &KafkaRead, cancel: &Cancel, notices: &Notices) -> Result<Vec<Span>> {
    let cluster = Cluster::connect(read, cancel)?;
    let held = cluster.held(&read.subscription)?;
    let bounds = cluster.resolve(&read.start, &held)?.into_iter().zip(cluster.resolve(&read.end, &held)?);
    let span = |(held, (start, end)): (&Span, (i64, i64))| {
        starting_at(start, held, read, notices).map(|span| Span { end: end.clamp(span.start, span.end), ..span })
    };
    held.iter().zip(bounds).map(span).collect()
}

/// What a flow has yet to read, with a span for every partition. One that appeared since it began is read whole.
pub(crate) fn stream_spans(read: &KafkaRead, cursor: &Cursor, cancel: &Cancel, notices: &Notices) -> Result<Vec<Span>> {
    let cluster = Cluster::connect(read, cancel)?;
    let held = cluster.held(&read.subscription)?;
    let position = if cursor.has_begun() { &KafkaPosition::Earliest } else { &read.start };
    for (topic, partitions) in &cursor.offsets {
        let now: Vec<i32> = held.iter().filter(|span| span.topic == *topic).map(|span| span.partition).collect();
        let is_whole_topic = !now.is_empty() && !matches!(read.subscription, Subscription::Partitions(_));
        if let Some(gone) = partitions.keys().find(|partition| is_whole_topic && !now.contains(partition)) {
            report_loss(read, notices, format!("partition {gone} of \"{topic}\" is gone"))?;
        }
    }
    let span = |(held, first): (&Span, i64)| {
        let next = cursor.offsets.get(&held.topic).and_then(|partitions| partitions.get(&held.partition));
        starting_at(next.map_or(first, |offsets| offsets.next), held, read, notices)
    };
    held.iter().zip(cluster.resolve(position, &held)?).map(span).collect()
}
