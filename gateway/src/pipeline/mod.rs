//! `lakewire pipeline`: a folder of SQL and Python files, sent to the server as one CREATE PIPELINE.

mod project;
mod python;
mod watch;

use std::path::PathBuf;

use clap::{Args, Subcommand};
use lakewire_values::text::quote_ident;
use lakewire_values::{Result, bail};

use self::project::Project;
use crate::client;
use crate::link::Destination;
use crate::table::print;

#[derive(Subcommand)]
pub enum Command {
    /// Make a project that runs
    Init {
        /// The name of the pipeline, and of a new folder; by default the current folder is used, and its name
        #[arg(long)]
        name: Option<String>,
        /// Where to make it instead
        folder: Option<PathBuf>,
    },
    /// Check a project, and show each dataset with its inputs and its columns; nothing is stored
    DryRun {
        #[command(flatten)]
        options: Options,
        /// Also print the SQL that the Python files become
        #[arg(long)]
        sql: bool,
    },
    /// Create or replace the project's pipeline, and update it
    Run {
        #[command(flatten)]
        options: Options,
        #[command(flatten)]
        selection: Selection,
    },
}

#[derive(Args)]
pub struct Options {
    /// The project's folder, or one inside it
    #[arg(default_value = ".")]
    folder: PathBuf,
    /// The project's pipeline.yml or spark-pipeline.yml, in place of its folder
    #[arg(long, value_name = "FILE")]
    spec: Option<PathBuf>,
    /// A parameter, over that of the project's configuration
    #[arg(long = "set", value_name = "KEY=VALUE", value_parser = parameter)]
    parameters: Vec<(String, String)>,
    /// Work on this data directory, which no server may be using, and not through a server
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    #[command(flatten)]
    server: client::Server,
}

#[derive(Args)]
pub struct Selection {
    /// Update only these datasets
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    refresh: Vec<String>,
    /// Empty these datasets, and build only them again
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    full_refresh: Vec<String>,
    /// Empty every dataset, and build it again
    #[arg(long, conflicts_with_all = ["refresh", "full_refresh"])]
    full_refresh_all: bool,
}

fn parameter(text: &str) -> Result<(String, String), String> {
    text.split_once('=').map(|(key, value)| (key.into(), value.into())).ok_or_else(|| "write it as KEY=VALUE".into())
}

impl Selection {
    fn clause(&self) -> Result<String> {
        let mut datasets = Vec::new();
        for (names, suffix) in [(&self.refresh, ""), (&self.full_refresh, " FULL")] {
            for name in names {
                let parts: Vec<_> = name.split('.').map(|part| part.trim().trim_matches('`').to_lowercase()).collect();
                if parts.iter().any(String::is_empty) {
                    bail!(InvalidName, "\"{name}\" is not the name of a dataset");
                }
                datasets.push(parts.iter().map(|part| quote_ident(part)).collect::<Vec<_>>().join(".") + suffix);
            }
        }
        Ok(match datasets.is_empty() {
            true => if self.full_refresh_all { "FULL" } else { "" }.into(),
            false => format!("ONLY ({})", datasets.join(", ")),
        })
    }
}

pub async fn run(command: Command) -> Result<()> {
    let shows_sql = matches!(command, Command::DryRun { sql: true, .. });
    let (options, selection) = match command {
        Command::Init { name, folder } => return project::init(name, folder),
        Command::DryRun { options, .. } => (options, None),
        Command::Run { options, selection } => (options, Some(selection.clause()?)),
    };
    let project = Project::read(options.spec.as_deref().unwrap_or(&options.folder), options.parameters)?;
    let destination = Destination::open(options.server, options.data_dir, selection.is_some()).await?;
    let outcome = match selection {
        None => dry_run(&destination, &project, shows_sql).await,
        Some(selection) => update(&destination, &project, &selection).await,
    };
    destination.close().await;
    outcome
}

async fn dry_run(destination: &Destination, project: &Project, shows_sql: bool) -> Result<()> {
    let link = destination.connect().await?;
    let compiled = python::compile(project, &link).await?;
    compiled.iter().filter(|_| shows_sql).try_for_each(|(place, sql)| print(&format!("-- {place}\n{sql};\n")))?;
    let datasets = link.query(&format!("EXPLAIN {}", project.statement("", &compiled))).await?;
    for row in &datasets.rows {
        if let [name, kind, inputs, columns] = &row[..] {
            let inputs = if inputs.is_empty() { "nothing" } else { inputs };
            print(&format!("{name} ({})\n  reads    {inputs}\n  columns  {columns}", kind.to_lowercase()))?;
        }
    }
    print(&format!("\nThe pipeline {} is sound. Nothing was stored.", project.name))
}

async fn update(destination: &Destination, project: &Project, selection: &str) -> Result<()> {
    let link = destination.connect().await?;
    let compiled = python::compile(project, &link).await?;
    // A project does not say when it runs, so that stays as it was set.
    let known = link.query("SHOW PIPELINES").await?.rows.into_iter().find(|row| row[0] == project.name);
    let mode = known.map(|row| row[3].clone()).unwrap_or_default();
    let is_schedule = mode.starts_with("EVERY") || mode.starts_with("CRON");
    link.query(&project.statement(&if is_schedule { format!("SCHEDULE {mode}") } else { mode }, &compiled)).await?;
    let refresh = format!("REFRESH PIPELINE {} {selection}", quote_ident(&project.name));
    watch::run(&link, &destination.connect().await?, &project.name, &refresh).await
}
