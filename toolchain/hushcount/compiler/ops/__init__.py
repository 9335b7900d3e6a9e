"""A module for each kind of step: how its operators are read, what it computes, and its plain C.

Operators become integers just as the pinned TensorFlow Lite Micro prepares them. It works out every factor in double
precision, which older releases did not: see docs/compiler.md.
"""
