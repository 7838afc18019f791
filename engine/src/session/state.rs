//! A session's state, and the way of a statement from its tree to its authorized plan.

use std::collections::HashMap;
use std::sync::Arc;

use lakewire_catalog::Id;
use lakewire_planner::{Bound, Caller, Column, Command, Context, Parameters, bind};
use lakewire_syntax::ast;
use lakewire_values::text::quote_ident;
use lakewire_values::{Env, Notice, Result, Type, Value, bail, error};

use super::block::Block;
use super::prepared::no_such_statement;
use super::{Outcome, Prepared, Statement, Status, drop_temporary_schemas};
use crate::Tag;
use crate::cancel::{Cancel, Canceller};
use crate::copy::Feed;
use crate::core::Core;
use crate::execute::{BindingHost, Execution};
use crate::files::Row;
use crate::settings::{Settings, spelling};
use crate::transaction::{Snapshot, Transaction};

pub(super) struct State {
    pub core: Arc<Core>,
    pub process_id: i32,
    pub user: Id,
    pub settings: Settings,
    pub canceller: Canceller,
    pub block: Option<Block>,
    pub transactions_ended: u64,
    pub notices: Vec<Notice>,
    pub prepared: HashMap<String, Arc<Prepared>>,
}

pub(super) type CopyWrite = Box<dyn FnOnce(&mut State) -> Result<String> + Send>;

pub(super) enum Started {
    Outcome(Outcome),
    /// The write runs while the client feeds it.
    CopyIn(Feed, CopyWrite),
}

impl State {
    pub fn new(core: Arc<Core>, process_id: i32, user: Id, settings: Settings, canceller: Canceller) -> Self {
        Self {
            core,
            process_id,
            user,
            settings,
            canceller,
            block: None,
            transactions_ended: 0,
            notices: Vec::new(),
            prepared: HashMap::new(),
        }
    }

    pub fn new_cancel(&self) -> Cancel {
        Cancel::new(&self.canceller.token(), self.settings.statement_timeout())
    }

    pub fn env(&self) -> Result<Env> {
        let now = self.core.clock.now().timestamp_micros();
        let transaction_time = self.block.as_ref().map_or(now, |block| block.transaction.started);
        Ok(Env { time_zone: self.settings.time_zone()?, transaction_time, statement_time: now })
    }

    pub fn transaction(&mut self) -> &mut Transaction {
        &mut self.block().transaction
    }

    pub fn take_notices(&mut self) -> Vec<Notice> {
        self.notices.extend(self.block.iter_mut().flat_map(|block| block.transaction.notices.drain(..)));
        self.notices.drain(..).filter(|notice| self.settings.shows(notice.severity)).collect()
    }

    pub fn execute(&mut self, statement: &Statement, parameters: Parameters) -> Result<Started> {
        let tree = &statement.parsed.statement;
        self.expect_usable(tree)?;
        self.block();
        let tag = match tree {
            ast::Statement::Transaction(control) => self.control(control)?,
            ast::Statement::Set { name, values, local } => self.set(name, values, *local, statement.alone)?,
            ast::Statement::ResetAll => {
                self.settings.reset_all();
                "RESET"
            }
            ast::Statement::Show { name } => {
                let (columns, rows) = self.show(name.as_deref())?;
                return self.listing(columns, rows, Tag::Fixed("SHOW")).map(Started::Outcome);
            }
            ast::Statement::Deallocate { name: Some(name) } => {
                self.prepared.remove(&name.name).map(|_| "DEALLOCATE").ok_or_else(|| no_such_statement(&name.name))?
            }
            ast::Statement::Deallocate { name: None } => {
                self.prepared.clear();
                "DEALLOCATE ALL"
            }
            ast::Statement::DiscardAll => self.discard_all()?,
            _ => {
                let (command, execution) = self.authorize(tree, parameters)?;
                return self.run(command, execution, statement.alone);
            }
        };
        Ok(Started::Outcome(Outcome::Done(tag.into())))
    }

    pub fn bind(
        &mut self,
        statement: &ast::Statement,
        parameters: Parameters,
        cancel: &Cancel,
        env: &Env,
    ) -> Result<(Bound<Command>, Snapshot)> {
        let snapshot = self.transaction().snapshot()?;
        let (user, process_id, catalog) = (self.user, self.process_id, self.settings.catalog);
        if snapshot.root.get(user).is_none() {
            bail!(InvalidAuthorizationSpecification, "the user of this session was dropped");
        }
        let caller = Caller { user, catalog, search_path: self.settings.search_path()?, process_id, env: env.clone() };
        let host = BindingHost { snapshot: &snapshot, settings: &self.settings, cancel };
        Ok((bind(Context { root: &snapshot.root, caller: &caller, host: &host }, statement, parameters)?, snapshot))
    }

    /// Binds until it holds every lock that the binding asks for, and nothing has committed since it began to.
    fn authorize(&mut self, statement: &ast::Statement, parameters: Parameters) -> Result<(Command, Arc<Execution>)> {
        self.open();
        let (cancel, env) = (self.new_cancel(), self.env()?);
        loop {
            let base = self.transaction().base();
            let (bound, mut snapshot) = self.bind(statement, parameters.clone(), &cancel, &env)?;
            if !bound.is_read_only() && self.settings.is("transaction_read_only", "on") {
                bail!(ReadOnlySqlTransaction, "cannot write in a read-only transaction");
            }
            let transaction = self.transaction();
            // Nobody may hold others up by waiting for a lock that they have no right to.
            bound.check(&*transaction.grants()?)?;
            if transaction.lock(&bound.locks, &cancel)? && !Arc::ptr_eq(&base, &transaction.base()) {
                continue;
            }
            // Only rows in files have ids, and only files can be read under a changed schema.
            let reshaped = bound.tables_reshaped();
            reshaped.iter().try_for_each(|table| transaction.flush(*table))?;
            snapshot.staged = transaction.staged.clone();
            let execution = Execution::new(snapshot, cancel, env);
            return Ok((bound.authorize(&*transaction.grants()?, execution.clone())?, execution));
        }
    }

    fn set(&mut self, name: &str, values: &[String], local: bool, alone: bool) -> Result<&'static str> {
        let value = match (spelling(name).as_str(), values) {
            (_, []) => None,
            ("search_path", _) => Some(values.iter().map(|schema| quote_ident(schema)).collect::<Vec<_>>().join(", ")),
            ("DateStyle", _) | (_, [_]) => Some(values.join(", ")),
            _ => bail!(InvalidParameterValue, "SET {name} takes only one argument"),
        };
        if local && alone && self.status() == Status::Idle {
            self.notices.push(Notice::warning(error!(
                NoActiveSqlTransaction,
                "SET LOCAL can only be used in transaction blocks"
            )));
        }
        self.set_checked(name, value.as_deref(), local)?;
        Ok("SET")
    }

    pub fn show(&self, name: Option<&str>) -> Result<(Vec<Column>, Vec<Row>)> {
        let text = |value: &str| Value::from(value.to_owned());
        Ok(match name {
            Some(name) => (vec![Column::new(spelling(name), Type::Text)], vec![vec![text(self.settings.get(name)?)]]),
            None => {
                let rows = self.settings.list(false).map(|(name, value)| vec![text(name), text(value), Value::Null]);
                (["name", "setting", "description"].map(|name| Column::new(name, Type::Text)).into(), rows.collect())
            }
        })
    }

    fn discard_all(&mut self) -> Result<&'static str> {
        if self.status() != Status::Idle || !self.transaction().staged.is_empty() {
            bail!(ActiveSqlTransaction, "DISCARD ALL cannot run inside a transaction block");
        }
        self.settings.reset_all();
        self.prepared.clear();
        self.drop_temporary_objects().map(|()| "DISCARD ALL")
    }

    fn drop_temporary_objects(&self) -> Result<()> {
        drop_temporary_schemas(&self.core, |name| name == Caller::temporary_schema_of(self.process_id))
    }

    pub fn close(&mut self) -> Result<()> {
        self.block = None;
        self.drop_temporary_objects()
    }
}
