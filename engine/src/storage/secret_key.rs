//! Where the key to the catalog's secrets comes from.

use std::fs;
use std::io::{ErrorKind, Write};
use std::path::Path;

use lakewire_catalog::SecretKey;
use lakewire_values::{Error, Result};

use super::{Layout, sync};

/// The key that was `given`, or else that of the data directory, if it has one.
pub(crate) fn find_key(layout: &Layout, given: Option<&str>) -> Result<Option<SecretKey>> {
    if let Some(text) = given {
        return SecretKey::new(text).map(Some);
    }
    let path = layout.secret_key();
    match fs::read_to_string(&path) {
        Ok(text) => SecretKey::new(&text)
            .map(Some)
            .map_err(|error| error.map_message(|message| format!("\"{}\": {message}", path.display()))),
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
        Err(cause) => Err(Error::io(format_args!("read \"{}\"", path.display()), &cause)),
    }
}

/// A new key is on disk, whole, before it seals anything.
pub(crate) fn find_or_make_key(layout: &Layout, given: Option<&str>) -> Result<SecretKey> {
    if let Some(key) = find_key(layout, given)? {
        return Ok(key);
    }
    let text = SecretKey::generate();
    let path = layout.secret_key();
    write_new(&layout.root, &path, &text)
        .map_err(|cause| Error::io(format_args!("write \"{}\"", path.display()), &cause))?;
    SecretKey::new(&text)
}

/// Only its owner may read the file.
fn write_new(folder: &Path, path: &Path, text: &str) -> std::io::Result<()> {
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    writeln!(draft, "{text}")?;
    draft.as_file().sync_all()?;
    fs::hard_link(draft.path(), path)?;
    draft.close()?;
    sync(folder)
}
