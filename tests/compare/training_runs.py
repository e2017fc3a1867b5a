"""Builder traces of several steps, for the tests that compare runs."""

from builder import Trace

US = 1000


def run_of(*steps, first=1, **options):
    """Each step is a function of the trace, or a dict of op names and their times."""
    t = Trace(**options)
    for number, step in enumerate(steps, first):
        with t.step(number):
            if callable(step):
                step(t)
            else:
                for name, us in step.items():
                    t.call(name, us=us)
    return t


def lasting(*times, **options):
    """One op per step, which takes the whole step."""
    return run_of(*({"aten::mm": us} for us in times), **options)
