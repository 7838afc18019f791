//! The suite's command line. It is an example so that `cargo run` has one binary to choose from.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use lakewire_conformance::{Protocol, Result, Server, generator, script};

/// Checks that a server gives PostgreSQL's answers. A URL is postgres://user:password@host:port/database.
#[derive(Parser)]
enum Command {
    /// Run scripts, and list every record that fails
    Run {
        /// The server to check
        #[arg(long, env = "LAKEWIRE_URL", hide_env_values = true)]
        url: String,
        /// Use one protocol instead of both
        #[arg(long)]
        protocol: Option<Protocol>,
        /// Scripts, or folders of them
        #[arg(default_values_os_t = [script::bundled()])]
        paths: Vec<PathBuf>,
    },
    /// Write PostgreSQL's answers into scripts
    Record {
        /// A PostgreSQL 15
        #[arg(long, env = "LAKEWIRE_ORACLE_URL", hide_env_values = true)]
        oracle: String,
        /// Scripts, or folders of them
        #[arg(default_values_os_t = [script::bundled()])]
        paths: Vec<PathBuf>,
    },
    /// Compare a server with PostgreSQL on generated queries
    Generate {
        /// The server to check
        #[arg(long, env = "LAKEWIRE_URL", hide_env_values = true)]
        url: String,
        /// A PostgreSQL 15
        #[arg(long, env = "LAKEWIRE_ORACLE_URL", hide_env_values = true)]
        oracle: String,
        #[command(flatten)]
        options: generator::Options,
    },
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    match execute(Command::parse()).await {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::from(2)
        }
    }
}

async fn execute(command: Command) -> Result<bool> {
    match command {
        Command::Run { url, protocol, paths } => {
            let protocols = protocol.map_or(Protocol::BOTH.to_vec(), |protocol| vec![protocol]);
            let report = script::run(&Server::at(&url).await?, &script::find(&paths)?, &protocols).await;
            println!("{report}");
            Ok(report.passed())
        }
        Command::Record { oracle, paths } => {
            let oracle = Server::at(&oracle).await?;
            for path in script::find(&paths)? {
                if script::record(&oracle, &path).await? {
                    println!("rewrote {}", path.display());
                }
            }
            Ok(true)
        }
        Command::Generate { url, oracle, options } => {
            let report = generator::run(&Server::at(&url).await?, &Server::at(&oracle).await?, &options).await;
            println!("{report}");
            Ok(report.passed())
        }
    }
}
