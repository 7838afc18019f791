//! Worker processes on loopback, and a server that uses them.

use crate::{Process, Server, lakewire};

pub const WORKER_SECRET: (&str, &str) = ("LAKEWIRE_WORKER_SECRET", "the secret of the tests' workers");

pub struct Worker {
    pub process: Process,
    /// As `--workers` takes it.
    pub address: String,
}

impl Worker {
    pub fn start(variables: &[(&str, &str)], flags: &[&str]) -> Self {
        let mut command = lakewire();
        command
            .args(["worker", "--listen", "127.0.0.1:0", "--log-format", "json"])
            .args(flags)
            .env_remove("LAKEWIRE_LOG");
        let mut process = Process::spawn(command.envs([WORKER_SECRET]).envs(variables.iter().copied()));
        let scheme = if flags.contains(&"--tls-cert") { "https://" } else { "" };
        Self { address: format!("{scheme}{}", process.wait_until_listening()), process }
    }

    pub fn tasks_begun(&self) -> usize {
        self.process.log().matches("task began").count()
    }

    pub fn tasks_running(&self) -> usize {
        let log = self.process.log();
        log.matches("task began").count() - log.matches("task ended").count()
    }

    /// By the tasks that have ended.
    pub fn rows_read(&self) -> u64 {
        let log = self.process.log();
        let count = |rest: &str| rest.split([',', '}']).next()?.parse::<u64>().ok();
        log.split("\"rows_read\":").skip(1).filter_map(count).sum()
    }
}

impl Server {
    /// It sends them every query that it can, however small, unless the flags say otherwise.
    pub fn with_workers(workers: &[Worker], variables: &[(&str, &str)], flags: &[&str]) -> Self {
        let list = Vec::from_iter(workers.iter().map(|worker| worker.address.as_str())).join(",");
        let own = [WORKER_SECRET, ("LAKEWIRE_DISTRIBUTED_ROWS", "0"), ("LAKEWIRE_PARALLEL_ROWS", "0")];
        Self::start_in(&[&own, variables].concat(), &[&["--workers", &list], flags].concat())
    }
}
