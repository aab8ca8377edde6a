"""The process that runs a suite's tests, inside the tested interpreter.

It is loaded as `jaxci_worker`, and needs only Python 3.10, pytest 7 and whatever the tests need.
jaxci/suite/messages.py defines the messages that it sends and receives.
"""
