// Every drawn node has its own row, so labels never overlap, whatever the degree of a node.
const ROW_HEIGHT = 24;
const LABEL_FRACTION = 0.28;
const MIN_WIDTH = 640;

function createShape(tag, attributes, ...children) {
  const shape = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) shape.setAttribute(name, value);
  shape.append(...children);
  return shape;
}

// Returns the left and right columns: heads and tails, or the neighbors of `center` grouped by type.
function arrangeColumns(edges, center) {
  const groupByType = (nodes) => [...Map.groupBy(new Set(nodes), (node) => node.type).values()].flat();
  if (!center) {
    const tails = groupByType(edges.map((edge) => edge.tail));
    const inTailOrder = edges.toSorted((a, b) => tails.indexOf(a.tail) - tails.indexOf(b.tail)); // fewer crossings
    return [[...new Set(inTailOrder.map((edge) => edge.head))], tails];
  }
  const neighbors = groupByType(edges.map((edge) => getOtherEnd(edge, center)));
  const half = Math.ceil(neighbors.length / 2);
  return [neighbors.slice(half), neighbors.slice(0, half)];
}

function getOtherEnd(edge, node) {
  return edge.head === node ? edge.tail : edge.head;
}

function drawGraph(svg, edges, center, onNodeClick, onEdgeClick) {
  const columns = arrangeColumns(edges, center);
  const width = Math.max(svg.parentNode.clientWidth, MIN_WIDTH);
  const height = Math.max(svg.parentNode.clientHeight, (Math.max(...columns.map((c) => c.length)) + 1) * ROW_HEIGHT);
  const maxDocuments = Math.max(1, ...edges.map((edge) => edge.documents));
  const [left, right] = columns.map((nodes, side) => {
    const step = Math.min((height - ROW_HEIGHT) / nodes.length, 4 * ROW_HEIGHT);
    return new Map(nodes.map((node, row) => {
      const y = height / 2 + (row - (nodes.length - 1) / 2) * step;
      const margin = width * (LABEL_FRACTION + (center ? 0.1 * (2 * y / height - 1) ** 2 - 0.02 : 0));
      return [node, { node, y, x: side ? width - margin : margin, side, labelWidth: margin - 22, lines: [], counts: [] }];
    }));
  });
  const middle = { node: center, x: width / 2, y: height / 2, labelWidth: width * 0.36, lines: [], counts: [] };

  const lines = edges.map((edge) => {
    const neighbor = center && getOtherEnd(edge, center);
    const [from, to] = center ? [middle, left.get(neighbor) ?? right.get(neighbor)] : [left.get(edge.head), right.get(edge.tail)];
    const bend = (from.x + to.x) / 2 + (center ? 12 * to.lines.length : 0);
    const d = `M${from.x},${from.y}C${bend},${from.y} ${bend},${to.y} ${to.x},${to.y}`;
    const title = `${edge.head.name} → ${edge.tail.name} (${edge.relation}), ${formatCount(edge.documents, "document")}`;
    const line = createShape("g", { class: "edge", style: `--color:${to.node.color}`, "data-edge": edge.index },
      createShape("title", {}, title),
      createShape("path", { d, class: "hit-area" }),
      createShape("path", { d, "stroke-width": 1 + Math.min(maxDocuments, 7) * Math.sqrt(edge.documents / maxDocuments) }));
    line.onclick = () => onEdgeClick(edge);
    from.lines.push(line);
    to.lines.push(line);
    if (center) to.counts.push(edge.documents.toLocaleString("en"));
    return line;
  });

  const positions = [...left.values(), ...right.values(), ...(center ? [middle] : [])];
  svg.replaceChildren(...lines.reverse(), ...positions.map((position) => drawNode(position, position === middle, onNodeClick)));
  svg.setAttribute("width", width);
  svg.setAttribute("height", height);
}

function drawNode({ node, x, y, side, labelWidth, lines, counts }, isCenter, onNodeClick) {
  const r = isCenter ? 16 : Math.min(5 + Math.log2(node.documents) * 0.7, ROW_HEIGHT / 2);
  const labelPosition = isCenter ? { y: r + 14, "text-anchor": "middle" }
    : { x: side ? 15 : -15, "text-anchor": side ? "start" : "end" };
  const count = counts.length ? `\u2002${counts.join(" + ")}` : "";
  const label = truncateLabel(node.name, labelWidth - 7 * count.length, isCenter ? "650 16px" : "13px");
  const description = [node.type, node.concept].filter(Boolean).join(", ");
  const group = createShape("g",
    { class: isCenter ? "node center" : "node", style: `--color:${node.color}`, transform: `translate(${x},${y})` },
    createShape("title", {}, `${node.name} (${description}), ${formatCount(node.documents, "document")}`),
    createShape("circle", { r }),
    createShape("text", labelPosition, label, createShape("tspan", {}, count)));
  group.onclick = () => onNodeClick(node);
  if (!isCenter) {
    group.onmouseenter = group.onmouseleave = (event) =>
      lines.forEach((line) => line.classList.toggle("highlighted", event.type === "mouseenter"));
  }
  return group;
}

const measuringContext = document.createElement("canvas").getContext("2d");
const fontFamily = getComputedStyle(document.body).fontFamily;

function truncateLabel(label, maxWidth, font) {
  measuringContext.font = `${font} ${fontFamily}`;
  if (measuringContext.measureText(label).width <= maxWidth) return label;
  const characters = [...label].slice(0, 80);
  while (characters.length && measuringContext.measureText(`${characters.join("")}…`).width > maxWidth) characters.pop();
  return `${characters.join("")}…`;
}

function formatCount(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}
