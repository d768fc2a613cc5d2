"""The keys of the `profile` measurement block, and their validation."""

from __future__ import annotations

from typing import Literal

from pydantic import Field

from eigentwin.instruments.base import FileInstrumentSettings


class ProfileOptions(FileInstrumentSettings):
    """noise: the standard deviation of every gauge, in metres.

    features: `imperfections` gives a method the bow and the wave that the deflections imply. `fourier` gives
        it the readings, with the flange's profile reduced to its leading Fourier component.
    shortening: whether the column's shortening under the test load is read too. It measures the stiffness.
    """

    kind: Literal["profile"] = "profile"
    noise: float = Field(ge=0, le=1e-3)
    features: Literal["imperfections", "fourier"] = "imperfections"
    shortening: bool = False
