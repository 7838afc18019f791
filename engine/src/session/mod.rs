//! One client's state, and the statements that it runs.

mod auditing;
mod block;
mod commands;
mod cursors;
mod explain;
mod files;
mod history;
mod inspect;
mod prepared;
mod query;
mod rewrite;
mod state;
mod steps;
mod temporary;
mod withholding;

use std::collections::{HashMap, VecDeque};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use lakewire_catalog::{Id, Namespace};
use lakewire_planner::Parameters;
use lakewire_syntax::ast::{self, Parsed};
use lakewire_values::{Dialect, Error, Notice, Result, error, supervisor};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

pub use cursors::CursorCommand;
pub use prepared::Prepared;
use state::{Started, State};
pub(crate) use temporary::drop_temporary_schemas;

use crate::connectors::client::{CopyIn, CopyOut, Rows};
use crate::runtime::{Activity, Canceller, Settings};

use crate::datasets::Datasets;
use crate::execute::Executor;
use crate::maintenance::Maintenance;
use crate::runtime::Runtime;
use crate::transaction::TransactionManager;

/// The catalog that a new server has, and that a client gets who names none.
pub(crate) const FIRST_CATALOG: &str = "main";

/// This floor's handle, which all sessions share.
pub(crate) struct Server {
    pub runtime: Arc<Runtime>,
    pub transactions: Arc<TransactionManager>,
    pub executor: Arc<Executor>,
    pub datasets: Arc<Datasets>,
    pub maintenance: Arc<Maintenance>,
    /// What `idle_in_transaction_session_timeout` is, unless a session sets it.
    pub idle_in_transaction_timeout: Duration,
}

const RECENT_QUERIES: usize = 16;
const RECENT_BYTES: usize = 2048;

#[derive(Clone)]
pub struct Statement {
    parsed: Arc<Parsed>,
    /// The whole of its message.
    text: Arc<str>,
    /// Whether it is the only one of its message.
    alone: bool,
}

impl Statement {
    fn is_query(&self) -> bool {
        matches!(self.parsed.statement, ast::Statement::Query(_))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Idle,
    InTransaction,
    Failed,
}

pub enum Outcome {
    /// With its command tag.
    Done(String),
    Rows(Rows),
    CopyIn(CopyIn),
    CopyOut(CopyOut),
}

/// Statements outside BEGIN share one transaction until [`Session::sync`] or [`Session::fail`] ends it.
pub struct Session {
    id: i32,
    server: Arc<Server>,
    canceller: Canceller,
    terminated: CancellationToken,
    state: Arc<Mutex<State>>,
    /// What the client was last told.
    reported: Mutex<HashMap<&'static str, String>>,
    /// Short queries that need not be parsed again, the latest first.
    recent: Mutex<VecDeque<Statement>>,
}

impl Session {
    pub(crate) fn open(
        server: Arc<Server>,
        id: i32,
        user: &str,
        address: Option<IpAddr>,
        database: Option<&str>,
        startup: Vec<(String, String)>,
    ) -> Result<Self> {
        let root = server.transactions.root();
        let find = |namespace, name| root.child(Id::SERVER, namespace, name).map(|object| object.id);
        let user_id = find(Namespace::Users, user)
            .ok_or_else(|| error!(InvalidAuthorizationSpecification, "role \"{user}\" does not exist"))?;
        // Clients that were given no database ask for one of these two.
        let database = database.unwrap_or(user);
        let fallback =
            || ["postgres", user].contains(&database).then(|| find(Namespace::Catalogs, FIRST_CATALOG)).flatten();
        let catalog = find(Namespace::Catalogs, database).or_else(fallback);
        let catalog = catalog.ok_or_else(|| error!(InvalidCatalogName, "database \"{database}\" does not exist"))?;
        let patience = (
            "idle_in_transaction_session_timeout".into(),
            server.idle_in_transaction_timeout.as_millis().min(i32::MAX as u128).to_string(),
        );
        let startup = [patience].into_iter().chain(startup).collect();
        let settings = Settings::new(catalog, user, root.is_superuser(user_id), startup)?;
        let (canceller, terminated, now) =
            (Canceller::default(), CancellationToken::new(), server.runtime.now_micros());
        let activity = Activity {
            user: user_id,
            address,
            catalog,
            application: settings.get("application_name")?.to_owned(),
            connected: now,
            transaction_start: None,
            query_start: None,
            state_change: now,
            state: "idle",
            query: "".into(),
            canceller: canceller.clone(),
            terminated: terminated.clone(),
        };
        server.runtime.sessions.insert(id, activity);
        let state = State::new(server.clone(), id, user_id, address, settings, canceller.clone());
        state.audit_login();
        let (reported, recent) = Default::default();
        Ok(Self { id, server, canceller, terminated, state: Arc::new(Mutex::new(state)), reported, recent })
    }

    fn run<T, F>(&self, work: F) -> impl Future<Output = Result<T>> + Send + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce(&mut State) -> Result<T> + Send + 'static,
    {
        let state = self.state.clone();
        self.server.runtime.run(move || work(&mut state.lock()))
    }

    /// What `pg_backend_pid()` gives.
    pub fn id(&self) -> i32 {
        self.id
    }

    pub fn canceller(&self) -> Canceller {
        self.canceller.clone()
    }

    /// Fires when `pg_terminate_backend` asks for the connection to be closed.
    pub fn terminated(&self) -> CancellationToken {
        self.terminated.clone()
    }

    pub async fn parse(&self, sql: String) -> Result<Vec<Statement>> {
        self.canceller.reset();
        let dialect = self.state.lock().settings.dialect();
        if let Some(known) =
            self.recent.lock().iter().find(|known| *known.text == *sql && known.parsed.dialect == dialect)
        {
            return Ok(vec![known.clone()]);
        }
        let statements = self.run(move |state| state.supervised(|_| parse(&sql, dialect))).await?;
        if let [only] = &statements[..]
            && only.is_query()
            && only.text.len() <= RECENT_BYTES
        {
            let mut recent = self.recent.lock();
            recent.truncate(RECENT_QUERIES - 1);
            recent.push_front(only.clone());
        }
        Ok(statements)
    }

    pub async fn execute(&self, statement: Statement, parameters: Parameters) -> Result<Outcome> {
        match self.run(move |state| state.supervised(|state| state.execute(&statement, parameters))).await? {
            Started::Outcome(outcome) => Ok(outcome),
            Started::CopyIn(feed, write) => {
                let (server, state) = (self.server.clone(), self.state.clone());
                Ok(Outcome::CopyIn(
                    feed.written_by(move || server.runtime.run(move || write(&mut state.lock())).boxed()),
                ))
            }
        }
    }

    /// Commits, unless a transaction block is open.
    pub async fn sync(&self) -> Result<()> {
        if self.state.lock().sync_would_block() { self.run(State::sync).await } else { self.state.lock().sync() }
    }

    /// To be called after any error. It rolls back, or leaves an open block failed.
    pub async fn fail(&self, error: &Error) {
        self.server.runtime.metrics.errors.get_or_create(&[("sqlstate", error.state().code())]).inc();
        let error = error.clone();
        let failed = self.run(move |state| {
            state.audit_failure(&error);
            state.fail();
            Ok(())
        });
        _ = failed.await;
    }

    pub fn status(&self) -> Status {
        self.state.lock().status()
    }

    /// How long it may wait for its client in the middle of a transaction, and whether it is in one.
    pub fn patience(&self) -> (Option<Duration>, bool) {
        let state = self.state.lock();
        (state.settings.timeout("idle_in_transaction_session_timeout"), state.block.is_some())
    }

    /// Rises whenever a transaction ends.
    pub fn transaction_number(&self) -> u64 {
        self.state.lock().transactions_ended
    }

    pub fn take_notices(&self) -> Vec<Notice> {
        self.state.lock().take_notices()
    }

    /// To be called when an exchange with the client is over. A cancel that came too late for it is forgotten.
    pub fn rest(&self) {
        self.canceller.reset();
        self.state.lock().report_activity(None);
    }

    /// Those that have changed since the last call.
    pub fn take_reported_settings(&self) -> Vec<(String, String)> {
        let (state, mut reported) = (self.state.lock(), self.reported.lock());
        let changed = state
            .settings
            .list(true)
            .filter(|(name, value)| reported.insert(name, (*value).to_owned()).as_deref() != Some(value));
        changed.map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
    }

    pub async fn close(self) {
        if let Err(error) = self.run(State::close).await {
            tracing::warn!(session = self.id, "could not drop the temporary objects: {error}");
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.server.runtime.sessions.remove(self.id);
    }
}

fn parse(sql: &str, dialect: Dialect) -> Result<Vec<Statement>> {
    // The parser may have taken the order to stop for a rule that does not match.
    let parsed = lakewire_syntax::parse(sql, dialect).or_else(|error| supervisor().check().and(Err(error)))?;
    let (alone, text) = (parsed.len() == 1, Arc::<str>::from(sql));
    Ok(parsed.into_iter().map(|parsed| Statement { parsed: Arc::new(parsed), text: text.clone(), alone }).collect())
}
