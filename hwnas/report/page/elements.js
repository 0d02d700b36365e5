// Text reaches the page only as text nodes, or escaped for Plotly, so a name can never become markup.
function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node[name] = value;
    else node.setAttribute(name, value);
  }
  node.append(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return node;
}
const html = (tag, attributes, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const byId = (id) => document.getElementById(id);
const literal = (text) => text.replace(/[&<>$%]/g, (sign) => `&#${sign.charCodeAt(0)};`);

function number(value) {
  if (value == null) return "–";
  return Number.isInteger(value) || Math.abs(value) >= 1000
    ? Math.round(value).toLocaleString("en")
    : value.toPrecision(4);
}

function label(name, run) {
  if (name === "val") return `validation ${run.metric}`;
  if (name === "test") return `test ${run.metric}`;
  return name.replace(/\.(\w+)$/, " $1").replace(/_(ms|bytes|s|mj)$/, " ($1)").replace(/_bits$/, " bits");
}
