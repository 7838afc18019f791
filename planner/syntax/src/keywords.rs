//! The words that PostgreSQL 15 restricts. Databricks' keywords are told by their context, and restrict nothing.

/// Where a word may stand without quotes. After `AS` in a select list, or after a dot, any word may.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reservation {
    /// It may name anything.
    Free,
    /// It may name a function or a type, but not a column or a table.
    FunctionOnly,
    Reserved,
}

/// Both lists are sorted.
#[rustfmt::skip]
const RESERVED: &[&str] = &[
    "all", "analyse", "analyze", "and", "any", "array", "as", "asc", "asymmetric", "both", "case", "cast", "check",
    "collate", "column", "constraint", "create", "current_catalog", "current_date", "current_role", "current_time",
    "current_timestamp", "current_user", "default", "deferrable", "desc", "distinct", "do", "else", "end", "except",
    "false", "fetch", "for", "foreign", "from", "grant", "group", "having", "in", "initially", "intersect", "into",
    "lateral", "leading", "limit", "localtime", "localtimestamp", "not", "null", "offset", "on", "only", "or",
    "order", "placing", "primary", "references", "returning", "select", "session_user", "some", "symmetric", "table",
    "then", "to", "trailing", "true", "union", "unique", "user", "using", "variadic", "when", "where", "window",
    "with",
];

#[rustfmt::skip]
const FUNCTION_ONLY: &[&str] = &[
    "authorization", "binary", "collation", "concurrently", "cross", "current_schema", "freeze", "full", "ilike",
    "inner", "is", "isnull", "join", "left", "like", "natural", "notnull", "outer", "overlaps", "right", "similar",
    "tablesample", "verbose",
];

pub fn reservation(word: &str) -> Reservation {
    match (RESERVED.binary_search(&word), FUNCTION_ONLY.binary_search(&word)) {
        (Ok(_), _) => Reservation::Reserved,
        (_, Ok(_)) => Reservation::FunctionOnly,
        _ => Reservation::Free,
    }
}

/// Each restricted word, whether it is wholly reserved, and whether it names an output column only after `AS`.
pub fn keywords() -> impl Iterator<Item = (&'static str, bool, bool)> {
    RESERVED.iter().chain(FUNCTION_ONLY).map(|word| (*word, reservation(word) == Reservation::Reserved, needs_as(word)))
}

/// Whether the word names an output column only after `AS`.
#[rustfmt::skip]
pub fn needs_as(word: &str) -> bool {
    matches!(
        word,
        "array" | "as" | "char" | "character" | "create" | "day" | "except" | "fetch" | "filter" | "for" | "from"
        | "grant" | "group" | "having" | "hour" | "intersect" | "into" | "isnull" | "limit" | "minute" | "month"
        | "notnull" | "offset" | "on" | "order" | "over" | "overlaps" | "precision" | "returning" | "second" | "to"
        | "union" | "varying" | "where" | "window" | "with" | "within" | "without" | "year"
    )
}

/// Whether the word calls a function without parentheses.
#[rustfmt::skip]
pub fn is_niladic(word: &str) -> bool {
    matches!(
        word,
        "current_catalog" | "current_date" | "current_role" | "current_schema" | "current_time" | "current_timestamp"
        | "current_user" | "localtime" | "localtimestamp" | "session_user" | "user"
    )
}

/// Words that PostgreSQL reserves, and that data often has as the names of columns.
pub fn is_column_in_databricks(word: &str) -> bool {
    matches!(
        word,
        "user"
            | "desc"
            | "asc"
            | "column"
            | "check"
            | "primary"
            | "unique"
            | "to"
            | "references"
            | "binary"
            | "freeze"
            | "verbose"
    )
}
