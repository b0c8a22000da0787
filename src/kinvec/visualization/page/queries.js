// `executeQuery(endpoint, body)` returns the response of the server's POST endpoint. A served page
// requests it; a standalone page computes it from the embedded arrays.

const RECENCY_EXPONENT = 0.5; // must match ContentModel
const MAX_SHARED_TERMS = 5;

/** Returns the rows of a key or label. With `allowProduct`, a product yields all its images. */
function resolveRows(text, allowProduct = false) {
  const rows = findRowsByName(text);
  if (rows.length === 1 || (rows.length && allowProduct && arrays.productIndices)) return rows;
  if (rows.length)
    throw new QueryError(
      `The label “${text}” matches ${rows.length} keys. Select one:`,
      rows.slice(0, 20).map((row) => keys[row]),
    );
  throw new QueryError(
    `The key “${text}” is not in the model.`,
    searchRows(text, 5).map((row) => keys[row]),
  );
}

/** Calls `callback(termIndex, weight)` for each nonzero of a row of the CSR matrix. */
function visitNonzeros(row, callback) {
  const { termOffsets, termIndices, termWeights } = arrays;
  for (let i = termOffsets[row]; i < termOffsets[row + 1]; i++)
    callback(termIndices[i], termWeights[i]);
}

/** Returns the weighted sum of unit vectors, given [row, weight] pairs. */
function sumUnitVectors(weightedRows) {
  const sum = new Float64Array(dimension);
  for (const [row, weight] of weightedRows) {
    if (metadata.isSparse)
      visitNonzeros(row, (termIndex, termWeight) => (sum[termIndex] += weight * termWeight));
    else
      addScaledVector(
        sum,
        getMatrixRow(arrays.vectors, row),
        weight * (arrays.inverseNorms[row] || 0),
      );
  }
  return sum;
}

/** Returns each row's cosine similarity to `query`, or NaN if the row cannot be a result. */
function computeCosines(query) {
  const unitQuery = normalizeVector(query);
  if (unitQuery.every((value) => !value)) return new Float32Array(keys.length).fill(NaN);
  if (!metadata.isSparse)
    return computeDotProducts(arrays.vectors, unitQuery).map(
      (score, row) => score * arrays.inverseNorms[row],
    );
  return Float32Array.from(keys, (_, row) => {
    let sum = 0;
    visitNonzeros(row, (termIndex, termWeight) => (sum += termWeight * unitQuery[termIndex]));
    return sum > 0 ? sum : NaN;
  });
}

/** Returns the `k` rows with the highest scores. Ties are broken by row index. */
function selectTopK(scores, k) {
  const topRows = [];
  let threshold = -Infinity;
  for (let row = 0; row < scores.length; row++) {
    if (!(scores[row] > threshold)) continue;
    let insertIndex = topRows.length;
    while (insertIndex && scores[topRows[insertIndex - 1]] < scores[row]) insertIndex--;
    topRows.splice(insertIndex, 0, row);
    if (topRows.length > k) topRows.pop();
    if (topRows.length === k) threshold = scores[topRows[k - 1]];
  }
  return topRows;
}

function buildResponse(scores, k, [minScore, maxScore], getExtraFields) {
  const hits = selectTopK(scores, k).map((row) => ({
    key: keys[row],
    score: clampValue(scores[row], minScore, maxScore),
    ...(labels?.[row] && { label: labels[row] }),
    ...getExtraFields(row),
  }));
  return { hits, ignored: [] };
}

/** Keeps the score of each product's top image, and excludes the products of `queryRows`. */
function deduplicateByProduct(scores, queryRows) {
  const { productIndices } = arrays;
  const excludedProducts = new Set(queryRows.map((row) => productIndices[row]));
  const topRowByProduct = new Map();
  productIndices.forEach((product, row) => {
    const topScore = scores[topRowByProduct.get(product)] ?? -Infinity;
    if (!excludedProducts.has(product) && scores[row] > topScore) topRowByProduct.set(product, row);
  });
  return scores.map((score, row) =>
    topRowByProduct.get(productIndices[row]) === row ? score : NaN,
  );
}

/** Tests whether `term` is a word sequence, or a single non-ASCII character, of `longerTerm`. */
function isSubterm(term, longerTerm) {
  if (term === longerTerm) return false;
  if (/^[^\0-\x7f]$/u.test(term)) return longerTerm.includes(term);
  return ` ${longerTerm} `.includes(` ${term} `);
}

/** Returns the terms that contribute most to a row's score, excluding subterms of one another. */
function findSharedTerms(query, row) {
  const contributions = [];
  visitNonzeros(row, (termIndex, termWeight) => {
    if (query[termIndex])
      contributions.push([metadata.terms[termIndex], termWeight * query[termIndex]]);
  });
  const candidates = contributions
    .sort((a, b) => b[1] - a[1])
    .slice(0, 4 * MAX_SHARED_TERMS)
    .map(([term]) => term);
  return candidates
    .filter((term) => !candidates.some((otherTerm) => isSubterm(term, otherTerm)))
    .slice(0, MAX_SHARED_TERMS);
}

function findNearestNeighbors(weightedRows, k, includeTerms = false) {
  const query = sumUnitVectors(weightedRows);
  const queryRows = weightedRows.map(([row]) => row);
  let scores = computeCosines(query);
  queryRows.forEach((row) => (scores[row] = NaN));
  if (arrays.productIndices) scores = deduplicateByProduct(scores, queryRows);
  return buildResponse(scores, k, [-1, 1], (row) =>
    metadata.isSparse && includeTerms ? { terms: findSharedTerms(query, row) } : {},
  );
}

function recommendByContent(history, k, includeTerms = false) {
  const weightedRows = history.flatMap((key, i) => {
    const rows = resolveRows(key, true);
    return rows.map((row) => [row, (history.length - i) ** -RECENCY_EXPONENT / rows.length]);
  });
  return findNearestNeighbors(weightedRows, k, includeTerms);
}

function querySimilar({ key, k }) {
  if (metadata.basketMode === "content") return recommendByContent([key], k, true);
  return queryAnalogy({ plus: [key], k });
}

function queryAnalogy({ plus, minus = [], k }) {
  const toWeightedRows = (operands, sign) => operands.map((key) => [resolveRows(key)[0], sign]);
  return findNearestNeighbors([...toWeightedRows(plus, 1), ...toWeightedRows(minus, -1)], k);
}

function queryRecommendations({ history, k }) {
  if (metadata.basketMode === "content") return recommendByContent(history, k);
  const { kind, ratingRange } = metadata.scorer;
  const scores = scoreHistory(history.map((key) => resolveRows(key)[0]));
  const isFallback = (row) =>
    kind === "itemNeighbors" && scores[row] === (arrays.itemBiases?.[row] ?? 0);
  return buildResponse(scores, k, ratingRange ?? [-Infinity, Infinity], (row) =>
    isFallback(row) ? { fallback: true } : {},
  );
}

function queryVector({ key }) {
  const [row] = resolveRows(key);
  return { key: keys[row], vector: Array.from(getMatrixRow(arrays.vectors, row)) };
}

const LOCAL_ENDPOINTS = {
  similar: querySimilar,
  analogy: queryAnalogy,
  recommend: queryRecommendations,
  vector: queryVector,
};

async function queryServer(endpoint, body) {
  const url = new URL(endpoint, location.href);
  url.username = url.password = ""; // fetch rejects URL credentials; the browser sends cached ones
  const options = {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(body),
  };
  const response = await fetch(url, options).catch(() => {
    throw new QueryError("The request failed: the server is unreachable.");
  });
  const responseBody = await response.json().catch(() => null);
  if (response.ok && responseBody) return responseBody;
  throw new QueryError(
    responseBody?.error ?? `The server returned HTTP status ${response.status}.`,
    responseBody?.suggestions,
  );
}

async function executeQuery(endpoint, body) {
  return metadata.isServed ? queryServer(endpoint, body) : LOCAL_ENDPOINTS[endpoint](body);
}
