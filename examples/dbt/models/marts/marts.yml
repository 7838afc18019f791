models:
  - name: station_totals
    description: Each station's rides and revenue.
    config:
      contract: {enforced: true}
      indexes:
        - {columns: [station_name], unique: true}
    columns:
      - name: station_id
        data_type: integer
        constraints: [{type: primary_key}]
        data_tests: [unique]
      - name: station_name
        data_type: varchar(40)
        constraints: [{type: not_null}]
      - name: rides
        data_type: bigint
      - name: revenue
        description: The sum of the fares, in €.
        data_type: numeric(10,2)
        constraints: [{type: check, expression: revenue >= 0}]

  - name: district_days
    description: Rides and revenue by district and day.

unit_tests:
  - name: a_station_without_rides_has_zeros
    model: station_totals
    given:
      - input: ref('stg_stations')
        rows:
          - {station_id: 1, station_name: Busy}
          - {station_id: 2, station_name: Idle}
      - input: ref('stg_rides')
        rows:
          - {ride_id: 1, station_id: 1, fare: 1.25}
          - {ride_id: 2, station_id: 1, fare: 2.50}
    expect:
      rows:
        - {station_id: 1, rides: 2, revenue: 3.75}
        - {station_id: 2, rides: 0, revenue: 0}
