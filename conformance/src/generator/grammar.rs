//! Reads the forms in `grammar/`. The head of `literals.txt` describes their notation.

use super::node::{Node, Role};
use std::collections::HashMap;
use std::sync::LazyLock;

const FILES: [&str; 7] = [
    include_str!("grammar/literals.txt"),
    include_str!("grammar/logic.txt"),
    include_str!("grammar/numbers.txt"),
    include_str!("grammar/strings.txt"),
    include_str!("grammar/times.txt"),
    include_str!("grammar/containers.txt"),
    include_str!("grammar/rewrites.txt"),
];

static SECTIONS: LazyLock<HashMap<&str, Vec<&str>>> = LazyLock::new(|| {
    let (mut sections, mut name) = (HashMap::<_, Vec<_>>::new(), "");
    for line in FILES.iter().flat_map(|file| file.lines()).filter(|line| !line.is_empty() && !line.starts_with('#')) {
        match line.strip_prefix('[').and_then(|line| line.strip_suffix(']')) {
            Some(heading) => name = heading,
            None => sections.entry(name).or_default().extend(line.split(';').map(str::trim)),
        }
    }
    sections
});

pub fn forms(section: &str) -> &'static [&'static str] {
    SECTIONS.get(section).map_or(&[], Vec::as_slice)
}

/// Splits a form at its first placeholder: the text before it, its name, and the rest.
pub fn split(form: &str) -> Option<(&str, &str, &str)> {
    let starts_name = |at: &usize| form[at + 1..].starts_with(|letter: char| letter.is_ascii_alphabetic());
    let at = form.match_indices('$').map(|(at, _)| at).find(starts_name)?;
    let rest = &form[at + 1..];
    let end = rest.find(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_').unwrap_or(rest.len());
    Some((&form[..at], &rest[..end], &rest[end..]))
}

/// Whether a form is one call, which needs no parentheses around it.
pub fn is_call(form: &str) -> bool {
    let arguments = form.trim_start_matches(|letter: char| letter.is_ascii_alphanumeric() || letter == '_');
    let mut depth = 0;
    let closed = arguments.char_indices().find(|(_, letter)| {
        depth += i32::from(*letter == '(') - i32::from(*letter == ')');
        depth == 0
    });
    closed.is_some_and(|(at, letter)| letter == ')' && at + 1 == arguments.len())
}

/// A form, with a node in place of each of its holes.
pub fn filled(mut form: &str, mut fill: impl FnMut(&str) -> Node) -> Node {
    let mut parts = Vec::new();
    while let Some((text, name, rest)) = split(form) {
        parts.extend([text.into(), fill(name)]);
        form = rest;
    }
    parts.push(form.into());
    Node::Group(Role::Plain, parts)
}
