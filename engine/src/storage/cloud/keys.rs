//! Keys that S3 allows and `object_store` cannot name, such as `a//b`. One of them would fail its whole listing.

use std::sync::LazyLock;

use regex::{Captures, Regex};

/// Stands in a listed key for each part that cannot be named. It is a noncharacter, which no real key should have.
pub(crate) const UNNAMEABLE: &str = "\u{fdd0}";

/// A listing's XML, with a key that can be named in the place of each that cannot.
pub(super) fn with_nameable_keys(listing: &str) -> String {
    static KEY: LazyLock<Regex> = LazyLock::new(|| Regex::new("<Key>([^<]*)</Key>").expect("the pattern is valid"));
    static CONTROL: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?i)[[:cntrl:]]|&#x0*(1?[0-9a-f]|7f);|&#0*([12]?[0-9]|3[01]|127);").expect("the pattern is valid")
    });
    let nameable = |found: &Captures| {
        let key = CONTROL.replace_all(&found[1], UNNAMEABLE);
        // A folder's marker ends with a slash.
        let (key, end) = key.strip_suffix('/').map_or((&*key, ""), |key| (key, "/"));
        let part =
            |part: &str| if matches!(part, "" | "." | "..") { format!("{part}{UNNAMEABLE}") } else { part.to_owned() };
        format!("<Key>{}{end}</Key>", key.split('/').map(part).collect::<Vec<_>>().join("/"))
    };
    KEY.replace_all(listing, nameable).into_owned()
}
