import pytest
from builder import Trace
from formats.loading import DATA, encoded, event, execution_trace, node, timeline
from formats.mutations import training_step, zipped

from etgraph.errors import TraceError
from etgraph.formats.limits import Limits
from etgraph.progress import Reporter
from etgraph.validation import COLUMNS, validate

SOUND = encoded(execution_trace(node(2, "a"), node(3, "b"), node(4, "c")))


def rows_of(*paths, **limits):
    return validate(paths, Limits(**limits), Reporter())


@pytest.fixture
def check(tmp_path):
    def rows(*contents, **limits):
        for index, content in enumerate(contents):
            (tmp_path / f"file{index}.json").write_bytes(encoded(content))
        return rows_of(tmp_path, **limits)

    return rows


def launch(correlation, ts=10_000):
    return event("cudaLaunchKernel", ts, cat="cuda_runtime", correlation=correlation)


def kernel(correlation, ts=20_000):
    return event("gemm", ts, cat="kernel", stream=7, correlation=correlation)


def collective(schema, *types):
    return execution_trace(node(2, "record_param_comms", 1, [0] * len(types), types), schema=schema)


def with_tensor(value):
    return execution_trace(node(2, "a", 1, [value], ["Tensor(float)"]))


OLD_LAYOUT = ("Int", "Int", "Int", "String", "GenericList[]", "GenericList[]")


def test_a_sound_pair(tmp_path):
    trace, events = rows_of(training_step().write(tmp_path))
    assert list(trace) == list(events) == list(COLUMNS)
    link = {"valid": True, "rank": 0, "link_method": "record_function_id", "linked_share": 1.0, "problems": []}
    both = link | {"comms": 1, "triton_ops": 1}
    assert trace == both | {
        "file": str(tmp_path / "rank0.et.json"),
        "kind": "execution_trace",
        "schema": "1.1.1-chakra.0.0.4",
        "schema_major": 1,
        "schema_minor": 1,
        "schema_patch": 1,
        "nodes": 9,
        "ops": 6,
        "kernels": None,
        "process_groups": ["0 (size 2)"],
        "analyses": ["call tree", "data flow", "collectives"],
        "paired_with": events["file"],
    }
    assert events.items() >= (both | {"kind": "kineto", "nodes": 15, "ops": 10, "kernels": 3}).items()
    assert "queue depth" in events["analyses"] and "data flow" not in events["analyses"]


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (execution_trace(node(2, "a"), node(2, "b")), "1 node(s) have a duplicate id: node 2 'b'"),
        (execution_trace(node(2, "a", 99)), "missing parent: node 2 'a' names parent 99"),
        (execution_trace(node(2, "a", None)), "missing parent: node 2 'a' names no parent"),
        (execution_trace(node(2, "a", 3), node(3, "b", 2)), "each other's parents: nodes 2, 3"),
        (execution_trace(node(2, "a", 1, [1, 2], ["Int"])), "node 2 'a' has 2 input values, 1 shapes and 1 types"),
        (execution_trace(node(2, "a", 1, [1], ["Int"], [])), "node 2 'a' has 1 input values, 0 shapes and 1 types"),
        (with_tensor([1, 2, 0, 4]), "malformed tensor"),
        (with_tensor([1, 2, 0, -4, 4, "cpu"]), "node 2 'a', input 0"),
        (with_tensor("text"), "malformed tensor"),
        (collective("1.0.3", *OLD_LAYOUT, "Int"), "schema 1.0.3 requires: node 2 'record_param_comms'"),
        (collective("1.0.2", *OLD_LAYOUT), "schema 1.0.2 requires"),
        (collective("1.0.1", "Int"), "schema 1.0.1 requires"),
        (timeline(launch(1), kernel(1, 5000)), "before their launch: kernel 'gemm' (correlation 1) by 5,000.000 us"),
        (
            timeline(launch(1), launch(3), *map(kernel, (1, 2, 3))),
            "those around them do: kernel 'gemm' (correlation 2)",
        ),
        (timeline(launch(1)), "none at all: 'cudaLaunchKernel' (correlation 1)"),
        (SOUND[:-100], "truncated: it stops at byte"),
        (SOUND[:30], "before any record"),
        (SOUND + SOUND, "more than one trace"),
        (SOUND.replace(b'"ctrl_deps": 1', b"@", 1), "lost 1 incomplete or malformed record(s)"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_each_check_can_fail(check, content, problem):
    (row,) = check(content)
    (found,) = row["problems"]
    assert row["valid"] is False and found.startswith("error: ") and problem in found


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (execution_trace(node(9, "a", 4), node(10, "b", 9)), "never written"),
        (execution_trace(node(4, "a", 3), node(5, "b")), "an op raises or recording stops inside it: node 4 'a'"),
        (execution_trace(node(2, "")), "no name: node 2"),
        (execution_trace(node(2, "a"), schema="9.0.0"), "schema 9.0.0 is unknown"),
        (SOUND.replace(b'"b"', b'"b "x""'), "repaired 1 record(s)"),
        (timeline(launch(1, 100), kernel(1, 98)), "within clock skew"),
        (timeline(launch(2), kernel(1), kernel(2)), "came before the recording"),
        (timeline(launch(1), launch(2), kernel(1)), "ran after the recording"),
        (timeline(launch(1), launch(1, 11_000), kernel(1)), "several calls share"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_quirks_are_warnings(check, content, problem):
    (row,) = check(content)
    (found,) = row["problems"]
    assert row["valid"] is True and found.startswith("warning: ") and problem in found


def test_files_that_do_not_link_are_both_invalid(check):
    ours, theirs = Trace(), Trace()
    for t, names in ((ours, "abcd"), (theirs, "abxy")):
        for name in names:
            t.call(name)
    rows = check(ours.execution_trace(), theirs.timeline())
    assert [(row["valid"], row["linked_share"]) for row in rows] == [(False, 0.5)] * 2
    assert "not a pair" in rows[0]["problems"][0] and "'c'" in rows[0]["problems"][1]


def test_repeats_are_grouped(check):
    (row,) = check(execution_trace(*[node(2, "a")] * 6))
    assert row["problems"] == ["error: 5 node(s) have a duplicate id: " + "node 2 'a'; " * 3 + "and 2 more"]


def test_a_broken_file_or_member_does_not_hide_the_others(check):
    rows = check(b"", zipped({"a": SOUND + SOUND, "b": SOUND}), b"\x1f\x8b\x08" + b"\xff" * 40, SOUND)
    assert [row["valid"] for row in rows] == [False, False, True, False, True]


def test_a_limit_is_an_error_in_the_files_row(check):
    assert "--max-bytes" in check(SOUND, max_bytes=100)[0]["problems"][0]


def test_no_trace_at_all_is_an_error_of_use(tmp_path):
    (tmp_path / "config.json").write_text("{}")
    for path, message in (
        (tmp_path, "no trace in"),
        (tmp_path / "config.json", "not a trace"),
        (tmp_path / "x", "exist"),
    ):
        with pytest.raises(TraceError, match=message):
            rows_of(path)


def test_many_runs_at_once_are_paired_folder_by_folder():
    folders = ["aliasing", "dataflow", "custom-ops", "killed", "quoted-name", "scopes", "stopped-mid-op"]
    rows = rows_of(*(DATA / folder for folder in folders))
    assert [row["file"] for row in rows if not row["valid"]] == [str(DATA / "killed" / "rank0.et.json.gz")]
    assert [row["linked_share"] for row in rows if row["paired_with"]] == [1.0] * 6


@pytest.mark.parametrize(
    ("folder", "expected"),
    [
        ("public/et-1.0.2", {"comms": 20, "schema_patch": 2}),
        ("public/et-1.0.3", {"comms": 27, "schema_patch": 3}),
        ("public/et-triton", {"triton_ops": 2}),
        ("public/chakra-protobuf", {"kind": "chakra", "nodes": 3664, "kernels": 1216}),
        ("public/h100-qwen", {"kind": "kineto", "kernels": 1707}),
        ("public/mtia", {"kind": "kineto"}),
        ("captured/ddp-straggler", {"comms": 9}),
    ],
)
def test_real_files_are_valid(corpus, folder, expected):
    rows = rows_of(corpus / folder)
    assert all(row["valid"] and row.items() >= expected.items() for row in rows)
