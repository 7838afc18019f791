//! The listening socket, and the order in which the server starts and stops.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use lakewire_engine::{Config, Engine};
use lakewire_values::{Error, Result};
use tokio::net::{TcpListener, TcpSocket, lookup_host};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::{Instrument, info, info_span, warn};

use crate::limits::Limits;
use crate::tls::Tls;
use crate::wire::Gateway;

const BACKLOG: u32 = 1024;

/// A failed accept usually means that file descriptors have run out, and retrying at once would spin.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// How long connections get to cancel their statements and roll back.
const STOP_GRACE: Duration = Duration::from_secs(5);

pub struct Server {
    listener: TcpListener,
    address: SocketAddr,
    tls: Option<Tls>,
    limits: Limits,
    engine: Engine,
}

impl Server {
    /// The engine opens last: its first start may generate a password, which a later failure would lose.
    pub async fn open(listen: &str, tls: Option<Tls>, limits: Limits, mut config: Config) -> Result<Self> {
        let failed = |cause| Error::io(format_args!("listen on {listen}"), &cause);
        let listener = bind_first(listen).await.map_err(failed)?;
        let address = listener.local_addr().map_err(failed)?;
        (config.memory_limit, config.idle_in_transaction_timeout) =
            (limits.memory(), limits.idle_in_transaction_timeout);
        Ok(Self { listener, address, tls, limits, engine: Engine::open(config).await? })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn generated_password(&self) -> Option<&str> {
        self.engine.generated_password()
    }

    /// Serves clients until `stop` completes, then ends their sessions and stops the engine.
    pub async fn serve_until<T>(self, stop: impl Future<Output = T>) -> T {
        let Self { listener, address: _, tls, limits, engine } = self;
        let stopping = CancellationToken::new();
        let gateway = Arc::new(Gateway::new(engine.clone(), tls, limits, stopping.clone()));
        let connections = TaskTracker::new();
        let accept = async {
            loop {
                match listener.accept().await {
                    Ok((stream, peer)) => {
                        connections.spawn(
                            gateway
                                .clone()
                                .serve(stream, peer.ip().to_canonical())
                                .instrument(info_span!("client", %peer)),
                        );
                    }
                    Err(cause) => {
                        warn!("could not accept a connection: {cause}");
                        sleep(ACCEPT_RETRY).await;
                    }
                }
            }
        };
        let outcome = tokio::select! {
            outcome = stop => outcome,
            never = accept => never,
        };

        info!("stopping");
        drop(listener);
        stopping.cancel();
        connections.close();
        if timeout(STOP_GRACE, connections.wait()).await.is_err() {
            warn!(connections = connections.len(), "stopping without the connections that are still busy");
        }
        engine.shutdown().await;
        outcome
    }
}

/// Catches SIGTERM and SIGINT from now on. The future completes at the first of them.
pub fn stop_signal() -> Result<impl Future<Output = ()>> {
    let catch = |kind| signal(kind).map_err(|cause| Error::io("catch signals", &cause));
    let mut terminate = catch(SignalKind::terminate())?;
    let mut interrupt = catch(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

/// Listens on the first of a name's addresses that will bind.
async fn bind_first(listen: &str) -> io::Result<TcpListener> {
    let mut failure = io::Error::other("the name has no address");
    for address in lookup_host(listen).await? {
        match bind(address) {
            Ok(listener) => return Ok(listener),
            Err(cause) => failure = cause,
        }
    }
    Err(failure)
}

fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    // Connections inherit this. Without it, a client whose machine died would hold its locks for ever.
    socket.set_keepalive(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}
