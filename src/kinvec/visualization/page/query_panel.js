// The side panel: query forms and their results.

const RESULT_COUNT = 10;
const NEGATIVE_RGB = [33, 102, 172];
const POSITIVE_RGB = [178, 24, 43];
const NEUTRAL_GRAY = 247;
const ANALOGY_PATTERN = /^(.+?)\s*[-−]\s*(.+?)\s*\+\s*(.+)$/;

const resultsPanel = getElement("results");
const usageHint = resultsPanel.firstElementChild;
const analogyInputs = ["analogy-base", "analogy-minus", "analogy-plus"].map(getElement);
const basket = [];
const labelCache = new Map(); // labels from server responses, for keys that the page does not embed
let latestQueryId = 0;

const getKeyLabel = (key) =>
  rowByKey.has(key) ? getDisplayName(rowByKey.get(key)) : (labelCache.get(key) ?? key);
const fetchUnitVector = async (key) =>
  normalizeVector((await executeQuery("vector", { key })).vector);

/** Returns a one-row heatmap of a unit vector: blue for negative values, red for positive ones. */
function createHeatmapStrip(unitVectorPromise) {
  const canvas = createElement("canvas", {
    className: "heatmap-strip",
    width: dimension,
    height: 1,
  });
  const drawValues = (values) => {
    const rgbaValues = values.flatMap((value) => {
      const intensity = Math.min((Math.abs(value) * Math.sqrt(dimension)) / 2.5, 1);
      const color = value > 0 ? POSITIVE_RGB : NEGATIVE_RGB;
      return [...color.map((channel) => NEUTRAL_GRAY + intensity * (channel - NEUTRAL_GRAY)), 255];
    });
    const imageData = new ImageData(Uint8ClampedArray.from(rgbaValues), values.length);
    canvas.getContext("2d").putImageData(imageData, 0, 0);
  };
  unitVectorPromise.then(drawValues, () => canvas.remove());
  return canvas;
}

/** Returns the panel row of a result, or of a query key if `score` is undefined. */
function createKeyRow({ key, score, terms, fallback, prefix = "" }) {
  const pointIndex = getPointIndex(key);
  const thumbnailUrl = getThumbnailUrl(findDisplayRow(key));
  const label = getKeyLabel(key);
  const isResult = score !== undefined;
  const annotations = [];
  if (terms?.length) annotations.push(`shared terms: ${terms.join(", ")}`);
  if (fallback) annotations.push("popularity fallback");
  // A query key may be typed text that only the server can resolve.
  if (pointIndex < 0 && (isResult || rowByKey.has(key))) annotations.push("not plotted");
  const summary = createElement(
    "span",
    { className: "summary" },
    createColorSwatch(metadata.legend.colors[arrays.groupIndices[pointIndex]] ?? "none"),
    createElement("span", { className: "name" }, prefix + label),
    isResult ? createElement("span", { className: "score" }, score.toFixed(3)) : null,
  );
  const row = createElement(
    "div",
    {
      className: isResult ? "row result" : "row query",
      onpointerenter: () => scatterPlot.setHoveredPoint(pointIndex),
      onpointerleave: () => scatterPlot.setHoveredPoint(-1),
    },
    thumbnailUrl && createElement("img", { src: thumbnailUrl, alt: "" }),
    createElement(
      "button",
      {
        className: "body",
        title: label === key ? key : `${label} (${key})`,
        onclick: () => showNeighbors(key),
      },
      summary,
      annotations.length
        ? createElement("span", { className: "annotations" }, annotations.join(" · "))
        : null,
      metadata.isSparse ? null : createHeatmapStrip(fetchUnitVector(key)),
    ),
    createElement(
      "button",
      { className: "add-button", title: "Add to the basket", onclick: () => addToBasket(key) },
      "+",
    ),
  );
  row.dataset.key = key;
  return row;
}

function createSuggestionButton(key) {
  const properties = { className: "suggestion", title: key, onclick: () => showNeighbors(key) };
  return createElement("button", properties, getKeyLabel(key));
}

/** Runs a query and renders its results, unless a newer query has superseded it. */
async function showResults(heading, endpoint, body, queryKeys, createQueryRows = () => []) {
  const queryId = ++latestQueryId;
  resultsPanel.classList.add("loading");
  const { hits, error } = await executeQuery(endpoint, { ...body, k: RESULT_COUNT }).catch(
    (error) => ({ error, hits: [] }),
  );
  if (queryId !== latestQueryId) return;
  for (const { key, label } of hits) {
    if (label) labelCache.set(key, label);
  }
  if (error) {
    resultsPanel.replaceChildren(
      createElement("p", { className: "error" }, error.message),
      ...(error.suggestions ?? []).map(createSuggestionButton),
    );
  } else {
    const emptyMessage = "No results: the query is a zero vector, or no other key matches.";
    resultsPanel.replaceChildren(
      ...createQueryRows(),
      createElement("h2", {}, heading),
      ...(hits.length
        ? hits.map(createKeyRow)
        : [createElement("p", { className: "note" }, emptyMessage)]),
    );
  }
  resultsPanel.classList.remove("loading");
  resultsPanel.scrollTop = 0;
  const resultKeys = hits.map((hit) => hit.key);
  scatterPlot.highlightKeys(error ? [] : queryKeys, resultKeys);
}

/** Returns the key of a typed label if it is unambiguous, else `text` for the query to resolve. */
function resolveTypedKey(text) {
  const rows = findRowsByName(text);
  const isUnambiguous =
    rows.length === 1 && (metadata.hasAllKeys || getDisplayName(rows[0]) === text);
  return isUnambiguous ? keys[rows[0]] : text;
}

function showNeighbors(key) {
  if (key === undefined) return scatterPlot.highlightKeys([], []);
  const heading = "Nearest neighbors (cosine similarity)";
  return showResults(heading, "similar", { key }, [key], () => [createKeyRow({ key })]);
}

function createSumRow(operands) {
  const sumPromise = Promise.all(operands.map(({ key }) => fetchUnitVector(key))).then(
    (unitVectors) => {
      const sum = Array(dimension).fill(0);
      unitVectors.forEach((unitVector, i) => addScaledVector(sum, unitVector, operands[i].sign));
      return normalizeVector(sum);
    },
  );
  const body = createElement(
    "span",
    { className: "body" },
    createElement("span", { className: "summary name" }, createColorSwatch("none"), "= sum"),
    createHeatmapStrip(sumPromise),
  );
  return createElement(
    "div",
    { className: "row query" },
    body,
    createElement("span", { className: "add-button" }),
  );
}

function createOperandRows(operands) {
  const rows = operands.map(({ key, sign }, i) => {
    if (sign < 0) return createKeyRow({ key, prefix: "− " });
    return createKeyRow({ key, prefix: i ? "+ " : "" });
  });
  return metadata.isSparse ? rows : [...rows, createSumRow(operands)];
}

function showAnalogy(baseKey, minusKey, plusKey) {
  const operands = [
    { key: baseKey, sign: 1 },
    { key: minusKey, sign: -1 },
    { key: plusKey, sign: 1 },
  ].filter(({ key }) => key);
  if (!operands.length) return;
  const body = { plus: [baseKey, plusKey].filter(Boolean), minus: [minusKey].filter(Boolean) };
  const queryKeys = operands.map(({ key }) => key);
  showResults("Nearest neighbors of the sum", "analogy", body, queryKeys, () =>
    createOperandRows(operands),
  );
}

function addToBasket(key) {
  if (basket.includes(key)) basket.splice(basket.indexOf(key), 1);
  basket.push(key);
  showRecommendations();
}

function createBasketChip(key, index) {
  const removeKey = () => {
    basket.splice(index, 1);
    showRecommendations();
  };
  return createElement(
    "button",
    { className: "chip", title: "Remove from the basket", onclick: removeKey },
    createElement("span", {}, getKeyLabel(key)),
  );
}

function showRecommendations() {
  getElement("basket").replaceChildren(...basket.map(createBasketChip));
  getElement("recommend").hidden = getElement("clear-basket").hidden = !basket.length;
  if (!basket.length) {
    latestQueryId++; // discards the response of a pending query
    resultsPanel.replaceChildren(usageHint);
    resultsPanel.classList.remove("loading");
    scatterPlot.highlightKeys([], []);
  } else if (metadata.basketMode === "sum") {
    showResults(
      "Nearest neighbors of the basket's sum",
      "analogy",
      { plus: basket, minus: [] },
      basket,
    );
  } else {
    const heading = metadata.omitsRanker
      ? "Retrieval stage for the basket, without the model's ranker"
      : "Recommendations for the basket";
    showResults(heading, "recommend", { history: basket }, basket);
  }
}

const getSearchText = attachAutocomplete(getElement("search"), showNeighbors);
const analogyTextGetters = analogyInputs.map((input) => attachAutocomplete(input));
if (!["king", "man", "woman"].every((key) => rowByKey.has(key))) {
  analogyInputs.forEach((input, i) => (input.placeholder = ["key A", "key B", "key C"][i]));
}

getElement("search-form").onsubmit = (event) => {
  event.preventDefault();
  if (getSearchText()) showNeighbors(resolveTypedKey(getSearchText()));
};
getElement("analogy-form").onsubmit = (event) => {
  event.preventDefault();
  // A complete expression "a - b + c" in the first field is distributed over the three fields.
  const [baseText, minusText, plusText] = analogyTextGetters.map((getText) => getText());
  if (!minusText && !plusText && !findRowsByName(baseText).length) {
    const match = baseText.match(ANALOGY_PATTERN);
    if (match) analogyInputs.forEach((input, i) => (input.value = match[i + 1]));
  }
  showAnalogy(...analogyTextGetters.map((getText) => getText() && resolveTypedKey(getText())));
};
getElement("recommend").onclick = showRecommendations;
getElement("clear-basket").onclick = () => {
  basket.length = 0;
  showRecommendations();
};
window.kinvec = { executeQuery, scatterPlot, ready: scatterPlot.initializePlot(showNeighbors) };
