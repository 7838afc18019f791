//! Sets of characters. Both matchers work from the same ranges, so they cannot disagree on what a letter is.

use std::fmt::{self, Write};
use std::sync::OnceLock;

use crate::text::letters::{is_alphanumeric, to_lower, to_upper};

/// Inclusive ranges, in order and apart.
#[derive(Clone, Debug, Default)]
pub(super) struct Class(Vec<(char, char)>);

type Membership = fn(char) -> bool;

const NAMED: [(&str, Membership); 14] = [
    ("alnum", is_alphanumeric),
    ("alpha", |c| is_alphanumeric(c) && !c.is_ascii_digit()),
    ("ascii", |c| c.is_ascii()),
    ("blank", |c| matches!(c, ' ' | '\t')),
    ("cntrl", char::is_control),
    ("digit", |c| c.is_ascii_digit()),
    ("graph", is_visible),
    ("lower", |c| c.is_lowercase() || to_upper(c) != c),
    ("print", is_printable),
    ("punct", |c| is_visible(c) && !is_alphanumeric(c)),
    ("space", is_space),
    ("upper", |c| c.is_uppercase() || to_lower(c) != c),
    ("word", |c| is_alphanumeric(c) || c == '_'),
    ("xdigit", |c| c.is_ascii_hexdigit()),
];

/// White space at which a line may break.
pub(super) fn is_space(character: char) -> bool {
    character.is_whitespace() && !matches!(character, '\u{85}' | '\u{A0}' | '\u{2007}' | '\u{202F}')
}

fn is_printable(character: char) -> bool {
    !character.is_control() && !matches!(character, '\u{2028}' | '\u{2029}')
}

fn is_visible(character: char) -> bool {
    is_printable(character) && !is_space(character)
}

impl Class {
    pub fn range(first: char, last: char) -> Self {
        Self(vec![(first, last)])
    }

    /// The class that `[:name:]` stands for.
    pub fn named(name: &str) -> Option<&'static Self> {
        static BUILT: [OnceLock<Class>; NAMED.len()] = [const { OnceLock::new() }; NAMED.len()];
        let index = NAMED.iter().position(|(known, _)| *known == name)?;
        let members = ('\0'..=char::MAX).filter(|&character| NAMED[index].1(character));
        Some(BUILT[index].get_or_init(|| Self::from_sorted(members.map(|member| (member, member)))))
    }

    pub fn word() -> &'static Self {
        Self::named("word").expect("the class is listed")
    }

    fn from_sorted(ranges: impl IntoIterator<Item = (char, char)>) -> Self {
        let mut merged: Vec<(char, char)> = Vec::new();
        for (first, last) in ranges {
            match merged.last_mut() {
                Some((_, end)) if u32::from(first) <= u32::from(*end) + 1 => *end = last.max(*end),
                _ => merged.push((first, last)),
            }
        }
        Self(merged)
    }

    pub fn union(mut self, other: &Self) -> Self {
        self.0.extend(&other.0);
        self.0.sort();
        Self::from_sorted(self.0)
    }

    pub fn complement(&self) -> Self {
        let starts = [Some('\0')].into_iter().chain(self.0.iter().map(|&(_, last)| (last..=char::MAX).nth(1)));
        let ends = self.0.iter().map(|&(first, _)| ('\0'..first).next_back()).chain([Some(char::MAX)]);
        Self(starts.zip(ends).filter_map(|(start, end)| start.zip(end)).filter(|(start, end)| start <= end).collect())
    }

    pub fn with_both_cases(self) -> Self {
        let members = self.0.iter().flat_map(|&(first, last)| first..=last);
        let others = members.flat_map(|member| [to_lower(member), to_upper(member)]).filter(|&c| !self.contains(c));
        Self(others.map(|other| (other, other)).collect()).union(&self)
    }

    pub fn contains(&self, character: char) -> bool {
        let index = self.0.partition_point(|&(_, last)| last < character);
        self.0.get(index).is_some_and(|&(first, _)| first <= character)
    }

    pub fn range_count(&self) -> usize {
        self.0.len()
    }
}

/// Prints in the syntax of `fancy-regex`.
impl fmt::Display for Class {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_empty() {
            return f.write_str(r"[^\s\S]");
        }
        f.write_char('[')?;
        for &(first, last) in &self.0 {
            write!(f, "\\x{{{:x}}}-\\x{{{:x}}}", u32::from(first), u32::from(last))?;
        }
        f.write_char(']')
    }
}
