"""Writes the demo's simulated GPU trace: a small model that trains with a slow loader and a few bad habits.

Usage: python scripts/simulate_demo_trace.py
"""

import gzip
import json
import random
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT / "tests"))

from builder import Trace  # noqa: E402

BLOCKS, BATCH, WIDTH = 6, 4096, 2048
GEMM = "simulated_gemm_f32_128x128"
IN_PLACE = "{}(Tensor(a!) self, Tensor other) -> Tensor(a!)"
rng = random.Random(0)
t = Trace(start=1_000_000)
sequence = iter(range(1, 10**6))


def about(us):
    return round(us * rng.uniform(0.92, 1.08))


def on_gpu(*shape):
    return t.tensor(*shape, device="cuda:0")


def op(name, inputs, kernel, us, out=None, **options):
    out = out or on_gpu(*inputs[0].shape)
    t.work(about(6))
    with t.op(name, inputs, [out], **options):
        t.work(about(9))
        t.launch(kernel, about(us))
        t.work(about(3))
    return out


def train_step(weights, moments):
    t.loader(about(9000))
    images, hidden = t.tensor(BATCH, WIDTH), on_gpu(BATCH, WIDTH)
    with t.op("aten::to", [images], [hidden]), t.op("aten::_to_copy", [images], [hidden]):
        t.work(about(20))
        t.copy("Memcpy HtoD (Pageable -> Device)", us=about(2600), size=BATCH * WIDTH * 4)
    tape = []
    for index, weight in enumerate(weights):
        with t.scope(f"block{index}"):
            tape.append((next(sequence), next(sequence), hidden, weight))
            linear = op("aten::mm", [hidden, weight], GEMM, 680, seq=tape[-1][0])
            hidden = op("aten::gelu", [linear], "simulated_gelu", 70, seq=tape[-1][1])
            tape[-1] += (linear,)
    loss = op("aten::mean", [hidden], "simulated_reduce", 40, out=on_gpu())
    with t.scope("log_loss"):
        with t.op("aten::item", [loss], [0.5]), t.op("aten::_local_scalar_dense", [loss], [0.5]):
            t.copy()
            t.sync(stream=7)
        t.work(about(900))
    gradient, gradients = op("aten::ones_like", [hidden], "simulated_fill", 30), []
    with t.thread(2):
        for mm, gelu, given, weight, linear in reversed(tape):
            with t.op("GeluBackward0", scope=1, seq=gelu, fw_tid=1):
                gradient = op("aten::gelu_backward", [gradient, linear], "simulated_gelu_backward", 90)
            with t.op("MmBackward0", scope=1, seq=mm, fw_tid=1):
                gradients.insert(0, op("aten::mm", [given, gradient], GEMM, 700, out=on_gpu(WIDTH, WIDTH)))
                if weight is not weights[0]:
                    gradient = op("aten::mm", [gradient, weight], GEMM, 690)
    t.work(about(40))
    with t.scope("Optimizer.step#SGD.step"):
        for weight, moment, gradient in zip(weights, moments, gradients, strict=True):
            for name, changed, other in (("mul_", moment, 0.9), ("add_", moment, gradient), ("add_", weight, moment)):
                schema = IN_PLACE.format(f"aten::{name}")
                op(f"aten::{name}", [changed, other], f"simulated_{name}elementwise", 22, out=changed, schema=schema)
    t.sync()


if __name__ == "__main__":
    weights, moments = ([on_gpu(WIDTH, WIDTH) for _ in range(BLOCKS)] for _ in range(2))
    for step in range(3):
        with t.step(step):
            train_step(weights, moments)
    timeline = {**t.timeline(), "deviceProperties": [{"id": 0, "name": "Simulated GPU"}]}
    folder = ROOT / "etgraph" / "demo" / "gpu-simulated"
    folder.mkdir(exist_ok=True)
    for kind, document in (("kineto", timeline), ("et", t.execution_trace())):
        (folder / f"simulated.{kind}.json.gz").write_bytes(gzip.compress(json.dumps(document).encode(), mtime=0))
