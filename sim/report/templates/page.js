// Only these buttons: Plotly's default set can upload a chart.
const config = {
  responsive: true,
  displaylogo: false,
  modeBarButtons: [["zoom2d", "pan2d", "zoomOut2d", "resetScale2d", "toImage"]],
};
const specOf = (element) => JSON.parse(element.querySelector("script").textContent);

const drawn = [
  ...Array.from(document.querySelectorAll(".timeline"), (element) => drawTimeline(element, specOf(element), config)),
  ...Array.from(document.querySelectorAll(".chart"), (element) => Plotly.newPlot(element, { ...specOf(element), config })),
];
Promise.all(drawn).then(() => document.body.classList.add("drawn"));
