// Lays a graph out in columns, left to right, by Sugiyama's method.

export const NODE = { width: 216, height: 104 };
const [COLUMN_GAP, ROW_GAP, LANE, MARGIN, SWEEPS] = [56, 18, 2, 28, 8];

const mean = (numbers) => numbers.reduce((sum, number) => sum + number, 0) / numbers.length;
const pitch = (upper, lower) => (upper.height + lower.height) / 2 + (upper.height + lower.height > 2 * LANE ? ROW_GAP : 8);

/** Returns the corner of each node, the path of each edge, and the size of the whole. */
export function layOut(ids, edges) {
  const placed = { corners: new Map(), paths: [], width: 0, height: MARGIN };
  for (const part of components(ids, edges)) {
    const inside = new Set(part);
    const own = edges.filter(([from, to]) => inside.has(from) && from !== to);
    const { columns, routes } = columnsOf(part, own);
    arrange(columns);
    const all = columns.flat();
    const shift = placed.height - Math.min(...all.map((slot) => slot.y - slot.height / 2));
    all.forEach((slot) => Object.assign(slot, { x: MARGIN + slot.column * (NODE.width + COLUMN_GAP), y: slot.y + shift }));
    all.filter((slot) => slot.id !== undefined).forEach(({ id, x, y }) => placed.corners.set(id, { x, y: y - NODE.height / 2 }));
    placed.paths.push(...routes.map((route) => ({ from: route[0].id, to: route.at(-1).id, path: curve(route) })));
    placed.width = Math.max(placed.width, ...all.map((slot) => slot.x + NODE.width + MARGIN));
    placed.height = Math.max(...all.map((slot) => slot.y + slot.height / 2)) + MARGIN;
  }
  return placed;
}

/** All that can be reached from `id`, and itself. */
export function reach(id, edges) {
  const [found, onward] = [new Set([id]), Map.groupBy(edges, ([from]) => from)];
  for (const each of found) onward.get(each)?.forEach(([, to]) => found.add(to));
  return found;
}

export const reversed = (edges) => edges.map(([from, to]) => [to, from]);

function components(ids, edges) {
  const [left, both, parts] = [new Set(ids), [...edges, ...reversed(edges)], []];
  for (const id of left) {
    const part = reach(id, both);
    part.forEach((member) => left.delete(member));
    parts.push(ids.filter((each) => part.has(each)));
  }
  return parts.sort((a, b) => b.length - a.length);
}

/** An edge that skips columns has a lane in each, so that it passes between their nodes. Edges from one node share lanes. */
function columnsOf(ids, edges) {
  const [into, outOf] = [1, 0].map((end) => Map.groupBy(edges, (edge) => edge[end]));
  const depths = new Map();
  const depth = (id) => {
    if (!depths.has(id)) {
      // A sink may write to a table that is upstream of it. This first value ends such a cycle.
      depths.set(id, -1);
      depths.set(id, Math.max(-1, ...(into.get(id) ?? []).map(([from]) => depth(from))) + 1);
    }
    return depths.get(id);
  };
  ids.forEach(depth);
  for (const id of ids.filter((id) => !into.has(id) && outOf.has(id))) {
    depths.set(id, Math.min(...outOf.get(id).map(([, to]) => depth(to))) - 1);
  }
  const columns = [];
  const slot = (column, height, id) => {
    const made = { id, column, height, y: 0, before: [], after: [] };
    (columns[column] ??= []).push(made);
    return made;
  };
  const slots = new Map(ids.map((id) => [id, slot(depth(id), NODE.height, id)]));
  const routes = edges.map(([from, to]) => {
    const route = [slots.get(from)];
    while (route.at(-1).column + 1 < depth(to)) route.push((route.at(-1).lane ??= slot(route.at(-1).column + 1, LANE)));
    route.push(slots.get(to));
    route.slice(1).forEach((next, index) => {
      route[index].after.push(next);
      next.before.push(route[index]);
    });
    return route;
  });
  return { columns: columns.filter(Boolean), routes };
}

/** Draws each slot towards its neighbours, from one side and then the other, which also uncrosses edges. */
function arrange(columns) {
  columns.forEach(spread);
  for (let sweep = 0; sweep <= SWEEPS; sweep++) {
    const side = sweep % 2 ? "after" : "before";
    for (const column of side === "before" ? columns : columns.toReversed()) {
      column.filter((slot) => slot[side].length).forEach((slot) => (slot.y = mean(slot[side].map((other) => other.y))));
      spread(column.sort((a, b) => a.y - b.y));
    }
  }
}

/** Moves the slots as little as keeps them apart: those that overlap become a block, centred on where they want to be. */
function spread(column) {
  const [blocks, offsets] = [[], []];
  column.forEach((slot, index) => {
    offsets.push(index ? offsets[index - 1] + pitch(column[index - 1], slot) : 0);
    let block = [slot.y - offsets[index]];
    while (blocks.length && mean(blocks.at(-1)) > mean(block)) block = [...blocks.pop(), ...block];
    blocks.push(block);
  });
  blocks.flatMap((block) => block.fill(mean(block))).forEach((base, index) => (column[index].y = base + offsets[index]));
}

function curve(route) {
  const steps = route.slice(1).map((to, index) => {
    const [from, isLast] = [route[index], index === route.length - 2];
    const bend = `C${from.x + NODE.width + COLUMN_GAP / 2} ${from.y} ${to.x - COLUMN_GAP / 2} ${to.y} ${to.x - (isLast ? 6 : 0)} ${to.y}`;
    return isLast ? bend : `${bend}h${NODE.width}`;
  });
  return `M${route[0].x + NODE.width} ${route[0].y}${steps.join("")}`;
}
