//! Files and sinks in S3, against a real server.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpListener;
use std::{fs, thread};

use lakewire_tests::s3::S3;
use lakewire_tests::tools::Python;
use lakewire_tests::{Folder, Server};

use crate::support::{assert_mentions, assert_notice, ids};

#[test]
fn a_stream_takes_each_object_once() {
    let Some((s3, python)) = S3::start().zip(Python::find()) else { return };
    let mut server = Server::start_in(&s3.variables(), &[]);
    let (db, local) = (server.connect(), Folder::new());
    s3.put("in/day=1/a b+%20.json", ids([1]));
    s3.put("in/_hidden.json", "no JSON");
    s3.put("inbox/a.json", ids([100]));
    db.run("CREATE STREAMING TABLE s AS SELECT id, day, _metadata.file_path FROM STREAM read_files('s3://lake/in')");
    assert_eq!(db.row("SELECT * FROM s"), "1|1|s3://lake/in/day=1/a b+%20.json");

    s3.put("in/day=2/b.csv.zst", zstd::encode_all(&b"id\n2\n"[..], 0).unwrap());
    s3.put("in/day=2/broken.json", "{");
    assert_mentions(&db.error("REFRESH TABLE s"), &["s3://lake/in/day=2/broken.json", "line 1"]);
    s3.delete("in/day=2/broken.json");
    server.kill();
    server.restart();
    let db = server.connect();
    assert_eq!(db.sorted("REFRESH TABLE s; REFRESH TABLE s; SELECT id, day FROM s"), ["1|1", "2|2"]);
    s3.put("in/day=1/a b+%20.json", ids([1, 5]));
    assert_notice(&db, "REFRESH TABLE s", "WARNING", &["a b+%20.json"]);

    python.run("write_parquet.py", &[&local.to_string()]);
    local
        .files()
        .iter()
        .enumerate()
        .for_each(|(index, file)| s3.put(&format!("columns/{index}"), fs::read(file).unwrap()));
    db.run("CREATE EXTERNAL VOLUME v LOCATION 's3://lake/'");
    for (path, sum) in [
        ("s3://lake/columns/", 6),
        ("s3://lake/inbox/a.json", 100),
        ("s3://lake/in*/?.json", 100),
        ("/Volumes/main/public/v/inbox", 100),
    ] {
        assert_eq!(db.number(&format!("SELECT sum(id) FROM read_files('{path}')")), sum, "{path}");
    }
    assert_mentions(&db.error("SELECT * FROM read_files('s3://absent/x')"), &["s3://absent/x"]);

    db.run("CREATE SINK k USING DELTA OPTIONS (path 's3://lake/out/t') AS SELECT id, day FROM STREAM s");
    db.run("INSERT INTO s VALUES (3, 3); REFRESH SINK k; REFRESH SINK k");
    let [endpoint, user, secret] = s3.variables().map(|(_, value)| value);
    assert_eq!(
        python.run("delta_table.py", &["rows_in_s3", "s3://lake/out/t", endpoint, user, secret]),
        ["1|1", "2|2", "3|3"]
    );
}

#[test]
fn the_metadata_service_is_asked_only_when_that_is_switched_on() {
    let Some(s3) = S3::start() else { return };
    let (service, [endpoint, user, secret]) = (TcpListener::bind("127.0.0.1:0").unwrap(), s3.variables());
    let address = format!("http://{}", service.local_addr().unwrap());
    let (variables, query) =
        ([endpoint, ("AWS_METADATA_ENDPOINT", &address)], "SELECT id FROM read_files('s3://lake/a.json')");
    s3.put("a.json", ids([1]));

    assert_mentions(&Server::start_in(&variables, &[]).connect().error(query), &["403", "--instance-credentials"]);
    service.set_nonblocking(true).unwrap();
    assert_eq!(service.accept().unwrap_err().kind(), ErrorKind::WouldBlock);

    service.set_nonblocking(false).unwrap();
    let credentials = format!(
        r#"{{"AccessKeyId": "{}", "SecretAccessKey": "{}", "Token": "", "Expiration": "2999-01-01T00:00:00Z"}}"#,
        user.1, secret.1
    );
    thread::spawn(move || {
        for (body, socket) in ["token", "role", &credentials].into_iter().zip(service.incoming()) {
            let mut socket = socket.unwrap();
            assert!(socket.read(&mut [0; 4096]).unwrap() > 0);
            write!(socket, "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}", body.len())
                .unwrap();
        }
    });
    assert_eq!(Server::start_in(&variables, &["--instance-credentials"]).connect().row(query), "1");
}
