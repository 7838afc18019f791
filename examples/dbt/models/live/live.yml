models:
  - name: dock_readings
    description: Every reading that a station has sent.
    columns:
      - name: bikes
        description: The bikes that were docked.
        data_tests: [not_null]
