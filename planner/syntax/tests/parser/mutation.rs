//! Damaged versions of every case give a tree or a well-formed error, and never a panic.

use std::{env, fs};

use lakewire_syntax::parse_identifiers;

use crate::{parse, parse_databricks, parse_expr, parse_schema, parse_type};

use crate::{TOPICS, path_of};

const SYMBOLS: &[&str] = &[
    "(", ")", "[", "]", ",", ".", "'", "\"", "`", "\\", "$", "$$", "/*", "--", "\n", "\0", "é", "😀", ">", "*", ":",
    ";",
];

/// A xorshift generator, so that every run sees the same inputs.
struct Random(u64);

impl Random {
    fn below(&mut self, limit: usize) -> usize {
        self.0 ^= self.0 << 13;
        self.0 ^= self.0 >> 7;
        self.0 ^= self.0 << 17;
        (self.0 % limit as u64) as usize
    }

    fn pick<'a>(&mut self, choices: &[&'a str]) -> &'a str {
        choices[self.below(choices.len())]
    }

    /// Cuts the text between words, or now and then between any characters.
    fn split<'a>(&mut self, text: &'a str) -> (&'a str, &'a str) {
        let anywhere = self.below(4) == 0;
        let cuts =
            text.char_indices().filter(|(_, next)| anywhere || !next.is_alphanumeric()).map(|(offset, _)| offset);
        let cuts: Vec<_> = cuts.chain([0, text.len()]).collect();
        text.split_at(cuts[self.below(cuts.len())])
    }

    fn mutate(&mut self, sql: &str, corpus: &[&str]) -> String {
        let (head, tail) = self.split(sql);
        let other = self.pick(corpus);
        let borrowed = self.split(other).1;
        match self.below(5) {
            0 => head.to_owned(),
            1 => [head, self.split(tail).1].concat(),
            2 => [head, self.pick(SYMBOLS), tail].concat(),
            3 => [head, self.split(borrowed).0, tail].concat(),
            _ => [head, borrowed].concat(),
        }
    }
}

#[test]
fn nothing_panics() {
    let files: Vec<_> = TOPICS.iter().map(|topic| fs::read_to_string(path_of(topic)).unwrap()).collect();
    let corpus: Vec<_> =
        files.iter().flat_map(|file| file.lines()).filter_map(|line| line.strip_prefix("> ")).collect();
    let mut random = Random(0x9E37_79B9_7F4A_7C15);
    for _ in 0..env::var("MUTATIONS").map_or(20_000, |count| count.parse().unwrap()) {
        let mut sql = random.pick(&corpus).to_owned();
        for _ in 0..=random.below(3) {
            sql = random.mutate(&sql, &corpus);
        }
        let errors = std::panic::catch_unwind(|| {
            drop(parse_identifiers(&sql));
            [
                parse(&sql).err(),
                parse_databricks(&sql).err(),
                parse_expr(&sql).err(),
                parse_type(&sql).err(),
                parse_schema(&sql).err(),
            ]
        });
        for error in errors.unwrap_or_else(|_| panic!("panicked on {sql:?}")).into_iter().flatten() {
            let inside = 1..=sql.chars().count() + 1;
            assert!(error.position().is_some_and(|position| inside.contains(&position)), "{sql:?}: {error:?}");
        }
    }
}
