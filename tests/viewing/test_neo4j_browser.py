import re
import zipfile
from urllib.parse import parse_qs, urlsplit
from uuid import uuid4

import pytest
from pictured import gpu_trace

import etgraph
from etgraph.present import browser
from etgraph.server import Endpoint

AWKWARD = "a&b #1 'x' \"y\" \\u0027 \\ 100% + $rank; // é"


@pytest.fixture
def private(store):
    if not store._session.connection.endpoint.private:
        pytest.skip("needs the private server's Browser")
    return store._session.connection.endpoint


def editor_text(url):
    [text] = parse_qs(re.split("[?#]", url)[-1])["arg"]
    return text


def names(value):
    """Of all the nodes in some rows."""
    if isinstance(value, dict) and "labels" in value:
        return {value.get("name") or value.get("rule") or value["labels"][0]}
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return set().union(*map(names, parts))


def log_in(page, url, endpoint):
    page.goto(url)
    page.get_by_test_id("password").fill(endpoint.password)
    page.get_by_test_id("connect").click()
    page.get_by_test_id("frameCommand").filter(has_text=":play").first.wait_for()


def drop(page, path):
    transfer = page.evaluate_handle(
        "([name, bytes]) => { const t = new DataTransfer(); t.items.add(new File([new Uint8Array(bytes)], name));"
        " return t; }",
        [path.name, list(path.read_bytes())],
    )
    for event in ("dragenter", "drop"):
        page.get_by_test_id("main").dispatch_event(event, {"dataTransfer": transfer})


def captions(page):
    page.locator("svg g.node").first.wait_for()
    return ["".join(text.split()) for text in page.locator("svg g.node").all_text_contents()]


def test_one_press_of_run_draws_the_graph_in_our_style(page, store, private, ingest, cli, tmp_path):
    run = ingest(gpu_trace(), run=f"{AWKWARD} {uuid4().hex[:8]}")
    cli("browser", "--save", tmp_path)
    log_in(page, cli("query", "draw-kernel", "--run", run, "--browser").stdout.strip(), private)
    drop(page, tmp_path / "etgraph.grass")
    page.get_by_test_id("editor-Run").click()
    assert {"gemm_kernel", "aten::mm", "layer"} <= set(captions(page))
    kernel = page.locator("svg g.node", has_text="gemm_kernel").first.locator("circle.b-outline")
    assert kernel.get_attribute("fill") == "#54a24b"


def test_a_long_query_and_the_favourites_reach_browser(page, store, private, gpu_run, cli, tmp_path):
    url = store.browser_url("draw-kernel", runs=gpu_run, params={"name": "relu"})
    long = browser.link(private.browser_url, private.uri, "neo4j", None, editor_text(url) + "\n// and more" * 2000)
    assert len(long) > 30_000 > 200 > len(long.partition("#")[0])
    log_in(page, long, private)
    page.get_by_test_id("editor-Run").click()
    assert "aten::relu" in captions(page)

    cli("browser", "--save", tmp_path)
    drop(page, tmp_path / "etgraph-favourites.zip")
    page.get_by_test_id("navigationFavorites").click()
    newest = page.get_by_test_id("frame").first
    for folder, title, shown in (
        ("etgraph", "Choose the latest run", "See :help param for"),
        ("etgraph queries", "runs: The stored runs", "Started streaming 1 record"),
    ):
        page.get_by_test_id(f"expandFolder-{folder}").click()
        favourite = page.get_by_test_id(re.compile(f"^scriptTitle-{title}"))
        favourite.hover()
        favourite.locator("..").get_by_title("Run").click()
        newest.get_by_text(shown).wait_for()
    assert "step_ns" in newest.locator("table").inner_text()


def test_a_query_in_the_editor_gives_the_rows_of_the_command(store, ingest):
    run = ingest(gpu_trace(), run=f"{AWKWARD} {uuid4().hex[:8]}")
    for name, options in (("critical-path", {"step": 2}), ("queue-timeline", {"params": {"bins": 3}, "rank": 0})):
        text = editor_text(store.browser_url(name, runs=run, **options))
        assert not {"&", "#"} & set(text)
        assert store.cypher(text).rows == store.query(name, runs=run, **options).rows != []


@pytest.mark.parametrize("value", [AWKWARD, "a\nb\t`", -3, 1e300, -1e-7, float("inf"), None, [True, {"a`b": "&"}]])
def test_a_value_survives_being_written_into_cypher(store, value):
    url = browser.link("http://localhost/", "bolt://localhost", "neo4j", None, f"RETURN {browser.literal(value)} AS v")
    assert store.cypher(editor_text(url)).rows == [{"v": value}]


def test_a_rule_is_drawn_as_its_findings_in_context(store, gpu_run):
    rows = store.cypher(editor_text(store.browser_url("input-stall", runs=gpu_run))).rows
    assert [row["rule"] for row in rows] == ["input-stall"]
    assert {"input-stall", "ProfilerStep#1"} <= names(rows)
    strict = store.browser_url("input-stall", runs=gpu_run, params={"min_share": 0.99})
    assert store.cypher(editor_text(strict)).rows == []


def test_drawings_show_the_path_the_lineage_and_the_chain(store, gpu_run, late_rank_run):
    path = store.query("draw-critical-path", runs=late_rank_run, params={"most": 1})
    assert [(row["rank"], row["name"], row["critical_ns"]) for row in path] == [(1, "load_batch", 900_000)]
    assert names(path.rows) == {"load_batch", "ProfilerStep#1", "thread 1", "Rank", "JobStep"}
    for row in store.query("draw-critical-path", runs=gpu_run):
        assert names([{"links": row["links"][:1]}]) == {"Step", row["name"]}
    lineage = store.query("draw-kernel", runs=gpu_run, step=2, params={"name": "relu"}).rows
    callers = {"cudaLaunchKernel", "aten::relu", "layer", "ProfilerStep#2"}
    assert names(lineage) == {"relu_kernel", "gemm_kernel", "aten::mm", "Tensor", *callers}
    chain = store.query("draw-dataflow", runs=gpu_run)
    assert [row["name"] for row in chain] == ["aten::mm", "aten::relu", "aten::mm", "aten::item"]


def test_drawings_run_without_a_timeline(store, ingest):
    run = ingest(gpu_trace(), timeline=False)
    drawings = [row["name"] for row in store.catalogue() if row["kind"] == "drawing"]
    sizes = {name: len(store.query(name, runs=run)) for name in drawings}
    assert sizes == {"draw-critical-path": 4, "draw-dataflow": 4, "draw-findings": 0, "draw-kernel": 0}


def test_the_favourites_are_the_catalogue_and_need_only_the_chosen_run(store, cli, tmp_path):
    cli("browser", "--save", tmp_path / "new")
    with zipfile.ZipFile(tmp_path / "new" / "etgraph-favourites.zip") as archive:
        texts = {name.split("/")[1].removesuffix(".cypher"): archive.read(name).decode() for name in archive.namelist()}
    assert texts.keys() == {"choose", *(row["name"] for row in store.catalogue())}
    assert set(re.findall(r"\$([a-z_]+)", "".join(texts.values()))) == {"runs", "rank", "step"}


def test_directions_name_the_password_file_and_both_ports(cli, private, home):
    done = cli("browser")
    assert done.stdout.startswith(f"{private.browser_url}?dbms=bolt://neo4j@127.0.0.1:")
    assert str(home.resolve() / "password") in done.stderr
    assert private.password not in done.stdout + done.stderr
    for port in (urlsplit(private.uri).port, urlsplit(private.browser_url).port):
        assert f"-L {port}:127.0.0.1:{port}" in done.stderr


def test_an_external_server_is_given_its_default_page(cli, private):
    done = cli("browser", env={"NEO4J_URI": private.uri, "NEO4J_PASSWORD": private.password})
    assert done.stdout.startswith("http://127.0.0.1:7474/browser/?dbms=bolt://neo4j@")
    assert "NEO4J_PASSWORD" in done.stderr
    assert private.password not in done.stdout + done.stderr


def test_a_remote_server_needs_no_tunnel():
    remote = Endpoint("neo4j+ssc://db.example:7688?region=eu", "me@work", "secret", "traces")
    store = etgraph.Store(lambda: remote, [], etgraph.Reporter())
    url = "https://db.example:7473/browser/?dbms=neo4j%2Bs://me%2540work@db.example:7688&db=traces"
    assert store.browser_url() == url
    assert not any("ssh" in line or "secret" in line for line in store.browser_directions())


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        (None, {}, "Give its name"),
        ("top-opz", {}, "Did you mean top-ops"),
        ("stragglers", {}, "needs timelines of several ranks"),
        ("top-ops", {"step": 9}, "no step 9"),
        ("summary", {"step": 1}, "does not take --step"),
        ("draw-kernel", {"params": {"nme": "x"}}, "no parameter 'nme'"),
    ],
)
def test_mistakes_are_refused_before_browser_opens(store, gpu_run, name, options, message):
    with pytest.raises(etgraph.UsageError, match=message):
        store.browser_url(name, runs=gpu_run, **options)


def test_the_flag_needs_a_query(cli):
    assert "needs a query's name" in cli("query", "--browser", status=2).stderr
