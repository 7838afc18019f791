//! The server's half of the messages of SCRAM-SHA-256 (RFC 5802, RFC 7677). The engine holds the keys.

use base64::prelude::{BASE64_STANDARD as BASE64, Engine as _};
use lakewire_values::{Error, Result, error};

/// The only mechanism offered: there is no `-PLUS` form, and so no channel binding.
pub const MECHANISM: &str = "SCRAM-SHA-256";

/// An exchange that waits for the client's proof.
pub struct Challenge {
    gs2_header: String,
    client_first_bare: String,
    nonce: String,
    server_first: String,
}

/// A proof, and the transcript that it must sign.
pub struct Claim {
    pub auth_message: String,
    pub proof: [u8; 32],
}

impl Challenge {
    /// Reads `flag,[a=identity],n=user,r=nonce[,extensions]`.
    pub fn new(client_first: &[u8], server_nonce: &str, salt: &[u8], iterations: u32) -> Result<Self> {
        let mut parts = text(client_first)?.splitn(3, ',');
        let (Some(flag), Some(identity), Some(bare)) = (parts.next(), parts.next(), parts.next()) else {
            return Err(malformed("The GS2 header is incomplete."));
        };
        match flag {
            // "y" says that the client could bind but saw no offer. It would reveal a downgrade had we made one.
            "n" | "y" => {}
            _ if flag.starts_with("p=") => return Err(malformed("Channel binding was not offered.")),
            _ => return Err(malformed("The channel-binding flag is unknown.")),
        }
        if !identity.is_empty() {
            return Err(Error::unsupported("a SCRAM authorization identity"));
        }
        if bare.starts_with("m=") {
            return Err(Error::unsupported("a mandatory SCRAM extension"));
        }
        let mut attributes = bare.split(',');
        // The user that counts is the one in the start-up packet.
        attribute(attributes.next(), "n=")?;
        let client_nonce = attribute(attributes.next(), "r=")?;
        if client_nonce.is_empty() || !client_nonce.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(malformed("The nonce is not printable text."));
        }
        let nonce = format!("{client_nonce}{server_nonce}");
        let server_first = format!("r={nonce},s={},i={iterations}", BASE64.encode(salt));
        Ok(Self { gs2_header: format!("{flag},,"), client_first_bare: bare.to_owned(), nonce, server_first })
    }

    pub fn server_first(&self) -> &str {
        &self.server_first
    }

    /// Reads `c=header,r=nonce[,extensions],p=proof`.
    pub fn read_answer(self, client_final: &[u8]) -> Result<Claim> {
        let (signed, proof) = text(client_final)?.rsplit_once(",p=").ok_or_else(|| malformed("There is no proof."))?;
        let mut attributes = signed.split(',');
        // The header is repeated here so that the proof covers it.
        if attribute(attributes.next(), "c=")? != BASE64.encode(&self.gs2_header) {
            return Err(malformed("The channel binding differs from the first message's."));
        }
        if attribute(attributes.next(), "r=")? != self.nonce {
            return Err(malformed("The nonce does not match."));
        }
        let proof = BASE64.decode(proof).ok().and_then(|proof| proof.try_into().ok());
        Ok(Claim {
            auth_message: format!("{},{},{signed}", self.client_first_bare, self.server_first),
            proof: proof.ok_or_else(|| malformed("The proof is not 32 bytes in base64."))?,
        })
    }
}

pub fn nonce() -> String {
    BASE64.encode(rand::random::<[u8; 18]>())
}

pub fn server_final(signature: &[u8]) -> String {
    format!("v={}", BASE64.encode(signature))
}

fn text(message: &[u8]) -> Result<&str> {
    str::from_utf8(message).ok().filter(|text| !text.contains('\0')).ok_or_else(|| malformed("It is not UTF-8 text."))
}

fn attribute<'a>(attribute: Option<&'a str>, prefix: &str) -> Result<&'a str> {
    attribute.and_then(|text| text.strip_prefix(prefix)).ok_or_else(|| malformed(format!("Expected \"{prefix}\".")))
}

fn malformed(detail: impl Into<String>) -> Error {
    error!(ProtocolViolation, "malformed SCRAM message").with_detail(detail)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn challenge(header: &str) -> Result<Challenge> {
        Challenge::new(format!("{header}n=,r=client").as_bytes(), "server", b"salt", 4096)
    }

    fn answer(header: &str, repeated_header: &str, nonce: &str) -> Result<Claim> {
        let message = format!("c={},r={nonce},p={}", BASE64.encode(repeated_header), BASE64.encode([7; 32]));
        challenge(header)?.read_answer(message.as_bytes())
    }

    #[test]
    fn the_proof_signs_the_whole_exchange() {
        let claim = answer("n,,", "n,,", "clientserver").unwrap();
        assert_eq!(claim.auth_message, "n=,r=client,r=clientserver,s=c2FsdA==,i=4096,c=biws,r=clientserver");
        assert_eq!(claim.proof, [7; 32]);
    }

    #[test]
    fn a_client_may_support_channel_binding_but_not_use_it() {
        assert!(answer("y,,", "y,,", "clientserver").is_ok());
        assert!(challenge("p=tls-server-end-point,,").is_err());
    }

    #[test]
    fn the_answer_must_repeat_the_header_and_the_nonce() {
        assert!(answer("n,,", "y,,", "clientserver").is_err());
        assert!(answer("n,,", "n,,", "client").is_err());
    }
}
