//! The command line, and how the process starts and stops.

use std::fs;
use std::net::TcpListener;
use std::process::Command;

use lakewire_tests::wire::Wire;
use lakewire_tests::{ADMIN_PASSWORD, Connection, Folder, Process, Server, lakewire, serve};

use crate::support::{CREATE_BIG, ENDLESS, start};

#[track_caller]
pub fn assert_refuses_to_start(command: &mut Command, cause: &str) {
    let exit = Process::run(command);
    assert_eq!(exit.status.code(), Some(1), "{exit:?}");
    assert!(exit.stderr.contains(cause), "{cause:?} is not in {exit:?}");
    assert_eq!(exit.stdout, "");
}

#[test]
fn the_first_start_creates_admin_and_main_public() {
    let (_server, db) = start();
    assert_eq!(db.row("SELECT current_user, current_database(), current_schema()"), "admin|main|public");
    assert_eq!(db.rows("SHOW USERS"), ["admin"]);
}

#[test]
fn help_gives_the_defaults_and_a_variable_for_each_flag() {
    let help = Process::run(lakewire().args(["serve", "--help"])).stdout;
    for flag in ["data-dir", "listen", "tls-cert", "tls-key", "require-tls"] {
        let variable = format!("LAKEWIRE_{}", flag.to_uppercase().replace('-', "_"));
        assert!(help.contains(&format!("--{flag}")) && help.contains(&variable), "{flag}: {help}");
    }
    assert!(help.contains("[default: 127.0.0.1:5433]"), "{help}");
}

#[test]
fn data_goes_in_the_working_folder_by_default() {
    let folder = Folder::new();
    let mut command = lakewire();
    command.args(["serve", "--listen", "127.0.0.1:0"]).env("LAKEWIRE_ADMIN_PASSWORD", ADMIN_PASSWORD);
    let mut process = Process::spawn(command.current_dir(folder.path()));
    let db = Connection::open(&format!("postgresql://admin:{ADMIN_PASSWORD}@{}/main", process.wait_until_listening()));
    db.run("CREATE TABLE t AS SELECT 1 AS a");
    // A relative location would be of no use to another program.
    let data = folder.path().canonicalize().unwrap().join("lakewire-data");
    assert!(db.detail("t", "Location").starts_with(data.to_str().unwrap()));
}

#[test]
fn variables_stand_in_for_flags() {
    let data = Folder::new();
    let mut command = lakewire();
    command.arg("serve").env("LAKEWIRE_DATA_DIR", data.path()).env("LAKEWIRE_LISTEN", "127.0.0.1:0");
    let mut process = Process::spawn(&mut command);
    assert_ne!(process.wait_until_listening().port(), 5433);
    assert!(!data.files().is_empty());
}

#[test]
fn a_flag_overrides_its_variable() {
    let (chosen, other) = (Folder::new(), Folder::new());
    Process::spawn(serve(chosen.path()).env("LAKEWIRE_DATA_DIR", other.path())).wait_until_listening();
    assert!(!chosen.files().is_empty());
    assert!(other.files().is_empty());
}

#[test]
fn a_generated_password_is_shown_once() {
    let data = Folder::new();
    let launch = || Process::spawn(serve(data.path()).env_remove("LAKEWIRE_ADMIN_PASSWORD"));
    let mut first = launch();
    first.wait_until_listening();
    let exit = first.terminate();
    let password = exit.stdout.lines().find_map(|line| line.strip_prefix("Password for the user admin: ")).unwrap();
    assert!(password.len() >= 16, "{password}");
    assert!(!exit.stderr.contains(password));

    let mut second = launch();
    Connection::open(&format!("postgresql://admin:{password}@{}/main", second.wait_until_listening()));
    let exit = second.terminate();
    assert!(!exit.stdout.contains("Password") && !format!("{exit:?}").contains(password), "{exit:?}");
}

#[test]
fn a_start_that_fails_does_not_use_up_the_generated_password() {
    let (data, taken) = (Folder::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = taken.local_addr().unwrap().to_string();
    assert_refuses_to_start(lakewire().args(["serve", "--listen", &address, "--data-dir"]).arg(data.path()), &address);

    let mut process = Process::spawn(serve(data.path()).env_remove("LAKEWIRE_ADMIN_PASSWORD"));
    process.wait_until_listening();
    assert!(process.stdout().contains("Password for the user admin: "));
}

#[test]
fn bad_settings_stop_the_start_and_name_the_cause() {
    let folder = Folder::new();
    assert_refuses_to_start(&mut serve(&folder.write("plain-file", "")), "plain-file");
    assert_refuses_to_start(serve(folder.path()).env("LAKEWIRE_ADMIN_PASSWORD", ""), "LAKEWIRE_ADMIN_PASSWORD");
}

#[test]
fn one_process_owns_a_data_directory() {
    let (mut server, db) = start();
    assert_refuses_to_start(&mut serve(server.data().path()), &server.data().to_string());
    db.run("CREATE TABLE t AS SELECT 1 AS a");

    // A killed process cannot tidy up, so its lock must die with it.
    server.kill();
    server.restart();
    assert_eq!(server.connect().row("SELECT a FROM t"), "1");
}

#[test]
fn a_data_directory_can_be_moved() {
    let (mut server, db) = start();
    db.run("CREATE TABLE t AS SELECT 1 AS a");
    server.terminate();
    let elsewhere = Folder::new();
    let moved = elsewhere.path().join("with a space and 100%");
    fs::rename(server.data().path(), &moved).unwrap();

    let mut process = Process::spawn(&mut serve(&moved));
    let db = Connection::open(&format!("postgresql://admin:{ADMIN_PASSWORD}@{}/main", process.wait_until_listening()));
    db.run("INSERT INTO t VALUES (2)");
    assert_eq!(db.sorted("SELECT a FROM t"), ["1", "2"]);
}

#[test]
fn sigterm_tells_every_client_and_rolls_back_their_work() {
    let mut server = Server::start();
    server.connect().run(&format!("{CREATE_BIG}; CREATE TABLE t AS SELECT 1 AS a"));
    let [mut idle, mut writing, mut busy] = [(); 3].map(|()| Wire::log_in(&server.url()));
    writing.query("BEGIN; INSERT INTO t VALUES (2)").answers();
    busy.parse("", ENDLESS).bind("", "", &[], &[]).send(b'H', b"").execute("", 0).sync();
    assert_eq!([busy.answer().unwrap(), busy.answer().unwrap()], ["Parsed", "Bound"]);

    let exit = server.terminate();
    assert_eq!(exit.status.code(), Some(0), "{exit:?}");
    assert!(!exit.stderr.contains("still busy") && !exit.stderr.contains("panicked"), "{}", exit.stderr);
    for client in [&mut idle, &mut writing, &mut busy] {
        assert_eq!(client.answers(), ["Error 57P01"]);
    }
    server.restart();
    assert_eq!(server.connect().rows("SELECT a FROM t"), ["1"]);
}

#[test]
fn sigterm_does_not_wait_for_a_background_refresh() {
    let (mut server, db) = start();
    db.run(&format!("CREATE TABLE big (i int); CREATE MATERIALIZED VIEW m AS {ENDLESS}"));
    db.run("INSERT INTO big SELECT generate_series(1, 300000)");
    db.run("REFRESH MATERIALIZED VIEW m ASYNC");
    server.restart();
    assert_eq!(server.connect().row("SELECT n FROM m"), "0");
}
