//! From the path given to `read_files` to the files that it means.

use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use globset::{GlobBuilder, GlobMatcher};
use lakewire_catalog::{Body, Id, Namespace, Root, Volume};
use lakewire_planner::{FileRead, FileSelection};
use lakewire_values::{Error, Result, bail, error};
use object_store::ObjectStore;

use super::InputFile;
use crate::cloud::split_url;
use crate::transaction::Snapshot;

/// What Hive and Spark call the folder of a NULL.
const NULL_PARTITION: &str = "__HIVE_DEFAULT_PARTITION__";

pub(super) struct Location {
    /// A file or a folder, without a slash at its end. Links are resolved, so that each file has one name.
    pub base: String,
    /// The same under `/Volumes`, if it was written so.
    base_in_volume: Option<String>,
    /// `None` is the local disk.
    pub store: Option<Arc<dyn ObjectStore>>,
    /// What a file or one of its folders must match, below the base.
    pattern: Option<GlobMatcher>,
    name_pattern: Option<GlobMatcher>,
    selection: FileSelection,
}

/// The URL or the local path that a written one stands for, as a place that holds no glob, and the rest.
pub(crate) fn real_location<'w>(snapshot: &Snapshot, written: &'w str) -> Result<(String, &'w str)> {
    let local = written.strip_prefix("file://").unwrap_or(written);
    Ok(match (split_url(written), local.strip_prefix("/Volumes/")) {
        (Some((bucket, key)), _) => (bucket.to_owned(), key),
        (None, Some(within)) => {
            let (volume, rest) = volume(&snapshot.root, within)?;
            let folder = snapshot.core.layout.volume(volume);
            (folder.to_string_lossy().trim_end_matches('/').to_owned(), rest)
        }
        (None, None) if local.is_empty() => bail!(InvalidParameterValue, "the path is empty"),
        (None, None) => (if local.starts_with('/') { "" } else { "." }.to_owned(), local),
    })
}

fn matcher(pattern: &str, loose: bool) -> Result<GlobMatcher> {
    let glob = GlobBuilder::new(pattern).literal_separator(!loose).empty_alternates(true).build();
    Ok(glob
        .map_err(|cause| error!(InvalidParameterValue, "invalid pattern \"{pattern}\": {}", cause.kind()))?
        .compile_matcher())
}

impl Location {
    pub fn resolve(snapshot: &Snapshot, read: &FileRead) -> Result<Self> {
        let (mut base, rest) = real_location(snapshot, &read.path)?;
        let store = split_url(&base).map(|(bucket, _)| snapshot.core.cloud.store(bucket)).transpose()?;
        let mut parts = rest.split('/').filter(|part| !part.is_empty()).peekable();
        let mut written = read.path[..read.path.len() - rest.len()].trim_end_matches('/').to_owned();
        let is_literal = |base: &str, part: &str| {
            !part.contains(['*', '?', '[', '{']) || store.is_none() && Path::new(&format!("{base}/{part}")).exists()
        };
        while let Some(part) = parts.next_if(|part| is_literal(&base, part)) {
            [&mut base, &mut written].into_iter().for_each(|path| path.extend(["/", part]));
        }
        if store.is_none() {
            let real = PathBuf::from(if base.is_empty() { "/" } else { &base }).canonicalize();
            let real = real.map_err(|cause| Error::io(format_args!("read \"{}\"", read.path), &cause))?;
            base = real.to_string_lossy().trim_end_matches('/').to_owned();
        }
        let (glob, selection) = (parts.collect::<Vec<_>>().join("/"), read.selection.clone());
        Ok(Self {
            base,
            base_in_volume: written.starts_with("/Volumes/").then_some(written),
            store,
            pattern: (!glob.is_empty()).then(|| matcher(&glob, selection.loose_glob)).transpose()?,
            name_pattern: selection.name_pattern.as_deref().map(|pattern| matcher(pattern, false)).transpose()?,
            selection,
        })
    }

    /// Empty for the base itself.
    fn below<'p>(&self, path: &'p str) -> Option<&'p str> {
        path.strip_prefix(&self.base).and_then(|rest| if rest.is_empty() { Some(rest) } else { rest.strip_prefix('/') })
    }

    pub fn shown(&self, path: &str) -> String {
        let in_volume = self.base_in_volume.as_ref().zip(path.strip_prefix(&self.base));
        in_volume.map_or_else(|| path.to_owned(), |(base, rest)| format!("{base}{rest}"))
    }

    /// A name such as `_day=1` is a partition's, and is not hidden.
    pub fn enters(&self, folder: &str) -> bool {
        !folder.starts_with('.') && (folder.contains('=') || !folder.starts_with('_') && !self.selection.shallow)
    }

    pub fn holds(&self, file: &InputFile) -> bool {
        let FileSelection { modified_after, modified_before, .. } = self.selection;
        self.holds_path(&file.path)
            && modified_after.is_none_or(|after| file.modified > after)
            && modified_before.is_none_or(|before| file.modified < before)
    }

    pub fn holds_path(&self, path: &str) -> bool {
        let Some(below) = self.below(path) else { return false };
        let (folders, name) = below.rsplit_once('/').unwrap_or(("", below));
        let matches = |pattern: &GlobMatcher| {
            pattern.is_match(below) || below.match_indices('/').any(|(end, _)| pattern.is_match(&below[..end]))
        };
        !name.starts_with(['_', '.'])
            && (folders.is_empty() || folders.split('/').all(|folder| self.enters(folder)))
            && self.pattern.as_ref().is_none_or(matches)
            && self.name_pattern.as_ref().is_none_or(|pattern| pattern.is_match(file_name(path)))
    }

    /// The names and values of the `k=v` folders between the base and a file.
    pub fn partitions(&self, file: &InputFile) -> Vec<(String, Option<String>)> {
        let folders =
            self.below(&file.path).and_then(|below| below.rsplit_once('/')).map_or("", |(folders, _)| folders);
        let pairs = folders.split('/').filter_map(|folder| folder.split_once('=')).filter(|(name, _)| !name.is_empty());
        let decoded = |(name, value): (&str, &str)| {
            (unescaped(name), (!matches!(value, "" | NULL_PARTITION)).then(|| unescaped(value)))
        };
        pairs.map(decoded).collect()
    }
}

pub(super) fn file_name(path: &str) -> &str {
    path.rsplit_once('/').map_or(path, |(_, name)| name)
}

fn unescaped(text: &str) -> String {
    percent_encoding::percent_decode_str(text).decode_utf8().map_or_else(|_| text.to_owned(), String::from)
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
