//! Recognising logs that were rotated, and files that were compressed or unpacked.

use std::collections::{HashMap, HashSet};

use lakewire_catalog::SourceFile;
use lakewire_values::{Result, error};

use super::{Listing, Move, Records, continues};
use crate::connectors::files::{FileSource, InputFile, file_name};
use crate::transaction::{Snapshot, file_key};

/// How many of a log's earlier files, newest first, a rotated one is compared with.
const ROTATIONS: usize = 8;

fn uncompressed(key: &str) -> Option<&str> {
    key.strip_suffix(".gz").or_else(|| key.strip_suffix(".zst"))
}

/// What `app.log.2.gz` and `app.log-20250304` were called before they were rotated.
pub(super) fn log_key(key: &str) -> &str {
    let plain = uncompressed(key).unwrap_or(key);
    let bare = plain.trim_end_matches(|last: char| last.is_ascii_digit() || matches!(last, '.' | '-' | '_'));
    if file_name(bare).contains('.') { bare } else { plain }
}

/// Files that were made from those that were read: by compressing or decompressing one, or by copying a log that was
/// then emptied.
pub(super) fn rotated(
    source: &FileSource,
    unknown: &[&InputFile],
    read: &Records,
    vacated: &HashMap<&str, &SourceFile>,
    key: &dyn Fn(&InputFile) -> String,
) -> Result<Vec<Move>> {
    let changed: HashMap<String, &InputFile> = unknown.iter().map(|file| (key(file), *file)).collect();
    let mut by_log: HashMap<&str, Vec<&str>> = HashMap::new();
    for old in vacated.keys().filter(|old| uncompressed(old).is_none()) {
        by_log.entry(log_key(old)).or_default().push(old);
    }
    by_log.values_mut().for_each(|olds| olds.sort_by_key(|old| std::cmp::Reverse(vacated[old].modified)));
    // Finding out reads the file, so it is done once.
    let mut replaced = HashMap::new();
    let mut has_left = |old: &str| match changed.get_key_value(old) {
        _ if vacated.contains_key(old) => Ok(true),
        Some((old, _)) if let Some(known) = replaced.get(old) => Ok(*known),
        Some((old, successor)) => {
            continues(source, successor, &read[old]).map(|is_same| *replaced.entry(old).or_insert(!is_same))
        }
        None => Ok(false),
    };
    let mut claimed = HashSet::new();
    let mut moves = Vec::new();
    for file in unknown {
        let to = key(file);
        let earlier = uncompressed(&to).and(by_log.get(log_key(&to))).into_iter().flatten().take(ROTATIONS).copied();
        let olds = uncompressed(&to).into_iter().chain(earlier).chain([log_key(&to)]).filter(|old| *old != to);
        let mut candidates: Vec<_> = olds.filter_map(|old| read.get_key_value(old)).collect();
        candidates.retain(|(old, then)| !claimed.contains(old) && then.bytes > 0 && then.digest.is_some());
        if let Some(own) = read.get(&to)
            && (candidates.is_empty() || continues(source, file, own)?)
        {
            continue;
        }
        // A short one, such as a header alone, begins any of them.
        candidates.sort_by_key(|(_, then)| std::cmp::Reverse(then.bytes));
        let mut origin = None;
        for (old, then) in candidates {
            if (uncompressed(&to) == Some(old) || has_left(old)?) && continues(source, file, then)? {
                origin = Some((old, then));
                break;
            }
        }
        // Compressing and decompressing keep a file's time.
        let mut twins =
            uncompressed(&to).map(String::from).into_iter().chain([to.clone() + ".gz", to.clone() + ".zst"]);
        let twin = twins.find_map(|twin| read.get_key_value(&twin).filter(|(_, then)| then.modified == file.modified));
        let (old, record) = match (origin, twin) {
            (Some((old, then)), _) if has_left(old)? => (old, *then),
            // The file that stays gives what it has gained, and this one only what it has beyond that.
            (Some((old, then)), _) => {
                let whole = |file: &InputFile| source.digest(file).map(|digest| file.record(Some(digest)));
                let stays = changed.get(old).map_or(Ok(*then), |grown| whole(grown))?;
                (old, if continues(source, file, &stays)? { stays } else { whole(file)? })
            }
            (None, Some((old, then)))
                if !read.contains_key(&to) && (then.digest.is_none() || uncompressed(old).is_some()) =>
            {
                (old, file.record(Some(source.digest(file)?)))
            }
            (None, _) => {
                if !read.contains_key(&to) {
                    expect_no_vanished_twin(&to, vacated).map_err(|error| source.blame(file, None, error))?;
                }
                continue;
            }
        };
        claimed.insert(old);
        moves.push(Move { from: has_left(old)?.then(|| old.clone()), to, record });
    }
    Ok(moves)
}

/// A new file may be a compressed one that was read, and has since been unpacked and changed.
fn expect_no_vanished_twin(key: &str, vacated: &HashMap<&str, &SourceFile>) -> Result<()> {
    match [".gz", ".zst"].into_iter().find(|suffix| vacated.contains_key(format!("{key}{suffix}").as_str())) {
        Some(suffix) => {
            Err(error!(ObjectNotInPrerequisiteState, "it may be the {suffix} file that was read, changed since")
                .with_hint("If it is, refresh in full. If it is not, give it another name."))
        }
        None => Ok(()),
    }
}

/// Whether a new file is a copy of a log that is about to be emptied. It is then left until that has happened.
pub fn is_being_rotated(snapshot: &Snapshot, listing: &Listing, file: &InputFile, read: &Records) -> Result<bool> {
    let key = file_key(snapshot, &file.path);
    let log = log_key(key);
    if log == key || uncompressed(key).is_some() || !listing.source.is_local() || !read.contains_key(log) {
        return Ok(false);
    }
    match listing.files.iter().find(|other| file_key(snapshot, &other.path) == log) {
        Some(live) => continues(listing.source, live, &file.record(Some(listing.source.digest(file)?))),
        None => Ok(false),
    }
}
