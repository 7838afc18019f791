//! A client's byte stream: cut into messages one way, buffered the other.
//!
//! Every wait ends when the server stops, and may be abandoned without losing or repeating a byte.

use std::mem;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use lakewire_values::{Result, error};
use tokio::io::{self, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::Hangup;
use super::codec::{Frame, Output};

/// The room made for one read, and the amount of output that is sent without being asked for.
const CHUNK_BYTES: usize = 8 << 10;

/// The most input read ahead of a running statement, and the largest input buffer that is kept.
const READ_AHEAD_BYTES: usize = 1 << 20;

/// How long a client gets to take its last messages.
const CLOSE_GRACE: Duration = Duration::from_secs(1);

trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<S: AsyncRead + AsyncWrite + Unpin + Send> Stream for S {}

pub struct Socket {
    stream: Box<dyn Stream>,
    input: BytesMut,
    pub output: Output,
    stopping: CancellationToken,
}

impl Socket {
    pub fn new(stream: TcpStream, stopping: CancellationToken) -> Self {
        Self { stream: Box::new(stream), input: BytesMut::new(), output: Output::default(), stopping }
    }

    pub fn has_unread_input(&self) -> bool {
        !self.input.is_empty()
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping.is_cancelled()
    }

    pub async fn start_tls(&mut self, acceptor: &TlsAcceptor) -> Result<(), Hangup> {
        // A handshake that does not finish leaves a dead stream, so nothing can carry on in the clear.
        let plain = mem::replace(&mut self.stream, Box::new(io::empty()));
        self.stream = Box::new(unless_stopping(&self.stopping, acceptor.accept(plain)).await?);
        Ok(())
    }

    /// Reads a message without a type byte, as the first on a connection is.
    pub async fn read_packet(&mut self, limit: usize) -> Result<Bytes, Hangup> {
        self.read_body(0, limit).await
    }

    /// Reads a message. `limit` gives the longest allowed for its type, or refuses the type.
    pub async fn read_frame(&mut self, limit: impl FnOnce(u8) -> Result<usize>) -> Result<Frame, Hangup> {
        self.fill(1).await?;
        let kind = self.input[0];
        Ok(Frame { kind, body: self.read_body(1, limit(kind)?).await? })
    }

    /// Reads a message whose length, which counts itself, is `offset` bytes into the input.
    async fn read_body(&mut self, offset: usize, limit: usize) -> Result<Bytes, Hangup> {
        self.fill(offset + 4).await?;
        let length = (&self.input[offset..]).get_u32() as usize;
        if !(4..=limit).contains(&length) {
            let error = error!(ProtocolViolation, "invalid message length {length}");
            let detail = format!(
                "This message may have from 4 to {limit} bytes. For a statement, --max-message-size sets that."
            );
            return Err(error.with_detail(detail).into());
        }
        self.fill(offset + length).await?;
        self.input.advance(offset + 4);
        let body = self.input.split_to(length - 4).freeze();
        if length > READ_AHEAD_BYTES {
            // Lets the large allocation go when the message does.
            self.input = BytesMut::from(&self.input[..]);
        }
        Ok(body)
    }

    /// The buffer grows as bytes arrive, never by a length that the client merely claims.
    async fn fill(&mut self, length: usize) -> Result<(), Hangup> {
        if self.is_stopping() {
            return Err(Hangup::shutdown());
        }
        while self.input.len() < length {
            self.input.reserve(CHUNK_BYTES);
            if unless_stopping(&self.stopping, self.stream.read_buf(&mut self.input)).await? == 0 {
                return Err(Hangup::Silent);
            }
        }
        Ok(())
    }

    /// Completes when the client leaves or the server stops. What the client sends meanwhile is kept for later.
    pub async fn interrupted(&mut self) -> Hangup {
        if let Err(hangup) = self.fill(READ_AHEAD_BYTES).await {
            return hangup;
        }
        self.stopping.cancelled().await;
        Hangup::shutdown()
    }

    pub async fn flush(&mut self) -> Result<(), Hangup> {
        unless_stopping(&self.stopping, send(&mut self.stream, &mut self.output)).await
    }

    /// Waiting here for a slow client is what holds back the query that feeds it.
    pub async fn flush_if_full(&mut self) -> Result<(), Hangup> {
        if self.output.unsent().len() >= CHUNK_BYTES { self.flush().await } else { Ok(()) }
    }

    pub async fn close(mut self) {
        let farewell = async {
            send(&mut self.stream, &mut self.output).await?;
            self.stream.shutdown().await
        };
        // There is nobody left to tell of a failure.
        let _ = timeout(CLOSE_GRACE, farewell).await;
    }
}

async fn send(stream: &mut Box<dyn Stream>, output: &mut Output) -> io::Result<()> {
    while !output.unsent().is_empty() {
        match stream.write(output.unsent()).await? {
            0 => return Err(io::ErrorKind::WriteZero.into()),
            written => output.mark_sent(written),
        }
    }
    stream.flush().await
}

async fn unless_stopping<T>(
    stopping: &CancellationToken,
    io: impl Future<Output = io::Result<T>>,
) -> Result<T, Hangup> {
    tokio::select! {
        biased;
        result = io => Ok(result?),
        () = stopping.cancelled() => Err(Hangup::shutdown()),
    }
}
