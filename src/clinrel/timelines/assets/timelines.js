// The patient grids and the cohort tables of timelines.jinja. The URL fragment is the only state.
const PAGE_SIZE = 10, VISIT_BATCH_SIZE = 50, TERM_BATCH_SIZE = 200, NO_GRADE = "no grade";
const STATE_LABELS = { improved: "↓ improved", worsened: "↑ worsened", unchanged: "= unchanged", resolved: "✓ resolved" };
const summary = JSON.parse(getElement("summary").textContent), getTimeline = createRecordReader(summary.chunkSize);
const formatNoun = (count, noun) => `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;
const formatPercent = (fraction) => `${Math.round(100 * fraction)}%`;
const createMuted = (name, ...children) => createHtml(name, { class: "muted" }, children);
const createLink = (state, text) => createHtml("a", { href: `#${new URLSearchParams(state)}` }, text);
let pageIndex = 0;

function createTable(className, header, rows) {
  const head = createHtml("thead", {}, createHtml("tr", {}, header));
  return createHtml("div", { class: "scroll" }, createHtml("table", { class: className }, head, createHtml("tbody", {}, rows)));
}

function renderSentence({ evidence, evidence_start: base, offsets }) {
  if (evidence === undefined) return createMuted("p", `Characters ${offsets.map((span) => span.join("–")).join(", ")}`);
  const characters = Array.from(evidence), parts = [];
  let position = 0;
  for (const [start, end] of offsets) {
    const mark = createHtml("mark", {}, characters.slice(start - base, end - base).join(""));
    parts.push(characters.slice(position, start - base).join(""), mark);
    position = end - base;
  }
  return createHtml("p", {}, parts, characters.slice(position).join(""));
}

function renderCell(symptom, state, visit, panel) {
  if (!state) return createHtml("td", { class: "muted", title: "not recorded" }, "–");
  const observations = symptom.observations.filter((observation) => observation.visit === visit.index);
  const onclick = ({ currentTarget: button }) => {
    panel.hidden = button.ariaExpanded === "true";
    for (const other of panel.parentNode.querySelectorAll(".cell")) other.ariaExpanded = other === button && !panel.hidden;
    const title = createMuted("span", `${symptom.term} · visit ${visit.index} · document ${visit.document}`);
    panel.replaceChildren(title, ...observations.map(renderSentence));
    panel.scrollIntoView({ block: "nearest" });
  };
  const flags = { cell: true, inferred: observations.some(({ inferred }) => inferred) };
  const remarks = [state.severity.join(" "), "score" in state && `(${state.score})`].filter(Boolean);
  const button = createHtml(
    "button",
    { class: joinClasses(flags), "data-state": state.change ?? state.status, "aria-expanded": false, onclick },
    STATE_LABELS[state.change] ?? state.status,
    remarks.map((remark) => createHtml("small", {}, remark)),
  );
  return createHtml("td", {}, button);
}

function renderEfficacy({ grade, reduction, first_score, last_score, followed_up_count, symptom_count }) {
  const difference = `${formatPercent(Math.abs(reduction))} ${reduction < 0 ? "higher" : "lower"}`;
  const scores = grade ? `score ${first_score} → ${last_score} (${difference}); ` : "";
  return [
    createHtml("span", { class: "grade" }, grade ?? NO_GRADE),
    createMuted("span", `${scores}${followed_up_count} of ${symptom_count} symptoms followed up; ${summary.estimateNote}`),
  ];
}

function renderPatient(timeline, isMatch, visitCount = VISIT_BATCH_SIZE) {
  const { patient, signs, efficacy } = timeline, visits = timeline.visits.slice(0, visitCount);
  const panel = createHtml("div", { class: "evidence", hidden: "" });
  const rows = timeline.symptoms.toSorted((a, b) => signs.includes(a.term) - signs.includes(b.term)).map((symptom) => {
    const { term, outcome } = symptom, states = new Map(symptom.states.map((state) => [state.visit, state]));
    return createHtml(
      "tr",
      { class: joinClasses({ sign: signs.includes(term), match: isMatch(term) }) },
      createHtml("th", { scope: "row" }, term),
      visits.map((visit) => renderCell(symptom, states.get(visit.index), visit, panel)),
      createHtml("td", {}, outcome && createHtml("span", { class: "outcome", "data-state": outcome }, outcome)),
    );
  });
  const header = ["Symptom", ...visits.map(({ index, date }) => [`Visit ${index}`, date && createHtml("small", {}, date)]), "Outcome"];
  const onclick = () => card.replaceWith(renderPatient(timeline, isMatch, 2 * visitCount));
  const title = [createHtml("h2", {}, patient), createMuted("span", formatNoun(timeline.visits.length, "visit"))];
  const card = createHtml(
    "article",
    { class: "card patient", lang: "zh-Hans" },
    createHtml("header", {}, title, efficacy && renderEfficacy(efficacy)),
    rows.length
      ? createTable("grid", header.map((label) => createHtml("th", { scope: "col" }, label)), rows)
      : createMuted("p", "No symptom was found."),
    visitCount < timeline.visits.length && createHtml("button", { class: "more", onclick }, "Show later visits"),
    panel,
  );
  return card;
}

function renderPatients({ search = "", term, outcome, grade, page }) {
  const words = search.toLowerCase().split(/\s+/).filter(Boolean);
  const isPresent = ({ states }) => states.some(({ status }) => status === "present");
  const matchesTimeline = ({ patient, symptoms, efficacy }) =>
    (!grade || (efficacy?.grade ?? NO_GRADE) === grade) &&
    (!term || symptoms.some((item) => item.term === term && isPresent(item) && (!outcome || item.outcome === outcome))) &&
    words.every((word) =>
      patient.toLowerCase().includes(word) || symptoms.some((item) => item.term.includes(word) && isPresent(item)));
  const hasQuery = words.length || term || grade;
  const indices = [...Array(summary.patientCount).keys()].filter((index) => !hasQuery || matchesTimeline(getTimeline(index)));
  const pageCount = Math.max(Math.ceil(indices.length / PAGE_SIZE), 1);
  pageIndex = Math.max(Math.min(parseInt(page) || 1, pageCount), 1) - 1;
  const start = pageIndex * PAGE_SIZE, visible = indices.slice(start, start + PAGE_SIZE);
  const isMatch = (name) => name === term || words.some((word) => name.includes(word));
  getElement("patients").replaceChildren(...visible.map((index) => renderPatient(getTimeline(index), isMatch)));
  const range = `${formatCount(start + 1)}–${formatCount(start + visible.length)} of ${formatCount(indices.length)}`;
  getElement("count").textContent = indices.length ? range : "No match";
  const selection = [term, outcome, grade].filter(Boolean).join(" · ");
  Object.assign(getElement("selection"), { hidden: !selection, textContent: `${selection} ✕` });
  getElement("previous").disabled = pageIndex === 0;
  getElement("next").disabled = pageIndex === pageCount - 1;
}

const createNumberCell = (count, state) =>
  createHtml("td", { class: joinClasses({ number: true, muted: !count }) }, count && state ? createLink(state, formatCount(count)) : formatCount(count));
const createFractionCell = (count) => createHtml("td", { class: "number muted" }, formatPercent(count / summary.patientCount));
const createHeader = (names) => names.map((name, index) => createHtml("th", { scope: "col", class: index ? "number" : "" }, name));
const createSection = (id, title, note, ...children) =>
  createHtml("section", { class: "card", id }, createHtml("header", {}, createHtml("h2", {}, title), createMuted("span", note)), children);

function renderTermTable(id, title, terms, rowCount = TERM_BATCH_SIZE) {
  const rows = terms.slice(0, rowCount).map((row) => {
    const { term, patients } = row, counts = summary.outcomes.map((outcome) => [outcome, row[outcome] ?? 0]);
    const segments = counts.map(([outcome, count]) =>
      createHtml("div", { "data-state": outcome, title: `${outcome}: ${count}`, style: { flex: `${count} 0 0` } }));
    return createHtml(
      "tr",
      {},
      createHtml("th", { scope: "row" }, createLink({ term }, term)),
      createNumberCell(patients, { term }),
      createFractionCell(patients),
      createNumberCell(counts.reduce((sum, [, count]) => sum + count, 0)),
      counts.map(([outcome, count]) => createNumberCell(count, { term, outcome })),
      createHtml("td", {}, createHtml("div", { class: "stack" }, segments)),
    );
  });
  const labels = summary.outcomes.map((outcome) => createHtml("span", { class: "outcome", "data-state": outcome }, outcome));
  const header = createHeader(["Term", "Patients", "Of all", "At first visit", ...labels, ""]);
  const onclick = () => getElement(id).replaceWith(renderTermTable(id, title, terms, 2 * rowCount));
  const more = rowCount < terms.length && createHtml("button", { class: "more", onclick }, "Show more");
  const note = "Patients who had it at any visit, and the last recorded outcome of those who had it at the first";
  return createSection(id, title, note, createTable("cohort", header, rows), more);
}

function renderCohort() {
  const gradeRows = summary.grades.map(([grade, count]) =>
    createHtml("tr", {}, createHtml("th", { scope: "row" }, grade ?? NO_GRADE), createNumberCell(count, { grade: grade ?? NO_GRADE }), createFractionCell(count)));
  const gradeTable = createTable("", createHeader(["Grade", "Patients", "Of all"]), gradeRows);
  const signs = summary.terms.filter(({ isSign }) => isSign);
  populateNode(getElement("cohort-view"), {}, [
    gradeRows.length && createSection("grades", "Efficacy", summary.estimateNote, gradeTable),
    renderTermTable("symptoms", "Symptoms", summary.terms.filter(({ isSign }) => !isSign)),
    signs.length && renderTermTable("signs", "Tongue and pulse", signs),
  ]);
}

function renderView() {
  const state = readUrlState(), isCohort = state.view === "cohort";
  getElement("patients-view").hidden = getElement("cohort-link").ariaCurrent = isCohort;
  getElement("cohort-view").hidden = getElement("patients-link").ariaCurrent = !isCohort;
  if (!isCohort) renderPatients(state);
}

function restoreState() {
  getElement("search").value = readUrlState().search ?? "";
  renderView();
}

function updateState(changes, options) {
  writeUrlState({ ...readUrlState(), search: getElement("search").value.trim(), page: "", ...changes }, options);
  renderView();
}

getElement("totals").textContent = `${formatNoun(summary.patientCount, "patient")} · ${formatNoun(summary.visitCount, "visit")}`;
listenForQuery(getElement("search"), (replace) => updateState({}, { replace }));
getElement("selection").onclick = () => updateState({ term: "", outcome: "", grade: "" });
getElement("previous").onclick = () => updateState({ page: pageIndex });
getElement("next").onclick = () => updateState({ page: pageIndex + 2 });
addEventListener("popstate", restoreState);
renderCohort();
restoreState();
