// Lays out and draws non-overlapping labels and thumbnails over the scatter plot.

const TEXT_COLOR = "#1d2530";

const labelOverlay = (() => {
  const LABEL_FONT = "12px system-ui, sans-serif";
  const THUMBNAIL_SIZE = 52;
  const LINE_HEIGHT = 18;
  const LABEL_PADDING = 4;
  const MAX_CACHED_SPRITES = 1500;
  const MAX_NEW_SPRITES_PER_FRAME = 10;
  const LABEL_DISTANCES = [8, 28, 48, 68];
  const LABEL_DIRECTIONS = [
    [1, 0],
    [-1, 0],
    [0, -1],
    [0, 1],
    [1, -1],
    [1, 1],
    [-1, -1],
    [-1, 1],
  ];
  const measurementContext = createElement("canvas").getContext("2d");
  const measurementCache = new Map();
  const spriteCache = new Map();
  let remainingSpriteCount = 0;

  const getFont = (isHighlighted) => (isHighlighted ? `600 ${LABEL_FONT}` : LABEL_FONT);

  function truncateText(text, maxLength) {
    const characters = Array.from(text.slice(0, 100));
    if (characters.length <= maxLength) return characters.join("");
    return `${characters.slice(0, maxLength - 1).join("")}…`;
  }

  function measureLabel(pointIndex, isHighlighted) {
    const cacheKey = 2 * pointIndex + Number(isHighlighted);
    if (!measurementCache.has(cacheKey)) {
      const text = truncateText(
        getDisplayName(arrays.plottedRows[pointIndex]),
        isHighlighted ? 44 : 28,
      );
      measurementContext.font = getFont(isHighlighted);
      const width = Math.ceil(measurementContext.measureText(text).width) + 2 * LABEL_PADDING;
      measurementCache.set(cacheKey, { cacheKey, text, isHighlighted, width, height: LINE_HEIGHT });
    }
    return measurementCache.get(cacheKey);
  }

  /** Renders a label to an offscreen canvas, which is far faster to redraw than outlined text. */
  function createLabelSprite({ text, isHighlighted, width, height }) {
    const sprite = createElement("canvas", {
      width: width * devicePixelRatio,
      height: height * devicePixelRatio,
    });
    const context = sprite.getContext("2d");
    context.scale(devicePixelRatio, devicePixelRatio);
    Object.assign(context, {
      font: getFont(isHighlighted),
      lineWidth: 4,
      lineJoin: "round",
      strokeStyle: "#fff",
      fillStyle: "#fffffff0",
    });
    if (isHighlighted) context.fillRect(0, 0, width, height);
    else context.strokeText(text, LABEL_PADDING, 13);
    context.fillStyle = TEXT_COLOR;
    context.fillText(text, LABEL_PADDING, 13);
    return sprite;
  }

  /** Draws a label or thumbnail. Calls `requestRedraw` if its sprite is deferred or loading. */
  function drawBox(context, box, requestRedraw) {
    const { cacheKey, x, y, width, height, isThumbnail, isHighlighted } = box;
    if (!spriteCache.has(cacheKey)) {
      if (!isHighlighted && remainingSpriteCount-- <= 0) return requestRedraw();
      const newSprite = isThumbnail
        ? createElement("img", {
            onload: requestRedraw,
            src: getThumbnailUrl(arrays.plottedRows[box.pointIndex]),
          })
        : createLabelSprite(box);
      spriteCache.set(cacheKey, newSprite);
    }
    const sprite = spriteCache.get(cacheKey);
    if (!isThumbnail) return context.drawImage(sprite, x, y, width, height);
    const cropSize = Math.min(sprite.naturalWidth, sprite.naturalHeight);
    const cropX = (sprite.naturalWidth - cropSize) / 2;
    const cropY = (sprite.naturalHeight - cropSize) / 2;
    if (cropSize) context.drawImage(sprite, cropX, cropY, cropSize, cropSize, x, y, width, height);
    if (isHighlighted) context.strokeRect(x, y, width, height);
  }

  /** Returns the offsets from a point to try for its box's top-left corner, in priority order. */
  function listCandidateOffsets({ width, height, isThumbnail, isHighlighted }) {
    const defaultOffset = [-width / 2, isThumbnail ? -height / 2 : -height];
    if (!isHighlighted) return [defaultOffset];
    const radialOffsets = LABEL_DISTANCES.flatMap((distance) =>
      LABEL_DIRECTIONS.map(([dx, dy]) => [
        dx * (width / 2 + distance) - width / 2,
        dy * (height / 2 + distance) - height / 2,
      ]),
    );
    return isThumbnail ? [defaultOffset, ...radialOffsets] : radialOffsets;
  }

  /** Starts the layout of one frame. `placeBox` appends to `boxes` if a free position exists. */
  function createLayout(viewportWidth, viewportHeight) {
    const boxes = [];
    if (spriteCache.size > MAX_CACHED_SPRITES) spriteCache.clear();
    remainingSpriteCount = MAX_NEW_SPRITES_PER_FRAME;
    const isRegionFree = (x, y, width, height, margin) =>
      x >= 0 &&
      y >= 0 &&
      x + width <= viewportWidth &&
      y + height <= viewportHeight &&
      !boxes.some(
        (box) =>
          x < box.x + box.width + margin &&
          box.x < x + width + margin &&
          y < box.y + box.height + margin &&
          box.y < y + height + margin,
      );

    function placeBox(pointIndex, x, y, isHighlighted, margin) {
      // Rejects most points before their text is measured.
      if (!isHighlighted && !isRegionFree(x - 10, y - LINE_HEIGHT, 20, LINE_HEIGHT, margin)) return;
      const isThumbnail = Boolean(metadata.thumbnails?.[arrays.plottedRows[pointIndex]]);
      const box = isThumbnail
        ? {
            cacheKey: -1 - pointIndex,
            isThumbnail,
            isHighlighted,
            width: THUMBNAIL_SIZE,
            height: THUMBNAIL_SIZE,
          }
        : measureLabel(pointIndex, isHighlighted);
      const position = listCandidateOffsets(box)
        .map(([dx, dy]) => [Math.round(x + dx), Math.round(y + dy)])
        .find(([left, top]) => isRegionFree(left, top, box.width, box.height, margin));
      if (position) boxes.push({ ...box, x: position[0], y: position[1], pointIndex });
    }

    return { boxes, placeBox };
  }

  return { createLayout, drawBox, measureLabel, clearCache: () => spriteCache.clear() };
})();
