// Plotly gives the axes, the legend and the zoom. The slices are too many for it, so they go on a canvas behind.

const MOST_OPS = 12000; // in view; with more, whole passes are drawn
const LANES = [[-0.42, 0.12], [0.16, 0.42]]; // top and bottom of compute and of communication, about a row's middle
const ARRAYS = { float32: Float32Array, float64: Float64Array, uint8: Uint8Array, uint16: Uint16Array, uint32: Uint32Array };

function unpack(columns) {
  const bytes = (text) => Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
  const arrays = Object.entries(columns).map(([name, [type, text]]) => [name, new ARRAYS[type](bytes(text).buffer)]);
  return Object.fromEntries(arrays);
}

function within(slices, from, to) {
  const found = [];
  slices.start.forEach((start, i) => start <= to && start + slices.length[i] >= from && found.push(i));
  return found;
}

function duration(seconds) {
  const [unit, size] = seconds >= 1 ? ["s", 1] : seconds >= 1e-3 ? ["ms", 1e-3] : ["µs", 1e-6];
  return `${(seconds / size).toPrecision(4)} ${unit}`;
}

async function drawTimeline(element, spec, config) {
  const [canvas, axes, tip] = element.children;
  const [passes, ops, transfers, path] = ["passes", "ops", "transfers", "path"].map((name) => unpack(spec[name]));
  const { margin, height } = spec.chart.layout;
  const tall = height - margin.t - margin.b;
  const pen = canvas.getContext("2d");
  const y = (row) => ((row + 0.5) / spec.rows) * tall;
  let x, shown;

  function paint([from, to]) {
    const wide = axes.clientWidth - margin.l - margin.r;
    Object.assign(canvas.style, { left: `${margin.l}px`, top: `${margin.t}px`, width: `${wide}px`, height: `${tall}px` });
    Object.assign(canvas, { width: wide * devicePixelRatio, height: tall * devicePixelRatio });
    pen.scale(devicePixelRatio, devicePixelRatio);
    Object.assign(pen, { font: "10px system-ui, sans-serif", textBaseline: "middle", textAlign: "center" });
    x = (time) => Math.min(Math.max(((time - from) / (to - from)) * wide, -2), wide + 2);
    const near = within(ops, from, to);
    const detailed = near.length > 0 && near.length <= MOST_OPS && to - from < spec.step / 2;
    shown = [detailed ? [ops, near] : [passes, within(passes, from, to)], [transfers, within(transfers, from, to)]];
    shown.forEach(([slices, indices], lane) => indices.forEach((i) => paintSlice(slices, i, lane)));
    paintPath();
  }

  function box(slices, i, lane) {
    const [top, bottom] = LANES[lane].map((edge) => Math.round(y(slices.row[i] + edge)));
    return [x(slices.start[i]), x(slices.start[i] + slices.length[i]), top, bottom];
  }

  function paintSlice(slices, i, lane) {
    const [left, right, top, bottom] = box(slices, i, lane);
    const [, colour, ink] = spec.styles[slices.style[i]];
    pen.fillStyle = colour;
    pen.fillRect(left, top, right - left - (right - left > 3 ? 0.6 : 0), bottom - top);
    if (right - left < 16 || bottom - top < 10) return;
    const whole = spec.names[slices.name[i]];
    const name = [whole, whole.split(":")[0]].find((text) => pen.measureText(text).width < right - left - 4);
    if (name) {
      pen.fillStyle = ink;
      pen.fillText(name, (left + right) / 2, (top + bottom) / 2 + 0.5);
    }
  }

  function paintPath() {
    pen.beginPath();
    path.start.forEach((start, i) => {
      pen.lineTo(x(start), y(path.row[i] + 0.14));
      pen.lineTo(x(start + path.length[i]), y(path.row[i] + 0.14));
    });
    for (const [strokeStyle, lineWidth] of [["white", 3.5], ["black", 2]]) {
      Object.assign(pen, { strokeStyle, lineWidth, lineJoin: "round" }).stroke();
    }
  }

  function describe(atX, atY) {
    for (const [lane, [slices, indices]] of shown.entries()) {
      const i = indices.findLast((i) => {
        const [left, right, top, bottom] = box(slices, i, lane);
        return left - 0.5 <= atX && atX <= right + 0.5 && top <= atY && atY <= bottom;
      });
      if (i === undefined) continue;
      const times = `${duration(slices.length[i] * spec.unit)}, from ${duration(slices.start[i] * spec.unit)}`;
      return `${spec.names[slices.name[i]]}\n${spec.styles[slices.style[i]][0]}: ${times}`;
    }
    return "";
  }

  await Plotly.newPlot(axes, { ...spec.chart, config: { ...config, modeBarButtons: [config.modeBarButtons[0].slice(0, -1)] } });
  paint(axes.layout.xaxis.range);
  axes.on("plotly_relayout", () => paint(axes.layout.xaxis.range));
  axes.on("plotly_relayouting", (moved) => {
    if (axes.layout.dragmode === "pan") paint([moved["xaxis.range[0]"], moved["xaxis.range[1]"]]);
  });
  axes.addEventListener("mouseleave", () => (tip.hidden = true));
  axes.addEventListener("mousemove", (event) => {
    const corner = element.getBoundingClientRect();
    const [atX, atY] = [event.clientX - corner.left, event.clientY - corner.top];
    tip.textContent = describe(atX - margin.l, atY - margin.t);
    tip.hidden = !tip.textContent;
    Object.assign(tip.style, { left: `${Math.min(atX + 12, corner.width - tip.offsetWidth)}px`, top: `${atY + 16}px` });
  });
}
