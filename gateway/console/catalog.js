// The tree of catalogs, schemas and tables, and a table's first rows.

import { query, quoted, run } from "./api.js";
import { empty, h, link, problem, put, table } from "./dom.js";

const SAMPLE_ROWS = 50;
const CELL_CHARACTERS = 300;

/** Calls `load` each time that it is opened. */
function branch(label, load) {
  const children = h(".branch");
  const open = () => load().then((found) => put(children, found.length ? found : empty("Empty")), (error) => put(children, problem(error)));
  return h("details", { ontoggle: (event) => event.target.open && open() }, h("summary", { title: label }, label), children);
}

async function relations(catalog, schema) {
  const tabOf = new Map();
  for (const [kind, tab] of [["TABLES", "sample"], ["VIEWS", "sample"], ["SINKS", "overview"]]) {
    (await run(`SHOW ${kind} IN ${quoted(catalog, schema)}`)).rows.forEach(([, name]) => tabOf.set(name, tab));
  }
  const entry = (name) => h("a", { href: link("dataset", quoted(catalog, schema, name), tabOf.get(name)), title: name }, name);
  return [...tabOf.keys()].sort().map(entry);
}

export async function catalogTree() {
  const schemas = async (catalog) =>
    (await query(`SHOW SCHEMAS IN ${quoted(catalog)}`)).map(({ databaseName: schema }) => branch(schema, () => relations(catalog, schema)));
  return (await query("SHOW CATALOGS")).map(({ catalog }) => branch(catalog, () => schemas(catalog)));
}

export function sampleRows(signal, quotedName) {
  const element = h("section.card.sample", empty("Reading…"));
  const cell = (text) => (text === null ? h("span.null", "null") : text.length > CELL_CHARACTERS ? `${text.slice(0, CELL_CHARACTERS)}…` : text);
  run(`SELECT * FROM ${quotedName} LIMIT ${SAMPLE_ROWS}`, signal).then(
    ({ names, rows }) => {
      const isNumeric = names.map((_, index) => rows.every((row) => /^(-?\d+(\.\d+)?)?$/.test(row[index] ?? "")));
      const shown = table(names.map((name) => h("span", name)), rows.map((row) => row.map(cell)), (index) => isNumeric[index]);
      put(element, shown, rows.length ? rows.length === SAMPLE_ROWS && empty(`Only ${SAMPLE_ROWS} rows are shown.`) : empty("There are no rows."));
    },
    (error) => put(element, problem(error)),
  );
  return element;
}
