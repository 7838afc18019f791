//! A run of offsets in one partition, and what reading it leaves in a flow's cursor.

use std::sync::Arc;

use flate2::Crc;
use lakewire_catalog::{Cursor, Offsets, PartitionTrail, RecordMark};
use parking_lot::Mutex;
use rdkafka::Message;
use rdkafka::message::BorrowedMessage;

/// How many of a partition's last records a cursor can recognize.
pub(super) const RECENT_RECORDS: usize = 8;

/// A topic's name and a partition's number.
pub(super) type Partition = (String, i32);

/// The records from one offset up to, but not including, another.
#[derive(Clone, Debug)]
pub(crate) struct Span {
    pub topic: String,
    pub partition: i32,
    pub start: i64,
    pub end: i64,
    /// Clones share it, which is how the reader of a batch reports to the refresh.
    pub progress: Arc<Mutex<Progress>>,
}

#[derive(Debug, Default)]
pub(crate) struct Progress {
    pub trail: PartitionTrail,
    /// Where reading stopped short, because the partition had lost its end.
    pub cut_at: Option<i64>,
}

impl Span {
    pub(super) fn new((topic, partition): Partition, start: i64, end: i64, trail: PartitionTrail) -> Self {
        let progress = Arc::new(Mutex::new(Progress { trail, cut_at: None }));
        Self { topic, partition, start, end, progress }
    }

    pub(super) fn key(&self) -> Partition {
        (self.topic.clone(), self.partition)
    }

    pub(super) fn topic_id(&self) -> Option<String> {
        self.progress.lock().trail.topic_id.clone()
    }

    /// The part between two offsets, for a look that leaves no trace in the cursor.
    pub(super) fn window(&self, start: i64, end: i64) -> Self {
        Self::new(self.key(), start.max(self.start), end.min(self.end), PartitionTrail::default())
    }

    /// Moves both its start and the cursor to an offset.
    pub fn advance_to(&mut self, next: i64, cursor: &mut Cursor) {
        let partitions = cursor.offsets.entry(self.topic.clone()).or_default();
        let first = partitions.get(&self.partition).map_or(self.start, |offsets| offsets.first);
        let trail = self.progress.lock().trail.clone();
        partitions.insert(self.partition, Offsets { first, next, trail });
        self.start = next;
    }

    /// Brings the cursor into line with what was in fact read.
    pub fn note_progress(&mut self, cursor: &mut Cursor) {
        let cut_at = self.progress.lock().cut_at;
        self.end = cut_at.unwrap_or(self.end);
        self.advance_to(cut_at.unwrap_or(self.start), cursor);
    }
}

/// What is kept of a record, to know it again.
#[derive(Clone, Copy)]
pub(super) struct SeenRecord {
    pub mark: RecordMark,
    pub time: Option<i64>,
}

impl SeenRecord {
    /// Cursors store the checksum, so how it is made must never change.
    pub fn of(message: &BorrowedMessage<'_>) -> Self {
        let time = message.timestamp().to_millis();
        let mut checksum = Crc::new();
        checksum.update(&time.unwrap_or(-1).to_be_bytes());
        checksum.update(&(message.key_len() as u64).to_be_bytes());
        checksum.update(message.key().unwrap_or_default());
        checksum.update(message.payload().unwrap_or_default());
        Self { mark: RecordMark { offset: message.offset(), checksum: checksum.sum() }, time }
    }

    pub fn add_to(self, trail: &mut PartitionTrail) {
        trail.recent.retain(|mark| mark.offset < self.mark.offset);
        if trail.recent.len() >= RECENT_RECORDS {
            trail.recent.remove(0);
        }
        trail.recent.push(self.mark);
        trail.oldest = trail.oldest.or(Some(self.mark));
        trail.newest_time = trail.newest_time.max(self.time);
    }
}
