//! Reading spans of records as rows.

use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::RecordBatch;
use lakewire_planner::{KafkaRead, columns};
use lakewire_values::{Result, Value};
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{BorrowedMessage, Headers};
use rdkafka::{Message, Offset, Timestamp, TopicPartitionList};

use super::offsets::{Cluster, report_loss};
use super::{Deadline, Span};
use crate::cancel::Cancel;
use crate::files::{BATCH_BYTES, BATCH_ROWS, Reading, Row};
use crate::notices::Notices;

struct Consumption {
    read: Arc<KafkaRead>,
    cluster: Cluster,
    notices: Notices,
    /// What is left of the spans of the topic being read. The end of a partition is told without its topic's name, so
    /// topics take turns.
    current: Vec<Span>,
    waiting: Vec<Span>,
}

pub(crate) fn read(read: Arc<KafkaRead>, mut spans: Vec<Span>, cancel: Cancel, notices: Notices) -> Result<Reading> {
    spans.retain(|span| span.start < span.end);
    if spans.is_empty() {
        return Ok(Box::new(std::iter::empty()));
    }
    let mut consumption =
        Consumption { cluster: Cluster::connect(&read, &cancel)?, read, notices, current: Vec::new(), waiting: spans };
    Ok(Box::new(std::iter::from_fn(move || consumption.next_batch().transpose())))
}

fn listed<'s>(spans: impl IntoIterator<Item = &'s Span>) -> Result<TopicPartitionList, KafkaError> {
    let mut list = TopicPartitionList::new();
    spans
        .into_iter()
        .try_for_each(|span| list.add_partition_offset(&span.topic, span.partition, Offset::Offset(span.start)))?;
    Ok(list)
}

impl Consumption {
    fn assign(&self) -> Result<()> {
        listed(&self.current)
            .and_then(|list| self.cluster.consumer().assign(&list))
            .map_err(|cause| self.cluster.failure("read records", cause))
    }

    fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let (mut rows, mut bytes, mut deadline) = (Vec::new(), 0, Deadline::new(&self.read.client));
        while rows.len() < BATCH_ROWS && bytes < BATCH_BYTES {
            if self.current.is_empty() {
                let Some(topic) = self.waiting.first().map(|span| span.topic.clone()) else { break };
                self.current = self.waiting.extract_if(.., |span| span.topic == topic).collect();
                self.assign()?;
            }
            self.cluster.cancel.check()?;
            let event = self.cluster.consumer().poll(Duration::from_millis(100));
            let (partition, next) = match event {
                Some(Ok(message)) => {
                    let is_wanted = |span: &Span| {
                        span.partition == message.partition() && (span.start..span.end).contains(&message.offset())
                    };
                    if self.current.iter().any(is_wanted) {
                        bytes += message.payload_len() + message.key_len();
                        rows.push(row(&message, self.read.include_headers));
                    }
                    (message.partition(), message.offset() + 1)
                }
                // The last offsets may be markers of transactions, or aborted, or compacted away.
                Some(Err(KafkaError::PartitionEOF(partition))) => (partition, i64::MAX),
                Some(Err(cause)) if cause.rdkafka_error_code() == Some(RDKafkaErrorCode::AutoOffsetReset) => {
                    self.pass_over_lost()?;
                    continue;
                }
                Some(Err(cause)) if !is_passing(&cause) || deadline.has_passed() => {
                    return Err(self.cluster.failure("read records", cause));
                }
                None if deadline.has_passed() => {
                    return Err(self.cluster.failure("read records", "they did not come in time"));
                }
                _ => continue,
            };
            deadline.renew();
            self.current
                .iter_mut()
                .filter(|span| span.partition == partition)
                .for_each(|span| span.start = span.start.max(next));
            let done: Vec<_> = self
                .current
                .extract_if(.., |span| span.start >= span.end)
                .map(|span| Span { start: span.end, ..span })
                .collect();
            if !done.is_empty() {
                listed(&done)
                    .and_then(|list| self.cluster.consumer().incremental_unassign(&list))
                    .map_err(|cause| self.cluster.failure("read records", cause))?;
            }
        }
        (!rows.is_empty()).then(|| columns::batch(rows, columns::schema(&self.read.columns()))).transpose()
    }

    /// Retention has overtaken the reader.
    fn pass_over_lost(&mut self) -> Result<()> {
        let topic = &self.current[0].topic;
        report_loss(&self.read, &self.notices, format!("some of \"{topic}\" were removed while they were being read"))?;
        self.cluster.consumer().unassign().map_err(|cause| self.cluster.failure("read records", cause))?;
        let key = |span: &Span| (span.topic.clone(), span.partition);
        let [firsts, ends] = [Offset::Beginning, Offset::End]
            .map(|edge| self.cluster.offsets_at(self.current.iter().map(|span| (key(span), edge))));
        let (firsts, ends) = (firsts?, ends?);
        for span in &mut self.current {
            span.start = firsts.get(&key(span)).map_or(span.end, |first| span.start.max(*first));
            span.end = ends.get(&key(span)).map_or(span.start, |end| span.end.min(*end));
        }
        self.current.retain(|span| span.start < span.end);
        self.assign()
    }
}

/// Whether the client gets over it by itself.
fn is_passing(cause: &KafkaError) -> bool {
    use RDKafkaErrorCode::*;
    matches!(
        cause.rdkafka_error_code(),
        Some(BrokerTransportFailure | AllBrokersDown | Resolve | OperationTimedOut | GroupAuthorizationFailed)
    )
}

fn row(message: &BorrowedMessage<'_>, with_headers: bool) -> Row {
    let bytes = |bytes: Option<&[u8]>| Value::from(bytes.map(<[u8]>::to_vec));
    let (millis, kind) = match message.timestamp() {
        Timestamp::CreateTime(millis) => (Some(millis), 0),
        Timestamp::LogAppendTime(millis) => (Some(millis), 1),
        Timestamp::NotAvailable => (None, -1),
    };
    let time = millis.and_then(|millis| millis.checked_mul(1000)).map_or(Value::Null, Value::Timestamp);
    let mut row = vec![
        bytes(message.key()),
        bytes(message.payload()),
        message.topic().to_owned().into(),
        message.partition().into(),
        message.offset().into(),
        time,
        kind.into(),
    ];
    if with_headers {
        let listed = message.headers().map(|headers| {
            headers.iter().map(|header| Value::Row(vec![header.key.to_owned().into(), bytes(header.value)])).collect()
        });
        row.push(listed.map_or(Value::Null, Value::Array));
    }
    row
}
