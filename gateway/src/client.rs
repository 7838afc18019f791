//! Connecting to a server as libpq would: by a URL, and by the `PG*` variables for what that leaves out.

use std::env;
use std::sync::Arc;

use clap::Args;
use lakewire_values::{Error, Result, SqlState, bail, error};
use tokio_postgres::config::SslMode;
use tokio_postgres::{AsyncMessage, Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_rustls::rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use tokio_rustls::rustls::crypto::{self, CryptoProvider, aws_lc_rs};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use tokio_rustls::rustls::{self, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};

#[derive(Args)]
pub struct Server {
    /// As in postgresql://user@host:5433/catalog; PGHOST, PGPORT, PGUSER, PGPASSWORD, PGDATABASE, PGSSLMODE and
    /// PGSSLROOTCERT give what it leaves out
    #[arg(long, env = "LAKEWIRE_URL", hide_env_values = true)]
    url: Option<String>,
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

impl Server {
    pub async fn connect(&self) -> Result<Client> {
        let (config, tls) = self.settings()?;
        let (client, mut connection) = config.connect(MakeRustlsConnect::new(tls)).await.map_err(client_error)?;
        // If the connection breaks, the statement that is waiting on it reports that.
        tokio::spawn(async move {
            while let Some(Ok(message)) = std::future::poll_fn(|context| connection.poll_message(context)).await {
                if let AsyncMessage::Notice(notice) = message {
                    tell(notice.message(), notice.hint());
                }
            }
        });
        Ok(client)
    }

    fn settings(&self) -> Result<(Config, ClientConfig)> {
        let url = self.url.as_deref().unwrap_or("postgresql://");
        // The client library knows neither the modes that verify nor the root certificate.
        let (address, query) = url.split_once('?').unwrap_or((url, ""));
        let pairs = query.split('&').filter(|pair| !pair.is_empty());
        let (own, others): (Vec<_>, Vec<_>) =
            pairs.partition(|pair| pair.starts_with("sslmode=") || pair.starts_with("sslrootcert="));
        let option = |name: &str| own.iter().find_map(|pair| Some(pair.strip_prefix(name)?.to_owned()));
        let mut config: Config = format!("{address}?{}", others.join("&"))
            .parse()
            .map_err(|cause| error!(InvalidParameterValue, "the URL is not valid: {}", client_error(cause)))?;

        if config.get_hosts().is_empty() {
            config.host(variable("PGHOST").unwrap_or("127.0.0.1".into()));
        }
        if config.get_ports().is_empty() {
            let port = variable("PGPORT").map_or(Ok(5433), |port| port.parse());
            config.port(port.map_err(|_| error!(InvalidParameterValue, "PGPORT is not a port"))?);
        }
        if config.get_user().is_none() {
            config.user(variable("PGUSER").unwrap_or("admin".into()));
        }
        if config.get_dbname().is_none() {
            config.dbname(variable("PGDATABASE").unwrap_or("postgres".into()));
        }
        if config.get_password().is_none() {
            let missing =
                || error!(InvalidPassword, "no password was given").with_hint("Set PGPASSWORD, or put it in the URL.");
            config.password(variable("PGPASSWORD").ok_or_else(missing)?);
        }
        let root = option("sslrootcert=").or_else(|| variable("PGSSLROOTCERT"));
        config.application_name("lakewire").ssl_mode(
            match option("sslmode=").or_else(|| variable("PGSSLMODE")).as_deref() {
                Some("disable") => SslMode::Disable,
                None | Some("allow" | "prefer") => SslMode::Prefer,
                Some("verify-ca" | "verify-full") if root.is_none() => {
                    bail!(InvalidParameterValue, "to verify the server, give sslrootcert or PGSSLROOTCERT")
                }
                Some("require" | "verify-ca" | "verify-full") => SslMode::Require,
                Some(other) => bail!(InvalidParameterValue, "invalid sslmode \"{other}\""),
            },
        );
        Ok((config, tls_config(root.as_deref())?))
    }
}

/// With a root certificate, the server's chain and name are verified. Without one, as in libpq, nothing is.
fn tls_config(root: Option<&str>) -> Result<ClientConfig> {
    let provider = Arc::new(aws_lc_rs::default_provider());
    let builder = ClientConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()
        .map_err(Error::internal)?;
    let Some(path) = root else {
        return Ok(builder
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(AnyCertificate(provider)))
            .with_no_client_auth());
    };
    let certificates = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(
        certificates
            .map_err(|cause| error!(InvalidParameterValue, "could not read the root certificate {path:?}: {cause}"))?,
    );
    Ok(builder.with_root_certificates(roots).with_no_client_auth())
}

#[derive(Debug)]
struct AnyCertificate(Arc<CryptoProvider>);

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.0.signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.0.signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.signature_verification_algorithms.supported_schemes()
    }
}

/// The server's report, or else why there is none.
pub fn client_error(cause: tokio_postgres::Error) -> Error {
    let Some(report) = cause.as_db_error() else {
        let source = std::error::Error::source(&cause).map(|source| format!(": {source}")).unwrap_or_default();
        return error!(ConnectionFailure, "{cause}{source}");
    };
    let state = SqlState::from_code(report.code().code()).unwrap_or(SqlState::InternalError);
    let error = report.detail().into_iter().fold(Error::new(state, report.message()), Error::with_detail);
    let error = report.where_().into_iter().fold(error, Error::with_context);
    report.hint().into_iter().fold(error, Error::with_hint)
}

/// Passes a notice of the server's on to the user.
pub fn tell(message: &str, hint: Option<&str>) {
    eprintln!("warning: {message}{}", hint.map(|hint| format!(". {hint}")).unwrap_or_default());
}

/// A string constant that means the same in every dialect.
pub fn literal(text: &str) -> String {
    format!("E'{}'", text.replace('\\', "\\\\").replace('\'', "\\'"))
}
