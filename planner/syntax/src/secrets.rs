//! Keeping the secrets among a statement's options out of whatever shows its text.

use std::borrow::Cow;

use crate::lexer::{self, Token};

/// What stands in a secret's place.
pub const HIDDEN: &str = "***";

const CLIENT_PREFIX: &str = "kafka.";
const SECRET_WORDS: &[&str] =
    &["password", "secret", "jaas", "token", "key.pem", "keystore.key", "oauthbearer", "credential", "passphrase"];

pub fn is_secret(option: &str) -> bool {
    let option = option.to_ascii_lowercase();
    option.starts_with(CLIENT_PREFIX) && SECRET_WORDS.iter().any(|word| option.contains(word))
}

/// The text with the value of each secret option replaced.
pub fn hide_secrets(sql: &str) -> Cow<'_, str> {
    if !sql.as_bytes().windows(b"kafka".len()).any(|word| word.eq_ignore_ascii_case(b"kafka")) {
        return sql.into();
    }
    let Ok(tokens) = lexer::tokenize(sql) else { return HIDDEN.into() };
    let (mut shown, mut copied, mut rest) = (String::new(), 0, &tokens[..]);
    while !rest.is_empty() {
        let (name, after) = dotted_name(rest);
        rest = after;
        if !is_secret(&name) {
            continue;
        }
        rest = &rest[usize::from(rest.first().is_some_and(|sign| matches!(sign.key(), "=" | "=>" | ":=")))..];
        let value;
        (value, rest) = rest.split_at(value_length(rest));
        if let (Some(first), Some(last)) = (value.first(), value.last()) {
            shown.extend([&sql[copied..first.offset], "'", HIDDEN, "'"]);
            copied = last.end();
        }
    }
    (shown + &sql[copied..]).into()
}

/// The first token's text, with any parts that dots join to it.
fn dotted_name<'t>(tokens: &'t [Token<'t>]) -> (String, &'t [Token<'t>]) {
    let (mut name, mut rest) = (tokens[0].value.to_string(), &tokens[1..]);
    while let [dot, part, after @ ..] = rest
        && dot.key() == "."
    {
        name.extend([".", &part.value]);
        rest = after;
    }
    (name, rest)
}

/// A value may be an expression, which runs to the end of its argument.
fn value_length(tokens: &[Token<'_>]) -> usize {
    let mut depth = 0;
    let is_inside = |token: &&Token| {
        depth += i32::from(token.key() == "(") - i32::from(token.key() == ")");
        depth > 0 || depth == 0 && !matches!(token.key(), "," | ";") && !token.text.is_empty()
    };
    tokens.iter().take_while(is_inside).count()
}
