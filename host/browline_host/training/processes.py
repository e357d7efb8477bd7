"""Coordinates the worker processes of `torchrun`. With a single process, no process group is created."""

import atexit
import os
from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch
from torch import distributed

from browline.errors import BrowlineError

Result = TypeVar("Result")


def get_process_count() -> int:
    return int(os.environ.get("WORLD_SIZE", 1))


def get_rank() -> int:
    return int(os.environ.get("RANK", 0)) if get_process_count() > 1 else 0


def is_leader() -> bool:
    """Only the leader (rank 0) accesses the run directory, so machines need no common file system."""
    return get_rank() == 0


def select_device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
    return torch.device("cpu")


def join_process_group() -> None:
    if get_process_count() > 1 and not distributed.is_initialized():
        if (device := select_device()).type == "cuda":
            torch.cuda.set_device(device)
        distributed.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
        atexit.register(distributed.destroy_process_group)


def run_on_leader(function: Callable[[], Result]) -> Result:
    """Call `function` on the leader, and broadcast its result or error to every process."""
    if get_process_count() == 1:
        return function()
    join_process_group()
    outcome: list[Any] = [None, None]
    if is_leader():
        try:
            outcome[0] = function()
        except (BrowlineError, OSError) as error:
            outcome[1] = error
    distributed.broadcast_object_list(outcome)
    if outcome[1] is not None:
        raise outcome[1]
    return cast(Result, outcome[0])
