// The page's data, and the search and filters over it.
const data = JSON.parse(document.getElementById("data").textContent);
const colors = new Map(Object.entries(data.colors));
const trials = data.trials.map(([url, phases, status, year, enrollment, sponsor]) =>
  ({ url, phases, status, year, enrollment, sponsor }));
const sentences = data.sentences.map(([documentId, offset, text, trialIndex]) =>
  ({ documentId, offset, text, trial: trials[trialIndex] }));
const nodes = data.nodes.map(([name, type, concept, documents, aliases], index) =>
  ({ index, name, type, concept, documents, aliases, color: colors.get(type), edges: [] }));
const edges = data.edges.map(([head, tail, relation, documents, score, evidence], index) =>
  ({ index, head: nodes[head], tail: nodes[tail], relation, documents, score, evidence }));
for (const edge of edges) for (const node of new Set([edge.head, edge.tail])) node.edges.push(edge);

const getSearchKey = (text) => text.normalize("NFKD").toLowerCase().replace(/[\s,\p{Pd}\u0300-\u036f]/gu, "");

// A node matches if one of its names contains every word of the query, in any order.
function searchNodes(query) {
  const words = query.split(/\s+/).map(getSearchKey), queryKey = words.join("");
  const getKeys = (node) => node.searchKeys ??= [node.name, ...node.aliases, node.concept ?? ""].map(getSearchKey);
  return nodes.filter((node) => getKeys(node).some((key) => words.every((word) => key.includes(word))))
    .sort((a, b) => getKeys(b).includes(queryKey) - getKeys(a).includes(queryKey));
}

const TRIAL_CONDITIONS = {
  phase: (trial, value) => trial.phases.includes(Number(value)),
  "trial-status": (trial, value) => trial.status === value,
  "min-year": (trial, value) => trial.year !== null && trial.year >= Number(value),
  "max-year": (trial, value) => trial.year !== null && trial.year <= Number(value),
  "min-enrollment": (trial, value) => trial.enrollment !== null && trial.enrollment >= Number(value),
  sponsor: (trial, value) => trial.sponsor?.toLowerCase().includes(value.toLowerCase()),
};

// Returns the edges that pass the filters in `state`. Trial filters restrict each edge to its matching evidence.
function filterEdges(candidates, center, state) {
  const hiddenTypes = new Set(state.getAll("hide")), relation = state.get("relation");
  const isVisible = (node) => node === center || !hiddenTypes.has(node.type);
  let result = candidates.filter((edge) =>
    (!relation || edge.relation === relation) && isVisible(edge.head) && isVisible(edge.tail));
  const conditions = Object.entries(TRIAL_CONDITIONS).filter(([name]) => state.has(name));
  if (conditions.length) {
    const matching = new Set(trials.filter((trial) => conditions.every(([name, test]) => test(trial, state.get(name)))));
    result = result.map((edge) => restrictEdge(edge, matching)).sort((a, b) => b.documents - a.documents);
  }
  return result.filter((edge) => edge.documents >= Math.max(1, Number(state.get("support"))));
}

function restrictEdge(edge, matchingTrials) {
  const evidence = edge.evidence.filter(([index]) => matchingTrials.has(sentences[index].trial));
  const bestScores = new Map(evidence.toReversed().map(([index, score]) => [sentences[index].documentId, score]));
  const scores = [...bestScores.values()].filter((score) => score !== null);
  const score = scores.length ? scores.reduce((sum, value) => sum + value) / scores.length : null;
  return { ...edge, evidence, score, documents: bestScores.size };
}

const formatPhase = (number) => number ? `phase ${number}` : "early phase 1";
const formatStatus = (status) => status.toLowerCase().replaceAll("_", " ");

// Returns the highest phase and the range of start years of an edge's evidence.
function summarizeTrials(edge) {
  const edgeTrials = [...new Set(edge.evidence.map(([index]) => sentences[index].trial))].filter(Boolean);
  const phases = edgeTrials.flatMap((trial) => trial.phases).sort();
  const years = edgeTrials.map((trial) => trial.year).filter(Boolean).sort();
  return [
    ...(phases.length ? [formatPhase(phases.at(-1))] : []),
    ...(years.length ? [[...new Set([years[0], years.at(-1)])].join("–")] : []),
  ];
}
