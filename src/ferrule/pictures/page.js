// Plotly draws the points with WebGL. All text is ordinary elements, set through textContent.
(async () => {
  const MOST_LISTED = 1000, MOST_CAPTIONS = 100;
  const find = (selector) => document.querySelector(selector);
  const content = JSON.parse(find("#content").textContent);
  const { clusters, palette } = content;
  const map = find("#map"), tip = find("#tip");
  const largestFirst = [...clusters].sort((a, b) => b.size - a.size);
  const dotSize = Math.min(10, Math.max(3, 60 / content.x.length ** 0.28));
  let picked = null;

  function add(parent, tag, text = "") {
    const child = parent.appendChild(document.createElement(tag));
    child.textContent = text;
    return child;
  }

  function trace(belongs, color) {
    const points = [...content.x.keys()].filter((at) => belongs(clusters[content.cluster[at]]));
    return {
      type: "scattergl", mode: "markers", hoverinfo: "none", customdata: points,
      x: Float64Array.from(points, (at) => content.x[at]),
      y: Float64Array.from(points, (at) => content.y[at]),
      marker: { color, size: dotSize, opacity: 0.8 },
    };
  }

  // One trace to a colour is much quicker than a colour for each point.
  function traces() {
    if (!picked) return palette.map((color, shade) => trace((one) => one.shade === shade, color));
    return [
      trace((one) => one !== picked, "#e0e0e0"),
      trace((one) => one === picked, palette[picked.shade]),
    ];
  }

  // Larger clusters come first. A caption with no room appears when the reader zooms in.
  function placeCaptions(moving = {}) {
    tip.hidden = true; // Its point has moved.
    const width = map.clientWidth, height = map.clientHeight, taken = [];
    const range = (axis) => [0, 1].map((end) => moving[`${axis}.range[${end}]`] ?? map.layout[axis].range[end]);
    const [left, right] = range("xaxis"), [bottom, top] = range("yaxis");
    for (const cluster of captioned) {
      const { anchor, badge, w, h } = cluster;
      const x = ((anchor[0] - left) / (right - left)) * width;
      const y = ((top - anchor[1]) / (top - bottom)) * height;
      const wanted = picked ? cluster === picked : taken.length < MOST_CAPTIONS;
      const inView = x >= 0 && x <= width && y >= 0 && y <= height;
      const boxes = (wanted && inView ? [0, -0.5, 0.5, -1, 1] : []).map((lines) => ({
        x: Math.max(0, Math.min(x - w / 2, width - w)),
        y: Math.max(0, Math.min(y + (lines - 0.5) * h, height - h)), w, h,
      }));
      const box = boxes.find((a) => taken.every(
        (b) => a.x >= b.x + b.w || b.x >= a.x + a.w || a.y >= b.y + b.h || b.y >= a.y + a.h));
      badge.hidden = !box;
      if (!box) continue;
      taken.push(box);
      badge.style.transform = `translate(${box.x}px, ${box.y}px)`;
    }
  }

  async function pick(cluster) {
    picked = cluster === picked ? null : cluster;
    for (const one of clusters) one.button?.setAttribute("aria-pressed", one === picked);
    picked?.button?.scrollIntoView({ block: "nearest" });
    await Plotly.react(map, traces(), map.layout);
    placeCaptions();
  }

  function showTip({ points: [{ customdata: at }], event }) {
    const [text, place] = tip.children;
    text.textContent = content.text[at] ?? "";
    place.textContent = `row ${content.row[at]}, cluster ${clusters[content.cluster[at]].caption}`;
    tip.hidden = false;
    tip.style.left = tip.style.top = 0;
    const beside = (pointer, size, room) => (pointer + size + 14 < room ? pointer + 14 : pointer - size - 14);
    const { offsetWidth, offsetHeight } = tip;
    tip.style.left = `${beside(event.clientX, offsetWidth, innerWidth)}px`;
    tip.style.top = `${beside(event.clientY, offsetHeight, innerHeight)}px`;
  }

  document.title = find("h1").textContent = content.heading;
  find("#remark").textContent = content.remark;
  for (const cluster of largestFirst.slice(0, MOST_LISTED)) {
    const button = (cluster.button = add(find("nav"), "button"));
    add(button, "span", cluster.caption);
    add(button, "span", cluster.size.toLocaleString("en"));
    button.style.borderColor = palette[cluster.shade];
    button.onclick = () => pick(cluster);
  }
  if (clusters.length > MOST_LISTED) add(find("nav"), "p", `and ${clusters.length - MOST_LISTED} smaller ones`);
  const captioned = largestFirst.filter((cluster) => cluster.anchor);
  for (const cluster of captioned) {
    cluster.badge = add(find("#captions"), "div", cluster.caption);
    cluster.badge.style.borderColor = palette[cluster.shade];
  }
  for (const cluster of captioned) {
    Object.assign(cluster, { w: cluster.badge.offsetWidth + 2, h: cluster.badge.offsetHeight + 2 });
  }

  const axis = () => ({ range: [0, 1], visible: false });
  const layout = {
    xaxis: axis(), yaxis: axis(), margin: { l: 0, r: 0, t: 0, b: 0 },
    showlegend: false, dragmode: "pan", hovermode: "closest",
  };
  // Plotly's own buttons include one that uploads the data.
  const modeBarButtons = [["pan2d", "zoom2d", "zoomIn2d", "zoomOut2d", "resetScale2d"]];
  const config = { modeBarButtons, displaylogo: false, responsive: true, scrollZoom: true, showTips: false };
  await Plotly.newPlot(map, traces(), layout, config);
  map.on("plotly_hover", showTip);
  map.on("plotly_unhover", () => (tip.hidden = true));
  map.on("plotly_click", ({ points: [{ customdata: at }] }) => pick(clusters[content.cluster[at]]));
  map.on("plotly_relayouting", placeCaptions);
  map.on("plotly_relayout", () => placeCaptions());
  addEventListener("keydown", ({ key }) => key === "Escape" && pick(null));
  placeCaptions();
  document.body.classList.add("ready");
})();
