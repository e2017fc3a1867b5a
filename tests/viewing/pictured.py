"""The runs that the viewing tests look at. Times are microseconds."""

from builder import Trace

MARKUP = "</script><img src=x onerror=alert(1)><b>bold</b> &lt; %{x} <!--"


def gpu_trace(loading=400, gemm=100, scope="layer"):
    """Each of 3 steps loads for 400, runs mm, relu and their backward on the device, and waits for the result."""
    t = Trace()
    weight = t.tensor(64, 64, device="cuda:0")
    for step in (1, 2, 3):
        with t.step(step):
            t.loader(loading)
            batch, hidden, active, grad = (t.tensor(8, 64, device="cuda:0") for _ in range(4))
            with t.scope(scope):
                with t.op("aten::mm", [batch, weight], [hidden], seq=step):
                    t.launch("gemm_kernel", gemm, grid=[2, 1, 1])
                with t.op("aten::relu", [hidden], [active]):
                    t.launch("relu_kernel", 20)
            with t.op("MmBackward0", scope=1, seq=step, fw_tid=1), t.op("aten::mm", [active, weight], [grad]):
                t.launch("gemm_kernel", gemm)
            with t.op("aten::item", [grad]):
                t.copy()
    return t


def late_rank_traces(skew=0):
    """In each of 2 steps, rank 1 spends 900 in `load_batch`, for which rank 0 waits in the all-reduce."""
    traces = []
    for rank in (0, 1):
        origin = 1000 + rank * skew
        t = Trace(rank=rank, world_size=2, pid=100 - rank, start=origin)
        for step in (1, 2):
            with t.step(step):
                with t.scope("load_batch"):
                    t.work(10 + 890 * rank)
                with t.op("aten::mm"):
                    t.launch("gemm_kernel", 20)
                with t.op("c10d::allreduce_"):
                    start = t.free_at[7]
                    args = {"Collective name": "allreduce", "In msg nelems": 256, "dtype": "Float", "Seq": step}
                    t.launch("ncclKernel_AllReduce", origin + 1000 * step - 1 - start, **args)
                t.sync()
        traces.append(t)
    return traces
