"""Mark the functions that kernels may call. `jit` compiles them inline."""

from collections.abc import Callable
from typing import Any

UNREGISTERED_STEPS: list[Callable[..., Any]] = []


def step[Function: Callable[..., Any]](function: Function) -> Function:
    """Let kernels call this function, which must not allocate or return arrays."""
    UNREGISTERED_STEPS.append(function)
    return function
