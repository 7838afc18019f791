name: bike_hire
version: "1.0.0"
profile: bike_hire

flags:
  send_anonymous_usage_stats: false

vars:
  # The last day of March 2024 whose rides have arrived. Raise it to 4 to give the incremental models more.
  through_day: 2

seeds:
  bike_hire:
    rides:
      +column_types:
        fare: numeric(8,2)

models:
  bike_hire:
    +persist_docs:
      relation: true
      columns: true
    staging:
      +materialized: view
    marts:
      +materialized: table
      +grants:
        select: [analyst]
    incremental:
      +materialized: incremental
