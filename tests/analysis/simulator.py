"""Runs generated programs on simulated hosts and devices, and writes the timelines that a profiler would.

It shares no code with etgraph. Every moment remembers the one that it waited for, which gives the true critical path.
Times are nanoseconds.
"""

import random
from collections import Counter
from dataclasses import dataclass
from itertools import count

CALL, LATENCY, RETURN, WAKE = 2_000, 5_000, 1_200, 3_200
STREAMS = (7, 8, 9)
COMM_STREAM = 20
OPS, KERNELS = ("aten::a", "aten::b", "aten::c"), ("k0", "k1", "k2")


def generate(seed):
    """A program per rank: steps of instructions. All ranks issue the same collectives in the same order."""
    rng = random.Random(seed)
    ranks, steps = rng.choice((1, 1, 2, 3)), rng.randint(1, 3)

    def length():
        return 4 * rng.randint(2_000, rng.choice((20_000, 200_000)))

    def work():
        kind = rng.choices(("op", "launch", "after", "sync", "event"), (3, 6, 2, 1, 1))[0]
        stream, other = rng.sample(STREAMS, 2)
        return {
            "op": ("op", rng.choice(OPS), length()),
            "launch": ("launch", rng.choice(KERNELS), length(), stream, None),
            "after": ("launch", rng.choice(KERNELS), length(), stream, other),
            "sync": ("sync", rng.choice((None, stream))),
            "event": ("event", stream, rng.choice(OPS), length()),
        }[kind]

    def block():
        body = [work() for _ in range(rng.randint(1, 5))]
        return [("backward", body)] if rng.random() < 0.25 else body

    collectives = [[length() for _ in range(rng.randint(0, 2) if ranks > 1 else 0)] for _ in range(steps)]
    return [
        [
            [*block(), *(entry for transfer in own for entry in (("collective", transfer), *block())), *block()]
            for own in collectives
        ]
        for _ in range(ranks)
    ]


@dataclass(eq=False)
class Moment:
    time: int
    before: "Moment | None" = None
    cause: str = "untraced"
    own_start: "Moment | None" = None

    def plus(self, amount, cause):
        return Moment(self.time + amount, self, cause)


def latest(*moments):
    return max((moment for moment in moments if moment), key=lambda moment: moment.time)


def path_by_cause(moment, start, *, job):
    causes = Counter()
    while moment.time > start:
        before = moment.before
        causes[moment.cause] += moment.time - max(before.time, start)
        if moment.own_start and not job:
            causes["comm_wait"] += max(before.time, start) - max(moment.own_start.time, start)
            before = moment.own_start
        moment = before
    return +causes


class Rank:
    def __init__(self, number, scales):
        self.number, self.scales = number, scales
        self.now = Moment(1_000_000 + 1_001 * number, Moment(0), "unrecorded")
        self.events, self.windows, self.tails, self.ends = [], [], {}, []
        self.tid, self.correlations = 1, count(1)

    def emit(self, cat, name, start, end, **args):
        place = {"pid": 0, "tid": args["stream"]} if "stream" in args else {"pid": 100 + self.number, "tid": self.tid}
        span = {"ts": start.time / 1000, "dur": (end.time - start.time) / 1000}
        self.events.append({"ph": "X", "cat": cat, "name": name, **place, **span, "args": args})

    def scaled(self, name, amount):
        return round(amount * self.scales.get(name, 1))

    def call(self, name, end=None, **record):
        start, correlation = self.now, next(self.correlations)
        self.now = end or start.plus(CALL, "host")
        self.emit("cuda_runtime", name, start, self.now, correlation=correlation)
        if record:
            self.emit(
                "cuda_sync", record["cuda_sync_kind"], start, self.now, correlation=correlation, device=0, **record
            )
        self.now = self.now.plus(400, "untraced")
        return correlation

    def record(self, stream):
        keys = {"wait_on_stream": stream, "wait_on_cuda_event_record_corr_id": self.call("cudaEventRecord")}
        return self.tails.get(stream), keys

    def op(self, name, amount):
        start, self.now = self.now, self.now.plus(self.scaled(name, amount), "host")
        self.emit("cpu_op", name, start, self.now)
        self.now = self.now.plus(400, "untraced")

    def begin_kernel(self, stream, after):
        event = None
        if after is not None:
            event, keys = self.record(after)
            self.call("cudaStreamWaitEvent", cuda_sync_kind="Stream Wait Event", stream=stream, **keys)
        ready = latest(self.now, self.tails.get(stream), event)
        return ready.plus(LATENCY, "launch" if ready is self.now else "device_gap"), self.call("cudaLaunchKernel")

    def end_kernel(self, name, stream, start, end, correlation):
        self.emit("kernel", name, start, end, correlation=correlation, device=0, stream=stream)
        self.tails[stream] = end
        self.ends.append(end)

    def run(self, instructions):
        """Yields its arrival at each collective, and is sent the last rank's."""
        for kind, *rest in instructions:
            if kind == "op":
                self.op(*rest)
            elif kind == "launch":
                name, amount, stream, after = rest
                start, correlation = self.begin_kernel(stream, after)
                self.end_kernel(name, stream, start, start.plus(self.scaled(name, amount), "compute"), correlation)
            elif kind == "collective":
                start, correlation = self.begin_kernel(COMM_STREAM, STREAMS[0])
                end = (yield start).plus(self.scaled("ncclKernel_AllReduce", rest[0]), "comm")
                end.own_start = start
                self.end_kernel("ncclKernel_AllReduce", COMM_STREAM, start, end, correlation)
            elif kind == "sync" and rest[0] is None:
                end = latest(self.now, *self.tails.values()).plus(RETURN, "host")
                self.call("cudaDeviceSynchronize", end, cuda_sync_kind="Context Sync", stream=-1)
            elif kind == "sync":
                end = latest(self.now, self.tails.get(rest[0])).plus(RETURN, "host")
                self.call("cudaStreamSynchronize", end, cuda_sync_kind="Stream Sync", stream=rest[0])
            elif kind == "event":
                event, keys = self.record(rest[0])
                self.op(*rest[1:])
                end = latest(self.now, event).plus(RETURN, "host")
                self.call("cudaEventSynchronize", end, cuda_sync_kind="Event Sync", stream=-1, **keys)
            else:
                self.op("aten::ones_like", 4_000)
                self.now, self.tid = self.now.plus(WAKE, "untraced"), 2
                self.op("torch::autograd::GraphRoot", 4_000)
                yield from self.run(rest[0])
                self.now, self.tid = self.now.plus(WAKE, "untraced"), 1

    def steps(self, program):
        for number, instructions in enumerate(program):
            start, self.ends = self.now, []
            self.now = self.now.plus(400, "untraced")
            yield from self.run(instructions)
            self.emit("user_annotation", f"ProfilerStep#{number}", start, self.now)
            begins = max(start.time, self.windows[-1][2]) if self.windows else start.time
            last = latest(self.now, *self.ends)
            self.windows.append((begins, last, max(begins, last.time)))
            self.now = self.now.plus(400, "untraced")

    def timeline(self, records=True, shift=0):
        events = [{**e, "ts": round(e["ts"] + shift, 3)} for e in self.events if records or e["cat"] != "cuda_sync"]
        return {"schemaVersion": 1, "distributedInfo": {"rank": self.number}, "traceEvents": events}


def simulate(programs, scales=None):
    ranks = [Rank(number, scales or {}) for number in range(len(programs))]
    running = [rank.steps(program) for rank, program in zip(ranks, programs, strict=True)]
    arrivals = [next(steps, None) for steps in running]
    while arrivals[0]:
        last, arrivals = latest(*arrivals), []
        for steps in running:
            try:
                arrivals.append(steps.send(last))
            except StopIteration:
                arrivals.append(None)
    return ranks


def job_windows(ranks):
    """(start, last moment, end) of each step of the job."""
    if len(ranks) == 1:
        return ranks[0].windows
    windows = []
    for own in zip(*(rank.windows for rank in ranks), strict=True):
        start = windows[-1][2] if windows else max(begins for begins, _, _ in own)
        windows.append((start, latest(*(last for _, last, _ in own)), max(start, *(end for _, _, end in own))))
    return windows
