// The worst WCAG contrast of any text on the page, and how light the page is.
() => {
  const paint = document.createElement("canvas").getContext("2d", { willReadFrequently: true });
  const pixel = (colour) => { paint.reset(); paint.fillStyle = colour; paint.fillRect(0, 0, 1, 1); return [...paint.getImageData(0, 0, 1, 1).data]; };
  const linear = (part) => (part / 255 <= 0.04045 ? part / 255 / 12.92 : ((part / 255 + 0.055) / 1.055) ** 2.4);
  const light = ([r, g, b]) => 0.2126 * linear(r) + 0.7152 * linear(g) + 0.0722 * linear(b) + 0.05;
  const behind = (node) => { const own = pixel(getComputedStyle(node).backgroundColor); return own[3] ? own : behind(node.parentElement); };
  const written = [...document.querySelectorAll("body :not(script, noscript, svg *)")].filter((node) => [...node.childNodes].some((child) => child.nodeType === 3));
  const ratios = written.map((node) => light(pixel(getComputedStyle(node).color)) / light(behind(node)));
  return [Math.min(...ratios.map((ratio) => Math.max(ratio, 1 / ratio))), light(behind(document.body))];
}
