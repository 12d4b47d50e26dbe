"""Starts the ranks of a job, on this machine or through Ray, and watches them. `run.run` is the way in.

Every node runs one small process, `node`, which owns that node's ranks and reports to the `supervisor` in the
launcher. That process imports this package too, so nothing is imported here.
"""
