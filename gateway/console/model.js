// What the graph pages read from the system tables.

import { literal, nameParts, query } from "./api.js";

const MEASURES = `technique, rows_written, rows_dropped, expectations_passed, expectations_failed, error`;
const STATES = { Succeeded: "COMPLETED", Failed: "FAILED" };

export async function datasets(condition, signal) {
  const rows = await query(
    `SELECT dataset, type, pipeline, comment, status, refreshing_since, ${MEASURES}, extract(epoch FROM duration) AS seconds
     FROM system.pipelines.datasets WHERE ${condition} ORDER BY dataset`,
    signal,
  );
  return rows.map((row) => ({ ...row, state: row.refreshing_since ? "RUNNING" : STATES[row.status] }));
}

export async function describePipeline(quotedName, signal) {
  const rows = await query(`DESCRIBE PIPELINE ${quotedName}`, signal);
  return Object.fromEntries(rows.map((row) => [row.info_name, row.info_value]));
}

/** Why its last update failed, which only its owner may read. */
export async function updateError(pipeline, update, signal) {
  const sql = `SELECT error FROM event_log(${literal(pipeline)})
    WHERE origin.update_id = ${literal(update)} AND event_type = 'update_progress' AND error IS NOT NULL`;
  const [event] = await query(sql, signal).catch(() => []);
  const [cause] = event ? JSON.parse(event.error).exceptions : [];
  return cause && { message: `The last update failed: ${cause.message}`, code: cause.sql_state };
}

/** The datasets of a pipeline, or of none, with what they read and the places that sinks write to. */
export async function graph(pipeline, signal) {
  const own = await datasets(pipeline === null ? "pipeline IS NULL" : `pipeline = ${literal(pipeline)}`, signal);
  const nodes = new Map(own.map((row) => [row.dataset, row]));
  if (pipeline !== null) {
    const progress = `SELECT dataset, type, status AS state, ${MEASURES}, extract(epoch FROM duration) AS seconds, to_json(inputs) AS inputs
      FROM system.pipelines.progress WHERE pipeline = ${literal(pipeline)} ORDER BY position`;
    for (const row of await query(progress, signal)) {
      const known = nodes.get(row.dataset);
      // One that is left out of this update still shows its last.
      if (!known) nodes.set(row.dataset, { ...row, isUnlisted: true });
      else if (row.state !== "EXCLUDED") nodes.set(row.dataset, { ...known, ...row });
    }
  }
  const lineage = await query(
    `SELECT DISTINCT coalesce(source_table_full_name, source_path) AS source, source_type, entity_type,
       coalesce(target_table_full_name, target_path) AS target, target_type
     FROM system.access.table_lineage WHERE entity_type <> 'STATEMENT' ORDER BY 1, 4`,
    signal,
  );
  const into = Map.groupBy(lineage, (edge) => edge.target);
  const edges = [];
  const add = (dataset, type) => nodes.has(dataset) || nodes.set(dataset, { dataset, type, isOutside: true });
  // A map's loop reaches the entries added during it, and so goes up through views.
  for (const node of nodes.values()) {
    for (const edge of !node.isOutside || node.type === "VIEW" ? (into.get(node.dataset) ?? []) : []) {
      add(edge.source, edge.source_type);
      edges.push([edge.source, edge.target]);
    }
  }
  // Lineage has only what exists, and that the user may see.
  for (const { dataset, inputs, isUnlisted } of nodes.values()) {
    const missing = JSON.parse(inputs ?? "[]").filter((input) => nodes.has(input) && (isUnlisted || nodes.get(input).isUnlisted));
    edges.push(...missing.map((input) => [input, dataset]));
  }
  for (const edge of lineage.filter((edge) => edge.entity_type === "SINK" && nodes.has(edge.source) && !nodes.get(edge.source).isOutside)) {
    add(edge.target, edge.target_type);
    edges.push([edge.source, edge.target]);
  }
  return { nodes: [...nodes.values()].map(labelled), edges };
}

function labelled(node) {
  if (node.type === "PATH") {
    const [, place, name] = node.dataset.match(/^(.*?)\/?([^/]*)\/*$/s);
    return { ...node, name, place };
  }
  const parts = nameParts(node.dataset);
  return { ...node, name: parts.at(-1), place: parts.length < 3 ? "private" : parts.slice(0, -1).join(".") };
}
