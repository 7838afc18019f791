// The form that sets where a pipeline publishes, and when it updates.

import { literal, quoted, run } from "./api.js";
import { h, problem, put } from "./dom.js";
import { describePipeline } from "./model.js";

const MODES = { TRIGGERED: "Triggered: updates when asked", CONTINUOUS: "Continuous: updates as data arrives" };

const CLAUSES = {
  Catalog: (name) => `CATALOG ${quoted(name)}`,
  Schema: (name) => `SCHEMA ${quoted(name)}`,
  Storage: (url) => `STORAGE ${url ? literal(url) : "DEFAULT"}`,
  Mode: (mode) => mode,
};

export function settingsForm(signal, pipeline, then) {
  const [outcome, element] = [h("div"), h("section.card.narrow")];

  async function draw() {
    const info = await describePipeline(pipeline, signal);
    const field = (label, control, help) => h("label", h("span", label), control, help && h("small", help));
    const input = (name, more) => h("input", { name, value: info[name], spellcheck: "false", ...more });
    const modes = Object.entries({ ...MODES, [info.Mode]: MODES[info.Mode] ?? `Scheduled: ${info.Mode}` });

    async function onsubmit(event) {
      event.preventDefault();
      const changed = [...new FormData(event.target)].map(([name, value]) => [name, value.trim()]).filter(([name, value]) => value !== (info[name] ?? ""));
      try {
        if (changed.length) await run(`ALTER PIPELINE ${pipeline} SET ${changed.map(([name, value]) => CLAUSES[name](value)).join(" ")}`);
        await draw();
        put(outcome, h("p.passed", { role: "status" }, changed.length ? "Saved." : "Nothing has changed."));
        then();
      } catch (error) {
        put(outcome, problem(error));
      }
    }

    const fields = [
      field("Default catalog", input("Catalog", { required: true })),
      field("Default schema", input("Schema", { required: true }), "New datasets go here, unless their names say otherwise."),
      field("Storage", input("Storage", { placeholder: "The server's default" }), "A folder or an s3:// URL for new tables. Those that exist stay where they are."),
      field("Mode", h("select", { name: "Mode" }, modes.map(([value, label]) => h("option", { value, selected: value === info.Mode }, label)))),
    ];
    put(element, h("form", { onsubmit }, fields, outcome, h("button.primary", "Save")));
  }

  draw().catch((error) => put(element, problem(error)));
  return element;
}
