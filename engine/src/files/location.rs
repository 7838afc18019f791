//! From the path given to `read_files` to the files that it means.

use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use glob::{MatchOptions, Pattern};
use lakewire_catalog::{Body, Id, Namespace, Root, Volume};
use lakewire_values::{Error, Result, bail, error};
use walkdir::WalkDir;

use crate::cancel::Cancel;
use crate::transaction::Snapshot;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct InputFile {
    pub path: PathBuf,
    pub bytes: u64,
    /// Microseconds since the Unix epoch.
    pub modified: i64,
}

pub(crate) struct Location {
    /// A file or a folder, with links resolved so that each file has one name.
    base: PathBuf,
    /// What a file or one of its folders must match, below the base.
    pattern: Option<Pattern>,
}

fn is_hidden(name: &std::ffi::OsStr) -> bool {
    matches!(name.as_encoded_bytes().first(), Some(b'_' | b'.'))
}

impl Location {
    pub fn resolve(snapshot: &Snapshot, written: &str) -> Result<Self> {
        let local = written.strip_prefix("file://").unwrap_or(written);
        let (mut base, rest) = match local.strip_prefix("/Volumes/") {
            Some(within) => {
                let (volume, rest) = volume(&snapshot.root, within)?;
                (snapshot.core.layout.volume(volume), rest.trim_start_matches('/'))
            }
            None if local.is_empty() => bail!(InvalidParameterValue, "the path of read_files is empty"),
            None => (PathBuf::from("."), local),
        };
        let mut parts = Path::new(rest).components().peekable();
        let is_literal = |base: &Path, part: &Component| {
            !part.as_os_str().to_string_lossy().contains(['*', '?', '[', '{']) || base.join(part).exists()
        };
        while let Some(part) = parts.next_if(|part| is_literal(&base, part)) {
            base.push(part);
        }
        let glob = parts.collect::<PathBuf>().to_string_lossy().replace("[^", "[!");
        if glob.contains('{') {
            return Err(Error::unsupported("{…} in a path"));
        }
        let pattern = (!glob.is_empty()).then(|| Pattern::new(&glob)).transpose();
        let pattern = pattern
            .map_err(|cause| error!(InvalidParameterValue, "invalid pattern in \"{written}\": {}", cause.msg))?;
        let base = base.canonicalize().map_err(|cause| Error::io(format_args!("read \"{written}\""), &cause))?;
        Ok(Self { base, pattern })
    }

    pub fn holds(&self, file: &Path) -> bool {
        let Ok(below) = file.strip_prefix(&self.base) else { return false };
        let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
        let matches = |pattern: &Pattern| {
            below.ancestors().any(|path| path != Path::new("") && pattern.matches_path_with(path, options))
        };
        !below.iter().any(is_hidden) && self.pattern.as_ref().is_none_or(matches)
    }

    /// In the order of their paths.
    pub fn list(&self, cancel: &Cancel) -> Result<Vec<InputFile>> {
        let (mut files, mut has_links) = (Vec::new(), false);
        let walk = WalkDir::new(&self.base).follow_links(true).sort_by_file_name();
        for entry in walk.into_iter().filter_entry(|entry| entry.depth() == 0 || !is_hidden(entry.file_name())) {
            cancel.check()?;
            has_links |= entry.as_ref().is_ok_and(|entry| entry.path_is_symlink());
            let (metadata, path) = match entry.and_then(|entry| Ok((entry.metadata()?, entry.into_path()))) {
                Ok(found) => found,
                // It was renamed or removed during the walk.
                Err(cause)
                    if cause.depth() > 0
                        && cause.io_error().is_some_and(|cause| cause.kind() == ErrorKind::NotFound) =>
                {
                    continue;
                }
                Err(cause) => {
                    return Err(Error::io(format_args!("list \"{}\"", self.base.display()), &io::Error::from(cause)));
                }
            };
            // A link such as latest.json is another name for a file that is listed anyway.
            let is_alias = || path.canonicalize().is_ok_and(|real| real != path && self.holds(&real));
            if metadata.is_file() && self.holds(&path) && !(has_links && is_alias()) {
                if path.to_str().is_none() {
                    bail!(CharacterNotInRepertoire, "the name of the file \"{}\" is not UTF-8", path.display());
                }
                let modified = metadata.mtime().saturating_mul(1_000_000).saturating_add(metadata.mtime_nsec() / 1000);
                files.push(InputFile { path, bytes: metadata.len(), modified });
            }
        }
        Ok(files)
    }
}

/// The volume that `catalog/schema/volume/rest` is in, and the rest.
fn volume<'r, 'p>(root: &'r Root, path: &'p str) -> Result<(&'r Volume, &'p str)> {
    let mut parts = path.splitn(4, '/');
    let mut id = Id::SERVER;
    let missing = || {
        error!(UndefinedObject, "there is no volume at \"/Volumes/{path}\"")
            .with_hint("Such a path begins /Volumes/catalog/schema/volume.")
    };
    for namespace in [Namespace::Catalogs, Namespace::Schemas, Namespace::Volumes] {
        let name = parts.next().ok_or_else(missing)?;
        id = root
            .child(id, namespace, name)
            .or_else(|| root.child(id, namespace, &name.to_lowercase()))
            .ok_or_else(missing)?
            .id;
    }
    let rest = parts.next().unwrap_or_default();
    if Path::new(rest).components().any(|part| part == Component::ParentDir) {
        bail!(InvalidParameterValue, "a path in a volume cannot contain \"..\"");
    }
    match &root.object(id)?.body {
        Body::Volume(volume) => Ok((volume, rest)),
        _ => Err(missing()),
    }
}
