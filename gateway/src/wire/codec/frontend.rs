//! The messages that a client sends once it has logged in.

use std::num::NonZeroUsize;

use bytes::Bytes;
use lakewire_engine::Format;
use lakewire_values::{Error, Result, bail, error};

use super::{Frame, LARGE_MESSAGE_BYTES, Reader, SMALL_MESSAGE_BYTES};

pub enum Request {
    Query(String),
    Parse { name: String, sql: String, parameter_oids: Vec<u32> },
    Bind(Bind),
    Describe(Target),
    Execute { portal: String, limit: Option<NonZeroUsize> },
    Close(Target),
    Flush,
    Sync,
    CopyData(Bytes),
    CopyDone,
    CopyFail(String),
    FunctionCall,
    Terminate,
}

pub struct Bind {
    pub portal: String,
    pub statement: String,
    pub parameters: Vec<(Format, Option<Bytes>)>,
    pub result_formats: Formats,
}

pub enum Target {
    Statement(String),
    Portal(String),
}

/// A list of formats as Bind abbreviates it: none means text, and a single one applies to everything.
pub struct Formats(Vec<Format>);

impl Formats {
    /// One format for each of `count` values, or else how many were given.
    pub fn expand(self, count: usize) -> Result<Vec<Format>, usize> {
        match self.0[..] {
            [] => Ok(vec![Format::Text; count]),
            [format] => Ok(vec![format; count]),
            _ if self.0.len() == count => Ok(self.0),
            _ => Err(self.0.len()),
        }
    }
}

impl Frame {
    /// The longest message of a kind. An unknown kind means that the two sides no longer agree where messages start.
    pub fn limit(kind: u8) -> Result<usize> {
        match kind {
            b'Q' | b'P' | b'B' | b'F' | b'd' => Ok(LARGE_MESSAGE_BYTES),
            b'D' | b'E' | b'C' | b'H' | b'S' | b'c' | b'f' | b'X' => Ok(SMALL_MESSAGE_BYTES),
            _ => Err(unknown_kind(kind)),
        }
    }

    /// Whether the client waits for ReadyForQuery after this message, even if it is malformed.
    pub fn ends_exchange(&self) -> bool {
        matches!(self.kind, b'Q' | b'S' | b'F')
    }

    /// Whether this is Sync or Terminate, the only messages heeded after an error in the extended protocol.
    pub fn ends_skipping(&self) -> bool {
        matches!(self.kind, b'S' | b'X')
    }

    pub fn decode(self) -> Result<Request> {
        let mut body = Reader::new(self.body);
        let request = match self.kind {
            b'Q' => Request::Query(body.string()?),
            b'P' => {
                Request::Parse { name: body.string()?, sql: body.string()?, parameter_oids: body.list(Reader::u32)? }
            }
            b'B' => Request::Bind(bind(&mut body)?),
            b'D' => Request::Describe(target(&mut body, "DESCRIBE")?),
            b'E' => Request::Execute { portal: body.string()?, limit: row_limit(&mut body)? },
            b'C' => Request::Close(target(&mut body, "CLOSE")?),
            b'H' => Request::Flush,
            b'S' => Request::Sync,
            b'd' => Request::CopyData(body.rest()),
            b'c' => Request::CopyDone,
            b'f' => Request::CopyFail(body.string()?),
            b'F' => return Ok(Request::FunctionCall),
            b'X' => return Ok(Request::Terminate),
            kind => return Err(unknown_kind(kind)),
        };
        body.finish()?;
        Ok(request)
    }
}

fn unknown_kind(kind: u8) -> Error {
    error!(ProtocolViolation, "invalid frontend message type {kind}")
}

fn bind(body: &mut Reader) -> Result<Bind> {
    let portal = body.string()?;
    let statement = body.string()?;
    let formats = formats(body)?;
    let values = body.list(Reader::nullable_bytes)?;
    let formats = formats.expand(values.len()).map_err(|given| {
        error!(ProtocolViolation, "bind message has {given} parameter formats but {} parameters", values.len())
    })?;
    let parameters = formats.into_iter().zip(values).collect();
    Ok(Bind { portal, statement, parameters, result_formats: self::formats(body)? })
}

fn formats(body: &mut Reader) -> Result<Formats> {
    let format = |body: &mut Reader| match body.u16()? {
        0 => Ok(Format::Text),
        1 => Ok(Format::Binary),
        code => bail!(InvalidParameterValue, "unsupported format code: {}", code.cast_signed()),
    };
    body.list(format).map(Formats)
}

fn target(body: &mut Reader, message: &str) -> Result<Target> {
    match (body.u8()?, body.string()?) {
        (b'S', name) => Ok(Target::Statement(name)),
        (b'P', name) => Ok(Target::Portal(name)),
        (subtype, _) => bail!(ProtocolViolation, "invalid {message} message subtype {subtype}"),
    }
}

/// Zero or less means no limit.
fn row_limit(body: &mut Reader) -> Result<Option<NonZeroUsize>> {
    Ok(usize::try_from(body.i32()?).ok().and_then(NonZeroUsize::new))
}

#[cfg(test)]
mod tests {
    use lakewire_values::SqlState;

    use super::*;

    /// Portal "p", statement "s", the binary parameters "x" and NULL, and no result formats.
    const BIND: &[u8] = b"p\0s\0\0\x01\0\x01\0\x02\0\0\0\x01x\xff\xff\xff\xff\0\0";

    fn decode(kind: u8, body: &[u8]) -> Result<Request, SqlState> {
        Frame { kind, body: Bytes::copy_from_slice(body) }.decode().map_err(|error| error.state())
    }

    #[test]
    fn one_format_applies_to_every_parameter() {
        let Ok(Request::Bind(bind)) = decode(b'B', BIND) else { panic!("expected Bind") };
        assert!(bind.parameters == [(Format::Binary, Some(Bytes::from("x"))), (Format::Binary, None)]);
    }

    #[test]
    fn a_message_of_the_wrong_length_is_a_protocol_violation() {
        for length in 0..BIND.len() {
            assert_eq!(decode(b'B', &BIND[..length]).err(), Some(SqlState::ProtocolViolation), "{length} bytes");
        }
        assert_eq!(decode(b'B', &[BIND, b"\0"].concat()).err(), Some(SqlState::ProtocolViolation));
    }

    #[test]
    fn invalid_utf8_is_refused() {
        assert_eq!(decode(b'Q', b"SELECT '\xff'\0").err(), Some(SqlState::CharacterNotInRepertoire));
    }
}
