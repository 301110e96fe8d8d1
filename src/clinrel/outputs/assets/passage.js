// Renders one passage: its text with tags and arrows, its findings, and its table of relations.
const STATUS_LABELS = { present: "", absent: "✕ absent", unknown: "status unknown" };
const CHANGE_LABELS = { improved: "↓ improved", worsened: "↑ worsened", unchanged: "= unchanged" };
const formatScore = (score) => score?.toFixed(2) ?? "";
const withArguments = (relation) => [relation, relation.head, relation.tail];

// While the pointer is on `node`, highlights the entities and relations that `listAnnotations` returns.
function highlightOnHover(node, listAnnotations) {
  for (const [event, isActive] of [["mouseenter", true], ["mouseleave", false]]) {
    node.addEventListener(event, () => {
      node.closest(".passage").classList.toggle("hovered", isActive);
      for (const { nodes } of listAnnotations()) nodes.forEach((other) => other.classList.toggle("active", isActive));
    });
  }
  return node;
}

function renderText(atoms) {
  const runs = [];
  for (const atom of atoms) {
    const last = runs.at(-1)?.at(-1);
    const continues = last && last.entity === atom.entity && last.hit === atom.hit && !last.gapAfter && !atom.gapBefore;
    continues ? runs.at(-1).push(atom) : runs.push([atom]);
  }
  return runs.map((run) => {
    const { entity, hit, before, gapBefore } = run[0], { gapAfter } = run.at(-1);
    const flags = { mention: entity, denied: entity?.denied, hit, first: gapBefore, last: gapAfter };
    const width = run.reduce((sum, atom) => sum + getPaddedWidth(atom), 0);
    const style = { width, "padding-left": before, "margin-left": gapBefore, "margin-right": gapAfter };
    if (entity) style["--hue"] = entity.hue;
    return createHtml("span", { class: joinClasses(flags), style }, run.map((atom) => atom.text).join(""));
  });
}

function renderTag({ fragment: { entity }, left, right, top, labelled }) {
  const style = { left, top, width: right - left, "--hue": entity.hue };
  const title = `${entity.text}: ${entity.label} ${formatScore(entity.score)} ${entity.concept ?? ""}`.trim();
  const flags = { tag: true, denied: entity.denied };
  const node = createHtml("div", { class: joinClasses(flags), style, title }, labelled && entity.label);
  entity.nodes.push(node);
  return highlightOnHover(node, () => [entity, ...entity.relations.flatMap(withArguments)]);
}

// Returns the arc's path and its label. Labels are appended after all paths, so that no path covers one.
function renderArc({ relation, entity, ends: [from, to], y, labelX }) {
  const bend = Math.sign(to.x - from.x) * Math.min(6, Math.abs(to.x - from.x) / 2), drop = y + Math.abs(bend);
  const rise = from.tag ? `M${from.x} ${from.tag.top}V${drop}Q${from.x} ${y} ${from.x + bend} ${y}` : `M${from.x} ${y}`;
  const fall = to.tag ? `H${to.x - bend}Q${to.x} ${y} ${to.x} ${drop}V${to.tag.top - 2}` : `H${to.x}`;
  const path = createSvg("path", { d: rise + fall }), style = { "--hue": (relation?.tail ?? entity).hue };
  if (!relation) return [createSvg("g", { class: "joint", style }, path)];
  const { head, tail, type, label, score } = relation;
  const tip = to.tag && createSvg("path", { class: "tip", d: `M${to.x} ${to.tag.top}l-3.2 -6h6.4z` });
  const title = createSvg("title", {}, `${head.text} → ${tail.text} (${label})`);
  const labelText = [`${type} `, createSvg("tspan", {}, formatScore(score))];
  const nodes = [
    createSvg("g", { class: "arrow", style }, path, tip, title),
    createSvg("text", { class: "label", style, x: labelX, y: y - 4 }, labelText),
  ];
  relation.nodes.push(...nodes);
  return nodes.map((node) => highlightOnHover(node, () => withArguments(relation)));
}

function renderLine({ atoms, tags, arcs, top }) {
  const parts = arcs.map(renderArc);
  const layer = createSvg("svg", { width: 1, height: 1 }, parts.map(([path]) => path), parts.map(([, label]) => label));
  const children = [renderText(atoms), tags.map(renderTag), arcs.length && layer];
  return createHtml("div", { class: "line", style: { "padding-top": top } }, children);
}

function renderFinding(finding, matches) {
  const { text, term, status, change, severity, sources } = finding;
  const remarks = [...severity, STATUS_LABELS[status] ?? status, CHANGE_LABELS[change] ?? change].filter(Boolean);
  const node = createHtml(
    "span",
    { class: joinClasses({ finding: true, match: matches.has(finding) }), "data-status": status, title: status },
    createHtml("span", {}, text),
    term && term !== text && createHtml("small", { class: "muted", title: "term" }, `→ ${term}`),
    remarks.map((remark) => createHtml("small", {}, remark)),
  );
  return highlightOnHover(node, () => sources);
}

const renderFindings = (findings, matches) =>
  [...Map.groupBy(findings, (finding) => finding.section)].map(([section, group]) =>
    createHtml(
      "div",
      { class: "findings" },
      createHtml("span", { class: "muted" }, section ? `Findings · ${section}` : "Findings"),
      group.map((finding) => renderFinding(finding, matches)),
    ));

function renderRelationRow(relation, matches) {
  const renderArgument = ({ text, attributes, concept, hue, denied }) =>
    createHtml(
      "td",
      {},
      createHtml("span", { class: joinClasses({ argument: true, denied }), style: { "--hue": hue } }, text),
      [...attributes, concept].filter(Boolean).map((remark) => createHtml("small", { class: "muted" }, remark)),
    );
  const row = createHtml(
    "tr",
    { class: joinClasses({ match: matches.has(relation), distant: !isDrawable(relation) }) },
    renderArgument(relation.head),
    createHtml("td", {}, relation.type, !isDrawable(relation) && createHtml("small", { class: "muted" }, "in another part")),
    renderArgument(relation.tail),
    createHtml("td", { class: "number" }, formatScore(relation.score)),
  );
  relation.nodes.push(row);
  return highlightOnHover(row, () => withArguments(relation));
}

function renderRelationTable(relations, hiddenCount, matches) {
  const header = ["Head", "Relation", "Tail", "Score"].map((name) => createHtml("th", { scope: "col" }, name));
  const rows = relations.toSorted((a, b) => matches.has(b) - matches.has(a)).map((row) => renderRelationRow(row, matches));
  const table = createHtml("table", {}, createHtml("thead", {}, createHtml("tr", {}, header)), createHtml("tbody", {}, rows));
  const hiddenNote = `The filters hide ${formatCount(hiddenCount)} ${hiddenCount === 1 ? "relation" : "relations"}.`;
  return [
    rows.length && createHtml("div", { class: "relations", tabindex: 0 }, table),
    hiddenCount && createHtml("p", { class: "muted hidden-count" }, hiddenNote),
  ];
}

// With a filter, only the annotations that match are highlighted, not other occurrences of the search words.
function findHighlights(content, record, query) {
  const isFiltered = query.hasAnnotationFilter && !record.labels;
  const words = isFiltered ? getPassageWords(record, query) : query.words;
  const isActive = isFiltered || words.length;
  const matches = isActive ? matchAnnotations(content, words, isFiltered ? query.filters : {}) : new Set();
  const hits = findWordOffsets(content.text, isFiltered ? [] : query.words);
  const isLiteral = (finding) => !isFiltered && words.every(({ pattern }) => pattern.test(finding.writtenText));
  const hitEntities = isFiltered
    ? content.entities.filter((entity) => words.length && matches.has(entity))
    : content.findings.filter((finding) => matches.has(finding) && !isLiteral(finding)).flatMap(({ sources }) => sources);
  for (const [start, end] of hitEntities.flatMap(({ offsets }) => offsets)) {
    for (let offset = start; offset < end; offset++) hits.add(offset);
  }
  return { matches, hits, relations: content.relations.filter((relation) => !isFiltered || matches.has(relation)) };
}

function renderPassage(passage, record, { query, hues, width, showArrows }) {
  const content = decodePassage(passage), { entities, findings } = content;
  for (const entity of entities) {
    const isAbsent = entity.findings.some(({ sources, status }) => sources[0] === entity && status === "absent");
    const label = [entity.type, ...entity.attributes].join(" · ");
    Object.assign(entity, { label, hue: hues.get(entity.type), nodes: [] });
    entity.denied = isAbsent || entity.attributes.includes("Negated");
  }
  for (const relation of content.relations) {
    Object.assign(relation, { label: `${relation.type} ${formatScore(relation.score)}`.trim(), nodes: [] });
  }
  const { matches, hits, relations } = findHighlights(content, record, query);
  const lines = computeLayout(Array.from(passage.text), entities, showArrows ? relations : [], hits, width);
  return [
    lines.map(renderLine),
    renderFindings(findings, matches),
    !record.labels && renderRelationTable(relations, content.relations.length - relations.length, matches),
  ].flat();
}
