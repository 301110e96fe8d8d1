// Sends the text to the server, and renders the result with the results page's `renderPassage`.
const CARD_INSET = 42, PASSAGE_BATCH_SIZE = 10;
const SINGULARS = { entities: "entity", relations: "relation", findings: "finding" };
const form = getElement("form"), input = getElement("text"), list = getElement("passages");
let result = null, resultText = "", visibleCount = 0, renderedWidth = 0;

async function fetchPassages(text) {
  const apiKey = getElement("api-key")?.value.trim();
  const headers = { "Content-Type": "application/json", ...(apiKey && { Authorization: `Bearer ${apiKey}` }) };
  const response = await fetch("passages", { method: "POST", headers, body: JSON.stringify({ inputs: text }) })
    .catch(() => Promise.reject(new Error("the server is unreachable")));
  const content = await response.json().catch(() => ({}));
  if (!response.ok) throw new Error(content.detail ?? `the server returned status ${response.status}`);
  return content;
}

function renderResult() {
  const { passages = [], hues = [] } = result ?? {}, record = { id: "", passages };
  renderedWidth = list.clientWidth;
  const options = { query: parseQuery("", {}), hues: new Map(hues), width: renderedWidth - CARD_INSET, showArrows: true };
  const cards = passages.slice(0, visibleCount).map((passage) => {
    const lang = /\p{Script=Han}/u.test(passage.text) ? "zh-Hans" : "en";
    return createHtml("article", { class: "card passage", lang }, renderPassage(passage, record, options));
  });
  const onclick = () => {
    visibleCount += PASSAGE_BATCH_SIZE;
    renderResult();
  };
  const hiddenCount = passages.length - cards.length;
  if (hiddenCount) cards.push(createHtml("button", { onclick }, `Show more (${formatCount(hiddenCount)} left)`));
  list.replaceChildren(...cards);
  const swatches = hues.map(([type, hue]) => createHtml("span", { class: "swatch", style: { "--hue": hue } }, type));
  getElement("legend").replaceChildren(...swatches);
}

const formatCounts = (counts) =>
  Object.entries(counts)
    .filter(([kind, count]) => count || kind !== "findings")
    .map(([kind, count]) => `${formatCount(count)} ${count === 1 ? SINGULARS[kind] : kind}`)
    .join(" · ");
const markStaleResult = () => list.classList.toggle("stale", input.value !== resultText);

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  if (getElement("submit").disabled) return;
  getElement("submit").disabled = getElement("error").hidden = true;
  getElement("status").textContent = "Extracting…";
  [result, resultText, visibleCount] = [null, input.value, PASSAGE_BATCH_SIZE];
  try {
    result = await fetchPassages(resultText);
  } catch (error) {
    Object.assign(getElement("error"), { hidden: false, textContent: `Extraction failed: ${error.message}.` });
  }
  getElement("submit").disabled = false;
  getElement("status").textContent = result ? formatCounts(result.counts) : "";
  renderResult();
  markStaleResult();
});
input.addEventListener("input", markStaleResult);
input.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.requestSubmit();
});
addEventListener("resize", () => list.clientWidth !== renderedWidth && renderResult());
