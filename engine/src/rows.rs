//! A result on its way to a client: encoded on the engine's threads, a bounded distance ahead of the socket.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Decimal128Type};
use futures::stream::BoxStream;
use futures::{Stream, StreamExt};
use lakewire_planner::{Column, columns};
use lakewire_values::{Env, Error, Result, Type, Value, binary, text};
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio_util::sync::DropGuard;

use crate::cancel::{Cancel, Canceller, cancelled};

pub(crate) type Batches = BoxStream<'static, Result<RecordBatch>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Text,
    Binary,
}

/// A command tag, which may wait for the count of rows sent.
#[derive(Clone, Debug)]
pub enum Tag {
    Counting(&'static str),
    Fixed(&'static str),
}

impl Tag {
    pub fn complete(&self, rows: u64) -> String {
        match self {
            Self::Counting(verb) => format!("{verb} {rows}"),
            Self::Fixed(tag) => (*tag).to_owned(),
        }
    }
}

/// What a result needs of the statement that made it.
#[derive(Clone)]
pub(crate) struct Delivery {
    pub env: Env,
    pub cancel: Cancel,
    pub canceller: Canceller,
    pub runtime: Handle,
}

pub struct Rows {
    pub(crate) columns: Arc<[Column]>,
    pub(crate) batches: Batches,
    pub(crate) tag: Tag,
    pub(crate) delivery: Delivery,
}

impl Rows {
    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    pub fn tag(&self) -> Tag {
        self.tag.clone()
    }

    pub fn encode<T: Send + 'static>(self, encode: impl FnMut(&Batch) -> Result<T> + Send + 'static) -> RowStream<T> {
        RowStream::spawn(self.delivery.clone(), self.encoded(encode))
    }

    pub(crate) fn encoded<T>(
        self,
        mut encode: impl FnMut(&Batch) -> Result<T> + Send,
    ) -> impl Stream<Item = Result<T>> + Send {
        let Self { columns, batches, delivery: Delivery { env, .. }, .. } = self;
        batches.map(move |batch| encode(&Batch { batch: batch?, columns: columns.clone(), env: env.clone() }))
    }
}

/// Dropping it stops the query.
pub struct RowStream<T> {
    receiver: mpsc::Receiver<Result<Option<T>>>,
    canceller: Canceller,
    _stop: DropGuard,
}

impl<T: Send + 'static> RowStream<T> {
    pub(crate) fn spawn(delivery: Delivery, items: impl Stream<Item = Result<T>> + Send + 'static) -> Self {
        let Delivery { cancel, canceller, runtime, .. } = delivery;
        let (sender, receiver) = mpsc::channel(3);
        let stop = cancel.token.clone().drop_guard();
        Producer { items: AssertUnwindSafe(items).catch_unwind().boxed(), cancel, sender, runtime }.resume();
        Self { receiver, canceller, _stop: stop }
    }

    pub async fn next(&mut self) -> Result<Option<T>> {
        match self.canceller.token().run_until_cancelled(self.receiver.recv()).await {
            Some(Some(item)) => item,
            // The end is a message of its own, so that a result that was cut short never looks whole.
            Some(None) => Err(Error::internal("a result ended without its last message")),
            None => Err(cancelled()),
        }
    }
}

/// Pulls a query's rows on a thread of its own, so that a small query never queues behind the tasks of large ones.
struct Producer<T> {
    items: BoxStream<'static, std::thread::Result<Result<T>>>,
    cancel: Cancel,
    sender: mpsc::Sender<Result<Option<T>>>,
    runtime: Handle,
}

impl<T: Send + 'static> Producer<T> {
    fn resume(self) {
        self.runtime.clone().spawn_blocking(move || self.produce());
    }

    fn produce(mut self) {
        while let Ok(place) = self.sender.try_reserve() {
            let item = self.cancel.wait(self.items.next()).and_then(|item| match item {
                Some(Err(_)) => Err(Error::internal("the query panicked")),
                Some(Ok(item)) => item.map(Some),
                None => Ok(None),
            });
            let is_last = !matches!(item, Ok(Some(_)));
            place.send(item);
            if is_last {
                return;
            }
        }
        // A client that is slow to read holds no thread.
        self.runtime.clone().spawn(async move {
            if self.sender.reserve().await.is_ok() {
                self.resume();
            }
        });
    }
}

pub struct Batch {
    batch: RecordBatch,
    columns: Arc<[Column]>,
    env: Env,
}

impl Batch {
    pub fn rows(&self) -> usize {
        self.batch.num_rows()
    }

    pub fn cells(&self) -> Cells<'_> {
        Cells { arrays: self.batch.columns(), columns: &self.columns, env: &self.env, scratch: String::new() }
    }
}

pub struct Cells<'a> {
    arrays: &'a [ArrayRef],
    columns: &'a [Column],
    env: &'a Env,
    scratch: String,
}

impl Cells<'_> {
    /// Appends a value, or says that it is NULL by returning false.
    pub fn write(&mut self, row: usize, column: usize, format: Format, out: &mut Vec<u8>) -> Result<bool> {
        let (array, ty) = (&self.arrays[column], &self.columns[column].ty);
        self.scratch.clear();
        if let (Format::Text, DataType::Decimal128(_, scale), true) = (format, array.data_type(), array.is_valid(row)) {
            text::write_decimal(array.as_primitive::<Decimal128Type>().value(row), *scale as u8, &mut self.scratch);
        } else {
            match (columns::value(array, row), format) {
                (Value::Null, _) => return Ok(false),
                (Value::Text(text), _) if matches!(ty, Type::Text | Type::Varchar(_)) => {
                    out.extend_from_slice(text.as_bytes())
                }
                (value, Format::Text) => text::write(&value, ty, self.env, &mut self.scratch),
                (value, Format::Binary) => binary::write(&value, ty, self.env, out)?,
            }
        }
        out.extend_from_slice(self.scratch.as_bytes());
        Ok(true)
    }
}
