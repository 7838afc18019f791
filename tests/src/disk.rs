//! A disk that can lose power or fill up. `disk/shim.c` says how.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{Folder, Process};

pub struct Disk {
    contents: Folder,
    state: Folder,
    library: Folder,
}

impl Disk {
    /// `None` where there is no `/proc` to tell a descriptor's path.
    pub fn new() -> Option<Self> {
        let disk = cfg!(target_os = "linux").then(|| Self {
            contents: Folder::new(),
            state: Folder::new(),
            library: Folder::new(),
        })?;
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/disk/shim.c");
        let built = Process::run(
            Command::new("cc").args(["-shared", "-fPIC", "-Wall", "-Werror", source, "-o"]).arg(disk.shim()),
        );
        assert!(built.status.success(), "{}", built.stderr);
        Some(disk)
    }

    fn shim(&self) -> PathBuf {
        self.library.path().join("shim.so")
    }

    pub fn path(&self) -> &Path {
        self.contents.path()
    }

    /// Has a process use it.
    pub fn mount<'c>(&self, command: &'c mut Command) -> &'c mut Command {
        command.env("LD_PRELOAD", self.shim()).env("SHIM_DISK", self.path()).env("SHIM_STATE", self.state.path())
    }

    pub fn fill_after(&self, writes: usize) {
        fs::rename(self.state.write("filling", writes.to_string()), self.state.path().join("full")).unwrap();
    }

    pub fn make_room(&self) {
        fs::remove_file(self.state.path().join("full")).unwrap();
    }

    /// Leaves only what was synced. The process must have ended.
    pub fn cut_power(&self) {
        let clear = |folder: &Path| fs::remove_dir_all(folder).and_then(|()| fs::create_dir(folder)).unwrap();
        clear(self.path());
        self.rebuild(&fs::read_to_string(self.state.path().join("root")).unwrap(), self.path());
        clear(self.state.path());
    }

    fn rebuild(&self, identity: &str, path: &Path) {
        let durable = fs::read(self.state.path().join(identity)).unwrap_or_default();
        if !identity.ends_with(".dir") {
            return fs::write(path, durable).unwrap();
        }
        fs::create_dir_all(path).unwrap();
        for (identity, name) in String::from_utf8(durable).unwrap().lines().filter_map(|line| line.split_once(' ')) {
            self.rebuild(identity, &path.join(name));
        }
    }
}
