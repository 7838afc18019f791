//! Any text is parsed or refused, and an error points into it.
#![no_main]

use lakewire_values::Dialect;

libfuzzer_sys::fuzz_target!(|sql: &str| {
    lakewire_syntax::hide_secrets(sql);
    for dialect in [Dialect::default(), Dialect::Databricks] {
        match lakewire_syntax::parse(sql, dialect) {
            Ok(statements) => assert!(statements.iter().all(|parsed| sql.get(parsed.span.clone()).is_some())),
            Err(error) => assert_ne!(error.state().code(), "XX000"),
        }
    }
    _ = lakewire_syntax::parse_script("fuzzed.sql", sql, &Default::default());
});
