//! The outside programs that Lakewire is checked against. Each is `None` where it is missing, except under CI.

use std::env;
use std::io::{self, Write};
use std::path::Path;
use std::process::Command;
use std::thread;

use crate::{Connection, Process};

/// Whether the long suites were asked for.
pub fn run_all() -> bool {
    env::var("LAKEWIRE_TEST_ALL").is_ok_and(|value| value == "1")
}

/// The address of the real PostgreSQL.
pub fn oracle_url() -> Option<String> {
    tool("LAKEWIRE_ORACLE_URL")
}

pub(crate) fn tool(variable: &str) -> Option<String> {
    let read = |name| env::var(name).ok().filter(|value| !value.is_empty());
    let value = read(variable);
    if value.is_none() {
        assert!(read("CI").is_none(), "{variable} is not set, and CI skips nothing");
        // `eprintln!` would be captured, and hidden because the test passes.
        let _ =
            writeln!(io::stderr(), "SKIPPED {}: {variable} is not set", thread::current().name().unwrap_or("a test"));
    }
    value
}

/// A scratch database in the real PostgreSQL.
pub struct Oracle {
    server_url: String,
    database: String,
}

impl Oracle {
    pub fn create() -> Option<Self> {
        let oracle = Self { server_url: oracle_url()?, database: format!("e2e_{:016x}", rand::random::<u64>()) };
        Connection::open(&oracle.server_url).run(&format!("CREATE DATABASE {}", oracle.database));
        Some(oracle)
    }

    pub fn url(&self) -> String {
        let separator = if self.server_url.contains('?') { '&' } else { '?' };
        format!("{}{separator}dbname={}", self.server_url, self.database)
    }

    pub fn connect(&self) -> Connection {
        Connection::open(&self.url())
    }
}

impl Drop for Oracle {
    fn drop(&mut self) {
        // A database that is left behind harms no other test.
        let _ = Connection::try_open(&self.server_url)
            .and_then(|connection| connection.try_rows(&format!("DROP DATABASE {} (FORCE)", self.database)));
    }
}

pub struct Python(String);

impl Python {
    pub fn find() -> Option<Self> {
        tool("LAKEWIRE_PYTHON").map(Self)
    }

    /// Runs a script of `tests/python`, and returns the lines that it prints.
    #[track_caller]
    pub fn run(&self, script: &str, arguments: &[&str]) -> Vec<String> {
        let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("python").join(script);
        let exit = Process::run(Command::new(&self.0).arg(&script).args(arguments).env("PYTHONUTF8", "1"));
        assert!(exit.status.success(), "{script:?} {arguments:?} ended with {}:\n{}", exit.status, exit.stderr);
        exit.stdout.lines().map(str::to_owned).collect()
    }
}

pub struct Psql(String);

impl Psql {
    pub fn find() -> Option<Self> {
        tool("LAKEWIRE_PSQL").map(Self)
    }

    /// Prints bare rows, stops at the first error, and takes no settings from the caller.
    pub fn command(&self, url: &str) -> Command {
        let mut command = Command::new(&self.0);
        for (name, _) in env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("PG")) {
            command.env_remove(name);
        }
        command.args(["--no-psqlrc", "--no-password", "--quiet", "--no-align", "--tuples-only"]);
        command.args(["--set", "ON_ERROR_STOP=1", "--dbname", url]).env("LC_ALL", "C.UTF-8");
        command
    }
}
