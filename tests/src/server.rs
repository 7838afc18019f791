//! Starts and stops the real binary.

use std::env;
use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread;

use crate::{Connection, Folder, eventually};

pub const ADMIN_PASSWORD: &str = "correct-horse-battery";

const READY: &str = " is listening on ";

/// The binary under test, with none of the caller's `LAKEWIRE_*` settings but the log filter, and none of
/// their cloud credentials.
pub fn lakewire() -> Command {
    let binary = env::var_os("LAKEWIRE_BIN").map_or_else(built_binary, PathBuf::from);
    let binary =
        binary.canonicalize().unwrap_or_else(|cause| panic!("no binary at {binary:?} ({cause}): use tests/run"));
    let mut command = Command::new(binary);
    for (name, _) in env::vars_os() {
        let is_setting =
            ["LAKEWIRE_", "AWS_", "AZURE_", "GOOGLE_"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix));
        if is_setting && name != "LAKEWIRE_LOG" {
            command.env_remove(name);
        }
    }
    command
}

/// Test binaries are in `target/<profile>/deps`.
fn built_binary() -> PathBuf {
    let test = env::current_exe().expect("the test has a path");
    test.ancestors().nth(2).expect("the test is inside a target folder").join("lakewire")
}

/// `lakewire serve` on a free loopback port, with [`ADMIN_PASSWORD`].
pub fn serve(data_dir: &Path) -> Command {
    let mut command = lakewire();
    command.args(["serve", "--listen", "127.0.0.1:0", "--data-dir"]).arg(data_dir);
    command.env("LAKEWIRE_ADMIN_PASSWORD", ADMIN_PASSWORD);
    command
}

/// A server on a scratch data directory. Dropping it kills the one and deletes the other.
pub struct Server {
    process: Process,
    address: SocketAddr,
    flags: Vec<String>,
    variables: Vec<(String, String)>,
    data: Folder,
}

impl Server {
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    /// The flags are added to those of [`serve`], at every start.
    pub fn start_with(flags: &[&str]) -> Self {
        Self::start_in(&[], flags)
    }

    /// The same, with more variables in its environment.
    pub fn start_in(variables: &[(&str, &str)], flags: &[&str]) -> Self {
        let data = Folder::new();
        let variables: Vec<_> = variables.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        let mut process = Process::spawn(serve(data.path()).args(flags).envs(variables.clone()));
        let address = process.wait_until_listening();
        Self { process, address, flags: flags.iter().map(ToString::to_string).collect(), variables, data }
    }

    /// A restart changes the port.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Logs in to `main` as `admin`.
    pub fn url(&self) -> String {
        self.url_for("admin", ADMIN_PASSWORD, "main")
    }

    pub fn url_for(&self, user: &str, password: &str, database: &str) -> String {
        format!("postgresql://{user}:{password}@{}/{database}", self.address)
    }

    #[track_caller]
    pub fn connect(&self) -> Connection {
        Connection::open(&self.url())
    }

    /// That of `--http-listen`.
    pub fn http_url(&self) -> String {
        self.process
            .stdout()
            .lines()
            .find_map(|line| line.strip_prefix("HTTP is served at "))
            .expect("HTTP is served")
            .to_owned()
    }

    pub fn log(&self) -> String {
        self.process.log()
    }

    /// The most memory that it has held, in bytes. Only Linux tells.
    pub fn peak_memory(&self) -> Option<usize> {
        self.memory("VmHWM:")
    }

    /// What it holds now, without its code.
    pub fn heap_memory(&self) -> Option<usize> {
        self.memory("RssAnon:")
    }

    fn memory(&self, label: &str) -> Option<usize> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.process.child.id())).ok()?;
        let kilobytes: usize = status.split_once(label)?.1.split_whitespace().next()?.parse().ok()?;
        Some(kilobytes << 10)
    }

    pub fn data(&self) -> &Folder {
        &self.data
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        self.process.kill();
    }

    /// Sends SIGTERM, and waits for the process to end.
    pub fn terminate(&mut self) -> Exit {
        self.process.terminate()
    }

    /// Starts again on the same data, after a clean stop if it is still running.
    pub fn restart(&mut self) {
        if self.process.is_running() {
            let exit = self.terminate();
            assert!(exit.status.success(), "the server did not stop cleanly: {exit:?}");
        }
        self.process = Process::spawn(serve(self.data.path()).args(&self.flags).envs(self.variables.clone()));
        self.address = self.process.wait_until_listening();
    }
}

/// A child process that does not outlive its test.
pub struct Process {
    child: Child,
    /// Files, unlike pipes, never fill up and block the child.
    output: Folder,
}

#[derive(Debug)]
pub struct Exit {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let output = Folder::new();
        let capture = |name| File::create(output.path().join(name)).expect("create a file for the output");
        command.stdin(Stdio::null()).stdout(capture("stdout")).stderr(capture("stderr"));
        let child = command.spawn().unwrap_or_else(|cause| panic!("could not run {command:?}: {cause}"));
        Self { child, output }
    }

    /// Runs a command to its end.
    pub fn run(command: &mut Command) -> Exit {
        Self::spawn(command).wait()
    }

    pub fn wait_until_listening(&mut self) -> SocketAddr {
        self.listening_address().unwrap_or_else(|| panic!("the server did not start: {:?}", self.wait()))
    }

    /// `None` if it ends first.
    pub fn listening_address(&mut self) -> Option<SocketAddr> {
        let mut address = None;
        eventually("the server listens", || {
            address = self.stdout().split_once(READY).and_then(|(_, rest)| rest.split_once('\n')?.0.parse().ok());
            address.is_some() || !self.is_running()
        });
        address
    }

    pub fn stdout(&self) -> String {
        self.read("stdout")
    }

    pub fn log(&self) -> String {
        self.read("stderr")
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().expect("poll the child").is_none()
    }

    pub fn wait(&mut self) -> Exit {
        eventually("the process ends", || !self.is_running());
        let status = self.child.wait().expect("wait for the child");
        Exit { status, stdout: self.stdout(), stderr: self.read("stderr") }
    }

    pub fn terminate(&mut self) -> Exit {
        // Once a child has been waited for, its id may belong to another process.
        if self.is_running() {
            // The standard library sends only SIGKILL.
            let sent = Command::new("sh").arg("-c").arg(format!("kill -TERM {}", self.child.id())).status();
            assert!(sent.is_ok_and(|status| status.success()), "could not send SIGTERM");
        }
        self.wait()
    }

    pub fn kill(&mut self) {
        // Both fail only if it has already ended.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.output.path().join(name)).unwrap_or_default()).into_owned()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if thread::panicking() {
            let log = self.read("stderr");
            let lines: Vec<_> = log.lines().collect();
            eprintln!("The end of the process's log:\n{}", lines[lines.len().saturating_sub(30)..].join("\n"));
        }
    }
}
