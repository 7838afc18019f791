//! A blocking client, on `tokio-postgres`.

use std::pin::pin;
use std::sync::{LazyLock, Mutex, mpsc};

use bytes::Bytes;
use futures::{SinkExt, StreamExt, TryStreamExt, stream};
use tokio::runtime::{Builder, Runtime};
use tokio::time::timeout;
use tokio_postgres::error::DbError;
use tokio_postgres::{AsyncMessage, Client, Error, NoTls, SimpleQueryMessage};

use crate::PATIENCE;

static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(2).enable_all().build().expect("start a runtime"));

#[track_caller]
pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    RUNTIME.block_on(async { timeout(PATIENCE, work).await }).expect("gave up waiting for the server")
}

/// A row is its values in text, joined by `|`, with `NULL` for a null.
pub struct Connection {
    client: Client,
    notices: Mutex<mpsc::Receiver<DbError>>,
}

impl Connection {
    #[track_caller]
    pub fn open(url: &str) -> Self {
        expect(Self::try_open(url), "connect")
    }

    pub fn try_open(url: &str) -> Result<Self, Error> {
        let (client, mut connection) = block_on(tokio_postgres::connect(url, NoTls))?;
        let (sender, notices) = mpsc::channel();
        RUNTIME.spawn(async move {
            let mut messages = stream::poll_fn(|context| connection.poll_message(context));
            while let Some(Ok(message)) = messages.next().await {
                if let AsyncMessage::Notice(notice) = message {
                    // Nobody is listening once the client has been dropped.
                    let _ = sender.send(notice);
                }
            }
        });
        Ok(Self { client, notices: notices.into() })
    }

    /// For the extended protocol, with [`block_on`].
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// Sends one simple-protocol message, and returns the rows of all its statements.
    #[track_caller]
    pub fn try_rows(&self, sql: &str) -> Result<Vec<String>, Error> {
        let answer = block_on(self.client.simple_query(sql))?;
        let rows = answer.iter().filter_map(|message| match message {
            SimpleQueryMessage::Row(row) => {
                Some((0..row.len()).map(|index| row.get(index).unwrap_or("NULL")).collect::<Vec<_>>().join("|"))
            }
            _ => None,
        });
        Ok(rows.collect())
    }

    #[track_caller]
    pub fn rows(&self, sql: &str) -> Vec<String> {
        expect(self.try_rows(sql), sql)
    }

    /// For statements that promise no order.
    #[track_caller]
    pub fn sorted(&self, sql: &str) -> Vec<String> {
        let mut rows = self.rows(sql);
        rows.sort();
        rows
    }

    /// The only row.
    #[track_caller]
    pub fn row(&self, sql: &str) -> String {
        let mut rows = self.rows(sql);
        assert_eq!(rows.len(), 1, "{sql}\nreturned {rows:?}");
        rows.remove(0)
    }

    #[track_caller]
    pub fn number(&self, sql: &str) -> i64 {
        self.row(sql).parse().expect("the query returns one integer")
    }

    #[track_caller]
    pub fn run(&self, sql: &str) {
        self.rows(sql);
    }

    /// The count in the command tag, through the extended protocol.
    #[track_caller]
    pub fn changed(&self, sql: &str) -> u64 {
        expect(block_on(self.client.execute(sql, &[])), sql)
    }

    /// The names and types of a query's columns, as in `total float8`.
    #[track_caller]
    pub fn columns(&self, sql: &str) -> Vec<String> {
        let statement = expect(block_on(self.client.prepare(sql)), sql);
        statement.columns().iter().map(|column| format!("{} {}", column.name(), column.type_().name())).collect()
    }

    /// The error of a statement that must be refused. An internal error is never the right way to refuse.
    #[track_caller]
    pub fn error(&self, sql: &str) -> DbError {
        let error = match self.try_rows(sql) {
            Ok(rows) => panic!("{sql}\nshould have failed, and returned {rows:?}"),
            Err(error) => error,
        };
        let Some(report) = error.as_db_error() else { panic!("{sql}\nbroke the connection: {error:?}") };
        assert_ne!(report.code().code(), "XX000", "{sql}\n{report}");
        report.clone()
    }

    #[track_caller]
    pub fn fails(&self, sql: &str, sqlstate: &str) -> DbError {
        let error = self.error(sql);
        assert_eq!(error.code().code(), sqlstate, "{sql}\n{error}");
        error
    }

    /// The notices that running `sql` raises.
    #[track_caller]
    pub fn notices(&self, sql: &str) -> Vec<DbError> {
        let received = || self.notices.lock().expect("no holder panics").try_iter().collect();
        let _earlier: Vec<_> = received();
        self.run(sql);
        received()
    }

    /// One row's value in `DESCRIBE EXTENDED`.
    #[track_caller]
    pub fn detail(&self, relation: &str, name: &str) -> String {
        let rows = self.rows(&format!("DESCRIBE EXTENDED {relation}"));
        // From the end, since the columns come first and one may have the same name.
        let found = rows.iter().rev().find_map(|row| row.strip_prefix(name)?.strip_prefix('|')?.rsplit_once('|'));
        let Some((value, _comment)) = found else { panic!("{relation} has no {name}: {rows:#?}") };
        value.to_owned()
    }

    /// Runs COPY FROM STDIN, with one message for each chunk.
    #[track_caller]
    pub fn copy_in(&self, sql: &str, chunks: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Result<u64, Error> {
        block_on(async {
            let mut sink = pin!(self.client.copy_in::<_, Bytes>(sql).await?);
            for chunk in chunks {
                sink.send(Bytes::copy_from_slice(chunk.as_ref())).await?;
            }
            sink.finish().await
        })
    }

    #[track_caller]
    pub fn copy_out(&self, sql: &str) -> Vec<u8> {
        let chunks = async { self.client.copy_out(sql).await?.try_collect::<Vec<_>>().await };
        expect(block_on(chunks), sql).concat()
    }

    /// Asks, over a new connection, that this one's statement be cancelled.
    pub fn cancel(&self) {
        expect(block_on(self.client.cancel_token().cancel_query(NoTls)), "cancel");
    }
}

#[track_caller]
fn expect<T>(result: Result<T, Error>, what: &str) -> T {
    match result {
        Ok(value) => value,
        Err(error) => match error.as_db_error() {
            Some(report) => panic!("{what}\nfailed with {}: {report}", report.code().code()),
            None => panic!("{what}\nfailed: {error:?}"),
        },
    }
}
