// The controls and the paged list of viewer.jinja. The URL fragment is the only state, and `renderList` displays it.
const PAGE_SIZE = 20, PASSAGE_BATCH_SIZE = 10, CARD_INSET = 42;
const summary = JSON.parse(getElement("summary").textContent), hues = new Map(summary.hues);
const getRecord = createRecordReader(summary.chunkSize), list = getElement("passages");
const filterSelects = new Map();
let cachedSearch = {}, pageIndex = 0, renderedWidth = 0;

// `indices` is null for an empty query, so that opening the page parses only one chunk.
function searchRecords(state) {
  const names = new Set([...filterSelects.keys(), ...ANNOTATION_FILTERS]);
  const filters = Object.fromEntries([...names].filter((name) => state[name]).map((name) => [name, state[name]]));
  const key = JSON.stringify([state.search, filters]);
  if (key !== cachedSearch.key) {
    const query = parseQuery(state.search ?? "", filters), allIndices = Array(summary.recordCount).keys();
    const indices = query.isEmpty ? null : [...allIndices].filter((index) => matchRecord(getRecord(index), query).length);
    cachedSearch = { key, query, indices };
  }
  return cachedSearch;
}

// A long document renders in batches. The number of its visible passages is kept in the history entry.
function renderRecord(index, options) {
  const record = getRecord(index), { id, details = [], verdict, note } = record;
  const passages = matchRecord(record, options.query), partCount = record.passages.length;
  const renderBatch = (start, end) => {
    const nodes = passages.slice(start, end).flatMap((passage) => [
      partCount > 1 && createHtml("h4", { class: "muted" }, `Part ${record.passages.indexOf(passage) + 1} of ${partCount}`),
      ...renderPassage(passage, record, options),
    ]);
    const onclick = ({ target }) => {
      history.replaceState({ ...history.state, [index]: end + PASSAGE_BATCH_SIZE }, "");
      target.replaceWith(...renderBatch(end, end + PASSAGE_BATCH_SIZE));
    };
    const label = `Show more (${formatCount(passages.length - end)} left)`;
    return [...nodes, end < passages.length && createHtml("button", { class: "more", onclick }, label)].filter(Boolean);
  };
  return createHtml(
    "article",
    { class: "card passage", lang: /\p{Script=Han}/u.test(passages[0].text) ? "zh-Hans" : "en" },
    createHtml(
      "header",
      {},
      createHtml("h3", {}, id),
      verdict && createHtml("span", { class: `verdict ${verdict}` }, verdict),
      details.map((detail) => createHtml("span", { class: "muted" }, detail)),
    ),
    renderBatch(0, history.state?.[index] ?? PASSAGE_BATCH_SIZE),
    note && createHtml("p", { class: "muted note" }, note),
  );
}

function renderList() {
  const state = readUrlState(), { query, indices } = searchRecords(state);
  const count = indices?.length ?? summary.recordCount, pageCount = Math.max(Math.ceil(count / PAGE_SIZE), 1);
  pageIndex = Math.max(Math.min(parseInt(state.page) || 1, pageCount), 1) - 1;
  renderedWidth = list.clientWidth;
  const start = pageIndex * PAGE_SIZE, length = Math.min(PAGE_SIZE, count - start);
  const options = { query, hues, width: renderedWidth - CARD_INSET, showArrows: state.arrows !== "off" };
  list.replaceChildren(...Array.from({ length }, (_, n) => renderRecord(indices?.[start + n] ?? start + n, options)));
  const range = `${formatCount(start + 1)}–${formatCount(start + length)} of ${formatCount(count)}`;
  getElement("count").textContent = count ? range : indices ? "No match" : "Nothing to show";
  getElement("pages").textContent = `/ ${formatCount(pageCount)}`;
  Object.assign(getElement("page"), { value: pageIndex + 1, max: pageCount });
  getElement("previous").disabled = pageIndex === 0;
  getElement("next").disabled = pageIndex === pageCount - 1;
}

function restoreState() {
  const state = readUrlState();
  getElement("search").value = state.search ?? "";
  getElement("arrows").checked = state.arrows !== "off";
  for (const [name, select] of filterSelects) {
    // The URL may name a value that no record has, such as a type without errors.
    const value = state[name] ?? "";
    if (![...select.options].some((option) => option.value === value)) select.append(new Option(value, value));
    select.value = value;
  }
  renderList();
}

function updateState(changes, options) {
  writeUrlState({ ...readUrlState(), search: getElement("search").value.trim(), page: "", ...changes }, options);
  renderList();
  if (list.getBoundingClientRect().top < 0) list.scrollIntoView();
}
const showPage = (number) => updateState({ page: number > 1 && number });

for (const [name, values] of summary.filters) {
  const options = [new Option(`Any ${name.toLowerCase()}`, ""), ...values.map((value) => new Option(value, value))];
  const onchange = ({ target }) => updateState({ [name]: target.value });
  filterSelects.set(name, createHtml("select", { "aria-label": name, autocomplete: "off", onchange }, options));
}
getElement("filters").append(...filterSelects.values());
for (const [type, hue] of hues) {
  getElement("legend")?.append(createHtml("span", { class: "swatch", style: { "--hue": hue } }, type));
}
for (const link of document.querySelectorAll("a.filter-link")) {
  link.addEventListener("click", (event) => {
    event.preventDefault();
    history.pushState(null, "", link.hash);
    restoreState();
    list.scrollIntoView();
  });
}
listenForQuery(getElement("search"), (replace) => updateState({}, { replace }));
getElement("arrows").onchange = ({ target }) => {
  writeUrlState({ ...readUrlState(), arrows: !target.checked && "off" }, { replace: true });
  renderList();
};
getElement("previous").onclick = () => showPage(pageIndex);
getElement("next").onclick = () => showPage(pageIndex + 2);
getElement("page").onchange = ({ target }) => showPage(Math.floor(target.value));
addEventListener("resize", () => list.clientWidth !== renderedWidth && renderList());
addEventListener("popstate", restoreState);
restoreState();
