// Decodes passages, and matches them against a query: search words in any order, and filter values.
const ANNOTATION_FILTERS = ["Entity", "Relation", "Attribute", "Finding", "Change"];

function parseQuery(text, filters) {
  const words = text.split(/\s+/).filter(Boolean).map((word) => ({
    text: word.toLowerCase(),
    pattern: new RegExp(word.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&"), "iu"),
  }));
  const hasAnnotationFilter = ANNOTATION_FILTERS.some((name) => filters[name]);
  return { words, filters, hasAnnotationFilter, isEmpty: !words.length && !Object.keys(filters).length };
}

// Offsets count code points, and a string index counts UTF-16 units, which differ only after a surrogate pair.
function decodePassage(passage) {
  const characters = /[\ud800-\udfff]/.test(passage.text) ? Array.from(passage.text) : null;
  const sliceText = (start, end) => characters?.slice(start, end).join("") ?? passage.text.slice(start, end);
  const entities = passage.entities.map(([type, offsets, attributes, score, text, concept]) => ({
    type, offsets, attributes, score, concept,
    text: text ?? offsets.map((fragment) => sliceText(...fragment)).join(" "),
    relations: [],
    findings: [],
  }));
  const relations = passage.relations.map(([type, head, tail, score]) => {
    const relation = { type, score, head: entities[head], tail: entities[tail] };
    for (const entity of new Set([relation.head, relation.tail])) entity.relations.push(relation);
    return relation;
  });
  const findings = (passage.findings ?? []).map(([text, status, severity, section, indices, term, change]) => {
    const sources = indices.map((index) => entities[index]), bounds = sources.flatMap(({ offsets }) => offsets.flat());
    const writtenText = sliceText(Math.min(...bounds), Math.max(...bounds));
    const finding = { text, status, severity, section, sources, term, change, writtenText };
    for (const entity of sources) entity.findings.push(finding);
    return finding;
  });
  return { text: passage.text, entities, relations, findings };
}

// A candidate is one annotation that can match, with the entities, relations and findings that it consists of.
// The most specific filter selects the kind of annotation.
function listCandidates({ entities, relations, findings }, filters) {
  const findingCandidates = findings.map((finding) => ({
    entities: finding.sources,
    relations: finding.sources[0].relations.filter(({ head, tail }) =>
      finding.sources.includes(head) && finding.sources.includes(tail)),
    findings: [finding],
  }));
  if (filters.Finding || filters.Change) return findingCandidates;
  const relationCandidates = relations.map((relation) => ({
    entities: [relation.head, relation.tail],
    relations: [relation],
    findings: relation.head.findings.filter(({ sources }) => sources.includes(relation.tail)),
  }));
  if (filters.Relation) return relationCandidates;
  const entityCandidates = entities.map((entity) => ({
    entities: [entity],
    relations: entity.relations,
    findings: entity.findings.filter(({ sources }) => sources[0] === entity),
  }));
  return filters.Entity || filters.Attribute ? entityCandidates : [...findingCandidates, ...relationCandidates];
}

const findingHasWord = (finding, word) =>
  [finding.text, finding.term, ...finding.severity].some((field) => field && word.pattern.test(field)) ||
  finding.writtenText.toLowerCase() === word.text;
const entityHasWord = (entity, word) => [entity.text, entity.concept].some((field) => field && word.pattern.test(field));

// Returns the annotations of `content` for which all `words` and `filters` hold together.
function matchAnnotations(content, words, { Entity, Relation, Attribute, Finding, Change }) {
  const matches = new Set();
  for (const candidate of listCandidates(content, { Entity, Relation, Attribute, Finding, Change })) {
    const relations = candidate.relations.filter(({ type }) => !Relation || type === Relation);
    const passesFilters =
      (!Relation || relations.length) &&
      (!Finding || candidate.findings[0].status === Finding) &&
      (!Change || candidate.findings[0].change === Change) &&
      candidate.entities.some(({ type, attributes }) =>
        (!Entity || type === Entity) && (!Attribute || attributes.includes(Attribute)));
    if (!passesFilters) continue;
    const otherWords = words.filter((word) => !candidate.entities.some((entity) => entityHasWord(entity, word)));
    const findings = candidate.findings.filter((finding) => otherWords.every((word) => findingHasWord(finding, word)));
    if (otherWords.length && !findings.length) continue;
    const sources = otherWords.length ? findings.flatMap((finding) => finding.sources) : [];
    for (const annotation of [...candidate.entities, ...sources, ...relations, ...findings]) matches.add(annotation);
  }
  return matches;
}

// Tests the undecoded passage, which is much faster than decoding it.
const passageHasWord = ({ text, entities, findings = [] }, { pattern }) =>
  pattern.test(text) ||
  findings.some((row) => pattern.test(row[0]) || (row[5] && pattern.test(row[5]))) ||
  entities.some((row) => row.length > 4 && row.slice(4).some((field) => field && pattern.test(field)));

// Returns the words that the passages must contain, because the record's id and details do not account for them.
// With an annotation filter, a word selects a record only as its whole id or as `column:value`.
function getPassageWords({ id, details = [] }, { words, hasAnnotationFilter }) {
  const fields = details.map((detail) => detail.replace(": ", ":"));
  return words.filter(({ text, pattern }) =>
    hasAnnotationFilter
      ? text !== id.toLowerCase() && !(text.includes(":") && fields.some((field) => field.toLowerCase().startsWith(text)))
      : ![id, ...fields, ...details].some((field) => pattern.test(field)));
}

// Returns the passages of `record` to display. An empty list means that the record does not match.
function matchRecord(record, query) {
  const { labels, passages } = record, words = getPassageWords(record, query);
  if (labels && !Object.entries(query.filters).every(([name, value]) => labels[name] === value)) return [];
  if (!words.every((word) => passages.some((passage) => passageHasWord(passage, word)))) return [];
  if (!query.hasAnnotationFilter) {
    return passages.filter((passage) => !words.length || words.some((word) => passageHasWord(passage, word)));
  }
  return passages.filter((passage) => {
    const content = decodePassage(passage);
    if (!labels) return matchAnnotations(content, words, query.filters).size;
    return words.every((word) =>
      content.entities.some((entity) => entityHasWord(entity, word)) ||
      content.findings.some((finding) => findingHasWord(finding, word)));
  });
}

// Returns the code point offsets at which `words` occur in `text`.
function findWordOffsets(text, words) {
  const offsets = new Set();
  for (const { pattern } of words) {
    let unit = 0, offset = 0;
    for (const match of text.matchAll(new RegExp(pattern, "giu"))) {
      offset += Array.from(text.slice(unit, match.index)).length;
      for (const _ of match[0]) offsets.add(offset++);
      unit = match.index + match[0].length;
    }
  }
  return offsets;
}
