//! The socket of a session, which is watched while the engine works so that nothing runs for a client that has gone.

use std::pin::pin;
use std::time::Duration;

use lakewire_engine::Canceller;
use lakewire_values::{Result, error};
use tokio::time::timeout;

use super::Failure;
use crate::wire::Hangup;
use crate::wire::codec::{Frame, Output};
use crate::wire::socket::Socket;

/// A cancel that arrives just before its statement starts is lost, so it is repeated.
const CANCEL_INTERVAL: Duration = Duration::from_millis(50);

pub struct Client<'a> {
    socket: &'a mut Socket,
    canceller: Canceller,
    longest_message: usize,
    /// How long it waits for the client to send or to read.
    pub patience: Option<Duration>,
}

impl<'a> Client<'a> {
    pub fn new(socket: &'a mut Socket, canceller: Canceller, longest_message: usize) -> Self {
        Self { socket, canceller, longest_message, patience: None }
    }

    pub async fn receive(&mut self) -> Result<Frame, Hangup> {
        let longest = self.longest_message;
        within(self.patience, self.socket.read_frame(|kind| Frame::limit(kind).map(|limit| limit.min(longest)))).await
    }

    pub fn output(&mut self) -> &mut Output {
        &mut self.socket.output
    }

    pub async fn flush(&mut self) -> Result<(), Hangup> {
        within(self.patience, self.socket.flush()).await
    }

    pub async fn flush_if_full(&mut self) -> Result<(), Hangup> {
        within(self.patience, self.socket.flush_if_full()).await
    }

    /// Waits for the engine, and cancels its work if the client leaves or the server stops.
    ///
    /// Work that has begun is always awaited to its end, so the engine is never abandoned half way through a step.
    pub async fn wait_for<T>(&mut self, work: impl Future<Output = Result<T>>) -> Result<T, Failure> {
        if self.socket.is_stopping() {
            return Err(Hangup::shutdown().into());
        }
        let mut work = pin!(work);
        let hangup = tokio::select! {
            biased;
            result = &mut work => return Ok(result?),
            hangup = self.socket.interrupted() => hangup,
        };
        let result = loop {
            self.canceller.cancel();
            if let Ok(result) = timeout(CANCEL_INTERVAL, &mut work).await {
                break result;
            }
        };
        match (result, hangup) {
            // The client is still there and should hear of a commit that went through. The next wait ends it.
            (Ok(value), Hangup::Fatal(_)) => Ok(value),
            (_, hangup) => Err(hangup.into()),
        }
    }
}

async fn within<T>(patience: Option<Duration>, wait: impl Future<Output = Result<T, Hangup>>) -> Result<T, Hangup> {
    let Some(patience) = patience else { return wait.await };
    let given_up =
        |_| error!(IdleInTransactionSessionTimeout, "terminating connection due to idle-in-transaction timeout");
    timeout(patience, wait).await.map_err(given_up)?
}
