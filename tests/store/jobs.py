"""A simulated job of several ranks, of which one is late to every all-reduce."""

from builder import Trace


def job(ranks=4, late=2, first_step=1, start=1000):
    """Two steps a rank. The late rank computes for 900 us and the others for 100; each transfer takes 50."""
    late = late if isinstance(late, tuple) else (late,)
    traces = [Trace(rank=rank, world_size=ranks, start=start) for rank in range(ranks)]
    for step in range(first_step, first_step + 2):
        for rank, t in enumerate(traces):
            with t.step(step):
                began, value = t.now, t.tensor(8, device="cuda:0")
                with t.scope("layer"), t.op("aten::mm", [value], [product := t.tensor(8, device="cuda:0")]):
                    t.launch("gemm", us=900 if rank in late else 100)
                t.call("aten::view", product, us=3)
                with t.op("c10d::allreduce_"):
                    arrival, described = t.free_at[7], {"Collective name": "allreduce", "Process Group Name": "0"}
                    t.kernel(
                        "ncclDevKernel", arrival, began + 955 - arrival, t.runtime("cudaLaunchKernel"), **described
                    )
                t.sync()
    return traces


def written(traces, folder, **options):
    for t in traces:
        t.write(folder, **options)
    return folder
