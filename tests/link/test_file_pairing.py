import pytest
from formats.loading import DATA, event, execution_trace, node, ranks_in, read, timeline

from etgraph.errors import TraceError
from etgraph.link.headers import header_of
from etgraph.link.pairing import pair_files, plan_recordings


def et(name, pid):
    return read(execution_trace(node(2, "a"), pid=pid), name=name)


def kineto(name, pid, rank=None):
    header = {} if rank is None else {"distributedInfo": {"rank": rank}}
    return read(timeline(event("a", pid=pid), **header), name=name)


def paired(*files):
    return [(p.rank, p.trace and p.trace.file, p.timeline and p.timeline.file) for p in pair_files(files)]


def planned(*files, steps=()):
    entries, notes = plan_recordings([header_of(file) for file in files], steps)
    return [
        (e.rank, e.trace and e.trace.file, e.timeline and e.timeline.file, *sorted(e.steps)) for e in entries
    ], notes


def cycle(name, step, pid=1, host="a", kernel=False, rank=0):
    events = [event(f"ProfilerStep#{step}", ts=100 * step, pid=pid), *[event("k", 100 * step, cat="kernel")] * kernel]
    return read(timeline(*events, host_name=host, distributedInfo={"rank": rank}), name=name)


def et_of(name, *steps):
    return read(execution_trace(*(node(2 + step, f"ProfilerStep#{step}") for step in steps)), name=name)


def test_the_pid_pairs_and_the_timelines_rank_wins():
    files = et("rank0", 11), et("rank1", 10), kineto("a", 10, rank=0), kineto("b", 11, rank=1)
    assert paired(*files) == [(0, "rank1", "a"), (1, "rank0", "b")]


def test_the_rank_pairs_where_all_pids_are_the_same():
    files = et("et_1", 1), et("et_0", 1), kineto("a", 1, rank=0), kineto("b", 1, rank=1)
    assert paired(*files) == [(0, "et_0", "a"), (1, "et_1", "b")]


def test_the_last_two_files_pair_with_a_warning():
    (pair,) = pair_files([et("rank1", 5), kineto("b", 6, rank=0)])
    assert pair.rank == 0 and "differ in both pid and rank" in pair.warning


def test_a_rank_may_lack_one_of_its_files():
    assert paired(et("x", 5), kineto("a", 5, rank=0), kineto("b", 6, rank=1)) == [(0, "x", "a"), (1, None, "b")]


@pytest.mark.parametrize(
    ("name", "rank"),
    [
        ("rank3.json", 3),
        ("job.Rank-3.json", 3),
        ("worker3.pt.trace.json", 3),
        ("et_3.json", 3),
        ("chakra.3.et", 3),
        ("resnet_50.json", 0),
        ("frank3.json", 0),
        ("rank3/trace.json", 0),
    ],
)
def test_the_rank_in_a_name(name, rank):
    assert paired(et(name, 1))[0][0] == rank


def test_folders_give_the_rank_where_they_differ():
    assert [pair[0] for pair in paired(et("rank2/t.json", 1), et("rank5/t.json", 2))] == [2, 5]


def test_two_files_never_share_a_rank_silently():
    with pytest.raises(TraceError, match="first and second would both be rank 0"):
        planned(kineto("first", 1), kineto("second", 2))


def test_ranks_known_only_from_file_names():
    assert [rank.number for rank in ranks_in(DATA / "custom-ops")] == [0, 1]


def test_cycles_come_in_order_of_time_each_with_the_execution_trace_of_its_steps():
    files = cycle("a", 7), cycle("b", 2), et_of("x", 2), et_of("y", 7), cycle("c", 9, rank=None)
    assert planned(*files) == ([(0, "x", "b"), (0, "y", "a"), (0, None, "c")], [])


def test_an_execution_trace_of_several_cycles_is_cut_to_each():
    assert planned(cycle("a", 2), cycle("b", 7), et_of("x", 2, 3, 7))[0] == [(0, "x", "a", 2), (0, "x", "b", 7)]


def test_chosen_steps_leave_other_cycles_out():
    assert planned(cycle("a", 2), cycle("b", 7), steps=[7])[0] == [(0, None, "b", 7)]


def test_recordings_of_other_processes_are_noted_and_those_of_other_hosts_refused():
    assert "a and b come from different processes" in planned(cycle("a", 2), cycle("b", 7, pid=2))[1][0]
    with pytest.raises(TraceError, match="a and b would both be rank 0"):
        planned(cycle("a", 2), cycle("b", 7, host="other"))


@pytest.mark.parametrize(("rank", "kernel", "aside"), [(0, False, True), (1, True, True), (1, False, False)])
def test_a_timeline_without_a_rank_is_a_helpers_unless_it_can_be_rank_0s(rank, kernel, aside):
    entries, notes = planned(cycle("worker", 2, rank=rank, kernel=kernel), cycle("front", 2, pid=2, rank=None))
    assert (len(entries), [note[:15] for note in notes]) == ((1, ["Set aside front"]) if aside else (2, []))
