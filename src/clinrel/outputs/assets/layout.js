// Breaks a passage into lines, and positions entity tags and relation arrows. It does not access the DOM, so the
// browser reflows once per page. Offsets count code points, as in Python.
const TAG_HEIGHT = 15, LANE_HEIGHT = 18, PADDING = 4, GAP = 2, MAX_ATOM_LENGTH = 24;
const IDEOGRAPH = /[\u2e80-\u9fff\uf900-\ufaff\uff00-\uffef\u{20000}-\u{3ffff}]/u;
const NO_LINE_START = /[\s,.;:!?)\]，。、；：！？）】》」』”’\p{M}]/u, NO_LINE_END = /[([（【《「『“‘]/;
const LINE_END = /[\n\u2028\u2029]/;

function createMeasurer(font) {
  const context = document.createElement("canvas").getContext("2d"), widths = new Map();
  context.font = `${font} ${getComputedStyle(document.body).fontFamily}`;
  return (text) => widths.get(text) ?? widths.set(text, context.measureText(text).width).get(text);
}
const measureText = createMeasurer("16px"), measureTag = createMeasurer("600 10px"), measureLabel = createMeasurer("11px");

// Returns the lines of a passage, each with its `atoms`, `tags`, `arcs` and the `top` of its text.
function computeLayout(characters, entities, relations, hits, width) {
  const atoms = splitAtoms(characters, entities, hits);
  const atomAt = atoms.flatMap((atom) => Array(atom.length).fill(atom));
  const fragments = entities
    .flatMap((entity) => entity.offsets.map(([start, end]) => ({ entity, start, end })))
    .filter(({ start, end }) => start < end)
    .sort((a, b) => a.end - a.start - (b.end - b.start));
  for (const fragment of fragments) {
    fragment.atoms = [...new Set(atomAt.slice(fragment.start, fragment.end))];
    padFragment(fragment);
  }
  for (const { head, tail } of relations.filter(isDrawable)) {
    const [from, to] = [head, tail].map((entity) => atomAt[entity.offsets[0][0]].index).sort((a, b) => a - b);
    for (let index = from + 1; index <= to; index++) atoms[index].breakCost += 2;
  }
  const lines = breakLines(atoms, width);
  const entityTags = new Map(entities.map((entity) => [entity, []]));
  for (const fragment of fragments) entityTags.get(fragment.entity).push(...createTags(fragment));
  for (const tags of entityTags.values()) {
    tags.sort((a, b) => a.line.index - b.line.index || a.left - b.left);
    tags.forEach((tag, index) => {
      if (index && tag.fragment !== tags[index - 1].fragment) connectTags(tags[index - 1], tag, null, width);
    });
  }
  const getAnchorTag = (entity) => entityTags.get(entity).findLast((tag) => tag.labelled);
  for (const relation of relations.filter(isDrawable)) {
    connectTags(getAnchorTag(relation.head), getAnchorTag(relation.tail), relation, width);
  }
  lines.forEach((line) => assignLanes(line, width));
  const hasContent = (line) => line.tags.length || line.atoms.some((atom) => atom.text.trim());
  return lines.slice(0, lines.findLastIndex(hasContent) + 1);
}

const isDrawable = ({ head, tail }) => [head, tail].every(({ offsets }) => offsets[0]?.[0] < offsets[0]?.[1]);

// An atom is a run of characters that has one style and is never split across lines.
function splitAtoms(characters, entities, hits) {
  const edges = new Set(entities.flatMap((entity) => entity.offsets.flat())), atoms = [];
  characters.forEach((character, index) => {
    const before = characters[index - 1] ?? "", last = atoms.at(-1);
    const forced = LINE_END.test(before) || (before === "\r" && character !== "\n");
    const between = /[\s-]/.test(before) || IDEOGRAPH.test(before + character);
    const breakable = between && !NO_LINE_START.test(character) && !NO_LINE_END.test(before);
    if (!last || forced || breakable || edges.has(index) || hits.has(index) !== last.hit || last.length >= MAX_ATOM_LENGTH) {
      const spacing = { before: 0, after: 0, gapBefore: 0, gapAfter: 0 };
      atoms.push({ index: atoms.length, text: "", length: 0, hit: hits.has(index), forced, ...spacing });
      atoms.at(-1).breakCost = !breakable ? 50 : /[\s\p{P}]/u.test(before) ? 0 : 0.4;
    }
    atoms.at(-1).text += /[\p{Cc}\u2028\u2029]/u.test(character) ? " " : character;
    atoms.at(-1).length += 1;
  });
  return atoms;
}

const getPaddedWidth = (atom) => atom.before + measureText(atom.text) + atom.after;
const getOuterWidth = (atom) => atom.gapBefore + getPaddedWidth(atom) + atom.gapAfter;

// Pads a fragment until its tag fits. Short fragments come first, so the innermost entity colors the text.
function padFragment({ entity, atoms }) {
  const first = atoms[0], last = atoms.at(-1);
  Object.assign(first, { before: Math.max(first.before, PADDING), gapBefore: GAP });
  Object.assign(last, { after: Math.max(last.after, PADDING), gapAfter: GAP });
  const missingWidth = measureTag(entity.label) + 2 * PADDING - atoms.reduce((sum, atom) => sum + getPaddedWidth(atom), 0);
  first.before += Math.max(missingWidth, 0) / 2;
  last.after += Math.max(missingWidth, 0) / 2;
  for (const atom of atoms) {
    atom.entity ??= entity;
    if (atom !== first) atom.breakCost += 10;
  }
}

// Breaks a full line at the lowest cost: splitting a word, an entity or an arrow costs, and so does unused width.
function breakLines(atoms, width) {
  const lines = [];
  for (let start = 0, end; start < atoms.length; start = end) {
    const line = { index: lines.length, tags: [], arcs: [] };
    let x = 0, best = { cost: Infinity };
    for (end = start; end < atoms.length && (end === start || !atoms[end].forced); end++) {
      const atom = atoms[end], cost = atom.breakCost + (4 * (width - x)) / width;
      if (end > start && x > width / 2 && cost <= best.cost) best = { cost, end };
      Object.assign(atom, { line, left: x + atom.gapBefore });
      x += getOuterWidth(atom);
      if (x > width && end > start) {
        end = best.end ?? end;
        break;
      }
    }
    lines.push(Object.assign(line, { atoms: atoms.slice(start, end) }));
  }
  return lines;
}

// Returns the lowest row, from `minRow` up, in which `item` overlaps none of `positioned`.
function findFreeRow(positioned, item, minRow = 0) {
  const occupiedRows = new Set(positioned.filter(({ left, right }) => left < item.right && item.left < right).map(({ row }) => row));
  while (occupiedRows.has(minRow)) minRow += 1;
  return minRow;
}

// Creates one tag per line of the fragment. The widest has the label.
function createTags(fragment) {
  const tags = [...new Set(fragment.atoms.map((atom) => atom.line))].map((line) => {
    const atoms = fragment.atoms.filter((atom) => atom.line === line);
    const tag = { fragment, line, left: atoms[0].left, right: atoms.at(-1).left + getPaddedWidth(atoms.at(-1)), ends: [] };
    tag.row = findFreeRow(line.tags, tag);
    line.tags.push(tag);
    return tag;
  });
  tags.reduce((a, b) => (b.right - b.left > a.right - a.left ? b : a)).labelled = true;
  return tags;
}

// An arc between two lines is split in two, each of which ends at a margin.
function connectTags(from, to, relation, width) {
  const getCenter = (tag) => (tag.left + tag.right) / 2;
  const addEnd = (tag, targetX, tip) => {
    tag.ends.push({ tag, tip, distance: targetX - getCenter(tag) });
    return tag.ends.at(-1);
  };
  const addArc = (line, ...ends) => line.arcs.push({ relation, entity: from.fragment.entity, ends });
  if (from.line === to.line) return addArc(from.line, addEnd(from, getCenter(to), false), addEnd(to, getCenter(from), true));
  const [exit, entry] = from.line.index < to.line.index ? [width + 10, -10] : [-10, width + 10];
  addArc(from.line, addEnd(from, exit, false), { x: exit });
  addArc(to.line, { x: entry }, addEnd(to, entry, true));
}

// Distributes arc ends along each tag so that they do not cross, and assigns short arcs to the low lanes.
function assignLanes(line, width) {
  for (const { left, right, ends } of line.tags) {
    ends.sort((a, b) => Math.sign(a.distance) - Math.sign(b.distance) || b.distance - a.distance);
    const step = Math.min(10, (right - left - 4) / ends.length);
    ends.forEach((end, index) => (end.x = (left + right) / 2 + step * (index - (ends.length - 1) / 2)));
  }
  const getLength = ({ ends }) => Math.abs(ends[0].x - ends[1].x), positioned = [];
  for (const arc of line.arcs.sort((a, b) => getLength(a) - getLength(b))) {
    const [left, right] = arc.ends.map((end) => end.x).sort((a, b) => a - b);
    const half = arc.relation ? measureLabel(arc.relation.label) / 2 + 3 : 0;
    const inner = positioned.filter((other) => other.ends.every((end) => left < end.x && end.x < right));
    // The label of an arc from another line stays near its entity.
    const [near] = arc.ends.filter((end) => end.tag), offset = Math.min((right - left) / 2, half + 16);
    const middle = arc.ends.every((end) => end.tag) ? (left + right) / 2 : near.x + Math.sign(near.distance) * offset;
    arc.labelX = Math.max(half - 12, Math.min(middle, width + 12 - half));
    Object.assign(arc, { left: Math.min(left - 2, arc.labelX - half), right: Math.max(right + 2, arc.labelX + half) });
    arc.row = findFreeRow(positioned, arc, countRows(inner));
    positioned.push(arc);
  }
  const lanes = countRows(line.arcs), lanesBottom = lanes && lanes * LANE_HEIGHT + 12;
  line.top = lanesBottom + (line.tags.length && countRows(line.tags) * TAG_HEIGHT + 2 * GAP);
  for (const tag of line.tags) tag.top = line.top - (tag.row + 1) * TAG_HEIGHT;
  for (const arc of line.arcs) arc.y = lanesBottom - 11.5 - arc.row * LANE_HEIGHT;
}

const countRows = (items) => items.reduce((rows, item) => Math.max(rows, item.row + 1), 0);
