//! No import of the engine runs upward.

use std::fs;
use std::path::Path;

use regex::Regex;

/// From the lowest up.
const FLOORS: [&str; 8] =
    ["runtime", "storage", "transaction", "connectors", "execute", "datasets", "maintenance", "session"];

/// The paths in a file that lead to a higher floor, or by the crate's root to who knows where.
fn upward_paths(file: &Path, source: &str) -> Vec<String> {
    let floor = file.iter().next().unwrap().to_str().unwrap();
    let level = FLOORS.iter().position(|known| *known == floor).unwrap_or_else(|| panic!("{floor} is no floor"));
    let mut allowed = FLOORS[..=level].to_vec();
    if floor == "connectors" {
        allowed.retain(|lower| *lower != "transaction");
    }
    let depth = file.iter().count() - usize::from(file.ends_with("mod.rs"));
    let from_root = Regex::new(&format!(r"\b(?:crate::|(?:super::){{{depth}}})(\w*)")).unwrap();
    // A test module is one level deeper, and may use the whole engine.
    let product = source.split("#[cfg(test)]").next().unwrap();
    let paths = from_root.captures_iter(product).filter(|path| !allowed.contains(&&path[1]));
    paths.map(|path| format!("{}: {}", file.display(), &path[0])).collect()
}

#[test]
fn each_floor_imports_only_those_below_it() {
    let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut floors_seen = Vec::new();
    let mut upward = Vec::new();
    for file in glob::glob(&format!("{}/**/*.rs", sources.display())).unwrap().map(Result::unwrap) {
        let within = file.strip_prefix(&sources).unwrap();
        if within == Path::new("lib.rs") || within == Path::new("engine.rs") {
            continue;
        }
        upward.extend(upward_paths(within, &fs::read_to_string(&file).unwrap()));
        floors_seen.push(within.iter().next().unwrap().to_owned());
    }
    floors_seen.dedup();
    assert_eq!(floors_seen.len(), FLOORS.len());
    assert_eq!(upward, [] as [&str; 0]);
}

#[test]
fn every_way_up_is_noticed() {
    let count = |file, source| upward_paths(Path::new(file), source).len();
    assert_eq!(count("storage/log.rs", "use crate::runtime::Cancel; use super::Folder;"), 0);
    assert_eq!(count("storage/log.rs", "use crate::session::Session;"), 1);
    assert_eq!(count("storage/log.rs", "use crate::{Engine, runtime};"), 1);
    assert_eq!(count("storage/log.rs", "use super::super::execute::Execution;"), 1);
    assert_eq!(count("storage/mod.rs", "use super::execute::Execution;"), 1);
    assert_eq!(count("connectors/files/mod.rs", "use crate::transaction::Snapshot;"), 1);
}
