//! The socket of a session, which is watched while the engine works so that nothing runs for a client that has gone.

use std::pin::pin;
use std::time::Duration;

use lakewire_engine::Canceller;
use lakewire_values::Result;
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
}

impl<'a> Client<'a> {
    pub fn new(socket: &'a mut Socket, canceller: Canceller) -> Self {
        Self { socket, canceller }
    }

    pub async fn receive(&mut self) -> Result<Frame, Hangup> {
        self.socket.read_frame(Frame::limit).await
    }

    pub fn output(&mut self) -> &mut Output {
        &mut self.socket.output
    }

    pub async fn flush(&mut self) -> Result<(), Hangup> {
        self.socket.flush().await
    }

    pub async fn flush_if_full(&mut self) -> Result<(), Hangup> {
        self.socket.flush_if_full().await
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
