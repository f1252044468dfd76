"""Leaves out of a merged file what its program does not reach. merge.sh runs it.

It needs only Python's standard library. It removes whole declarations with their comments, and
never joins lines. The only code that it rewrites is the body of a function that an option empties.
"""
