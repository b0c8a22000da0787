// Scores items for a history. Must match the scorers in kinvec.recommend.

const REPEAT_DECAY = 0.85;
const REPEAT_SMOOTHING = 1;

const getMatrixRow = (matrix, row, columnCount = dimension) =>
  matrix.subarray(row * columnCount, (row + 1) * columnCount);

/** Adds `weight * vector` to `sum` in place, and returns `sum`. */
function addScaledVector(sum, vector, weight) {
  for (let i = 0; i < vector.length; i++) sum[i] += weight * vector[i];
  return sum;
}

/** Returns `vector` scaled to the L2 norm `targetNorm`. A zero vector stays zero. */
function normalizeVector(vector, targetNorm = 1) {
  const norm = Math.sqrt(vector.reduce((sum, value) => sum + value * value, 0));
  return vector.map((value) => (norm > 1e-37 ? (value * targetNorm) / norm : 0));
}

function computeDotProducts(matrix, vector) {
  const scores = new Float32Array(keys.length);
  const columnCount = vector.length;
  for (let row = 0, offset = 0; row < scores.length; row++) {
    let sum = 0;
    for (let column = 0; column < columnCount; column++) sum += matrix[offset++] * vector[column];
    scores[row] = sum;
  }
  return scores;
}

/** Returns a map from row to weight. An unordered history is treated as a single basket. */
function computeHistoryWeights(rows, ages, scorer) {
  const { recencyWeights } = arrays;
  const divisor = scorer.isOrdered ? 1 : rows.length ** (scorer.basketSizeExponent ?? 0);
  const weights = new Map();
  rows.forEach((row, i) => {
    const weight = recencyWeights[Math.min(ages[i], recencyWeights.length - 1)] / divisor;
    weights.set(row, weight + (scorer.usesLastEventOnly ? 0 : (weights.get(row) ?? 0)));
  });
  return weights;
}

/** Solves a positive definite linear system by Gauss-Jordan elimination, in place. */
function solveLinearSystem(augmentedMatrix) {
  const size = augmentedMatrix.length;
  augmentedMatrix.forEach((pivotRow, i) => {
    for (const row of augmentedMatrix) {
      const factor = row === pivotRow ? 0 : row[i] / pivotRow[i];
      for (let j = i; j <= size; j++) row[j] -= factor * pivotRow[j];
    }
  });
  return Float64Array.from(augmentedMatrix, (row, i) => row[size] / row[i]);
}

function scoreByWeightedSum(rows, ages, scorer) {
  let userVector = new Float64Array(dimension);
  for (const [row, weight] of computeHistoryWeights(rows, ages, scorer))
    addScaledVector(userVector, getMatrixRow(arrays.vectors, row), weight);
  if ("userNorm" in scorer) userVector = normalizeVector(userVector, scorer.userNorm);
  return computeDotProducts(arrays.targetVectors ?? arrays.vectors, userVector);
}

function scoreByItemNeighbors(rows, ages, scorer) {
  const { neighborWeights, neighborRows, neighborOffsets } = arrays;
  const scores = new Float32Array(keys.length);
  for (const [row, weight] of computeHistoryWeights(rows, ages, scorer)) {
    for (let i = neighborOffsets[row]; i < neighborOffsets[row + 1]; i++)
      scores[neighborRows[i]] += weight * neighborWeights[i];
  }
  return scores;
}

/** Folds the history in by regularized least squares, with the item factors held fixed. */
function scoreByLeastSquares(rows, ages, scorer) {
  const { gramMatrix, itemBiases, vectors, targetVectors = vectors } = arrays;
  // An explicit-ratings model has one extra column, for the user bias.
  const factorCount = targetVectors.length / keys.length;
  const eventCounts = new Map();
  rows.forEach((row) => eventCounts.set(row, (eventCounts.get(row) ?? 0) + 1));
  const augmentedMatrix = Array.from({ length: factorCount }, (_, i) => {
    const equation = new Float64Array(factorCount + 1);
    if (gramMatrix) equation.set(getMatrixRow(gramMatrix, i, factorCount));
    equation[i] += scorer.regularization + scorer.regularizationPerInteraction * eventCounts.size;
    return equation;
  });
  for (const [row, eventCount] of eventCounts) {
    const itemFactors = getMatrixRow(targetVectors, row, factorCount);
    const confidence = gramMatrix ? scorer.confidenceScale * Math.log2(1 + eventCount) : 1;
    const target = gramMatrix
      ? 1 + confidence
      : (scorer.defaultWeight ?? 1) - (itemBiases?.[row] ?? 0);
    augmentedMatrix.forEach((equation, i) => {
      addScaledVector(equation, itemFactors, confidence * itemFactors[i]);
      equation[factorCount] += target * itemFactors[i];
    });
  }
  return computeDotProducts(targetVectors, solveLinearSystem(augmentedMatrix));
}

const SCORING_FUNCTIONS = {
  weightedSum: scoreByWeightedSum,
  itemNeighbors: scoreByItemNeighbors,
  leastSquares: scoreByLeastSquares,
};

/** Returns every item's score for the history `rows`. An excluded item scores -Infinity. */
function scoreHistory(rows) {
  const { scorer } = metadata;
  const ages = rows.map((_, i) => (scorer.isOrdered ? rows.length - 1 - i : 0));
  const scores = SCORING_FUNCTIONS[scorer.kind](rows, ages, scorer);
  const smoothedBasketCount =
    (1 - REPEAT_DECAY ** (ages[0] + 1)) / (1 - REPEAT_DECAY) + REPEAT_SMOOTHING;
  rows.forEach((row, i) => {
    const repeatWeight = (scorer.repeatWeight ?? 0) * (arrays.repeatPropensities?.[row] ?? 1);
    const repeatBonus = (repeatWeight * REPEAT_DECAY ** ages[i]) / smoothedBasketCount;
    scores[row] += scorer.allowsRepeats ? repeatBonus : -Infinity;
  });
  arrays.itemBiases?.forEach((bias, row) => (scores[row] += bias));
  return scores;
}
