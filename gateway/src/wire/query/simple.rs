//! The simple protocol: one message with any number of statements, answered in text.

use lakewire_engine::{Format, Outcome, Parameters, Statement};

use super::cursor::Cursor;
use super::{Connection, Failure, copy};
use crate::wire::codec::Signal;

impl Connection<'_> {
    pub(super) async fn simple_query(&mut self, sql: String) -> Result<(), Failure> {
        // In PostgreSQL a simple query runs through the unnamed statement and portal, and clients see them go.
        self.session.close_prepared("");
        self.portals.remove("");

        let mut statements = self.client.wait_for(self.session.parse(sql)).await?;
        let Some(last) = statements.pop() else {
            self.client.wait_for(self.session.sync()).await?;
            self.client.output().signal(Signal::EmptyQuery);
            return Ok(());
        };
        for statement in statements {
            let tag = self.run_statement(statement).await?;
            self.complete(&tag);
            self.drop_expired_portals();
            self.client.flush_if_full().await?;
        }
        let tag = self.run_statement(last).await?;
        // The client takes the last tag to mean that everything is committed.
        self.client.wait_for(self.session.sync()).await?;
        self.complete(&tag);
        Ok(())
    }

    /// Sends everything but the command tag, which it returns.
    async fn run_statement(&mut self, statement: Statement) -> Result<String, Failure> {
        if let Some(tag) = self.command_on_portal(&statement).await? {
            return Ok(tag);
        }
        let outcome = self.client.wait_for(self.session.execute(statement, Parameters::default())).await?;
        self.send_notices();
        match outcome {
            Outcome::Done(tag) => Ok(tag),
            Outcome::Rows(rows) => {
                let formats = vec![Format::Text; rows.columns().len()];
                self.client.output().row_description(rows.columns(), &formats)?;
                Cursor::new(rows, formats).send_all(&mut self.client).await
            }
            Outcome::CopyIn(copy) => copy::receive(&mut self.client, copy).await,
            Outcome::CopyOut(copy) => copy::send(&mut self.client, copy).await,
        }
    }
}
