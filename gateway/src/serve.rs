//! `lakewire serve`: its options, and the lines it prints when ready.

use std::env::{self, VarError};
use std::io::{self, Write};
use std::path::PathBuf;

use clap::Args;
use clap::builder::BoolishValueParser;
use lakewire_engine::Config;
use lakewire_values::{Result, bail};

use crate::server::{self, Server};
use crate::tls::Tls;

/// Not a flag, since a command line is visible to every user of the machine.
const ADMIN_PASSWORD: &str = "LAKEWIRE_ADMIN_PASSWORD";

#[derive(Args)]
#[command(after_help = "The first start creates the user admin, with the password in LAKEWIRE_ADMIN_PASSWORD \
                        or else one that is generated and shown once.")]
pub struct Options {
    /// The folder that holds the catalog and the tables
    #[arg(long, env = "LAKEWIRE_DATA_DIR", value_name = "DIR", default_value = "./lakewire-data")]
    data_dir: PathBuf,

    /// The address to listen on; port 0 picks a free one
    #[arg(long, env = "LAKEWIRE_LISTEN", value_name = "HOST:PORT", default_value = "127.0.0.1:5433")]
    listen: String,

    /// The server's certificate chain, in PEM
    #[arg(long, env = "LAKEWIRE_TLS_CERT", value_name = "FILE")]
    tls_cert: Option<PathBuf>,

    /// The certificate's private key, in PEM
    #[arg(long, env = "LAKEWIRE_TLS_KEY", value_name = "FILE")]
    tls_key: Option<PathBuf>,

    /// Refuse clients that do not use TLS
    #[arg(long, env = "LAKEWIRE_REQUIRE_TLS", value_parser = BoolishValueParser::new())]
    require_tls: bool,

    /// Let S3, GCS and Azure clients get credentials from the machine's metadata service
    #[arg(long, env = "LAKEWIRE_INSTANCE_CREDENTIALS", value_parser = BoolishValueParser::new())]
    instance_credentials: bool,
}

impl Options {
    fn tls(&self) -> Result<Option<Tls>> {
        match (&self.tls_cert, &self.tls_key) {
            (Some(certificate), Some(key)) => Tls::load(certificate, key, self.require_tls).map(Some),
            (Some(_), None) => bail!(InvalidParameterValue, "--tls-cert needs --tls-key"),
            (None, Some(_)) => bail!(InvalidParameterValue, "--tls-key needs --tls-cert"),
            (None, None) if self.require_tls => {
                bail!(InvalidParameterValue, "--require-tls needs --tls-cert and --tls-key")
            }
            (None, None) => Ok(None),
        }
    }
}

pub async fn run(options: Options) -> Result<()> {
    let tls = options.tls()?;
    let mut config = Config::new(options.data_dir);
    config.instance_credentials = options.instance_credentials;
    config.admin_password = admin_password()?;
    // Caught from here on, so that a signal cannot come between generating a password and showing it.
    let stop = server::stop_signal()?;
    let server = Server::open(&options.listen, tls, config).await?;
    if let Err(cause) = announce(&server) {
        tracing::warn!("could not write to stdout: {cause}");
    }
    server.serve_until(stop).await;
    Ok(())
}

fn admin_password() -> Result<Option<String>> {
    match env::var(ADMIN_PASSWORD) {
        Ok(password) if password.is_empty() => {
            bail!(InvalidParameterValue, "{ADMIN_PASSWORD} is empty: set a password, or unset it to have one generated")
        }
        Ok(password) => Ok(Some(password)),
        Err(VarError::NotPresent) => Ok(None),
        Err(VarError::NotUnicode(_)) => bail!(InvalidParameterValue, "{ADMIN_PASSWORD} is not valid UTF-8"),
    }
}

fn announce(server: &Server) -> io::Result<()> {
    let mut out = io::stdout().lock();
    if let Some(password) = server.generated_password() {
        writeln!(out, "Password for the user admin: {password}")?;
    }
    writeln!(out, "Lakewire is listening on {}", server.address())
}
