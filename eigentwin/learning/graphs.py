"""A training step as a CUDA graph. These networks run small kernels, whose launches take most of a step."""

import warnings
from collections import Counter
from collections.abc import Callable
from typing import Protocol

import torch
from torch import Tensor

WARM_UP_STEPS = 3
"""Steps run eagerly before a capture, in which cuBLAS and cuDNN allocate their workspaces."""


class GraphRecorder(Protocol):
    """The device-specific part of `GraphedStep`."""

    def run_eagerly(self, function: Callable[[], None]) -> bool:
        """Call `function`, and return whether it can be captured."""

    def capture(self, function: Callable[[], None]) -> Callable[[], None]:
        """Record the operations of `function` without executing them, and return their replay."""


class CudaRecorder:
    """Warms up and captures on one side stream, as CUDA requires."""

    def __init__(self) -> None:
        self._stream = torch.cuda.Stream()

    def run_eagerly(self, function: Callable[[], None]) -> bool:
        """A function that synchronises with the host cannot be captured."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with warnings.catch_warnings(record=True) as messages, torch.cuda.stream(self._stream):
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                function()
            finally:
                torch.cuda.set_sync_debug_mode("default")
        torch.cuda.current_stream().wait_stream(self._stream)
        return not any("called a synchronizing" in str(message.message) for message in messages)

    def capture(self, function: Callable[[], None]) -> Callable[[], None]:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
            function()
        return graph.replay


class GraphedStep:
    """Calls `step(batch)` through one graph for each batch size, or eagerly if it cannot be captured."""

    def __init__(self, step: Callable[[list[Tensor]], None], recorder: GraphRecorder) -> None:
        self._step = step
        self._recorder = recorder
        self._call_counts: Counter[int] = Counter()
        self._graphs: dict[int, tuple[list[Tensor], Callable[[], None]]] = {}

    def __call__(self, batch: list[Tensor]) -> None:
        row_count = len(batch[0])
        if row_count in self._graphs:
            inputs, replay = self._graphs[row_count]
            for graph_input, tensor in zip(inputs, batch, strict=True):
                graph_input.copy_(tensor)
            replay()
            return
        is_capturable = self._recorder.run_eagerly(lambda: self._step(batch))
        self._call_counts[row_count] += 1
        if is_capturable and self._call_counts[row_count] == WARM_UP_STEPS:
            inputs = [tensor.clone() for tensor in batch]
            self._graphs[row_count] = inputs, self._recorder.capture(lambda: self._step(inputs))
