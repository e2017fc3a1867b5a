from rule_cases import backward, found, steps

MEGABYTE = 2**18
"""In float32 elements."""


def collective(t, us, name="allreduce", elements=16 * MEGABYTE, stream=7):
    args = {"Collective name": name, "In msg nelems": elements, "Out msg nelems": elements, "dtype": "Float"}
    with t.op(f"c10d::{name}_", schema=f"c10d::{name}_() -> ()"), t.op("record_param_comms", args=args):
        return t.launch("ncclDevKernel_AllReduce", us, stream=stream, **args)


def test_exposed_collective(store, ingest):
    def step(t, _):
        t.launch("gemm", 100)
        collective(t, 400)

    assert found(store, ingest(steps(step)), "exposed-collective") == [("", "all_reduce", 1, 400, 400)]


def test_exposed_collective_spares_the_last_bucket(store, ingest):
    def step(t, _):
        t.launch("gemm", 500)
        collective(t, 490, stream=20)
        collective(t, 400, stream=20)

    assert found(store, ingest(steps(step)), "exposed-collective") == []


def messages(count, elements):
    return steps(lambda t, _: [collective(t, 30, elements=elements) for _ in range(count)])


def test_many_small_collectives(store, ingest):
    assert found(store, ingest(messages(20, 64)), "excess-collectives") == [("", "all_reduce", 19, 570, 570)]


def test_few_or_large_collectives_are_no_excess(store, ingest):
    assert found(store, ingest(messages(19, 64)), "excess-collectives") == []
    assert found(store, ingest(messages(20, 2 * MEGABYTE)), "excess-collectives") == []


def barriers(when):
    def step(t, number):
        t.launch("gemm", 100)
        if number in when:
            collective(t, 30, "barrier", elements=1)
        t.sync()

    return steps(step, 3)


def test_a_barrier_counts_only_in_every_step(store, ingest):
    assert found(store, ingest(barriers({1, 2, 3})), "excess-collectives") == [("", "barrier", 3, 90, 90)]
    assert found(store, ingest(barriers({1, 2})), "excess-collectives") == []


def accumulating(synced):
    def step(t, _):
        for batch in range(3):
            t.call("aten::ones_like")
            with backward(t, "torch::autograd::AccumulateGrad"):
                if batch in synced:
                    collective(t, 200)
            t.sync()
        with t.scope("Optimizer.step#SGD.step"):
            t.work(5)

    return steps(step)


def test_gradients_reduced_after_each_micro_batch(store, ingest):
    assert found(store, ingest(accumulating({0, 1, 2})), "excess-collectives") == [("", "all_reduce", 2, 400, 400)]
    assert found(store, ingest(accumulating({2})), "excess-collectives") == []


def two_ranks(late_in_step):
    def trace(rank):
        def step(t, number):
            late = late_in_step[number - 1] == rank
            with t.scope("tokenize"):
                t.work(1100 if late else 100)
            collective(t, 50 if late else 1050)
            t.sync()

        return steps(step, 2, rank=rank, world_size=2)

    return trace(0), trace(1)


def test_straggler(store, ingest):
    run = ingest(*two_ranks([1, 1]))
    assert found(store, run, "straggler") == [("tokenize", "tokenize", 2, 2000, 2000)]
    assert [row["rank"] for row in store.query("straggler", runs=run)] == [1]
    assert found(store, run, "exposed-collective") == []


def test_ranks_that_take_turns_are_no_stragglers(store, ingest):
    assert found(store, ingest(*two_ranks([0, 1])), "straggler") == []
