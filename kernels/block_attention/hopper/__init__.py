"""The kernels for 16-bit inputs on Hopper, in Gluon, Triton's lower-level language, which has no interpreter.

In a program, one warp copies tiles into shared memory while two warp groups multiply them. Each group waits only for
its own tiles, so one group's exponentials run beside the other's matrix instructions.
"""
