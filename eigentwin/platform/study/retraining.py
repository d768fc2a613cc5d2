"""The `retraining` block of a study."""

from pydantic import Field

from eigentwin.platform.settings import InputFile, Settings


class Retraining(Settings):
    """measurements: a table of labelled measurements. weight: how many simulated rows each one counts as.
    held_out: the fraction of their specimens that no model is trained on.
    confidence: of the paired interval. cases: the most groups of simulated rows that are compared.
    false_alarm_rate: how often drift is reported where there is none.
    """

    measurements: InputFile | None = None
    weight: int = Field(10, ge=0, le=1000)
    held_out: float = Field(0.3, gt=0, le=1)
    confidence: float = Field(0.95, ge=0.5, lt=1)
    cases: int = Field(300, ge=5, le=100_000)
    false_alarm_rate: float = Field(0.01, ge=0.001, le=0.5)
