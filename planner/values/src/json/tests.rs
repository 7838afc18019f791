//! Expected values are those of PostgreSQL 15.

use super::*;
use crate::{Env, Field, SqlState, Type};

#[test]
fn jsonb_is_normalized() {
    let text = r#" {"bb":1, "a":[1e2, 1.50e-3, -0.0], "c":"\u00e9\ud83d\ude00\/\n", "bb":{}} "#;
    assert_eq!(normalize(text).unwrap(), r#"{"a": [100, 0.00150, 0.0], "c": "é😀/\n", "bb": {}}"#);
}

#[test]
fn errors_say_what_is_wrong() {
    for (text, detail) in [
        ("[1,]", "Expected JSON value, but found \"]\"."),
        ("{\"a\" 1}", "Expected \":\", but found \"1\"."),
        ("01", "Token \"01\" is invalid."),
        ("[", "The input string ended unexpectedly."),
    ] {
        assert_eq!(validate(text).unwrap_err().detail(), Some(detail));
    }
    assert!(validate(r#""\u0000""#).is_ok());
    assert_eq!(normalize(r#""\u0000""#).unwrap_err().state(), SqlState::UntranslatableCharacter);
}

#[test]
fn depth_and_numbers_are_bounded() {
    let nested = |depth| r#"{"a":"#.repeat(depth) + "1" + &"}".repeat(depth);
    assert!(normalize(&nested(JSON_DEPTH.get())).is_ok());
    assert_eq!(validate(&nested(100_000)).unwrap_err().state(), SqlState::StatementTooComplex);
    assert_eq!(normalize("1e999999999").unwrap_err().state(), SqlState::NumericValueOutOfRange);
}

#[test]
fn keys_sort_as_jsonb_does() {
    let key = |text| {
        let mut key = Vec::new();
        write_key(text, &mut key);
        key
    };
    let ascending = ["[]", "null", "\"a\"", "-10", "-9.5", "-9", "0", "0.5", "10", "false", "[9]", "[1, 2]", "{}"];
    assert!(ascending.map(key).is_sorted_by(|left, right| left < right));
    assert_eq!(key("[1.0]"), key("[1]"));
}

#[test]
fn structs_and_maps_are_read_by_name() {
    let map = Type::Map(Type::Int4.into(), Type::TIMESTAMP.array().into());
    let ty = Type::Struct(vec![Field::new("id", Type::Int8), Field::new("seen", map), Field::new("note", Type::Text)]);
    let env = Env::default();
    let value = read_value(r#"{"seen": {"1": ["2024-01-02 03:04", null]}, "ID": "7", "extra": 0}"#, &ty, &env).unwrap();
    let mut text = String::new();
    write_value(&value, &ty, &env, &mut text);
    assert_eq!(text, r#"{"id":7,"seen":{"1":["2024-01-02T03:04:00",null]},"note":null}"#);
    assert!(read_value("[1]", &ty, &env).is_err());
}
