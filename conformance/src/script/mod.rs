//! Scripts in sqllogictest's format.

mod check;
mod player;
mod record;

use std::path::{Path, PathBuf};

use sqllogictest::DefaultColumnType;

pub use check::{Report, run};
pub use record::record;

use crate::Result;

type Record = sqllogictest::Record<DefaultColumnType>;

/// The scripts that come with this crate.
pub fn bundled() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("scripts")
}

/// The scripts among these files and under these folders, in order.
pub fn find(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut scripts = Vec::new();
    for path in paths {
        if path.is_dir() {
            let mut entries = path.read_dir()?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
            entries.retain(|entry| entry.is_dir() || entry.extension().is_some_and(|extension| extension == "slt"));
            entries.sort();
            scripts.extend(find(&entries)?);
        } else if path.is_file() {
            scripts.push(path.clone());
        } else {
            return Err(format!("no such script: {}", path.display()).into());
        }
    }
    Ok(scripts)
}

/// PostgreSQL cannot run the scripts of Lakewire's own statements, nor those that were recorded from Spark.
fn needs_lakewire(script: &Path) -> bool {
    script.parent().is_some_and(|folder| folder.ends_with("lakewire") || folder.ends_with("spark"))
}
