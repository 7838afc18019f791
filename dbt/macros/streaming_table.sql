{#
  Restating a streaming table keeps its rows and its progress, and takes in what is new. So there is no temporary
  relation and no swap: the first run and every later one send the same statement.
#}
{% materialization streaming_table, adapter='postgres' %}
  {% if config.get('contract').enforced %}
    {% do exceptions.raise_compiler_error(
      "A streaming_table cannot enforce a contract: dbt checks one by running the query alone, where STREAM is refused."
    ) %}
  {% endif %}

  {% set schedule = lakewire.schedule_clause(model) %}
  {# pg_class lists a streaming table as a table, and so must dbt's cache. #}
  {% set target_relation = this.incorporate(type='table') %}
  {% set existing_relation = load_cached_relation(this) %}

  {{ run_hooks(pre_hooks, inside_transaction=false) }}
  {{ run_hooks(pre_hooks, inside_transaction=true) }}

  {% set existing = lakewire.describe_relation(existing_relation) if existing_relation else {} %}
  {% set continues = existing.get('Type') == 'STREAMING_TABLE' and not should_full_refresh() %}
  {% if continues and 'View Text' not in existing %}
    {% do exceptions.raise_compiler_error(
      "A source of " ~ target_relation ~ " was dropped or rebuilt, so reading it again could repeat rows. "
      ~ "Run with --full-refresh. A stream needs a source that only grows, such as an incremental model that appends."
    ) %}
  {% endif %}

  {# The drop shares the transaction, so a failed load leaves the old relation and its dependents in place. #}
  {% set replaces = existing_relation is not none and not continues %}
  {% call statement('main') %}
    {{ config.get('sql_header') or '' }}
    {% if replaces %}
      {{ get_drop_sql(existing_relation) }};
    {% endif %}
    create or refresh streaming table {{ target_relation }} {{ schedule }} as
    {{ sql }}
  {% endcall %}

  {% if not continues %}
    {% do create_indexes(target_relation) %}
  {% endif %}
  {% do apply_grants(target_relation, config.get('grants'), should_revoke=continues) %}
  {% do persist_docs(target_relation, model) %}

  {{ run_hooks(post_hooks, inside_transaction=true) }}
  {% do adapter.commit() %}
  {% if replaces %}
    {% do adapter.cache_dropped(existing_relation) %}
  {% endif %}
  {{ run_hooks(post_hooks, inside_transaction=false) }}

  {{ return({'relations': [target_relation]}) }}
{% endmaterialization %}
