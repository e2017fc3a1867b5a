import pytest
from analysis import damage, simulator
from analysis.analysing import analysed, assert_tiles, by_cause, predicted
from hypothesis import given
from hypothesis import strategies as st

seeds = st.integers(0, 10**9)


def lengths(windows):
    return [end - start for start, _, end in windows]


@given(seeds)
def test_paths_are_the_simulators(seed):
    ranks = simulator.simulate(simulator.generate(seed))
    run = analysed(*(rank.timeline() for rank in ranks))
    for rank, analysis in zip(ranks, run.ranks, strict=True):
        for step, (start, last, _) in enumerate(rank.windows):
            assert by_cause(analysis.paths, step, unit=1) == simulator.path_by_cause(last, start, job=False)
    if len(ranks) > 1:
        for step, (start, last, _) in enumerate(simulator.job_windows(ranks)):
            assert by_cause(run.job_paths, step, unit=1) == simulator.path_by_cause(last, start, job=True)


@given(seeds, st.data())
def test_what_if_equals_running_the_changed_program(seed, data):
    programs = simulator.generate(seed)
    ranks = simulator.simulate(programs)
    present = {event["name"] for rank in ranks for event in rank.events}
    names = sorted(present & {*simulator.OPS, *simulator.KERNELS, "ncclKernel_AllReduce"}) or ["cudaStreamSynchronize"]
    scales = {
        name: data.draw(st.sampled_from([0.25, 0.5, 1, 3] + [0] * name.startswith("aten")))
        for name in names
        if not name.startswith("cuda")
    }
    run, again = analysed(*(rank.timeline() for rank in ranks)), simulator.simulate(programs, scales)
    assert predicted(run, scales or {"*": 1}) == lengths(simulator.job_windows(again))
    assert predicted(run, scales or {"*": 1}, rank=0) == lengths(again[0].windows)


@given(seeds)
def test_without_sync_records_paths_still_tile_and_replay_reproduces(seed):
    ranks = simulator.simulate(simulator.generate(seed))
    run = analysed(*(rank.timeline(records=False) for rank in ranks))
    for analysis in run.ranks:
        assert_tiles(analysis.windows, analysis.paths)
        on_path = analysis.paths.detail.inner
        assert not analysis.slack[on_path[on_path >= 0]].any()
    assert predicted(run, {"*": 1}) == lengths(simulator.job_windows(ranks))


@pytest.mark.parametrize("shift", [-700, 5_000_000])
def test_a_shifted_clock_changes_no_answer(shift):
    programs = [[[("op", "aten::a", late), ("collective", 40_000), ("sync", None)]] * 3 for late in (8_000, 400_000)]
    early, late = simulator.simulate(programs)
    plain, shifted = analysed(early.timeline(), late.timeline()), analysed(early.timeline(), late.timeline(shift=shift))
    assert shifted.offsets == [0, -1000 * shift]
    assert by_cause(shifted.job_paths) == by_cause(plain.job_paths)
    assert by_cause(shifted.ranks[0].paths)["comm_wait"] > 3 * 390


@given(seeds, st.data())
def test_slack_is_the_longest_harmless_delay(seed, data):
    program = [[entry for entry in step if entry[0] != "collective"] for step in simulator.generate(seed)[0]]
    position = data.draw(st.integers(0, len(program[0])))
    program[0].insert(position, ("launch", "probe", 8_000, simulator.STREAMS[1], None))
    (rank,) = simulator.simulate([program])
    (analysis,) = analysed(rank.timeline()).ranks
    slack = int(analysis.slack[len(analysis.track.ops) + analysis.track.kernels.name.index("probe")])

    def ends(extra):
        (again,) = simulator.simulate([program], {"probe": 1 + extra / 8_000})
        return [end for _, _, end in again.windows]

    assert ends(slack) == ends(0)
    assert ends(slack + 1) != ends(0)


@pytest.mark.parametrize("kind", damage.DAMAGES, ids=lambda kind: kind.__name__)
def test_a_damaged_recording_is_right_or_in_doubt(kind):
    judged = [(verdict, seed) for seed in range(60) for verdict, _ in damage.verdicts(seed, kind)]
    # Seed 1 has a sync of 2.8 us that waits for 1.6 us. Once it is removed, nothing in the trace shows that tie.
    assert [seed for verdict, seed in judged if verdict == "off"] == ([1] if kind is damage.waits_removed else [])
    # Doubting everything would pass the line above.
    sure = sum(verdict == "right" for verdict, _ in judged) / len(judged)
    assert sure >= {damage.kernels_lost: 0.03, damage.start_cut_off: 0.6}.get(kind, 0.85)
