//! The server's TLS certificate, and whether clients must use it.

use std::net::{IpAddr, ToSocketAddrs};
use std::path::Path;
use std::sync::Arc;

use lakewire_values::{Error, Result, error};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::pem::{self, PemObject};
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

pub struct Tls {
    pub acceptor: TlsAcceptor,
    required: Required,
}

/// Of which clients TLS is required.
#[derive(Clone, Copy, PartialEq)]
pub enum Required {
    OfAll,
    BeyondLoopback,
    OfNone,
}

impl Tls {
    pub fn is_required_of(&self, peer: IpAddr) -> bool {
        self.required == Required::OfAll || self.required == Required::BeyondLoopback && !peer.is_loopback()
    }

    pub fn load(certificate: &Path, key: &Path, required: Required) -> Result<Self> {
        let chain = read_chain(certificate)?;
        let private_key = PrivateKeyDer::from_pem_file(key).map_err(|cause| unreadable("private key", key, cause))?;
        // Other crates compile in a second provider, which leaves rustls without a default.
        let config = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, private_key))
            .map_err(|cause| {
                error!(InvalidParameterValue, "could not use the TLS certificate {certificate:?} with {key:?}: {cause}")
            })?;
        Ok(Self { acceptor: TlsAcceptor::from(Arc::new(config)), required })
    }
}

/// An address that does not resolve is reported when it is bound.
pub fn is_beyond_loopback(listen: &str) -> bool {
    listen.to_socket_addrs().into_iter().flatten().any(|address| !address.ip().to_canonical().is_loopback())
}

pub fn read_chain(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let chain = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let chain = chain.and_then(|chain| if chain.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(chain) });
    chain.map_err(|cause| unreadable("certificate", path, cause))
}

fn unreadable(what: &str, path: &Path, cause: pem::Error) -> Error {
    match cause {
        pem::Error::Io(cause) => Error::io(format_args!("read the TLS {what} {path:?}"), &cause),
        pem::Error::NoItemsFound => error!(InvalidParameterValue, "{path:?} holds no TLS {what} in PEM format"),
        cause => error!(InvalidParameterValue, "could not read the TLS {what} {path:?}: {cause}"),
    }
}
