const figures = JSON.parse(document.getElementById("figures").textContent);
const root = document.documentElement;
const drawn = new Set();

function draw(element) {
  const style = name => getComputedStyle(root).getPropertyValue(name).trim();
  const {data, layout} = structuredClone(figures[element.id]);
  const axis = {gridcolor: style("--line"), zerolinecolor: style("--line"), automargin: true};
  Plotly.react(element, data, {
    margin: {l: 56, r: 16, t: 16, b: 60},
    legend: {orientation: "h", y: 1, yanchor: "bottom", traceorder: "normal"},
    showlegend: true,
    paper_bgcolor: style("--card"),
    plot_bgcolor: style("--card"),
    font: {color: style("--ink"), family: "system-ui, sans-serif", size: 12},
    ...layout,
    xaxis: {...axis, ...layout.xaxis},
    yaxis: {...axis, ...layout.yaxis},
  }, {displayModeBar: false, responsive: true});
  drawn.add(element);
}

root.classList.toggle("dark", matchMedia("(prefers-color-scheme: dark)").matches);
document.getElementById("theme").onclick = () => {
  root.classList.toggle("dark");
  drawn.forEach(draw);
};

// Charts are drawn as they come into view, so a run with many trials opens as fast as a small one.
const charts = [...document.querySelectorAll(".chart")];
const observer = new IntersectionObserver(entries => {
  for (const {isIntersecting, target} of entries) {
    if (isIntersecting && !drawn.has(target)) draw(target);
  }
}, {rootMargin: "300px"});
charts.forEach(chart => observer.observe(chart));
addEventListener("beforeprint", () => charts.forEach(draw));
