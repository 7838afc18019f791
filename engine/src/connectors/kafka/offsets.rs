//! The offsets that a read's options mean, and what is done when the broker no longer has them.

use lakewire_planner::{KafkaPosition, KafkaRead};
use lakewire_values::{Error, Result, SqlState, error};
use rdkafka::Offset;

use super::cluster::{Cluster, PartitionOffsets};
use super::span::Span;
use crate::runtime::{Cancel, Notices};

/// The offset that a position means in each of the partitions.
pub(super) fn resolve(cluster: &Cluster, position: &KafkaPosition, held: &[Span]) -> Result<Vec<i64>> {
    let given = |numbers: &PartitionOffsets, span: &Span| {
        let missing = || {
            error!(
                InvalidParameterValue,
                "the offsets or times leave out partition {} of \"{}\"", span.partition, span.topic
            )
        };
        numbers.get(&span.key()).copied().ok_or_else(missing)
    };
    let by_time = |time: &dyn Fn(&Span) -> Result<i64>| {
        let times =
            held.iter().map(|span| Ok((span.key(), Offset::Offset(time(span)?)))).collect::<Result<Vec<_>>>()?;
        let found = cluster.offsets_at(times.into_iter())?;
        Ok(held.iter().map(|span| found.get(&span.key()).map_or(span.end, |offset| span.end.min(*offset))).collect())
    };
    match position {
        KafkaPosition::Earliest => Ok(held.iter().map(|span| span.start).collect()),
        KafkaPosition::Latest => Ok(held.iter().map(|span| span.end).collect()),
        KafkaPosition::Time(time) => by_time(&|_| Ok(*time)),
        KafkaPosition::Times(times) => by_time(&|span| given(times, span)),
        KafkaPosition::Offsets(offsets) => {
            let offset = |span: &Span| {
                given(offsets, span).map(|offset| match offset {
                    -2 => span.start,
                    -1 => span.end,
                    _ => offset,
                })
            };
            held.iter().map(offset).collect()
        }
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

/// Says that an offset is outside what a partition holds.
pub(super) fn out_of_range(start: i64, held: &Span) -> String {
    let Span { topic, partition, start: first, end, .. } = held;
    let now = if start < *first { format!("begins at {first}") } else { format!("ends at {end}") };
    format!("partition {partition} of \"{topic}\" was to be read from offset {start}, and now {now}")
}

/// The part of what a partition holds from an offset on.
pub(super) fn starting_at(start: i64, held: &Span, read: &KafkaRead, notices: &Notices) -> Result<Span> {
    if !(held.start..=held.end).contains(&start) {
        report_loss(read, notices, out_of_range(start, held))?;
    }
    Ok(Span { start: start.clamp(held.start, held.end), ..held.clone() })
}

/// For a query that is no stream.
pub(crate) fn whole_spans(read: &KafkaRead, cancel: &Cancel, notices: &Notices) -> Result<Vec<Span>> {
    let cluster = Cluster::connect(read, cancel)?;
    let held = cluster.held(&read.subscription)?;
    let bounds = resolve(&cluster, &read.start, &held)?.into_iter().zip(resolve(&cluster, &read.end, &held)?);
    let span = |(held, (start, end)): (&Span, (i64, i64))| {
        starting_at(start, held, read, notices).map(|span| Span { end: end.clamp(span.start, span.end), ..span })
    };
    held.iter().zip(bounds).map(span).collect()
}
