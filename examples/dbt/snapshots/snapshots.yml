snapshots:
  - name: station_history
    relation: ref('stations')
    config:
      unique_key: station_id
      strategy: timestamp
      updated_at: updated_at

  - name: dock_history
    relation: ref('stations')
    config:
      unique_key: station_id
      strategy: check
      check_cols: [docks]
      hard_deletes: invalidate
