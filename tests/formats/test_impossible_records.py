"""Kernels that claim to last 900 ms among others of 1 ms. Times are microseconds."""

import pytest
from builder import Trace
from formats.loading import read


def lengths(t, *overrunning):
    kernels = [event for event in t.events if event["cat"] == "kernel"]
    for place in overrunning:
        kernels[place]["dur"] = 900_000
    timeline = read(t.timeline())
    return (timeline.device.end - timeline.device.start).max() / 1000, len(timeline.warnings)


def launching(count, name="gemm"):
    t = Trace()
    for _ in range(count):
        t.launch(name, 1000)
    return t


@pytest.mark.parametrize("name", ["gemm", "ncclKernel_AllReduce"])
@pytest.mark.parametrize("overrunning", [[3], [3, 9, 20, 31, 44]])
def test_a_kernel_ends_when_its_successor_begins(name, overrunning):
    assert lengths(launching(60, name), *overrunning) == (1000, 1)


def test_a_graphs_kernel_cannot_outlast_the_next_replay():
    t = Trace()
    for replay in range(2):
        call = t.runtime("cudaGraphLaunch")
        for place in range(3):
            t.kernel("gemm", 2000 + 1000 * (3 * replay + place), 1000, call)
    assert lengths(t, 1) == (1000, 1)


def test_the_last_kernel_ends_by_the_sync_that_nothing_else_explains():
    t = launching(5)
    t.launch("other", 10, stream=8)
    t.sync(7)
    assert lengths(t, 4) == (1001, 1)


def test_a_long_kernel_beside_a_sync_of_another_stream_is_left_alone():
    t = launching(5)
    t.launch("other", 6000, stream=8)
    t.sync(8)
    assert lengths(t, 4) == (900_000, 0)
