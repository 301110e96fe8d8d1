// DOM construction and URL state. Text enters a page only as text nodes, never as markup.
const getElement = (id) => document.getElementById(id);
const formatCount = (count) => count.toLocaleString("en");
const joinClasses = (flags) => Object.keys(flags).filter((name) => flags[name]).join(" ");

function populateNode(node, { style = {}, ...attributes }, children) {
  for (const [name, value] of Object.entries(attributes)) {
    typeof value === "function" ? (node[name] = value) : node.setAttribute(name, value);
  }
  for (const [name, value] of Object.entries(style)) {
    node.style.setProperty(name, typeof value === "number" && name !== "--hue" ? `${value}px` : value);
  }
  for (const child of children.flat(2)) if (child) node.append(child);
  return node;
}
const createHtml = (name, attributes, ...children) => populateNode(document.createElement(name), attributes, children);
const createSvg = (name, attributes, ...children) =>
  populateNode(document.createElementNS("http://www.w3.org/2000/svg", name), attributes, children);

// A page's state is in the URL fragment, so that Reload, Back and a copied URL restore it. Empty values are omitted.
const readUrlState = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

function writeUrlState(state, { replace = false } = {}) {
  const fragment = `#${new URLSearchParams(Object.entries(state).filter(([, value]) => value))}`;
  if (fragment !== (location.hash || "#")) history[replace ? "replaceState" : "pushState"](null, "", fragment);
}

// Calls `onQuery(isContinued)` after a pause in typing, if `input` differs from the URL's `search`.
// Continued typing should replace the history entry instead of adding one.
function listenForQuery(input, onQuery) {
  let timer, isContinued = false;
  input.addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(() => {
      if (input.value.trim() !== (readUrlState().search ?? "")) onQuery(isContinued);
      isContinued = document.activeElement === input;
    }, 150);
  });
  input.addEventListener("blur", () => (isContinued = false));
  addEventListener("popstate", () => {
    clearTimeout(timer);
    isContinued = false;
  });
}

// Returns a function that gives the record at an index. Each `script.chunk` element is parsed on first use.
function createRecordReader(chunkSize) {
  const elements = document.querySelectorAll("script.chunk"), chunks = [];
  return (index) => {
    const chunkIndex = Math.floor(index / chunkSize);
    return (chunks[chunkIndex] ??= JSON.parse(elements[chunkIndex].textContent))[index % chunkSize];
  };
}
