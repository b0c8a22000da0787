"use strict";
// Decodes the embedded payload and looks up keys. User text is only ever inserted as text nodes.

const getElement = (id) => document.getElementById(id);
const metadata = JSON.parse(getElement("metadata").textContent);
const { keys, labels, dimension } = metadata;
const arrays = {};

for (const chunk of document.querySelectorAll("script[data-array]")) {
  const { array: arrayName, type, length, offset } = chunk.dataset;
  arrays[arrayName] ??= new window[type](Number(length));
  const bytes = new Uint8Array(arrays[arrayName].buffer, 4 * offset);
  const decoded = atob(chunk.textContent);
  for (let i = 0; i < decoded.length; i++) bytes[i] = decoded.charCodeAt(i);
  chunk.remove();
}

// Every key has a row index. A plotted row also has a point index; other rows have -1.
const rowByKey = new Map(keys.map((key, row) => [key, row]));
const pointIndexByRow = new Int32Array(keys.length).fill(-1);
arrays.plottedRows.forEach((row, pointIndex) => (pointIndexByRow[row] = pointIndex));

/** Returns the row of a key. A product label resolves to the row of its first image. */
const findDisplayRow = (key) => rowByKey.get(key) ?? labels?.indexOf(key);
const getPointIndex = (key) => pointIndexByRow[findDisplayRow(key)] ?? -1;
const getDisplayName = (row) => labels?.[row] ?? keys[row];
const clampValue = (value, minimum, maximum) => Math.min(Math.max(value, minimum), maximum);
const normalizeText = (text) => text.normalize("NFKC").toLowerCase().trim().replace(/\s+/g, " ");

let normalizedNames = null;

/** Returns the rows that match every word of `text`: exact, then prefix, then substring matches. */
function searchRows(text, maxCount) {
  normalizedNames ??= keys.map((_, row) => normalizeText(getDisplayName(row)));
  const query = normalizeText(text);
  const queryWords = query.split(" ");
  const exactMatches = rowByKey.has(text) ? [rowByKey.get(text)] : [];
  const prefixMatches = [];
  const substringMatches = [];
  const matchRow = (row) => {
    const name = normalizedNames[row];
    if (name === query) exactMatches.push(row);
    else if (name.startsWith(query)) prefixMatches.push(row);
    else if (queryWords.every((word) => name.includes(word) || keys[row].startsWith(word)))
      substringMatches.push(row);
  };
  arrays.plottedRows.forEach(matchRow);
  pointIndexByRow.forEach((pointIndex, row) => {
    if (pointIndex < 0) matchRow(row);
  });
  return [...new Set([...exactMatches, ...prefixMatches, ...substringMatches])].slice(0, maxCount);
}

/** Returns the rows that `text` identifies: by key, else by exact name, else by normalized name. */
function findRowsByName(text) {
  const key = /^\d+$/.test(text) && !rowByKey.has(text) ? `${text}.0` : text;
  if (rowByKey.has(key)) return [rowByKey.get(key)];
  const query = normalizeText(text);
  const rows = searchRows(text, Infinity).filter((row) => normalizedNames[row] === query);
  const exactMatches = rows.filter((row) => getDisplayName(row) === text);
  return exactMatches.length ? exactMatches : rows;
}

function getThumbnailUrl(row) {
  const base64Jpeg = metadata.thumbnails?.[row];
  return base64Jpeg ? `data:image/jpeg;base64,${base64Jpeg}` : null;
}

/** Creates a DOM element. Children that are null are skipped. */
function createElement(tagName, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tagName), properties);
  element.append(...children.filter((child) => child !== null));
  return element;
}

function createColorSwatch(color) {
  const swatch = createElement("i", { className: "color-swatch" });
  swatch.style.background = color;
  return swatch;
}

/** A failed query, with the fields of the server's error response. */
class QueryError extends Error {
  constructor(message, suggestions = []) {
    super(message);
    this.suggestions = suggestions;
  }
}
