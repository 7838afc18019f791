//! A server under test, and the scratch databases that keep tests apart on it.

use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::timeout;
use tokio_postgres::Config;

use crate::Result;
use crate::answer::{Answer, Failure};
use crate::wire::{Connection, Protocol, Request};

/// How long a statement may take before it counts as hung.
const PATIENCE: Duration = Duration::from_secs(60);
/// The SQLSTATE reported for a hang, a crash or a broken message.
pub const CONNECTION_FAILURE: &str = "08006";

pub struct Server {
    config: Config,
    /// Creates and drops the databases. It is kept because logging in is slow in a debug build.
    owner: Mutex<Session>,
    pub is_lakewire: bool,
}

impl Server {
    pub async fn at(url: &str) -> Result<Self> {
        let config: Config = url.parse().map_err(|error| format!("invalid server URL: {error}"))?;
        let mut owner = Session::new(config.clone());
        let probe = owner.ask(&"show catalogs".into(), Protocol::Simple).await?;
        Ok(Self { config, owner: Mutex::new(owner), is_lakewire: matches!(probe, Answer::Rows(_)) })
    }

    /// The label that `onlyif` and `skipif` know this server by.
    pub fn label(&self) -> &'static str {
        if self.is_lakewire { "lakewire" } else { "postgres" }
    }

    /// Runs some work in a new database, and drops it afterwards.
    pub(crate) async fn with_database<T>(&self, work: impl AsyncFnOnce(&Database) -> Result<T>) -> Result<T> {
        let name = format!("conformance_{:016x}", rand::random::<u64>());
        self.owner.lock().await.execute(&format!("create database {name}")).await?;
        let mut config = self.config.clone();
        config.dbname(&name);
        let drop = if self.is_lakewire {
            format!("drop catalog {name} cascade")
        } else {
            format!("drop database {name} (force)")
        };
        let outcome = work(&Database { name, config }).await;
        let dropped = self.owner.lock().await.execute(&drop).await;
        outcome.and_then(|value| dropped.map(|()| value))
    }
}

pub(crate) struct Database {
    pub name: String,
    config: Config,
}

impl Database {
    pub fn session(&self) -> Session {
        Session::new(self.config.clone())
    }
}

/// A connection that opens on first use, and again after it breaks, so that one crash costs one statement.
pub(crate) struct Session {
    config: Config,
    connection: Option<Connection>,
}

impl Session {
    fn new(config: Config) -> Self {
        Self { config, connection: None }
    }

    /// Fails only if the server can no longer be reached.
    pub async fn ask(&mut self, request: &Request, protocol: Protocol) -> Result<Answer> {
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => {
                timeout(PATIENCE, self.connect()).await.map_err(|_| "the server has stopped accepting logins")??
            }
        };
        let message = match timeout(PATIENCE, connection.ask(request, protocol)).await {
            Ok(Ok(answer)) => {
                self.connection = Some(connection);
                return Ok(answer);
            }
            Ok(Err(error)) => format!("the connection broke: {error}"),
            Err(_) => format!("no answer in {PATIENCE:?}"),
        };
        Ok(Answer::Failed(Failure { sqlstate: CONNECTION_FAILURE.to_owned(), message }))
    }

    /// Runs a statement that has to succeed.
    pub async fn execute(&mut self, sql: &str) -> Result<()> {
        match self.ask(&sql.into(), Protocol::Simple).await? {
            Answer::Failed(failure) => Err(format!("{sql}: {failure}").into()),
            _ => Ok(()),
        }
    }

    async fn connect(&self) -> Result<Connection> {
        let mut connection = Connection::open(&self.config).await?;
        // A server's default zone is that of its machine.
        match connection.ask(&"set time zone 'UTC'".into(), Protocol::Simple).await? {
            Answer::Failed(failure) => Err(failure.into()),
            _ => Ok(connection),
        }
    }
}
