// Software rasterizer for the points, used without a GPU. There WebGL is unavailable or emulated,
// and needs several frames for what this renders in one.

function hasHardwareAcceleration() {
  const gl = createElement("canvas").getContext("webgl", { failIfMajorPerformanceCaveat: true });
  const debugInfo = gl?.getExtension("WEBGL_debug_renderer_info");
  const renderer = debugInfo ? gl.getParameter(debugInfo.UNMASKED_RENDERER_WEBGL) : "";
  gl?.getExtension("WEBGL_lose_context")?.loseContext();
  return Boolean(gl) && !/swiftshader|llvmpipe|software|basic render/i.test(renderer);
}

/** Returns an antialiased disc: pixel offsets from its top-left corner, and alphas out of 256. */
function createDiscMask(diameter, opacity, stride) {
  const sideLength = Math.ceil(diameter);
  const center = (sideLength - 1) / 2;
  const offsets = [];
  const alphas = [];
  for (let y = 0; y < sideLength; y++) {
    for (let x = 0; x < sideLength; x++) {
      const coverage = Math.min(diameter / 2 + 0.5 - Math.hypot(x - center, y - center), 1);
      if (coverage < 0.1) continue;
      offsets.push(y * stride + x);
      alphas.push(256 * opacity * coverage);
    }
  }
  return { sideLength, offsets: Int32Array.from(offsets), alphas: Int32Array.from(alphas) };
}

/** Draws `traces` into `imageData`. (x, y) maps to (originX + x * scale, originY - y * scale). */
function rasterizePoints(imageData, traces, diameter, originX, originY, scale) {
  const { width, height } = imageData;
  const pixels = new Int32Array(imageData.data.buffer).fill(-1);
  for (const { x, y, marker } of traces) {
    const { sideLength, offsets, alphas } = createDiscMask(diameter, marker.opacity, width);
    const color = parseInt(marker.color.slice(1), 16);
    const redBlue = (color >> 16) | ((color & 0xff) << 16);
    const green = color & 0xff00;
    for (let i = 0; i < x.length; i++) {
      const left = originX + x[i] * scale - (sideLength - 1) / 2;
      const top = originY - y[i] * scale - (sideLength - 1) / 2;
      if (!(left >= 0 && top >= 0 && left < width - sideLength && top < height - sideLength))
        continue;
      const cornerIndex = (top | 0) * width + (left | 0);
      for (let j = 0; j < offsets.length; j++) {
        const pixelIndex = cornerIndex + offsets[j];
        const background = pixels[pixelIndex];
        const alpha = alphas[j];
        const blendedRedBlue =
          (Math.imul(background & 0xff00ff, 256 - alpha) + Math.imul(redBlue, alpha)) >>> 8;
        const blendedGreen =
          (Math.imul(background & 0xff00, 256 - alpha) + Math.imul(green, alpha)) >>> 8;
        pixels[pixelIndex] = 0xff000000 | (blendedRedBlue & 0xff00ff) | (blendedGreen & 0xff00);
      }
    }
  }
}
