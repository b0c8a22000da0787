// The scatter plot. Plotly renders, pans and zooms the points; labels and highlights are drawn on
// an overlay canvas.

const scatterPlot = (() => {
  const HIT_TEST_RADIUS = 14; // pixels
  const MAX_CLICK_DISTANCE = 5; // pixels; a longer pointer movement is a drag
  const MAX_LABEL_CANDIDATES = 1000;
  const { coordinates, groupIndices, plottedRows } = arrays;
  const { legend } = metadata;
  const plotElement = getElement("plot");
  const overlayCanvas = getElement("overlay");
  const context = overlayCanvas.getContext("2d");
  const isAccelerated = hasHardwareAcceleration();
  const pointCount = plottedRows.length;
  const allPoints = Array.from(plottedRows, (_, pointIndex) => pointIndex);
  const pointsByGroup = legend.colors.map((_, group) =>
    allPoints.filter((point) => groupIndices[point] === group),
  );
  // Larger groups are drawn first, so that they do not occlude smaller ones.
  const groupDrawOrder = legend.colors
    .map((_, group) => group)
    .sort((a, b) => pointsByGroup[b].length - pointsByGroup[a].length);
  const traces = groupDrawOrder.map((group) => ({
    type: "scattergl",
    mode: "markers",
    x: Float32Array.from(pointsByGroup[group], (point) => coordinates[2 * point]),
    y: Float32Array.from(pointsByGroup[group], (point) => coordinates[2 * point + 1]),
    marker: { color: legend.colors[group], opacity: 0.8 },
  }));

  let [width, height] = measurePlot();
  let viewport = fitViewport(allPoints); // center (x, y), and scale in pixels per unit
  let initialScale = viewport.scale;
  let queryPoints = [];
  let resultPoints = [];
  let hoveredPoint = -1;
  let selectedGroup = null;
  let labelBoxes = [];
  let frameBuffer = null;
  let isRedrawPending = false;

  const getPixelX = (point) => (coordinates[2 * point] - viewport.x) * viewport.scale + width / 2;
  const getPixelY = (point) =>
    (viewport.y - coordinates[2 * point + 1]) * viewport.scale + height / 2;
  const isInViewport = (point) =>
    getPixelX(point) > 0 &&
    getPixelX(point) < width &&
    getPixelY(point) > 0 &&
    getPixelY(point) < height;
  const isGroupVisible = (group) => selectedGroup === null || group === selectedGroup;
  const computeAxisRange = (center, pixelCount) => [
    center - pixelCount / 2 / viewport.scale,
    center + pixelCount / 2 / viewport.scale,
  ];

  function measurePlot() {
    return [plotElement.clientWidth || 1, plotElement.clientHeight || 1];
  }

  function computeMarkerSize() {
    const baseSize = Math.max(2, 32 / pointCount ** 0.235);
    return Math.round(Math.min(9, baseSize * Math.max(1, viewport.scale / initialScale) ** 0.45));
  }

  function computeExtent(points, axis) {
    let minimum = Infinity;
    let maximum = -Infinity;
    for (const point of points) {
      minimum = Math.min(minimum, coordinates[2 * point + axis]);
      maximum = Math.max(maximum, coordinates[2 * point + axis]);
    }
    return [minimum, maximum];
  }

  /** Returns the viewport of which the bounding box of `points` spans `fillFraction`. */
  function fitViewport(points, fillFraction = 0.9) {
    const [minX, maxX] = computeExtent(points, 0);
    const [minY, maxY] = computeExtent(points, 1);
    const scale = fillFraction * Math.min(width / (maxX - minX), height / (maxY - minY));
    return {
      x: (minX + maxX) / 2,
      y: (minY + maxY) / 2,
      scale: Number.isFinite(scale) ? scale : width,
    };
  }

  function setViewport(newViewport) {
    viewport = newViewport;
    return Plotly.relayout(plotElement, {
      width,
      height,
      "xaxis.range": computeAxisRange(viewport.x, width),
      "yaxis.range": computeAxisRange(viewport.y, height),
    });
  }

  function handleRelayout(event) {
    const [minX, maxX] = [event["xaxis.range[0]"], event["xaxis.range[1]"]];
    const [minY, maxY] = [event["yaxis.range[0]"], event["yaxis.range[1]"]];
    if (minX !== undefined && minY !== undefined)
      viewport = { x: (minX + maxX) / 2, y: (minY + maxY) / 2, scale: width / (maxX - minX) };
    requestRedraw();
  }

  function drawHighlight(point, radius) {
    const fillStyle = legend.colors[groupIndices[point]];
    Object.assign(context, { fillStyle, strokeStyle: TEXT_COLOR, lineWidth: 1.5 });
    context.beginPath();
    context.arc(getPixelX(point), getPixelY(point), radius, 0, 2 * Math.PI);
    context.fill();
    context.stroke();
  }

  function drawPointsInSoftware() {
    frameBuffer ??= new ImageData(overlayCanvas.width, overlayCanvas.height);
    rasterizePoints(
      frameBuffer,
      traces.filter((_, i) => isGroupVisible(groupDrawOrder[i])),
      computeMarkerSize() * devicePixelRatio,
      (width / 2 - viewport.x * viewport.scale) * devicePixelRatio,
      (height / 2 + viewport.y * viewport.scale) * devicePixelRatio,
      viewport.scale * devicePixelRatio,
    );
    context.putImageData(frameBuffer, 0, 0);
  }

  /** Dims the plot, and connects a single query point to its results and points to labels. */
  function drawConnectors(highlightedBoxes) {
    Object.assign(context, {
      fillStyle: "#ffffff60",
      strokeStyle: `${TEXT_COLOR}66`,
      lineWidth: 1,
    });
    context.fillRect(0, 0, width, height);
    context.beginPath();
    if (queryPoints.length === 1) {
      for (const point of resultPoints) {
        context.moveTo(getPixelX(queryPoints[0]), getPixelY(queryPoints[0]));
        context.lineTo(getPixelX(point), getPixelY(point));
      }
    }
    for (const box of highlightedBoxes) {
      const [x, y] = [getPixelX(box.pointIndex), getPixelY(box.pointIndex)];
      context.moveTo(x, y);
      context.lineTo(
        clampValue(x, box.x, box.x + box.width),
        clampValue(y, box.y, box.y + box.height),
      );
    }
    context.stroke();
  }

  const drawLabel = (box) => labelOverlay.drawBox(context, box, requestRedraw);

  function drawTooltip(point) {
    drawHighlight(point, 6);
    const label = labelOverlay.measureLabel(point, true);
    const x = Math.round(Math.min(getPixelX(point) + 10, width - label.width));
    const y = Math.round(Math.max(getPixelY(point) - 26, 0));
    drawLabel({ ...label, x, y });
    context.strokeRect(x, y, label.width, label.height);
  }

  function drawOverlay() {
    isRedrawPending = false;
    context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    if (isAccelerated) context.clearRect(0, 0, width, height);
    else drawPointsInSoftware();
    const highlightedPoints = [...new Set([...queryPoints, ...resultPoints])];
    labelBoxes = layOutLabels(highlightedPoints);
    // The boxes that only keep labels off highlighted points have no `isHighlighted` field.
    labelBoxes.filter((box) => box.isHighlighted === false).forEach(drawLabel);
    const highlightedBoxes = labelBoxes.filter((box) => box.isHighlighted);
    if (highlightedPoints.length) drawConnectors(highlightedBoxes);
    resultPoints.forEach((point) => drawHighlight(point, 4.5));
    queryPoints.forEach((point) => drawHighlight(point, 7));
    highlightedBoxes.forEach(drawLabel);
    if (hoveredPoint >= 0) drawTooltip(hoveredPoint);
  }

  /** Places labels or thumbnails for `highlightedPoints`, then for other points by priority. */
  function layOutLabels(highlightedPoints) {
    const { boxes, placeBox } = labelOverlay.createLayout(width, height);
    if (!metadata.thumbnails) {
      for (const pointIndex of highlightedPoints) {
        const [x, y] = [getPixelX(pointIndex) - 4, getPixelY(pointIndex) - 4];
        boxes.push({ x, y, width: 8, height: 8, pointIndex });
      }
    }
    for (const point of highlightedPoints.filter(isInViewport))
      placeBox(point, getPixelX(point), getPixelY(point), true, 0);
    const textMargin = pointCount > 200 ? 24 : 0;
    const margin = metadata.thumbnails ? 3 : textMargin;
    let candidateCount = 0;
    for (let point = 0; point < pointCount && candidateCount < MAX_LABEL_CANDIDATES; point++) {
      if (
        !isInViewport(point) ||
        !isGroupVisible(groupIndices[point]) ||
        highlightedPoints.includes(point)
      )
        continue;
      placeBox(point, getPixelX(point), getPixelY(point), false, margin);
      candidateCount++;
    }
    return boxes;
  }

  function requestRedraw() {
    if (!isRedrawPending) requestAnimationFrame(drawOverlay);
    isRedrawPending = true;
  }

  /** Returns the point whose label is hovered, else the nearest in HIT_TEST_RADIUS, else -1. */
  function findPointAtPointer(event) {
    const bounds = plotElement.getBoundingClientRect();
    const [x, y] = [event.clientX - bounds.left, event.clientY - bounds.top];
    const hoveredBox = labelBoxes.find(
      (box) => x >= box.x && x <= box.x + box.width && y >= box.y && y <= box.y + box.height,
    );
    if (hoveredBox) return hoveredBox.pointIndex;
    let nearestPoint = -1;
    let minSquaredDistance = HIT_TEST_RADIUS ** 2;
    for (let point = 0; point < pointCount; point++) {
      const squaredDistance = (getPixelX(point) - x) ** 2 + (getPixelY(point) - y) ** 2;
      if (squaredDistance < minSquaredDistance && isGroupVisible(groupIndices[point])) {
        nearestPoint = point;
        minSquaredDistance = squaredDistance;
      }
    }
    return nearestPoint;
  }

  function setHoveredPoint(point) {
    if (point !== hoveredPoint) requestRedraw();
    hoveredPoint = point;
    plotElement.classList.toggle("has-hovered-point", point >= 0);
  }

  function highlightKeys(queryKeys, resultKeys) {
    queryPoints = queryKeys.map(getPointIndex).filter((point) => point >= 0);
    resultPoints = resultKeys.map(getPointIndex).filter((point) => point >= 0);
    if (queryPoints.length && !queryPoints.some(isInViewport)) zoomToResults();
    setHoveredPoint(-1);
    requestRedraw();
  }

  function zoomToResults() {
    const points = [...queryPoints, ...resultPoints];
    if (!points.length) return;
    const fitted = fitViewport(points, 0.6);
    setViewport({ ...fitted, scale: clampValue(fitted.scale, initialScale, 40 * initialScale) });
  }

  function handleResize() {
    [width, height] = measurePlot();
    overlayCanvas.width = width * devicePixelRatio;
    overlayCanvas.height = height * devicePixelRatio;
    labelOverlay.clearCache();
    frameBuffer = null;
    setViewport(viewport);
    requestRedraw();
  }

  const legendButtons = legend.names.map((name, group) =>
    createElement(
      "button",
      { title: name, onclick: () => toggleGroupFilter(group) },
      createColorSwatch(legend.colors[group]),
      name,
    ),
  );

  function toggleGroupFilter(group) {
    selectedGroup = selectedGroup === group ? null : group;
    legendButtons.forEach((button, i) => button.classList.toggle("inactive", !isGroupVisible(i)));
    if (isAccelerated) Plotly.restyle(plotElement, { visible: groupDrawOrder.map(isGroupVisible) });
    requestRedraw();
  }

  function addInputListeners(onSelectKey) {
    let pointerDownEvent = null;
    plotElement.addEventListener("pointerdown", (event) => (pointerDownEvent = event));
    plotElement.addEventListener("pointermove", (event) => {
      if (!pointerDownEvent) setHoveredPoint(findPointAtPointer(event));
    });
    plotElement.addEventListener("pointerleave", () => setHoveredPoint(-1));
    addEventListener("pointerup", (event) => {
      if (!pointerDownEvent) return;
      const dx = event.clientX - pointerDownEvent.clientX;
      const dy = event.clientY - pointerDownEvent.clientY;
      pointerDownEvent = null;
      if (Math.hypot(dx, dy) < MAX_CLICK_DISTANCE)
        onSelectKey(keys[plottedRows[findPointAtPointer(event)]]);
    });
    getElement("zoom-in").onclick = () => setViewport({ ...viewport, scale: viewport.scale * 2 });
    getElement("zoom-out").onclick = () => setViewport({ ...viewport, scale: viewport.scale / 2 });
    getElement("zoom-reset").onclick = () => setViewport(fitViewport(allPoints));
    getElement("zoom-results").onclick = zoomToResults;
  }

  /** Renders the plot. A click calls `onSelectKey` with the key, or undefined on the background. */
  async function initializePlot(onSelectKey) {
    if (legend.names[0])
      getElement("legend").append(createElement("b", {}, legend.title), ...legendButtons);
    [width, height] = measurePlot();
    viewport = fitViewport(allPoints);
    initialScale = viewport.scale;
    traces.forEach((trace) => (trace.marker.size = computeMarkerSize()));
    const layout = {
      width,
      height,
      xaxis: { visible: false, range: computeAxisRange(viewport.x, width) },
      yaxis: { visible: false, range: computeAxisRange(viewport.y, height) },
      margin: { l: 0, r: 0, t: 0, b: 0 },
      dragmode: "pan",
      hovermode: false,
      showlegend: false,
    };
    const config = {
      scrollZoom: true,
      displayModeBar: false,
      doubleClick: false,
      showTips: false,
      plotGlPixelRatio: devicePixelRatio,
    };
    await Plotly.newPlot(plotElement, isAccelerated ? traces : [], layout, config);
    plotElement.on("plotly_relayouting", handleRelayout);
    plotElement.on("plotly_relayout", (event) => {
      handleRelayout(event);
      if (isAccelerated && plotElement.data[0].marker.size !== computeMarkerSize())
        Plotly.restyle(plotElement, { "marker.size": computeMarkerSize() });
    });
    handleResize();
    new ResizeObserver(handleResize).observe(plotElement);
    addInputListeners(onSelectKey);
  }

  return {
    isAccelerated,
    initializePlot,
    highlightKeys,
    setHoveredPoint,
    getPixelPosition: (key) => [getPixelX(getPointIndex(key)), getPixelY(getPointIndex(key))],
  };
})();
