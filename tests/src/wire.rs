//! A client that sends single protocol messages, for what drivers hide: tags, portals and the transaction status.

use std::io::ErrorKind::{ConnectionReset, UnexpectedEof};
use std::io::{BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};

use bytes::Buf;
use tokio_postgres::config::Host;
use tokio_postgres::{Config, Error, NoTls};

use crate::{PATIENCE, block_on};

/// Answers are returned as text, such as `DataRow 1|a`, `Complete SELECT 1`, `Error 42601` and `Ready I`.
pub struct Wire {
    stream: BufReader<TcpStream>,
}

impl Wire {
    /// A socket on which nothing has been said.
    pub fn connect(address: SocketAddr) -> Self {
        Self::over(TcpStream::connect(address).expect("connect"))
    }

    pub fn log_in(url: &str) -> Self {
        let (wire, outcome) = Self::try_log_in(url);
        outcome.expect("log in");
        wire
    }

    /// Lets the driver do SCRAM on a copy of the socket, and returns the socket however that went.
    pub fn try_log_in(url: &str) -> (Self, Result<(), Error>) {
        let config: Config = url.parse().expect("the URL is valid");
        let ([Host::Tcp(host)], &[port]) = (config.get_hosts(), config.get_ports()) else {
            panic!("{url} does not name one host and port");
        };
        let stream = TcpStream::connect((host.as_str(), port)).expect("connect");
        let copy = stream.try_clone().expect("copy the socket");
        copy.set_nonblocking(true).expect("unblock the socket");
        let outcome = block_on(async {
            let copy = tokio::net::TcpStream::from_std(copy).expect("register the socket");
            // A connection that is never polled sends no Terminate.
            config.connect_raw(copy, NoTls).await.map(drop)
        });
        stream.set_nonblocking(false).expect("block the socket");
        (Self::over(stream), outcome)
    }

    fn over(stream: TcpStream) -> Self {
        stream.set_read_timeout(Some(PATIENCE)).and_then(|()| stream.set_nodelay(true)).expect("set up the socket");
        Self { stream: BufReader::new(stream) }
    }

    /// A failure to send is left to the next read, which then returns what the server said before it hung up.
    pub fn send_bytes(&mut self, bytes: &[u8]) -> &mut Self {
        let _ = self.stream.get_mut().write_all(bytes);
        self
    }

    pub fn send(&mut self, kind: u8, body: &[u8]) -> &mut Self {
        self.send_bytes(&[&[kind][..], &with_length(body)].concat())
    }

    pub fn startup(&mut self, version: u32, parameters: &[(&str, &str)]) -> &mut Self {
        let pairs: String = parameters.iter().map(|(name, value)| format!("{name}\0{value}\0")).collect();
        self.send_bytes(&with_length(&[&version.to_be_bytes(), pairs.as_bytes(), b"\0"].concat()))
    }

    pub fn query(&mut self, sql: &str) -> &mut Self {
        self.send(b'Q', format!("{sql}\0").as_bytes())
    }

    /// Leaves the parameters' types to the server.
    pub fn parse(&mut self, statement: &str, sql: &str) -> &mut Self {
        self.send(b'P', format!("{statement}\0{sql}\0\0\0").as_bytes())
    }

    /// Parameters are in text. Each result format is 0 for text or 1 for binary.
    pub fn bind(&mut self, portal: &str, statement: &str, parameters: &[&str], formats: &[u16]) -> &mut Self {
        let mut body = format!("{portal}\0{statement}\0\0\0").into_bytes();
        body.extend((parameters.len() as u16).to_be_bytes());
        for parameter in parameters {
            body.extend((parameter.len() as u32).to_be_bytes());
            body.extend(parameter.bytes());
        }
        body.extend((formats.len() as u16).to_be_bytes());
        body.extend(formats.iter().flat_map(|format| format.to_be_bytes()));
        self.send(b'B', &body)
    }

    pub fn describe_statement(&mut self, statement: &str) -> &mut Self {
        self.send(b'D', format!("S{statement}\0").as_bytes())
    }

    /// A limit of 0 is none.
    pub fn execute(&mut self, portal: &str, limit: u32) -> &mut Self {
        self.send(b'E', &[portal.as_bytes(), b"\0", &limit.to_be_bytes()].concat())
    }

    /// Parses, binds and executes through the unnamed statement and portal.
    pub fn run(&mut self, sql: &str) -> &mut Self {
        self.parse("", sql).bind("", "", &[], &[]).execute("", 0)
    }

    pub fn sync(&mut self) -> &mut Self {
        self.send(b'S', b"")
    }

    /// The answers up to the next ReadyForQuery, or to the end of the connection.
    pub fn answers(&mut self) -> Vec<String> {
        let mut answers = Vec::new();
        while let Some(answer) = self.answer() {
            let ready = answer.starts_with("Ready");
            answers.push(answer);
            if ready {
                break;
            }
        }
        answers
    }

    /// `None` once the server has hung up.
    pub fn answer(&mut self) -> Option<String> {
        let mut header = [0; 5];
        self.read(&mut header)?;
        let mut body = vec![0; (&header[1..]).get_u32() as usize - 4];
        self.read(&mut body)?;
        Some(describe(header[0], &body))
    }

    fn read(&mut self, buffer: &mut [u8]) -> Option<()> {
        match self.stream.read_exact(buffer) {
            Ok(()) => Some(()),
            Err(cause) if matches!(cause.kind(), UnexpectedEof | ConnectionReset) => None,
            Err(cause) => panic!("gave up waiting for the server: {cause}"),
        }
    }
}

fn with_length(body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32 + 4).to_be_bytes(), body].concat()
}

fn describe(kind: u8, mut body: &[u8]) -> String {
    let body = &mut body;
    match kind {
        b'1' => "Parsed".into(),
        b'2' => "Bound".into(),
        b'3' => "Closed".into(),
        b'c' => "CopyDone".into(),
        b'n' => "NoData".into(),
        b's' => "Suspended".into(),
        b'G' => "CopyIn".into(),
        b'H' => "CopyOut".into(),
        b'I' => "Empty".into(),
        b'C' => format!("Complete {}", string(body)),
        b'D' => format!("DataRow {}", list(body, value)),
        b'E' => format!("Error {}", sqlstate(body)),
        b'N' => format!("Notice {}", sqlstate(body)),
        b'R' => format!("Authentication {} {}", body.get_u32(), string(body)),
        b'S' => format!("Setting {}={}", string(body), string(body)),
        b'T' => format!("Columns {}", list(body, column)),
        b't' => format!("Parameters {}", list(body, |body| body.get_u32().to_string())),
        b'Z' => format!("Ready {}", char::from(body[0])),
        _ => format!("{} {}", char::from(kind), body.escape_ascii()),
    }
}

fn list(body: &mut &[u8], item: impl Fn(&mut &[u8]) -> String) -> String {
    (0..body.get_u16()).map(|_| item(body)).collect::<Vec<_>>().join("|")
}

fn string(body: &mut &[u8]) -> String {
    let length = body.iter().position(|&byte| byte == 0).unwrap_or(body.len());
    let text = String::from_utf8_lossy(&body[..length]).into_owned();
    body.advance(body.len().min(length + 1));
    text
}

fn value(body: &mut &[u8]) -> String {
    match usize::try_from(body.get_i32()) {
        Ok(length) => body.copy_to_bytes(length).escape_ascii().to_string(),
        Err(_) => "NULL".into(),
    }
}

/// The name, type OID and type modifier. The table's OID differs between servers.
fn column(body: &mut &[u8]) -> String {
    let name = string(body);
    body.advance(6);
    let (oid, _size, modifier, _format) = (body.get_u32(), body.get_i16(), body.get_i32(), body.get_i16());
    if modifier < 0 { format!("{name}:{oid}") } else { format!("{name}:{oid}({modifier})") }
}

fn sqlstate(body: &[u8]) -> String {
    let code = body.split(|&byte| byte == 0).find_map(|field| field.strip_prefix(b"C"));
    String::from_utf8_lossy(code.unwrap_or_default()).into_owned()
}
