// The simulated products have no photos, so each is drawn as an SVG: an outline in its color, and detail lines.

const COLORS = {
  black: "#2b2b30", white: "#fdfdfb", navy: "#2b4272", grey: "#92979f",
  brown: "#8a5a36", beige: "#dcc5a0", green: "#47785a", red: "#c0403a",
};

const SHAPES = {
  boots: ["M17 10h19v21q4 6 15 9q6 2 6 8v4H30l-2-2v2H15V38q3-9 2-28z", "M15 47h42M17 16h19M31 22h5m-5 5h5m-4 5 5-1"],
  sneakers: ["M7 24q7 6 15 1l4-4q10 11 26 15q6 2 6 7v4H6z", "M6 42h52M27 29l4-3m1 7 4-3m2 6 3-3"],
  sandals: ["M7 41h9l3-17h5l-2 17h13q2-11 9-11t8 11h6v5H7z", "M7 41h51M41 41q1-6 3-6t2 6"],
  shirts: ["M24 11l8 4 8-4 12 5 6 14-9 3-3-6v27H18V27l-3 6-9-3 6-14z", "M32 15v39M24 11l3 9 5-5 5 5 3-9M37 27h5"],
  sweaters: ["M25 11q7 6 14 0l11 5 8 33-7 2-6-22v25H19V29l-6 22-7-2 8-33z", "M19 49h26M23 12q9 11 18 0M19 32h26m-26 4h26"],
  jeans: ["M20 8h24l4 49H36l-4-33-4 33H16z", "M20 13h24M32 13v9M20 20q6 0 6-7m18 7q-6 0-6-7"],
  skirts: ["M22 13h20v5l12 31q-22 8-44 0l12-31z", "M22 18h20M27 18l-6 33m11-33v35m5-35 6 33"],
  jackets: ["M25 11h14l12 6 7 30-7 2-5-19v21H18V30l-5 19-7-2 7-30z", "M32 19v32M25 11l7 8 7-8M18 47h28M22 40l4-5m16 5-4-5"],
  coats: ["M26 6h12l11 5 7 29-6 2-6-18 3 35H17l3-35-6 18-6-2 7-29z", "M26 6l-2 8 8 11 8-11-2-8M32 25v34M19 34h26"],
  dresses: ["M24 6h4q4 8 8 0h4l2 12-4 9 12 28q-18 7-36 0l12-28-4-9z", "M26 27h12M29 27l-4 30m10-30 4 30"],
  bags: ["M13 25h8q0-16 11-16t11 16h8l3 30H10zM24 25h16q0-13-8-13t-8 13z", "M12 35h40M29 35v5h6v-5"],
  scarves: ["M16 14q16-9 32 0q2 8-3 11l3 24-10 1-3-22h-2l-2 29-12-1 3-31q-8-3-6-11z", "M21 15q11 6 22 0M19 51l12 1m6-7 10-1M22 25q6 3 11 3"],
};

export function createSvgElement(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

export function drawProduct(product) {
  const [outline, details] = SHAPES[product.category?.split("/").pop()] ?? SHAPES.bags;
  const isLight = ["white", "beige"].includes(product.color);
  const fill = COLORS[product.color] ?? COLORS.grey;
  const drawing = createSvgElement("svg", { viewBox: "0 0 64 64", "stroke-linejoin": "round", "aria-hidden": true });
  drawing.append(
    createSvgElement("path", { d: outline, fill, "fill-rule": "evenodd", stroke: "#0004" }),
    createSvgElement("path", { d: details, fill: "none", stroke: isLight ? "#0004" : "#fff7" }),
  );
  return drawing;
}
