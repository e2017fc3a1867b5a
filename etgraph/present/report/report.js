// Draws the report's charts. Times arrive in nanoseconds and are plotted in milliseconds.
"use strict";
(() => {
  const data = JSON.parse(document.getElementById("data").textContent);
  const MS = 1e6;
  const INK = "#1c2430";
  const LINE = "#e2e6ec";
  const GREYS = ["#dde1e7", "#e8ebef"];
  const DARK_CAUSES = ["host", "compute", "comm", "comm_wait", "device_gap"];
  const ROW_PX = 20;
  const LETTER_PX = 6.7;
  // Narrower events are drawn together, so a row never has more bars than a third of its pixels.
  const FINEST_PX = 3;
  // Plotly's own buttons include one that uploads the chart.
  const STILL = { responsive: true, displayModeBar: false };
  const ZOOMABLE = {
    responsive: true,
    displaylogo: false,
    displayModeBar: true,
    doubleClick: false,
    showTips: false,
    modeBarButtons: [["zoom2d", "pan2d", "zoomIn2d", "zoomOut2d"]],
  };

  const find = (id) => document.getElementById(id);
  // Plotly reads a subset of HTML in every label.
  const plain = (text) => text.replace(/&/g, "&amp;").replace(/</g, "&lt;").replace(/>/g, "&gt;");
  const clipped = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);
  const sum = (values) => values.reduce((total, value) => total + value, 0);

  function duration(ns) {
    const [scale, unit] = ns < 999.5 ? [1, "ns"] : ns < 999.5e3 ? [1e3, "us"] : ns < 999.5e6 ? [1e6, "ms"] : [1e9, "s"];
    return `${Number((ns / scale).toPrecision(3))} ${unit}`;
  }

  function layout(height, xaxis, yaxis, rest) {
    const axis = { gridcolor: LINE, zeroline: false, fixedrange: true, automargin: true };
    return {
      height,
      font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: INK },
      margin: { l: 60, r: 10, t: 28, b: 36 },
      legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", traceorder: "normal" },
      hovermode: "closest",
      hoverlabel: { bgcolor: "#fff", bordercolor: "#c6ccd6", font: { color: INK }, align: "left" },
      xaxis: { ...axis, ...xaxis },
      yaxis: { ...axis, ...yaxis },
      ...rest,
    };
  }

  const TIME = { ticksuffix: " ms", exponentformat: "none", separatethousands: true };

  // A few bars lie down, which fills the page's width. Many stand up.
  function drawCauses(chart, rows, noun) {
    const lying = rows.length <= 12;
    const labels = rows.map((row) => (lying ? `${noun} ${row.label} ` : String(row.label)));
    const traces = Object.entries(data.causes)
      .filter(([name]) => rows.some((row) => row.times[name]))
      .map(([name, cause]) => {
        const times = rows.map((row) => row.times[name] || 0);
        const share = (i) => ((100 * times[i]) / (sum(Object.values(rows[i].times)) || 1)).toFixed(1);
        const hatched = rows.map((row) => (row.partial ? "/" : ""));
        return {
          type: "bar",
          name: cause.label,
          orientation: lying ? "h" : "v",
          [lying ? "y" : "x"]: labels,
          [lying ? "x" : "y"]: times.map((time) => time / MS),
          marker: { color: cause.colour, pattern: { shape: hatched, fillmode: "overlay", fgcolor: "#fff" } },
          hovertext: rows.map((row, i) => `${noun} ${row.label}<br>${cause.label}: ${duration(times[i])}, ${share(i)}%`),
          hoverinfo: "text",
        };
      });
    const rest = { barmode: "stack", bargap: 0.25, showlegend: true };
    const shape = lying
      ? layout(84 + 30 * rows.length, TIME, { type: "category", autorange: "reversed", showgrid: false }, rest)
      : layout(300, { type: "category", nticks: 25, title: { text: noun } }, TIME, rest);
    Plotly.newPlot(chart, traces, shape, STILL);
  }

  function drawTrend(chart, runs) {
    const stride = Math.ceil(runs.length / 12);
    const places = runs.map((_, i) => i);
    const ticks = places.filter((i) => (runs.length - 1 - i) % stride === 0);
    const trace = {
      type: "scatter",
      mode: "lines+markers",
      x: places,
      y: runs.map((run) => run.time_ns / MS),
      error_y: { array: runs.map((run) => run.spread_ns / MS), color: "#8b95a3", thickness: 1 },
      line: { color: data.causes.host.colour },
      marker: { size: 9 },
      hovertext: runs.map((run) => `${plain(run.run)}<br>median step: ${duration(run.time_ns)}`),
      hoverinfo: "text",
    };
    const ticktext = ticks.map((i) => plain(clipped(runs[i].run, 28)));
    const xaxis = { tickvals: ticks, ticktext, showgrid: false, range: [-0.5, runs.length - 0.5] };
    const yaxis = { ...TIME, rangemode: "tozero", title: { text: "median step", standoff: 12 } };
    Plotly.newPlot(chart, [trace], layout(260, xaxis, yaxis), STILL);
  }

  // The bars of one row within the view. Each is led by the longest of the events that it stands for.
  function visible(lane, members, from, to, finest) {
    const bars = [];
    let open = null;
    for (const i of members) {
      const start = lane.start[i];
      const dur = lane.dur[i];
      if (start > to) break;
      if (start + dur < from) continue;
      const small = dur < finest;
      if (!(small && open && start - open.start < finest)) {
        bars.push((open = { start, end: start, count: 0, lead: i, times: new Map() }));
      }
      open.end = Math.max(open.end, start + dur);
      open.count += 1;
      if (dur > lane.dur[open.lead]) open.lead = i;
      if (lane.cause) open.times.set(lane.cause[i], (open.times.get(lane.cause[i]) || 0) + dur);
      if (!small) open = null;
    }
    return bars;
  }

  function drawTimeline(chart, queueChart, { paths, lanes, queues, steps, texts, ranks, rank }) {
    for (const lane of [...paths, ...lanes, ...queues]) {
      for (let i = 1; i < lane.start.length; i++) lane.start[i] += lane.start[i - 1];
      lane.every = lane.start.map((_, i) => i);
      lane.marks = [];
    }
    const [path] = paths;
    path.lane.forEach((lane, i) => lanes[lane]?.marks.push(i));
    const last = steps[steps.length - 1];
    const whole = [steps[0].start_ns, last.start_ns + last.dur_ns];
    const causeOf = (bar) => texts[[...bar.times].sort((a, b) => b[1] - a[1])[0][0]];
    let view = whole;

    function describe(lane, bar) {
      const i = bar.lead;
      const lines = [`<b>${plain(texts[lane.name[i]])}</b>`];
      if (texts[lane.scope[i]]) lines.push(`in ${plain(texts[lane.scope[i]])}`);
      if (lane.cause) lines.push(data.causes[texts[lane.cause[i]]].label);
      lines.push(`${duration(lane.dur[i])} from ${(lane.start[i] / MS).toFixed(3)} ms`);
      if (bar.count > 1) lines.push(`and ${bar.count - 1} shorter; zoom in to see them`);
      return lines.join("<br>");
    }

    function draw() {
      const [from, to] = view;
      const left = chart.clientWidth < 600 ? 96 : 200;
      const pixel = (to - from) / Math.max(chart.clientWidth - left - 10, 100);
      const barTrace = (hoverinfo) => ({
        type: "bar", orientation: "h", base: [], x: [], y: [], width: 0.88, hovertext: [], hoverinfo,
        marker: { color: [], line: { width: 0 } },
      });
      const events = barTrace("text");
      const marks = barTrace("skip");
      const labels = {
        type: "scatter", mode: "text", x: [], y: [], text: [], textposition: "middle right", hoverinfo: "skip",
        textfont: { size: 11, color: [] },
      };
      const add = (trace, bar, y, colour) => {
        const start = Math.max(bar.start, from);
        trace.base.push(start / MS);
        trace.x.push(Math.max(Math.min(bar.end, to) - start, pixel / 2) / MS);
        trace.y.push(y);
        trace.marker.color.push(colour);
      };
      const ticks = [];
      let y = -1;
      for (const lane of [...paths, ...lanes.filter((lane) => lane.rank === rank)]) {
        y += lane.label && !lane.cause ? 1.4 : 1;
        if (lane.label) ticks.push([y, `${plain(clipped(lane.label, Math.floor(left / LETTER_PX) - 2))} `]);
        const marked = visible(path, lane.marks, from, to, FINEST_PX * pixel);
        for (const bar of marked) {
          // Paler where the path only touches this row, so that a thousand brief visits do not paint it solid.
          const filled = Math.min(sum([...bar.times.values()]) / Math.max(bar.end - bar.start, pixel / 2), 1);
          const alpha = Math.round(40 + 215 * filled).toString(16);
          add(marks, bar, y, data.causes[causeOf(bar)].colour + alpha);
        }
        for (const bar of visible(lane, lane.every, from, to, FINEST_PX * pixel)) {
          add(events, bar, y, lane.cause ? data.causes[causeOf(bar)].colour : GREYS[bar.lead % 2]);
          events.hovertext.push(describe(lane, bar));
          const start = Math.max(bar.start, from);
          const room = Math.floor(((Math.min(bar.end, to) - start) / pixel - 6) / LETTER_PX);
          if (room < 5) continue;
          const behind = start + 15 * pixel;
          const under = lane.cause ? bar : marked.find((mark) => mark.start <= behind && behind < mark.end);
          labels.x.push((start + 3 * pixel) / MS);
          labels.y.push(y);
          labels.text.push(plain(clipped(texts[lane.name[bar.lead]], room)));
          labels.textfont.color.push(under && DARK_CAUSES.includes(causeOf(under)) ? "#fff" : INK);
        }
      }
      const xaxis = () => ({ ...TIME, range: [from / MS, to / MS], fixedrange: false, automargin: false });
      const margin = { l: left, r: 10, t: 28, b: 28 };
      const yaxis = {
        range: [y + 0.6, -0.6], showgrid: false, automargin: false, tickfont: { size: 11 },
        tickvals: ticks.map((tick) => tick[0]), ticktext: ticks.map((tick) => tick[1]),
      };
      const rest = (own) => ({ margin, dragmode: own.layout?.dragmode || "zoom", barmode: "overlay" });
      const shape = layout(ROW_PX * (y + 1.2) + 56, xaxis(), yaxis, { ...rest(chart), showlegend: false });
      Plotly.react(chart, [events, marks, labels], shape, ZOOMABLE);
      if (!queueChart) return;
      const depth = { rangemode: "tozero", title: { text: "kernels queued" }, automargin: false };
      const traces = queues.filter((queue) => queue.rank === rank).map((queue) => queueTrace(queue, from, to));
      Plotly.react(queueChart, traces, layout(240, xaxis(), depth, { ...rest(queueChart), showlegend: true }), {
        ...ZOOMABLE,
        displayModeBar: false,
      });
    }

    function queueTrace(queue, from, to) {
      const shown = queue.every.filter((i) => !(queue.start[i + 1] < from) && !(queue.start[i - 1] > to));
      return {
        type: "scatter",
        mode: "lines",
        name: ranks.length > 1 ? `rank ${rank}, ${queue.label}` : queue.label,
        x: shown.map((i) => queue.start[i] / MS),
        y: shown.map((i) => queue.depth[i]),
        line: { shape: "hv", width: 1.3 },
        hovertemplate: `${queue.label}<br>%{y} queued at %{x:.3f} ms<extra></extra>`,
      };
    }

    const stepChoice = find("step-choice");
    const rankChoice = find("rank-choice");
    stepChoice.add(new Option("the whole run", "whole"));
    steps.forEach((step, i) => {
      const facts = duration(step.dur_ns) + (step.partial ? ", partial" : "");
      stepChoice.add(new Option(`step ${step.step} (${facts})`, i));
    });
    stepChoice.add(Object.assign(new Option("a zoomed part", "zoomed"), { hidden: true }));
    for (const number of ranks) rankChoice.add(new Option(`rank ${number}`, number, false, number === rank));
    rankChoice.parentElement.hidden = ranks.length < 2;

    function choose(value) {
      stepChoice.value = value;
      const step = steps[value];
      view = step ? [step.start_ns, step.start_ns + Math.max(step.dur_ns, 1)] : whole;
      draw();
    }

    const complete = steps.filter((step) => !step.partial);
    const ranked = [...(complete.length ? complete : steps)].sort((a, b) => a.dur_ns - b.dur_ns);
    choose(steps.indexOf(ranked[ranked.length >> 1]));
    stepChoice.onchange = () => choose(stepChoice.value);
    rankChoice.onchange = () => {
      rank = Number(rankChoice.value);
      draw();
    };
    for (const own of [chart, queueChart].filter(Boolean)) {
      own.on("plotly_doubleclick", () => choose("whole"));
      own.on("plotly_relayout", (change) => {
        if (Object.keys(change).some((key) => key.startsWith("xaxis.range"))) {
          view = own.layout.xaxis.range.map((time) => time * MS);
          stepChoice.value = "zoomed";
          draw();
        } else if (change.autosize && own === chart) {
          draw();
        }
      });
    }
  }

  if (find("trend-chart")) drawTrend(find("trend-chart"), data.trend);
  drawCauses(find("steps-chart"), data.steps, "step");
  if (find("timeline-chart")) drawTimeline(find("timeline-chart"), find("queues-chart"), data.timeline);
  if (find("ranks-chart")) drawCauses(find("ranks-chart"), data.ranks, "rank");
})();
