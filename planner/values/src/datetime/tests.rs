//! Expected values are those of PostgreSQL 15.
