//! In PostgreSQL a cursor and a portal are one thing, and drivers use each by the other's commands.

use std::num::NonZeroUsize;

use lakewire_engine::{CursorCommand, Format, Outcome, Statement};
use lakewire_values::Error;

use super::cursor::Cursor;
use super::{Connection, Failure};
use crate::wire::codec::Signal;

impl Connection<'_> {
    /// Runs a MOVE or a CLOSE that names a portal, and returns its command tag.
    pub(super) async fn command_on_portal(&mut self, statement: &Statement) -> Result<Option<String>, Failure> {
        let Some((name, command)) = statement.cursor_command() else { return Ok(None) };
        let Some(mut portal) = self.portals.remove(name) else { return Ok(None) };
        let tag = match command {
            CursorCommand::Close => return Ok(Some("CLOSE CURSOR".into())),
            CursorCommand::Move(count) => {
                self.skip_rows(&mut portal, count).await.map(|skipped| format!("MOVE {skipped}"))
            }
            CursorCommand::Other => Err(Error::unsupported("FETCH from a portal").with_hint("Use Execute.").into()),
        };
        self.portals.insert(name.to_owned(), portal);
        tag.map(Some)
    }

    /// Execute, on a cursor that DECLARE made.
    pub(super) async fn execute_cursor(&mut self, name: String, limit: Option<NonZeroUsize>) -> Result<(), Failure> {
        let count = limit.map(|limit| limit.get() as i64);
        let Outcome::Rows(rows) =
            self.client.wait_for(self.session.execute(Statement::fetch(name, count), Default::default())).await?
        else {
            return Err(Error::internal("FETCH gave no rows").into());
        };
        let formats = vec![Format::Text; rows.columns().len()];
        let sent = Cursor::new(rows, formats).send(&mut self.client, usize::MAX, true).await?;
        match limit {
            Some(limit) if sent == limit.get() => self.client.output().signal(Signal::PortalSuspended),
            _ => self.complete(&format!("SELECT {sent}")),
        }
        Ok(())
    }
}
