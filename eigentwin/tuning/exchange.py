"""Messages between the driver and Ray Train's workers, which start before their data is ready."""

import asyncio
from typing import Any


class Exchange:
    """An actor that holds one training for the workers, and queues their finished epochs for the driver."""

    def __init__(self) -> None:
        self._has_training = asyncio.Event()
        self._epochs: asyncio.Queue[int] = asyncio.Queue()

    async def put_training(self, training_key: str, references: list[Any]) -> None:
        """The training's object reference is wrapped in a list, or Ray would load it into this actor."""
        self._training = training_key, references[0]
        self._has_training.set()

    async def get_training(self) -> tuple[str, Any]:
        await self._has_training.wait()
        return self._training

    async def send_epoch(self, epoch: int) -> None:
        self._epochs.put_nowait(epoch)

    async def receive_epoch(self) -> int:
        return await self._epochs.get()
