name: lakewire
version: "0.1.0"
require-dbt-version: ">=1.9.0"

# A package may not replace a built-in materialization, but its hooks run in every project that installs it.
on-run-start:
  - "{{ lakewire.check_schedules() }}"
on-run-end:
  - "{{ lakewire.apply_schedules(results) }}"
