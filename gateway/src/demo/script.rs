//! What the demo does: a chain of bakeries turns its till files into a daily report.

use self::Step::{Land, Run, Say};

pub enum Step {
    Say(&'static str),
    Land(&'static [File]),
    Run(&'static str),
}

pub struct File {
    /// Relative to the landing folder.
    pub path: &'static str,
    pub contents: &'static str,
}

/// Stands in a statement for the path of the landing folder.
pub const LANDING: &str = "{landing}";

macro_rules! sample {
    ($path:literal) => {
        File { path: $path, contents: include_str!(concat!("../../demo/", $path)) }
    };
}

const REPORT: &str = "SELECT day, store, sales, revenue FROM shop.gold.daily_revenue ORDER BY day, store";

pub const STEPS: &[Step] = &[
    Say("Three bakeries send each day's sales as a JSON file. A CSV file lists the stores."),
    Land(&[sample!("stores.csv"), sample!("sales/2025-03-03.json"), sample!("sales/2025-03-04.json")]),
    Say("A catalog has a schema for each layer, and a volume that names the folder where files land."),
    Run("CREATE CATALOG shop"),
    Run("CREATE SCHEMA shop.landing; CREATE SCHEMA shop.bronze; CREATE SCHEMA shop.silver; CREATE SCHEMA shop.gold"),
    Run("CREATE EXTERNAL VOLUME shop.landing.files LOCATION '{landing}'"),
    Say("Bronze: a streaming table takes each file exactly once, and infers the column types."),
    Run("\
CREATE OR REFRESH STREAMING TABLE shop.bronze.sales SCHEDULE EVERY 1 HOUR AS
  SELECT * FROM STREAM read_files('/Volumes/shop/landing/files/sales/', format => 'json')"),
    Run("\
CREATE OR REPLACE MATERIALIZED VIEW shop.bronze.stores AS
  SELECT * FROM read_files('/Volumes/shop/landing/files/stores.csv', format => 'csv', header => true)"),
    Run("\
SELECT sale_id, sold_at, store_id, product, quantity, unit_price, status
FROM shop.bronze.sales ORDER BY sale_id LIMIT 6"),
    Say("Silver: a second streaming table follows the first. It drops voided sales and works out exact totals."),
    Run("\
CREATE OR REFRESH STREAMING TABLE shop.silver.sales SCHEDULE EVERY 1 HOUR AS
  SELECT sale_id, sold_at, store_id, product, quantity * unit_price::numeric(8, 2) AS total
  FROM STREAM(shop.bronze.sales)
  WHERE status = 'paid'"),
    Say("Gold: a materialized view holds the report, and refreshes itself every night."),
    Run("\
CREATE OR REPLACE MATERIALIZED VIEW shop.gold.daily_revenue
  SCHEDULE CRON '0 30 2 * * ?' AT TIME ZONE 'Europe/London' AS
  SELECT sold_at::date AS day, store, count(*) AS sales, sum(total) AS revenue
  FROM shop.silver.sales JOIN shop.bronze.stores USING (store_id)
  GROUP BY day, store"),
    Run(REPORT),
    Say("Another day's file arrives."),
    Land(&[sample!("sales/2025-03-05.json")]),
    Say("The schedules would pick it up, but there is no need to wait."),
    Run("REFRESH STREAMING TABLE shop.bronze.sales"),
    Run("REFRESH STREAMING TABLE shop.silver.sales"),
    Run("REFRESH MATERIALIZED VIEW shop.gold.daily_revenue"),
    Run(REPORT),
    Say("Every refresh is on record. The second time, the streaming tables wrote only the new rows."),
    Run("SELECT dataset, trigger, technique, rows_written, status FROM system.pipelines.refreshes ORDER BY id"),
];
