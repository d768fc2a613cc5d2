"""The file that MLflow copies into every registered model, and runs to load it."""

from pathlib import Path
from typing import Any

from mlflow.models import set_model
from mlflow.pyfunc import PythonModel

from eigentwin.platform.model import Model


class TwinModel(PythonModel):
    """Takes named float64 arrays, (rows, ...), with NaN for what was not measured."""

    _skip_type_hint_validation = True

    def load_context(self, context: Any) -> None:
        self.model = Model.load(Path(context.artifacts["model"]))

    # MLflow would take type hints here for a schema, and warn that they are none.
    def predict(self, context, model_input, params=None):  # type: ignore[no-untyped-def]
        return self.model.predict(model_input, **(params or {}))


set_model(TwinModel())
