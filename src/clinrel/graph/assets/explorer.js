// Document text enters the page only as text nodes. The URL fragment holds the whole view state.
const PAGE_SIZE = 40;
const OVERVIEW_SIZE = 24;
const SCROLL_SAVE_INTERVAL = 150; // ms; browsers rate-limit history updates
const FILTER_IDS = ["relation", "support", ...Object.keys(TRIAL_CONDITIONS)];
const PANEL_POSITION = ["listed", "panel"], DRAWING_POSITION = ["drawn", "canvas"];
const getElement = (id) => document.getElementById(id);

let state, center, matchingEdges, scrollTimer;

function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}
const createMuted = (tag, ...children) => createElement(tag, { className: "muted" }, ...children);
const createName = (node) => createElement("span", { className: "name", style: `--color:${node.color}` }, node.name);
const createRow = (onclick, label, count) => createElement("button", { className: "row", onclick },
  createElement("span", {}, ...label), createMuted("span", count));

function setState(changes, removedKeys = [], method = "replaceState") {
  for (const key of [...removedKeys, ...Object.keys(changes)]) state.delete(key);
  for (const [key, value] of Object.entries(changes)) {
    for (const item of [value ?? ""].flat()) if (item !== "") state.append(key, item);
  }
  history[method](null, "", `#${state}`);
}

function saveScrollPositions() {
  const positions = ["panel", "canvas"].map((id) => [id, Math.round(getElement(id).scrollTop) || ""]);
  if (positions.some(([id, top]) => String(top) !== (state.get(id) ?? ""))) setState(Object.fromEntries(positions));
}

function handleScroll() {
  if (scrollTimer) return;
  saveScrollPositions();
  scrollTimer = setTimeout(() => {
    scrollTimer = undefined;
    saveScrollPositions();
  }, SCROLL_SAVE_INTERVAL);
}

function navigateTo(node, edge) {
  saveScrollPositions();
  const removedKeys = ["search", ...PANEL_POSITION, ...(node === center ? [] : DRAWING_POSITION)];
  setState({ node: node?.index, edge: edge?.index }, removedKeys, "pushState");
  getElement("search").value = "";
  renderPage();
}

function restoreState() {
  state = new URLSearchParams(location.hash.slice(1));
  for (const id of ["search", ...FILTER_IDS]) getElement(id).value = state.get(id) ?? (id === "support" ? "1" : "");
  for (const box of getElement("types").querySelectorAll("input")) box.checked = !state.getAll("hide").includes(box.value);
  renderPage();
}

function applyFilters() {
  const hide = [...getElement("types").querySelectorAll("input:not(:checked)")].map((box) => box.value);
  const values = Object.fromEntries(FILTER_IDS.map((id) => [id, getElement(id).value]));
  setState({ ...values, hide }, ["edge", ...PANEL_POSITION, ...DRAWING_POSITION]);
  renderPage();
}

function renderPage() {
  center = nodes[state.get("node")];
  matchingEdges = filterEdges(center?.edges ?? edges, center, state);
  renderDrawing();
  renderPanel();
  getElement("canvas").scrollTop = Number(state.get("canvas"));
}

const getDrawnCount = () => Number(state.get("drawn")) || (center ? PAGE_SIZE : OVERVIEW_SIZE);

function renderDrawing() {
  const drawn = matchingEdges.slice(0, getDrawnCount()), total = (center?.edges ?? edges).length;
  const reasons = [[matchingEdges.length - drawn.length, "ranked lower"], [total - matchingEdges.length, "filtered out"]]
    .filter(([count]) => count).map(([count, reason]) => `${count.toLocaleString("en")} ${reason}`);
  getElement("status").textContent = `Showing ${drawn.length.toLocaleString("en")} of ${formatCount(total, "edge")}.` +
    (reasons.length ? ` Not shown: ${reasons.join(", ")}.` : "");
  getElement("more").hidden = drawn.length === matchingEdges.length;
  getElement("overview").hidden = !center;
  drawGraph(getElement("drawing"), drawn, center, (node) => navigateTo(node), (edge) => navigateTo(center, edge));
  for (const line of document.querySelectorAll(".edge")) {
    line.classList.toggle("selected", line.dataset.edge === state.get("edge"));
  }
}

function renderPanel() {
  const query = state.get("search")?.trim();
  const edge = matchingEdges.find(({ index }) => String(index) === state.get("edge"));
  getElement("panel").replaceChildren(
    ...(query ? createSearchPanel(query) : edge ? createEvidencePanel(edge) : createEdgePanel()));
  getElement("panel").scrollTop = Number(state.get("panel"));
}

function createPagedList(items, createItem, start = 0) {
  const end = Number(state.get("listed")) || PAGE_SIZE, page = items.slice(start, end).map(createItem);
  const onclick = () => {
    setState({ listed: end + PAGE_SIZE });
    button.replaceWith(...createPagedList(items, createItem, end));
  };
  const button = createElement("button", { onclick }, `List more (${(items.length - end).toLocaleString("en")} left)`);
  return items.length > end ? [...page, button] : page;
}

function createSearchPanel(query) {
  const results = searchNodes(query);
  const createLabel = (node) => [createName(node), createMuted("span", ` ${node.type} ${node.concept ?? ""}`.trimEnd())];
  return [
    createElement("h2", {}, `${formatCount(results.length, "node")} found`),
    createMuted("p", "With the number of documents that mention each."),
    ...createPagedList(results, (node) => createRow(() => navigateTo(node), createLabel(node), node.documents)),
  ];
}

function createEdgePanel() {
  const createLabel = (edge) => [
    ...(center ? [createName(getOtherEnd(edge, center))] : [createName(edge.head), createMuted("span", " → "), createName(edge.tail)]),
    createMuted("small", ` ${[...(center ? [edge.relation] : []), ...summarizeTrials(edge)].join(" · ")}`),
  ];
  const heading = [createElement("h2", {}, center ? createName(center) : "Best-supported edges")];
  if (center) {
    const description = [center.type, center.concept].filter(Boolean).join(" ");
    heading.push(createMuted("p", `${description}, in ${formatCount(center.documents, "document")}`));
  }
  if (center?.aliases.length) {
    const summary = createElement("summary", {}, `${formatCount(center.aliases.length, "other name")} merged`);
    heading.push(createElement("details", {}, summary, createElement("p", {}, center.aliases.join(" · "))));
  }
  return [
    ...heading,
    createMuted("p", matchingEdges.length
      ? "Numbers count documents. Choose an edge for its evidence, or a node in the drawing for its neighbours."
      : "No edge to show."),
    ...createPagedList(matchingEdges, (edge) => createRow(() => navigateTo(center, edge), createLabel(edge), edge.documents)),
  ];
}

const formatScore = (score) => score === null ? [] : [`score ${score.toFixed(2)}`];

function createEvidencePanel(edge) {
  // A long form and its abbreviation are two relations in one sentence.
  const bySentence = new Map();
  for (const [index, score, heads, tails] of edge.evidence) {
    if (!bySentence.has(index)) bySentence.set(index, { ...sentences[index], score, marks: [] });
    bySentence.get(index).marks.push(...heads.map((span) => [...span, edge.head]), ...tails.map((span) => [...span, edge.tail]));
  }
  const createLink = (node) => createElement("button", { className: "link", onclick: () => navigateTo(node) }, createName(node));
  const facts = [edge.relation, formatCount(edge.documents, "document"), ...formatScore(edge.score), ...summarizeTrials(edge)];
  return [
    createElement("button", { className: "link back", onclick: () => navigateTo(center) }, "← Edges"),
    createElement("h2", {}, createLink(edge.head), " → ", createLink(edge.tail)),
    createMuted("p", facts.join(" · ")),
    ...createPagedList([...bySentence.values()], createQuotation),
  ];
}

function createQuotation({ documentId, offset, text, trial, score, marks }) {
  const characters = [...(text ?? "")]; // offsets count code points, not UTF-16 units
  const sliceText = (start, end) => characters.slice(start - offset, end - offset).join("");
  const parts = [];
  let position = offset;
  for (const [first, last, node] of marks.sort((a, b) => a[0] - b[0] || a[1] - b[1])) {
    if (last <= position) continue;
    const start = Math.max(first, position);
    parts.push(sliceText(position, start), createElement("mark", { style: `--color:${node.color}` }, sliceText(start, last)));
    position = last;
  }
  const end = Math.max(offset + characters.length, position);
  const source = trial?.url ? createElement("a", { href: trial.url, target: "_blank", rel: "noreferrer" }, documentId) : documentId;
  const trialFacts = trial ? [
    trial.phases.map(formatPhase).join(" and "), trial.status && formatStatus(trial.status), trial.year,
    trial.enrollment !== null && formatCount(trial.enrollment, "participant"), trial.sponsor,
  ].filter(Boolean) : [];
  return createElement("div", { className: "evidence" },
    createMuted("div", source, ["", `characters ${offset}–${end}`, ...formatScore(score)].join(" · ")),
    createMuted("div", trialFacts.join(" · ")),
    createElement("div", {}, ...(text === null ? [] : [...parts, sliceText(position, end)])));
}

function addOptions(id, values, formatValue = String) {
  for (const value of new Set(values)) getElement(id).append(new Option(formatValue(value), value));
}

for (const [type, color] of colors) {
  const checkbox = createElement("input", { type: "checkbox", value: type, onchange: applyFilters });
  getElement("types").append(createElement("label", { style: `--color:${color}` }, checkbox, type));
}
addOptions("relation", edges.map((edge) => edge.relation));
addOptions("phase", trials.flatMap((trial) => trial.phases).sort(), formatPhase);
addOptions("trial-status", trials.map((trial) => trial.status).filter(Boolean).sort(), formatStatus);
getElement("trial-filters").hidden = !trials.some((trial) => trial.phases.length || trial.status || trial.year || trial.sponsor);
for (const id of FILTER_IDS) getElement(id).oninput = applyFilters;
getElement("search").oninput = (event) => {
  setState({ search: event.target.value }, PANEL_POSITION);
  renderPanel();
};
getElement("search").onkeydown = (event) => {
  if (event.key === "Enter" && !event.isComposing && event.target.value) document.querySelector("#panel .row")?.click();
};
getElement("overview").onclick = () => navigateTo();
getElement("more").onclick = () => {
  setState({ drawn: getDrawnCount() + PAGE_SIZE });
  renderDrawing();
};
getElement("panel").onscroll = getElement("canvas").onscroll = handleScroll;
window.onpopstate = restoreState;
window.onresize = renderDrawing;
restoreState();
