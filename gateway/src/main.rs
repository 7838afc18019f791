//! The `lakewire` command: a server that speaks PostgreSQL's protocol, commands that are its clients, and a demo.

mod client;
mod copy;
mod demo;
mod limits;
mod pipeline;
mod serve;
mod server;
mod table;
mod tls;
mod wire;

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use lakewire_values::{Error, Result, error};
use tracing_subscriber::EnvFilter;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Cloning or dropping a syntax tree recurses as deep as the statement is nested.
const THREAD_STACK_BYTES: usize = 16 << 20;

#[derive(Parser)]
#[command(version, about, after_help = "LAKEWIRE_LOG filters the log on stderr, as in LAKEWIRE_LOG=lakewire=debug.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the server
    Serve(Box<serve::Options>),
    /// Make, check or run a pipeline from a folder of SQL files
    #[command(subcommand)]
    Pipeline(pipeline::Command),
    /// Copy a data directory, even while a server uses it; to restore, serve the copy
    Backup {
        #[arg(long, env = "LAKEWIRE_DATA_DIR", value_name = "DIR", default_value = "./lakewire-data")]
        data_dir: PathBuf,
        /// A folder that does not exist yet
        destination: PathBuf,
    },
    /// Upload files to a volume
    Cp(copy::Options),
    /// Build a small pipeline on a scratch server, showing each step
    Demo,
}

fn main() -> ExitCode {
    match run(Cli::parse().command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let advice: Vec<_> = error.detail().into_iter().chain(error.hint()).collect();
            let separator = if advice.is_empty() { "" } else { ". " };
            eprintln!("lakewire: {error}{separator}{}", advice.join(" "));
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command) -> Result<()> {
    start_logging(match command {
        // A target matches by prefix, so this covers every Lakewire crate.
        Command::Serve(_) => "warn,lakewire=info",
        Command::Backup { .. } | Command::Pipeline(_) | Command::Cp(_) | Command::Demo => "warn",
    })?;
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .thread_name("lakewire-io")
        .thread_stack_size(THREAD_STACK_BYTES)
        .enable_all()
        .build()
        .map_err(|cause| Error::io("start the I/O threads", &cause))?;
    let result = match command {
        Command::Serve(options) => runtime.block_on(serve::run(*options)),
        Command::Cp(options) => runtime.block_on(copy::run(options)),
        Command::Pipeline(command) => runtime.block_on(pipeline::run(command)),
        Command::Backup { data_dir, destination } => {
            lakewire_engine::back_up(&data_dir, &destination).and_then(|tables| {
                table::print(&format!("Copied the catalog and {tables} tables to {}", destination.display()))
            })
        }
        Command::Demo => runtime.block_on(demo::run()),
    };
    // Whatever had to finish has finished, and a task that is stuck must not hold up the exit.
    runtime.shutdown_background();
    result
}

fn start_logging(default_filter: &str) -> Result<()> {
    let filter = std::env::var("LAKEWIRE_LOG").ok().filter(|filter| !filter.is_empty());
    let filter = EnvFilter::try_new(filter.as_deref().unwrap_or(default_filter))
        .map_err(|cause| error!(InvalidParameterValue, "LAKEWIRE_LOG is not a valid filter: {cause}"))?;
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal())
        .init();
    Ok(())
}
