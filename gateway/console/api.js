// The server's three routes. All that the pages show or do is SQL, sent as the user.

const TOKEN = "lakewire.token";

export const isLoggedIn = () => localStorage.getItem(TOKEN) !== null;
export const literal = (text) => `'${text.replaceAll("'", "''")}'`;
export const quoted = (...parts) => parts.map((part) => `"${part.replaceAll('"', '""')}"`).join(".");

/** The parts of a full name as the server writes it. A link's name goes through this and `quoted`, and so is only a name. */
export const nameParts = (full) =>
  [...full.matchAll(/"((?:[^"]|"")*)"|[^."]+/g)].map(([plain, inner]) => inner?.replaceAll('""', '"') ?? plain);

async function post(route, body, signal) {
  const headers = { "Content-Type": "application/json", Authorization: `Bearer ${localStorage.getItem(TOKEN)}` };
  const response = await fetch(`api/${route}`, { method: "POST", headers, body: JSON.stringify(body), signal }).catch((cause) => {
    throw signal?.aborted ? cause : new Error("The server cannot be reached.");
  });
  const answer = await response.json();
  if (response.status === 401 && route === "sql") forget();
  if (!response.ok) throw Object.assign(new Error(answer.message), answer);
  return answer;
}

function forget() {
  if (!isLoggedIn()) return;
  localStorage.removeItem(TOKEN);
  location.reload();
}

export async function logIn(credentials) {
  localStorage.setItem(TOKEN, (await post("login", credentials)).token);
}

export const logOut = () => post("logout", {}).finally(forget);

export const run = (sql, signal) => post("sql", { sql }, signal);

/** Rows as objects. Every value is text, or null. */
export async function query(sql, signal) {
  const { names, rows, truncated } = await run(sql, signal);
  if (truncated) throw new Error("There is too much to show here.");
  return rows.map((row) => Object.fromEntries(names.map((name, index) => [name, row[index]])));
}
