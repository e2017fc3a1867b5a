"""What the rules' tests share. Times are microseconds, as in the builder."""

from builder import Trace

IN_PLACE = "{}(Tensor(a!) self, Tensor other) -> Tensor(a!)"
VIEW = "{}(Tensor(a) self) -> Tensor(a)"


def found(store, run, rule, **options):
    """(scope, name, count, cost, critical) of each finding."""
    rows = store.query(rule, runs=run, **options)
    times = [[None if row[key] is None else row[key] / 1000 for key in ("cost_ns", "critical_ns")] for row in rows]
    return sorted((row["scope"], row["name"], row["count"], *own) for row, own in zip(rows, times, strict=True))


def steps(body, count=1, **options):
    """A trace whose steps, numbered from 1, each run `body(t, number)`."""
    t = Trace(**options)
    for number in range(1, count + 1):
        with t.step(number):
            body(t, number)
    return t


def in_place(t, name, target, *others, us=10):
    return t.call(name, target, *others, out=target, us=us, schema=IN_PLACE.format(name))


def view(t, name, base, *shape, us=1, **fields):
    return t.call(name, base, out=t.view(base, *shape, **fields), us=us, schema=VIEW.format(name))


def backward(t, name="MmBackward0"):
    return t.op(f"autograd::engine::evaluate_function: {name}")
