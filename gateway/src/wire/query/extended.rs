//! The extended protocol: Parse makes a statement, Bind makes a portal of it, and Execute runs the portal.
//!
//! Statements belong to the session, since SQL can name them too. Portals live here, until their transaction ends.

use std::mem;
use std::num::NonZeroUsize;
use std::sync::Arc;

use lakewire_engine::{Column, Format, Outcome, Parameters, Prepared, Status};
use lakewire_values::{Error, Result, bail, error};

use super::cursor::Cursor;
use super::{Connection, Failure, copy};
use crate::wire::codec::{Bind, Output, Signal, Target};

pub struct Portal {
    prepared: Arc<Prepared>,
    /// One for each result column.
    formats: Vec<Format>,
    stage: Stage,
}

enum Stage {
    Bound(Parameters),
    /// Has sent some or all of its rows.
    Open(Cursor),
    /// Has failed, or run a statement without rows, and must not run again.
    Spent,
}

impl Connection<'_> {
    pub(super) async fn parse(&mut self, name: String, sql: String, parameter_oids: Vec<u32>) -> Result<(), Failure> {
        // If this one fails, a later Bind must not find the one before.
        if name.is_empty() {
            self.session.close_prepared("");
        }
        self.client.wait_for(self.session.prepare(name, sql, parameter_oids)).await?;
        self.send_notices();
        self.client.output().signal(Signal::ParseComplete);
        Ok(())
    }

    pub(super) fn bind(&mut self, bind: Bind) -> Result<()> {
        let Bind { portal, statement, parameters, result_formats } = bind;
        let prepared = self.session.prepared(&statement)?;
        let parameters = self.session.decode_parameters(&prepared, &parameters)?;
        if !portal.is_empty() && (self.portals.contains_key(&portal) || self.session.cursor_columns(&portal).is_some())
        {
            bail!(DuplicateCursor, "cursor \"{portal}\" already exists");
        }
        let formats = match prepared.columns.as_ref().map(Vec::len) {
            Some(count) => result_formats.expand(count).map_err(|given| {
                error!(ProtocolViolation, "bind message has {given} result formats but query has {count} columns")
            })?,
            None => Vec::new(),
        };
        self.portals.insert(portal, Portal { prepared, formats, stage: Stage::Bound(parameters) });
        self.client.output().signal(Signal::BindComplete);
        Ok(())
    }

    pub(super) fn describe(&mut self, target: Target) -> Result<()> {
        let (prepared, portal_formats) = match target {
            Target::Statement(name) => (self.session.prepared(&name)?, None),
            Target::Portal(name) if !self.portals.contains_key(&name) => {
                let columns = self.session.cursor_columns(&name).ok_or_else(|| no_such_portal(&name))?;
                return self.client.output().row_description(&columns, &vec![Format::Text; columns.len()]);
            }
            Target::Portal(name) => {
                let portal = self.portals.get(&name).ok_or_else(|| no_such_portal(&name))?;
                (portal.prepared.clone(), Some(&portal.formats))
            }
        };
        // Only results are refused: drivers describe everything, including the ROLLBACK that gets them out.
        if prepared.columns.is_some() {
            refuse_if_failed(self.session.status())?;
        }
        let output = self.client.output();
        if portal_formats.is_none() {
            output.parameter_description(&prepared.parameters)?;
        }
        describe_result(output, &prepared, portal_formats.map(Vec::as_slice))
    }

    pub(super) async fn execute(&mut self, name: String, limit: Option<NonZeroUsize>) -> Result<(), Failure> {
        if !self.portals.contains_key(&name) && self.session.cursor_columns(&name).is_some() {
            return self.execute_cursor(name, limit).await;
        }
        let mut portal = self.portals.remove(&name).ok_or_else(|| no_such_portal(&name))?;
        let result = self.run_portal(&name, &mut portal, limit).await;
        self.portals.insert(name, portal);
        result
    }

    async fn run_portal(
        &mut self,
        name: &str,
        portal: &mut Portal,
        limit: Option<NonZeroUsize>,
    ) -> Result<(), Failure> {
        let Some(statement) = portal.prepared.statement.clone() else {
            self.client.output().signal(Signal::EmptyQuery);
            return Ok(());
        };
        // The portal is left as it is, since rolling back to a savepoint makes it usable again.
        if portal.prepared.columns.is_some() || !matches!(portal.stage, Stage::Bound(_)) {
            refuse_if_failed(self.session.status())?;
        }
        let parameters = match mem::replace(&mut portal.stage, Stage::Spent) {
            Stage::Bound(parameters) => parameters,
            Stage::Open(cursor) => return self.fetch(portal, cursor, limit).await,
            Stage::Spent => return Err(error!(ObjectNotInPrerequisiteState, "portal \"{name}\" cannot be run").into()),
        };
        if let Some(tag) = self.command_on_portal(&statement).await? {
            self.complete(&tag);
            return Ok(());
        }
        let outcome = self.client.wait_for(self.session.execute(statement, parameters)).await?;
        self.send_notices();
        let tag = match outcome {
            Outcome::Done(tag) => tag,
            Outcome::Rows(rows) => {
                check_result_type(&portal.prepared, rows.columns())?;
                let cursor = Cursor::new(rows, portal.formats.clone());
                return self.fetch(portal, cursor, limit).await;
            }
            Outcome::CopyIn(copy) => copy::receive(&mut self.client, copy).await?,
            Outcome::CopyOut(copy) => copy::send(&mut self.client, copy).await?,
        };
        self.complete(&tag);
        Ok(())
    }

    pub(super) async fn skip_rows(&mut self, portal: &mut Portal, count: usize) -> Result<usize, Failure> {
        refuse_if_failed(self.session.status())?;
        let no_rows = || error!(ObjectNotInPrerequisiteState, "the portal has no rows to move over");
        let mut cursor = match (mem::replace(&mut portal.stage, Stage::Spent), &portal.prepared.statement) {
            (Stage::Open(cursor), _) => cursor,
            (Stage::Bound(parameters), Some(statement)) if portal.prepared.columns.is_some() => {
                let Outcome::Rows(rows) =
                    self.client.wait_for(self.session.execute(statement.clone(), parameters)).await?
                else {
                    return Err(no_rows().into());
                };
                check_result_type(&portal.prepared, rows.columns())?;
                Cursor::new(rows, portal.formats.clone())
            }
            _ => return Err(no_rows().into()),
        };
        let skipped = cursor.send(&mut self.client, count, false).await?;
        portal.stage = Stage::Open(cursor);
        Ok(skipped)
    }

    /// Sends rows, and hands the cursor back to its portal unless that fails.
    async fn fetch(
        &mut self,
        portal: &mut Portal,
        mut cursor: Cursor,
        limit: Option<NonZeroUsize>,
    ) -> Result<(), Failure> {
        let tag = match limit {
            Some(limit) => cursor.send_page(&mut self.client, limit).await?,
            None => Some(cursor.send_all(&mut self.client).await?),
        };
        portal.stage = Stage::Open(cursor);
        match tag {
            Some(tag) => self.complete(&tag),
            None => self.client.output().signal(Signal::PortalSuspended),
        }
        Ok(())
    }

    /// Closing what does not exist is not an error.
    pub(super) fn close(&mut self, target: Target) {
        match target {
            Target::Statement(name) => self.session.close_prepared(&name),
            Target::Portal(name) => {
                self.portals.remove(&name);
                self.session.close_cursor(&name);
            }
        }
        self.client.output().signal(Signal::CloseComplete);
    }
}

/// Formats are not chosen until Bind, and before then are reported as text.
fn describe_result(output: &mut Output, prepared: &Prepared, formats: Option<&[Format]>) -> Result<()> {
    match (&prepared.columns, formats) {
        (Some(columns), Some(formats)) => output.row_description(columns, formats)?,
        (Some(columns), None) => output.row_description(columns, &vec![Format::Text; columns.len()])?,
        (None, _) => output.signal(Signal::NoData),
    }
    Ok(())
}

/// The client decodes rows by the description it was given, which a change to a table can make untrue.
fn check_result_type(prepared: &Prepared, actual: &[Column]) -> Result<()> {
    let oid = |column: &Column| column.ty.oid();
    if !prepared.columns.as_ref().is_some_and(|described| described.iter().map(oid).eq(actual.iter().map(oid))) {
        return Err(
            error!(FeatureNotSupported, "cached plan must not change result type").raised_by("RevalidateCachedQuery")
        );
    }
    Ok(())
}

fn refuse_if_failed(status: Status) -> Result<()> {
    if matches!(status, Status::Failed) {
        bail!(
            InFailedSqlTransaction,
            "current transaction is aborted, commands ignored until end of transaction block"
        );
    }
    Ok(())
}

fn no_such_portal(name: &str) -> Error {
    error!(InvalidCursorName, "portal \"{name}\" does not exist")
}
