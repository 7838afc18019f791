//! Letters and their case, as the C library sees them in the C.UTF-8 locale: one character at a time.

use std::sync::LazyLock;

use fancy_regex::Regex;

pub(crate) fn to_lower(character: char) -> char {
    character.to_lowercase().next().unwrap_or(character)
}

pub(crate) fn to_upper(character: char) -> char {
    let mut upper = character.to_uppercase();
    let single = match character {
        _ if upper.len() == 1 => upper.next(),
        // Greek letters with an iota below have a one-character capital as well as their longer one.
        '\u{1F80}'..='\u{1FAF}' => char::from_u32(u32::from(character) | 8),
        '\u{1FB3}' | '\u{1FC3}' | '\u{1FF3}' => char::from_u32(u32::from(character) + 9),
        _ => None,
    };
    single.unwrap_or(character)
}

pub(crate) fn lowercase(text: &str) -> String {
    if text.is_ascii() { text.to_ascii_lowercase() } else { text.chars().map(to_lower).collect() }
}

pub(crate) fn uppercase(text: &str) -> String {
    if text.is_ascii() { text.to_ascii_uppercase() } else { text.chars().map(to_upper).collect() }
}

/// Letters and decimal digits. Rust's own test also takes fractions and superscripts.
pub(crate) fn is_alphanumeric(character: char) -> bool {
    static DIGIT: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\p{Nd}").expect("the pattern is valid"));
    let is_digit = || DIGIT.is_match(character.encode_utf8(&mut [0; 4])).unwrap_or(false);
    character.is_alphabetic() || character.is_ascii_digit() || (character.is_numeric() && is_digit())
}
