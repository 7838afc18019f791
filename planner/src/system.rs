//! The tables of the `system` catalog. The engine computes their rows.

use lakewire_values::{Field, Type};

pub const CATALOG: &str = "system";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SystemTable {
    Refreshes,
}

impl SystemTable {
    pub fn named(parts: &[&str]) -> Option<Self> {
        match parts {
            [CATALOG, "pipelines", "refreshes"] => Some(Self::Refreshes),
            _ => None,
        }
    }

    pub fn columns(self) -> Vec<Field> {
        let columns = match self {
            Self::Refreshes => [
                ("id", Type::Int8),
                ("catalog_name", Type::Text),
                ("schema_name", Type::Text),
                ("dataset_name", Type::Text),
                ("dataset", Type::Text),
                ("trigger", Type::Text),
                ("technique", Type::Text),
                ("status", Type::Text),
                ("started_at", Type::TIMESTAMPTZ),
                ("duration", Type::Interval),
                ("rows_written", Type::Int8),
                ("sqlstate", Type::Text),
                ("error", Type::Text),
            ],
        };
        columns.into_iter().map(|(name, ty)| Field::new(name, ty)).collect()
    }
}
