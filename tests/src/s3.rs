//! A real S3 server on loopback.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::Command;

use futures::TryStreamExt;
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};

use crate::{Folder, Process, block_on, eventually, tools};

const USER: &str = "lakewire";

/// MinIO with one bucket, `lake`.
pub struct S3 {
    _process: Process,
    _data: Folder,
    endpoint: String,
    secret: String,
    client: AmazonS3,
}

fn is_ready(address: SocketAddr) -> bool {
    let mut answer = String::new();
    let asked = TcpStream::connect(address).and_then(|mut socket| {
        socket.write_all(b"GET /minio/health/cluster HTTP/1.0\r\nHost: localhost\r\n\r\n")?;
        socket.read_to_string(&mut answer)
    });
    asked.is_ok() && answer.split(' ').nth(1) == Some("200")
}

impl S3 {
    pub fn start() -> Option<Self> {
        let (program, data) = (tools::tool("LAKEWIRE_MINIO")?, Folder::new());
        let secret = format!("{:032x}", rand::random::<u128>());
        std::fs::create_dir_all(data.path().join("disk/lake")).expect("create the bucket");
        // MinIO cannot pick a free port, so another test may take this one first.
        let (process, address) = std::iter::repeat_with(|| {
            let address =
                TcpListener::bind("127.0.0.1:0").and_then(|free| free.local_addr()).expect("find a free port");
            let mut command = Command::new(&program);
            command.args(["server", "--quiet", "--address", &address.to_string()]).arg(data.path().join("disk"));
            command.envs([("MINIO_ROOT_USER", USER), ("MINIO_ROOT_PASSWORD", &secret)]).env("HOME", data.path());
            command.envs(["MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"].map(|switch| (switch, "off")));
            let mut process = Process::spawn(command.env("MINIO_CI_CD", "on"));
            eventually("MinIO is ready", || !process.is_running() || is_ready(address));
            process.is_running().then_some((process, address))
        })
        .take(5)
        .flatten()
        .next()
        .expect("MinIO starts");
        let endpoint = format!("http://{address}");
        let builder = AmazonS3Builder::new().with_bucket_name("lake").with_endpoint(&endpoint).with_allow_http(true);
        let client = builder.with_access_key_id(USER).with_secret_access_key(&secret).build().expect("build a client");
        Some(Self { _process: process, _data: data, endpoint, secret, client })
    }

    /// The endpoint comes first, and the credentials after it.
    pub fn variables(&self) -> [(&str, &str); 3] {
        [("AWS_ENDPOINT_URL", &self.endpoint), ("AWS_ACCESS_KEY_ID", USER), ("AWS_SECRET_ACCESS_KEY", &self.secret)]
    }

    pub fn put(&self, key: &str, contents: impl AsRef<[u8]>) {
        block_on(self.client.put(&Path::parse(key).expect("a valid key"), contents.as_ref().to_vec().into()))
            .expect("put an object");
    }

    pub fn keys(&self) -> Vec<String> {
        block_on(self.client.list(None).map_ok(|object| object.location.to_string()).try_collect())
            .expect("list the bucket")
    }

    pub fn delete(&self, key: &str) {
        block_on(self.client.delete(&Path::parse(key).expect("a valid key"))).expect("delete an object");
    }
}
