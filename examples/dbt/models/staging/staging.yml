sources:
  # The seeded table stands in for one that a loader fills.
  - name: hire_system
    schema: "{{ target.schema }}"
    tables:
      - name: rides
        config:
          loaded_at_field: ended_at
          freshness:
            warn_after: {count: 1, period: day}

models:
  - name: stg_rides
    description: The rides that have arrived so far.
    config:
      event_time: started_at
    columns:
      - name: ride_id
        data_tests: [unique, not_null]
      - name: station_id
        data_tests:
          - relationships:
              arguments:
                to: ref('stg_stations')
                field: station_id
      - name: fare
        description: Zero if the ride wasn't charged.

  - name: stg_stations
    columns:
      - name: district
        data_tests:
          - accepted_values:
              arguments:
                values: [Waterfront, Old Town, Hills]

unit_tests:
  - name: a_ride_past_midnight_belongs_to_its_first_day
    model: stg_rides
    given:
      - input: ref('rides')
        rows:
          - {ride_id: 1, started_at: "2024-03-01 23:50:00", ended_at: "2024-03-02 00:15:00"}
    expect:
      rows:
        - {ride_id: 1, ride_date: 2024-03-01, minutes: 25, fare: 0}
