"""Measures what recording adds to a step, for docs/capture.md. In CPU time, so that other load matters less."""

import statistics
import tempfile
import time

import torch

import etgraph

ROUNDS = 7
MODES = {
    "nothing": {"warmup": 100},
    "timeline, no shapes": {"execution_trace": False, "shapes": False},
    "timeline": {"execution_trace": False},
    "both": {},
    "both, memory": {"memory": True},
    "both, stacks": {"stacks": True},
}


def measure(width, batch):
    layers = [torch.nn.TransformerEncoderLayer(width, 4, 2 * width, batch_first=True) for _ in range(4)]
    model, tokens = torch.nn.Sequential(*layers), torch.randn(batch, 32, width)
    optimizer = torch.optim.AdamW(model.parameters(), foreach=True)
    results = {mode: [] for mode in MODES}
    for _ in range(ROUNDS):
        for mode, options in MODES.items():
            times = []
            with tempfile.TemporaryDirectory() as folder:
                with etgraph.capture(folder, **options) as capture:
                    for _ in range(5):
                        began = time.process_time()
                        optimizer.zero_grad()
                        model(tokens).square().mean().backward()
                        optimizer.step()
                        ended = time.process_time()
                        capture.step()
                        times.append(ended - began)
                    saving = time.process_time() - ended
                size = sum(path.stat().st_size for path in capture.files)
            results[mode].append((statistics.median(times[2:]), saving, size))
    for mode, rounds in results.items():
        step, saving, size = map(statistics.median, zip(*rounds, strict=True))
        print(f"width {width}, {mode}: step {step * 1e3:.1f} ms, saving {saving:.2f} s, {size / 1e6:.2f} MB")


torch.set_num_threads(1)
measure(width=16, batch=1)
measure(width=256, batch=8)
