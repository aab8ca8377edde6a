"""Runs made from events, for the tests of what reads them."""

from jaxci import model
from jaxci.devices.vendors.simulated import simulated
from jaxci.results.run import Run

CONTEXT = model.Context("test", "0.1.0", 1.0, simulated(["sim-0"]))


def attempt(test, outcome, **fields):
    return model.AttemptFinished(test, test.partition("::")[0], model.Attempt(outcome, **fields))


def run_of(*events, finished=True):
    run = Run(CONTEXT)
    for event in events:
        run.apply(event)
    if finished:
        run.apply(model.RunFinished(2.0, interrupted=False))
    return run
