//! A tree on one line: its `Debug` form without positions, defaults and wrappers. Being generic, it hides no field.

use std::fmt::Debug;

pub fn of(tree: &impl Debug) -> String {
    let text = format!("{tree:?}");
    let outline = value(&mut text.as_str());
    outline.strip_prefix('[').and_then(|inner| inner.strip_suffix(']')).unwrap_or(&outline).to_owned()
}

type Member<'a> = (&'a str, String);

fn value(text: &mut &str) -> String {
    if text.starts_with('"') {
        return string(text);
    }
    let name = word(text);
    *text = text.trim_start();
    match text.chars().next() {
        Some('[') => format!("[{}]", join(&members(text))),
        Some('(' | '{') => node(name, &members(text)),
        _ => name.to_owned(),
    }
}

fn word<'a>(text: &mut &'a str) -> &'a str {
    let length = text.find(|c: char| !c.is_alphanumeric() && !"_-.".contains(c)).unwrap_or(text.len());
    let (word, rest) = text.split_at(length);
    *text = rest;
    word
}

fn string(text: &mut &str) -> String {
    let mut end = 1;
    while text.as_bytes()[end] != b'"' {
        end += if text.as_bytes()[end] == b'\\' { 2 } else { 1 };
    }
    let content = text[1..end].replace("\\\"", "\"");
    *text = &text[end + 1..];
    format!("'{content}'")
}

fn members<'a>(text: &mut &'a str) -> Vec<Member<'a>> {
    let named = text.starts_with('{');
    let mut members = Vec::new();
    *text = &text[1..];
    loop {
        *text = text.trim_start_matches([',', ' ']);
        if let Some(rest) = text.strip_prefix([')', ']', '}']) {
            *text = rest;
            return members;
        }
        let field = if named { word(text) } else { "" };
        *text = text.trim_start_matches([':', ' ']);
        let value = value(text);
        // `Some(false)` and `Some([])` say something, unlike their bare forms.
        let is_default = named && matches!(value.as_str(), "None" | "false" | "[]" | "With()" | "No" | "Postgres");
        if !matches!(field, "position" | "span") && !is_default && (field, value.as_str()) != ("parameters", "0") {
            members.push((field, value));
        }
    }
}

fn node(name: &str, members: &[Member]) -> String {
    let bare = |text: &str| text[1..text.len() - 1].to_owned();
    match (name, members) {
        ("Some", [(_, inner)]) if matches!(inner.as_str(), "false" | "[]") => format!("Some({inner})"),
        ("Ident", [(_, name)]) => bare(name),
        ("Ident", [(_, name), _quoted]) => format!("\"{}\"", bare(name)),
        ("Name", [(_, parts)]) => bare(parts).replace(", ", "."),
        ("Number", [(_, digits)]) => bare(digits),
        ("Binary", [(_, op), (_, left), (_, right)]) => format!("({left} {} {right})", bare(op)),
        ("Prefix", [(_, op), (_, operand)]) => format!("({} {operand})", bare(op)),
        ("Argument", [(_, name), (_, value)]) => format!("{name} => {value}"),
        ("Call", [("name", name)]) => format!("{name}()"),
        ("Call", [("name", name), ("args", args)]) => format!("{name}({})", bare(args)),
        ("Some" | "Expr" | "Column" | "String" | "Argument" | "Parsed" | "Query" | "OrderItem", [(_, inner)])
        | ("Call", [("", inner)])
        | ("Table" | "Alias" | "Target", [("name", inner)])
        | ("Join", [("join", inner)]) => inner.clone(),
        (_, [("", inner)]) if inner.starts_with(&format!("{name}(")) => inner.clone(),
        _ => format!("{name}({})", join(members)),
    }
}

fn join(members: &[Member]) -> String {
    let show = |(field, value): &Member| match (*field, value.as_str()) {
        ("", value) => value.to_owned(),
        (field, "true") => field.to_owned(),
        (field, value) => format!("{field}: {value}"),
    };
    members.iter().map(show).collect::<Vec<_>>().join(", ")
}
