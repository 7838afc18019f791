//! The suite as CI runs it.

use lakewire_conformance::{Protocol, Result, Server, generator, script};

/// The URL of a PostgreSQL 15. Without one a test is skipped, except in CI.
fn oracle_url() -> Option<String> {
    let url = std::env::var("LAKEWIRE_ORACLE_URL").ok().filter(|url| !url.is_empty());
    if url.is_none() {
        assert!(std::env::var_os("CI").is_none(), "LAKEWIRE_ORACLE_URL is not set; tests/run sets it");
        // Unlike `eprintln!`, this is not captured, so the skip shows.
        std::io::Write::write_all(&mut std::io::stderr(), b"skipped: LAKEWIRE_ORACLE_URL is not set\n").unwrap();
    }
    url
}

async fn check_scripts(url: &str) -> Result<()> {
    let report = script::run(&Server::at(url).await?, &script::find(&[script::bundled()])?, &Protocol::BOTH).await;
    assert!(report.passed(), "\n{report}");
    Ok(())
}

#[tokio::test]
async fn lakewire_agrees_with_the_scripts() -> Result<()> {
    let lakewire = lakewire_tests::Server::start();
    check_scripts(&lakewire.url()).await
}

#[tokio::test]
async fn postgres_agrees_with_the_scripts() -> Result<()> {
    let Some(oracle) = oracle_url() else { return Ok(()) };
    check_scripts(&oracle).await
}

#[tokio::test]
async fn lakewire_agrees_with_postgres_on_generated_queries() -> Result<()> {
    let Some(oracle) = oracle_url() else { return Ok(()) };
    let lakewire = lakewire_tests::Server::start();
    let count = if std::env::var_os("LAKEWIRE_TEST_ALL").is_some() { 20_000 } else { 500 };
    let options = generator::Options { seed: 1, start: 0, count, shrink: 5, rejected: false };
    let report = generator::run(&Server::at(&lakewire.url()).await?, &Server::at(&oracle).await?, &options).await;
    assert!(report.passed(), "\n{report}");
    println!("{report}");
    Ok(())
}
