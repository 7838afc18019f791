//! From a new socket to a session: encryption, the start-up packet and the password. Every error here is fatal.

mod scram;
mod startup;

use std::net::IpAddr;

use bytes::Bytes;
use lakewire_engine::Session;
use lakewire_values::{Result, bail, error};
use tokio::sync::SemaphorePermit;
use tokio::time::{sleep, timeout};

use self::scram::Challenge;
use self::startup::{Opening, Startup};
use super::codec::{Authentication, Reader, SMALL_MESSAGE_BYTES};
use super::socket::Socket;
use super::{Gateway, Hangup};

pub async fn log_in<'g>(
    socket: &mut Socket,
    gateway: &'g Gateway,
    peer: IpAddr,
) -> Result<(Session, SemaphorePermit<'g>), Hangup> {
    let full = |_| {
        error!(TooManyConnections, "sorry, too many clients already")
            .with_hint("The server's --max-connections says how many it takes.")
    };
    let _stranger = gateway.strangers.try_acquire().map_err(full)?;
    let identify = async {
        let startup = negotiate(socket, gateway, peer).await?;
        authenticate(socket, gateway, &startup.user, peer).await?;
        Ok::<_, Hangup>(startup)
    };
    let startup = timeout(gateway.limits.login_timeout, identify)
        .await
        .map_err(|_| error!(QueryCanceled, "canceling authentication due to timeout"))??;
    let place = gateway.clients.try_acquire().map_err(full)?;
    Ok((gateway.engine.connect(&startup.user, Some(peer), startup.database.as_deref(), startup.settings).await?, place))
}

/// Answers what may come before the start-up packet, and returns that packet.
async fn negotiate(socket: &mut Socket, gateway: &Gateway, peer: IpAddr) -> Result<Startup, Hangup> {
    let (mut asked_for_tls, mut asked_for_gss, mut encrypted) = (false, false, false);
    loop {
        match Opening::decode(socket.read_packet(SMALL_MESSAGE_BYTES).await?)? {
            Opening::TlsRequest if !asked_for_tls => {
                asked_for_tls = true;
                answer_encryption_request(socket, gateway.tls.is_some()).await?;
                if let Some(tls) = &gateway.tls {
                    socket.start_tls(&tls.acceptor).await?;
                    encrypted = true;
                }
            }
            Opening::GssRequest if !asked_for_gss && !encrypted => {
                asked_for_gss = true;
                answer_encryption_request(socket, false).await?;
            }
            Opening::TlsRequest | Opening::GssRequest => {
                return Err(error!(ProtocolViolation, "encryption was already negotiated").into());
            }
            // Heeded even where TLS is required, because many drivers always cancel in the clear.
            Opening::Cancel(key) => {
                gateway.cancel_keys.cancel(key);
                return Err(Hangup::Silent);
            }
            Opening::Startup(_) if !encrypted && gateway.tls.as_ref().is_some_and(|tls| tls.is_required_of(peer)) => {
                let error = error!(InvalidAuthorizationSpecification, "this server requires TLS");
                return Err(error.with_hint("Connect with sslmode=require.").into());
            }
            Opening::Startup(startup) => {
                if startup.minor_version > 0 || !startup.protocol_options.is_empty() {
                    socket.output.negotiate_protocol_version(&startup.protocol_options);
                }
                return Ok(startup);
            }
        }
    }
}

async fn answer_encryption_request(socket: &mut Socket, accepted: bool) -> Result<(), Hangup> {
    // Anyone on the path could have added these bytes, and after the handshake they would pass for encrypted ones.
    if socket.has_unread_input() {
        return Err(error!(ProtocolViolation, "received unencrypted data after a request for encryption").into());
    }
    socket.output.encryption_answer(accepted);
    socket.flush().await
}

/// An unknown user has a decoy verifier, and so takes the same steps to the same error as a wrong password.
async fn authenticate(socket: &mut Socket, gateway: &Gateway, user: &str, peer: IpAddr) -> Result<(), Hangup> {
    let verifier = gateway.engine.verifier(user);
    let initial = ask(socket, Authentication::Sasl { mechanism: scram::MECHANISM }).await?;
    let client_first = match initial_response(initial)? {
        Some(message) => message,
        // SASL lets a client hold back its first message until it is given an empty challenge.
        None => ask(socket, Authentication::SaslContinue("")).await?,
    };
    let challenge = Challenge::new(&client_first, &scram::nonce(), verifier.salt(), verifier.iterations())?;
    let client_final = ask(socket, Authentication::SaslContinue(challenge.server_first())).await?;
    let claim = challenge.read_answer(&client_final)?;
    let signature = verifier.check_proof(claim.auth_message.as_bytes(), &claim.proof);
    let (verdict, delay) = gateway.throttle.judge(&gateway.engine, peer, user, signature);
    if !delay.is_zero() {
        gateway.stopping.run_until_cancelled(sleep(delay)).await.ok_or_else(Hangup::shutdown)?;
    }
    let signature = verdict?;
    socket.output.authentication(Authentication::SaslFinal(&scram::server_final(&signature)));
    socket.output.authentication(Authentication::Ok);
    Ok(())
}

async fn ask(socket: &mut Socket, question: Authentication<'_>) -> Result<Bytes, Hangup> {
    socket.output.authentication(question);
    socket.flush().await?;
    let limit = |kind| match kind {
        b'p' | b'X' => Ok(SMALL_MESSAGE_BYTES),
        _ => bail!(ProtocolViolation, "expected SASL response, got message type {kind}"),
    };
    let frame = socket.read_frame(limit).await?;
    if frame.kind == b'X' { Err(Hangup::Silent) } else { Ok(frame.body) }
}

fn initial_response(body: Bytes) -> Result<Option<Bytes>> {
    let mut body = Reader::new(body);
    if body.string()? != scram::MECHANISM {
        bail!(ProtocolViolation, "client selected an invalid SASL authentication mechanism");
    }
    let message = body.nullable_bytes()?;
    body.finish()?;
    Ok(message)
}
