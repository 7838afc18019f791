//! What an expression can see.

use super::types::Ty;

#[derive(Clone, Debug)]
pub struct Column {
    pub sql: String,
    pub ty: Ty,
    /// A subquery cannot name a computed group key, or the merged column of USING.
    pub reaches_subqueries: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Scope {
    pub columns: Vec<Column>,
    pub outer: Vec<Column>,
    /// Rows that agree on these are alike in every column, so ordering by them is total. It is empty if none do.
    pub identity: Vec<String>,
    /// After grouping, the rows that aggregates read.
    pub ungrouped: Option<Box<Scope>>,
}

impl Scope {
    /// The scope that a subquery starts from.
    pub fn nested(&self) -> Scope {
        let outer = self.columns.iter().chain(&self.outer).filter(|column| column.reaches_subqueries);
        Scope { outer: outer.cloned().collect(), ..Scope::default() }
    }

    /// The scope of a subquery in FROM without LATERAL, which does not see its neighbours.
    pub fn beside(&self) -> Scope {
        Scope { outer: self.outer.clone(), ..Scope::default() }
    }

    pub fn join(&mut self, other: Scope) {
        self.columns.extend(other.columns);
        self.identity.extend(other.identity);
    }
}

pub fn of_type(columns: &[Column], ty: Ty) -> Vec<&Column> {
    columns.iter().filter(|column| column.ty == ty).collect()
}

pub fn mentions(sql: &str, columns: &[Column]) -> bool {
    columns.iter().any(|column| column.reaches_subqueries && sql.contains(&column.sql))
}
