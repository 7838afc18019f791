//! Sends a result's rows as they are produced, all at once or a page at a time.

use std::num::NonZeroUsize;

use lakewire_engine::{Format, RowStream, Rows, Tag};

use super::Failure;
use super::client::Client;
use crate::wire::codec::DataRows;

pub struct Cursor {
    /// `None` once the result has ended.
    batches: Option<RowStream<DataRows>>,
    batch: DataRows,
    tag: Tag,
}

impl Cursor {
    pub fn new(rows: Rows, formats: Vec<Format>) -> Self {
        let tag = rows.tag();
        let batches = rows.encode(move |batch| DataRows::encode(batch, &formats));
        Self { batches: Some(batches), batch: DataRows::empty(), tag }
    }

    /// Sends the remaining rows, and returns the command tag.
    pub async fn send_all(&mut self, client: &mut Client<'_>) -> Result<String, Failure> {
        let sent = self.send(client, usize::MAX, true).await?;
        Ok(self.tag.complete(sent as u64))
    }

    /// Sends up to `limit` rows, and returns the command tag if the result ended before that.
    ///
    /// PostgreSQL does not look ahead, so a full page has no tag even if it holds the last row.
    pub async fn send_page(&mut self, client: &mut Client<'_>, limit: NonZeroUsize) -> Result<Option<String>, Failure> {
        let sent = self.send(client, limit.get(), true).await?;
        Ok((sent < limit.get()).then(|| self.tag.complete(sent as u64)))
    }

    /// Takes up to `limit` rows, which are only skipped unless `wanted`.
    pub async fn send(&mut self, client: &mut Client<'_>, limit: usize, wanted: bool) -> Result<usize, Failure> {
        let mut sent = 0;
        while sent < limit
            && let Some(batches) = &mut self.batches
        {
            if self.batch.remaining() > 0 {
                sent += if wanted {
                    client.output().data_rows(&mut self.batch, limit - sent)
                } else {
                    self.batch.skip(limit - sent)
                };
                client.flush_if_full().await?;
            } else if let Some(batch) = client.wait_for(batches.next()).await? {
                self.batch = batch;
            } else {
                self.batches = None;
            }
        }
        Ok(sent)
    }
}
