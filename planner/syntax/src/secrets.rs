//! Keeping a statement's secrets out of whatever shows its text.

use std::borrow::Cow;

use crate::lexer::{self, Token};

/// What stands in a secret's place.
pub const HIDDEN: &str = "***";

const CLIENT_PREFIX: &str = "kafka.";
const SECRET_WORDS: &[&str] =
    &["password", "secret", "jaas", "token", "key.pem", "keystore.key", "oauthbearer", "credential", "passphrase"];

/// A text without any of these holds no secret, and need not be taken apart.
const TELLTALES: &[&str] = &["kafka", "password", "credential", "connection"];

pub fn is_secret(option: &str) -> bool {
    let option = option.to_ascii_lowercase();
    option.starts_with(CLIENT_PREFIX) && SECRET_WORDS.iter().any(|word| option.contains(word))
}

/// The text with these replaced: passwords, the values of secret options, and all options of a credential or a connection.
pub fn hide_secrets(sql: &str) -> Cow<'_, str> {
    let mentions =
        |word: &&str| sql.as_bytes().windows(word.len()).any(|part| part.eq_ignore_ascii_case(word.as_bytes()));
    if !TELLTALES.iter().any(mentions) {
        return sql.into();
    }
    let Ok(tokens) = lexer::tokenize(sql) else { return HIDDEN.into() };
    let (mut shown, mut copied, mut rest) = (String::new(), 0, &tokens[..]);
    while let [first, following @ ..] = rest {
        let (name, after) = dotted_name(rest);
        let value;
        (value, rest) = match (first.key(), following) {
            ("password", [password, ..]) if password.is_text() => following.split_at(1),
            ("credential" | "connection", _) if let Some(list) = option_list(following) => {
                let length =
                    list.iter().take_while(|token| !matches!(token.key(), ")" | ";") && !token.text.is_empty());
                list.split_at(length.count())
            }
            _ if is_secret(&name) => {
                let has_sign = after.first().is_some_and(|sign| matches!(sign.key(), "=" | "=>" | ":="));
                let value = &after[usize::from(has_sign)..];
                value.split_at(value_length(value))
            }
            _ => (&[][..], after),
        };
        if let (Some(first), Some(last)) = (value.first(), value.last()) {
            shown.extend([&sql[copied..first.offset], "'", HIDDEN, "'"]);
            copied = last.end();
        }
    }
    (shown + &sql[copied..]).into()
}

/// What follows `OPTIONS (`, if that comes within the longest head that a credential or a connection can have.
fn option_list<'t>(tokens: &'t [Token<'t>]) -> Option<&'t [Token<'t>]> {
    const LONGEST_HEAD: usize = ["if", "not", "exists", "name", "type", "kafka"].len();
    let start =
        tokens.windows(2).take(LONGEST_HEAD + 1).position(|pair| pair[0].key() == "options" && pair[1].key() == "(")?;
    Some(&tokens[start + 2..])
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
