//! A relay in front of an HTTP server, which can fail as an object store does.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// Answers 500.
    Fails,
    /// Never answers.
    Hangs,
    /// Passes the request on, and drops the connection in place of the answer.
    LosesAnswer,
}

/// A fault, and what the first line of a request must hold to meet it.
type Setting = Option<(Fault, &'static [&'static str])>;

pub struct Relay {
    pub endpoint: String,
    setting: Arc<Mutex<Setting>>,
}

impl Relay {
    pub fn to(endpoint: &str) -> Self {
        let server: SocketAddr = endpoint.trim_start_matches("http://").parse().unwrap();
        let (listener, setting) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Mutex<Setting>>::default());
        let relay = Self { endpoint: format!("http://{}", listener.local_addr().unwrap()), setting: setting.clone() };
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let setting = setting.clone();
                thread::spawn(move || pass(client, server, &setting));
            }
        });
        relay
    }

    pub fn set(&self, setting: Setting) {
        *self.setting.lock().unwrap() = setting;
    }
}

fn pass(mut client: TcpStream, server: SocketAddr, setting: &Mutex<Setting>) -> io::Result<()> {
    let (mut server, is_muted) = (TcpStream::connect(server)?, Arc::new(Mutex::new(false)));
    let (mut answers, mut back, muted) = (server.try_clone()?, client.try_clone()?, is_muted.clone());
    thread::spawn(move || {
        let mut chunk = vec![0; 1 << 16];
        while let Ok(length @ 1..) = answers.read(&mut chunk) {
            if *muted.lock().unwrap() || back.write_all(&chunk[..length]).is_err() {
                break;
            }
        }
        back.shutdown(Shutdown::Both)
    });
    let mut chunk = vec![0; 1 << 16];
    while let length @ 1.. = client.read(&mut chunk)? {
        let line = String::from_utf8_lossy(chunk[..length].split(|byte| *byte == b'\r').next().unwrap_or_default())
            .into_owned();
        let fault = setting
            .lock()
            .unwrap()
            .filter(|(_, words)| line.ends_with("HTTP/1.1") && words.iter().all(|word| line.contains(word)));
        match fault.map(|(fault, _)| fault) {
            Some(Fault::Fails) => {
                client.write_all(
                    b"HTTP/1.1 500 Internal Server Error\r\nContent-Length: 0\r\nConnection: close\r\n\r\n",
                )?;
                io::copy(&mut client, &mut io::sink())?;
                break;
            }
            Some(Fault::Hangs) => {
                io::copy(&mut client, &mut io::sink())?;
                break;
            }
            Some(Fault::LosesAnswer) => *is_muted.lock().unwrap() = true,
            None => {}
        }
        server.write_all(&chunk[..length])?;
    }
    server.shutdown(Shutdown::Both)
}
