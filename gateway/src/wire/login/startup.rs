//! The packets that open a connection.

use std::mem;

use bytes::Bytes;
use lakewire_values::{Error, Result, bail};

use crate::wire::codec::{CancelKey, PROTOCOL_VERSION, Reader};

// These stand where a start-up packet has its protocol version.
const CANCEL_REQUEST: u32 = 1234 << 16 | 5678;
const TLS_REQUEST: u32 = 1234 << 16 | 5679;
const GSS_REQUEST: u32 = 1234 << 16 | 5680;

pub enum Opening {
    TlsRequest,
    GssRequest,
    Cancel(CancelKey),
    Startup(Startup),
}

#[derive(Default)]
pub struct Startup {
    pub minor_version: u16,
    pub user: String,
    pub database: Option<String>,
    /// In the order in which to apply them.
    pub settings: Vec<(String, String)>,
    /// The extensions to the protocol that the client asked for, of which we have none.
    pub protocol_options: Vec<String>,
}

impl Opening {
    pub fn decode(packet: Bytes) -> Result<Self> {
        let mut body = Reader::new(packet);
        let opening = match body.u32()? {
            TLS_REQUEST => Self::TlsRequest,
            GSS_REQUEST => Self::GssRequest,
            CANCEL_REQUEST => Self::Cancel(CancelKey { session: body.i32()?, secret: body.u32()? }),
            version => Self::Startup(Startup::decode(version, &mut body)?),
        };
        body.finish()?;
        Ok(opening)
    }
}

impl Startup {
    fn decode(version: u32, body: &mut Reader) -> Result<Self> {
        let (major, minor_version) = (version >> 16, version as u16);
        if major != PROTOCOL_VERSION >> 16 {
            bail!(FeatureNotSupported, "unsupported frontend protocol {major}.{minor_version}: server supports 3.0");
        }
        let mut startup = Self { minor_version, ..Self::default() };
        let mut named_settings = Vec::new();
        loop {
            let key = body.string()?;
            if key.is_empty() {
                break;
            }
            let value = body.string()?;
            match key.as_str() {
                "user" => startup.user = value,
                "database" => startup.database = Some(value).filter(|name| !name.is_empty()),
                "options" => startup.settings = parse_options(&value)?,
                "replication" if is_off(&value) => {}
                "replication" => return Err(Error::unsupported("replication")),
                _ if key.starts_with("_pq_.") => startup.protocol_options.push(key),
                _ => named_settings.push((key, value)),
            }
        }
        if startup.user.is_empty() {
            bail!(InvalidAuthorizationSpecification, "no user name specified in startup packet");
        }
        // As in PostgreSQL, a setting with a key of its own overrides one in `options`.
        startup.settings.append(&mut named_settings);
        Ok(startup)
    }
}

fn is_off(value: &str) -> bool {
    ["false", "off", "no", "0"].iter().any(|word| value.eq_ignore_ascii_case(word))
}

/// Reads the settings in a command line such as `-c search_path=gold --statement-timeout=5s`.
fn parse_options(options: &str) -> Result<Vec<(String, String)>> {
    let mut settings = Vec::new();
    let mut words = split_words(options).into_iter();
    while let Some(word) = words.next() {
        let setting = match word.strip_prefix("-c").or_else(|| word.strip_prefix("--")) {
            Some("") if word == "-c" => words.next().unwrap_or_default(),
            Some(setting) => setting.to_owned(),
            None => bail!(SyntaxError, "invalid command-line argument for server process: {word}"),
        };
        let Some((name, value)) = setting.split_once('=') else {
            bail!(SyntaxError, "-c {setting} requires a value");
        };
        settings.push((name.replace('-', "_"), value.to_owned()));
    }
    Ok(settings)
}

/// Splits at white space. A backslash makes the next character an ordinary one.
fn split_words(text: &str) -> Vec<String> {
    let mut words = Vec::new();
    let mut word = String::new();
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        match character {
            '\\' => word.extend(characters.next()),
            _ if character.is_ascii_whitespace() => words.push(mem::take(&mut word)),
            _ => word.push(character),
        }
    }
    words.push(word);
    words.retain(|word| !word.is_empty());
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_take_every_spelling() {
        let settings = parse_options(r" -c search_path=a,\ b  -cx=1=2 --statement-timeout=5s -c y=\\").unwrap();
        let settings: Vec<_> = settings.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
        assert_eq!(settings, [("search_path", "a, b"), ("x", "1=2"), ("statement_timeout", "5s"), ("y", r"\")]);
    }

    #[test]
    fn options_that_set_nothing_are_refused() {
        for options in ["-c", "-c x", "--", "--x", "-F", "x=1"] {
            assert!(parse_options(options).is_err(), "{options}");
        }
    }
}
