// Numbers, times and words, as people read them.

export const count = (number) => (number == null ? "" : Number(number).toLocaleString());
export const plural = (number, noun) => `${count(number)} ${noun}${Number(number) === 1 ? "" : "s"}`;
export const words = (keyword) => (keyword ? keyword[0].toUpperCase() + keyword.slice(1).toLowerCase().replaceAll("_", " ") : "");
export const technique = (keyword) => (keyword === "NO_OP" ? "No change" : words(keyword));

export function duration(text) {
  if (text == null) return "";
  const seconds = Number(text);
  if (seconds < 0.9995) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 59.95) return `${seconds.toFixed(1)} s`;
  const [whole, minutes] = [Math.round(seconds), Math.floor(Math.round(seconds) / 60)];
  return minutes < 60 ? `${minutes} min ${whole % 60} s` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

/** The console's session is in UTC. Times are shown in the browser's zone. */
export function time(text) {
  const date = new Date(text?.replace(" ", "T").replace(/\+00$/, "Z"));
  return isNaN(date) ? (text ?? "") : date.toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });
}

export function schedule(clause) {
  const plain = { MANUAL: "When asked", TRIGGERED: "When asked", CONTINUOUS: "Continuously" }[clause];
  if (plain || !clause) return plain;
  return clause.startsWith("CRON") ? clause.replace(/^CRON '(.*)' AT TIME ZONE '(.*)'$/, "Cron $1 ($2)") : words(clause).replace(/\b1 (\w+)s$/, "$1");
}
