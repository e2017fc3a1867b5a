import json
import re
from html import unescape
from itertools import accumulate
from uuid import uuid4

import pytest
from builder import Trace
from pictured import MARKUP, gpu_trace

from etgraph.present.report import page as report_page


def words(path, section):
    found = re.search(f'<section id="{section}">(.*?)</section>', path.read_text())
    return found and " ".join(unescape(re.sub("<[^>]*>", "", re.sub("</(td|h2|p)>", " ", found[1]))).split())


def data(path):
    return json.loads(re.search('<script type="application/json" id="data">(.*?)</script>', path.read_text())[1])


def open_report(page, path):
    page.goto(path.as_uri())
    return sorted(page.eval_on_selector_all(".chart:has(.trace)", "charts => charts.map(chart => chart.id)"))


def span(page, chart):
    return page.evaluate(f"document.getElementById('{chart}-chart').layout.xaxis.range")


def test_it_leads_with_the_verdict_and_the_findings(cli, gpu_run, tmp_path):
    cli("report", "--run", gpu_run, cwd=tmp_path)
    path = tmp_path / "report.html"
    sections = re.findall('<section id="(.*?)"', path.read_text())
    assert sections == ["verdict", "findings", "steps", "timeline", "queues", "sources"]
    assert words(path, "verdict").startswith(
        "Data loading limits the step A step takes 628 us (the median of 3). "
        "Of the critical path, 63.7% goes to data loading and 35.0% to compute kernels."
    )
    assert re.search("63.7%of the pathinput-stall.*num_workers", words(path, "findings"))


def test_times_recorded_with_an_execution_trace_carry_a_caveat(store, ingest, gpu_run, tmp_path):
    assert "inflates host time" in words(store.report(gpu_run, tmp_path / "both.html"), "verdict")
    alone = ingest(gpu_trace(), execution_trace=False)
    assert "inflates" not in words(store.report(alone, tmp_path / "alone.html"), "verdict")


def test_a_cause_under_half_is_not_called_the_limit(store, ingest, tmp_path):
    t = Trace()
    t.loader(400)
    t.call("aten::empty", us=250)
    t.launch("gemm_kernel", 350)
    verdict = words(store.report(ingest(t), tmp_path / "mixed.html"), "verdict")
    assert verdict.startswith("No single cause limits the step: data loading and device compute take the most")


def test_a_gpu_run_draws_offline_and_zooms(page, store, gpu_run, tmp_path):
    path = store.report(gpu_run, tmp_path / "gpu.html")
    assert open_report(page, path) == ["queues-chart", "steps-chart", "timeline-chart"]
    page.select_option("#step-choice", index=1)
    assert span(page, "timeline") == [0, 0.628]
    assert "relu_kernel" not in page.locator("#timeline-chart").text_content()
    page.locator("#timeline-chart").scroll_into_view_if_needed()
    box = page.locator("#timeline-chart .nsewdrag").bounding_box()
    middle = box["y"] + box["height"] / 2
    page.mouse.move(box["x"] + 0.78 * box["width"], middle)
    page.mouse.down()
    page.mouse.move(box["x"] + 0.86 * box["width"], middle, steps=4)
    page.mouse.up()
    page.locator("#timeline-chart").get_by_text("relu_kernel").first.wait_for()
    assert span(page, "queues") == span(page, "timeline") == pytest.approx([0.49, 0.54], abs=0.003)
    page.mouse.dblclick(box["x"] + 50, middle)
    page.locator("#timeline-chart").get_by_text("ProfilerStep#3").wait_for()
    assert span(page, "timeline") == [0, 1.884]
    assert (page.errors, page.requests) == ([], [path.as_uri()])


def test_several_ranks_name_the_straggler(page, store, late_rank_run, tmp_path):
    path = store.report(late_rank_run, tmp_path / "ranks.html")
    assert re.match("Rank 1 holds up the other ranks.*2 of 2 collectives.*in load_batch", words(path, "verdict"))
    assert "ranks-chart" in open_report(page, path)
    assert page.input_value("#rank-choice") == "1"
    page.select_option("#rank-choice", "0")
    assert "rank 0, device 0, stream 7" in page.locator("#queues-chart").text_content()
    assert [row["times"]["comm_wait"] for row in data(path)["ranks"]] == [890_000, 0]
    assert (page.errors, page.requests) == ([], [path.as_uri()])


def test_several_runs_show_the_trend_and_trace_text_stays_text(page, store, ingest, tmp_path):
    key = uuid4().hex[:8]
    runs = [
        ingest(gpu_trace(loading=1, gemm=gemm, scope=MARKUP), run=f"<i>{gemm}</i> {key}", tags={key: MARKUP})
        for gemm in (100, 300)
    ]
    path = store.report(None, tmp_path / "both.html", tags=key)
    assert "trend-chart" in open_report(page, path)
    assert page.inner_text("h1") == runs[1]
    assert "629 us against 229 us" in page.inner_text("#change")
    assert words(path, "verdict").startswith("Compute on the device limits the step")
    assert f"{MARKUP} aten::mm [[8,64],[64,64]]" in words(path, "trend")
    assert "whole step 229 us 629 us +400 us" in words(path, "trend")
    assert runs[0] in page.locator("#trend-chart").text_content()
    page.evaluate("""() => {
        const chart = document.getElementById("timeline-chart");
        const pointNumber = chart.data[0].hovertext.findIndex((text) => text.includes("onerror"));
        Plotly.Fx.hover(chart, [{ curveNumber: 0, pointNumber }]);
    }""")
    assert MARKUP in page.locator("#timeline-chart .hovertext").text_content()
    assert page.locator("main img, main script").count() == 0
    assert (page.errors, page.requests) == ([], [path.as_uri()])


def test_a_run_without_a_timeline_says_so(store, ingest, tmp_path):
    path = store.report(ingest(gpu_trace(), timeline=False), tmp_path / "untimed.html")
    assert re.search("no timed steps.*chain of data dependencies in a step has 4 ops", words(path, "verdict"))
    assert "aten::mm 6" in words(path, "structure")
    assert "<script" not in path.read_text()


def test_a_run_without_kernels_has_no_queue(page, store, ingest, tmp_path):
    t = Trace()
    t.call("aten::mm", us=50)
    path = store.report(ingest(t), tmp_path / "cpu.html")
    assert words(path, "verdict").startswith("Ops on the CPU limit the step The one step takes 50.0 us.")
    assert open_report(page, path) == ["steps-chart", "timeline-chart"]
    assert page.errors == []


def test_thinning_is_told_and_the_path_still_tiles_the_steps(store, ingest, tmp_path, monkeypatch):
    t = Trace()
    with t.step(1):
        for number in range(1500):
            with t.op(f"custom::op{number}"):
                t.launch("kernel", 1 + number % 5)
            t.work(1)
    monkeypatch.setattr(report_page, "_MOST_TIMELINE_BYTES", 60_000)
    path = store.report(ingest(t, execution_trace=False), tmp_path / "thin.html")
    assert re.search(
        "longest 781 of 3,001 ops.*of 1,500 kernels.*are merged.*changes of queue depth", words(path, "timeline")
    )
    timeline = data(path)["timeline"]
    [lane], [step] = timeline["paths"], timeline["steps"]
    assert len(lane["dur"]) <= 781
    assert [*accumulate(lane["start"]), step["dur_ns"]] == [0, *accumulate(lane["dur"])]


def test_an_unknown_run_writes_nothing(cli, tmp_path):
    assert "There is no run" in cli("report", "--run", uuid4().hex, "-o", tmp_path / "out.html", status=2).stderr
    assert list(tmp_path.iterdir()) == []
