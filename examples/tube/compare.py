"""Take the study's gauges from a measured strain field, and score the prediction on all its other points.

python compare.py FIELD_FILE [MODEL]
"""

import sys
from pathlib import Path

import numpy as np
from scipy.interpolate import LinearNDInterpolator
from scipy.spatial import KDTree

import eigentwin
from eigentwin.formats.fields.settings import FieldSettings
from eigentwin.methods.fusion.kriging import Kriging
from eigentwin.platform.fields import compliance, mises

MODULUS = 69e9
POISSON = 0.33
MEASURED = FieldSettings(
    name="e", unit="strain", shear="tensor", length_unit="mm", modulus_pa=MODULUS, poisson=POISSON
)
IN_PLANE = [0, 1, 3]
NOSE = (0, 0.009525)
"""The point at which the load is applied."""
NOSE_RADIUS = 0.009525
"""Half the tube's depth. The points further than this from the nose are also scored separately."""


def compare_methods(model, measured):
    """Return each method's errors, and the rosettes' readings. A method is given only those readings."""
    gauges = model.study.instrument
    points = measured.mesh.points[:, :2]
    gauge_points = KDTree(points).query(gauges.positions[:, :2])[1]
    test_points = np.setdiff1d(np.arange(len(points)), gauge_points)
    gauge_stress = measured.stress[gauge_points]
    readings = gauges.expected(gauge_stress[:, IN_PLANE].ravel().astype(float))

    # A rejected measurement is scored too, and `accepted` reports it.
    (result,) = model.predict(gauges.unpack(readings), force=True)["results"]
    field = result["field"]
    values = np.c_[
        field["stress_pa"], model.study.nominal["stress_pa"][0], field["lower_pa"], field["upper_pa"]
    ]
    interpolated = LinearNDInterpolator(np.array(field["points_m"])[:, :2], values)(points[test_points])
    fused, nominal, lower, upper = np.hsplit(interpolated, [6, 12, 13])

    unit_points = points / np.ptp(points, axis=0)
    trend = np.ones((len(points), 1))
    kriged = np.zeros(fused.shape)
    for component in IN_PLANE:
        kriging = Kriging.fit(unit_points[gauge_points], gauge_stress[:, component], trend[gauge_points])
        kriged[:, component] = kriging(unit_points[test_points], trend[test_points])

    truth = measured.stress[test_points]
    is_far = np.linalg.norm(points[test_points] - NOSE, axis=1) > NOSE_RADIUS
    scores = {}
    for name, stress in {"fused": fused, "model alone": nominal, "gauges alone": kriged}.items():
        strain_error = 1e6 * (stress - truth) @ compliance(MODULUS, POISSON)[IN_PLANE].T
        mises_error = 1e-6 * (mises(stress) - mises(truth))
        scores[name] = {
            "strain_microstrain": np.sqrt(np.mean(strain_error**2)),
            "von_mises_mpa": np.sqrt(np.mean(mises_error**2)),
            "away_microstrain": np.sqrt(np.mean(strain_error[is_far] ** 2)),
            "away_mpa": np.sqrt(np.mean(mises_error[is_far] ** 2)),
        }
    scores["fused"]["in_interval"] = np.mean((lower[:, 0] <= mises(truth)) & (mises(truth) <= upper[:, 0]))
    scores["fused"]["accepted"] = float(result["fits_model"])
    return scores, readings


if __name__ == "__main__":
    twin = eigentwin.load_model(sys.argv[2] if len(sys.argv) > 2 else "tube")
    method_scores, rosette_readings = compare_methods(twin, MEASURED.read(Path(sys.argv[1])))
    twin.study.instrument.write(rosette_readings, Path("gauges.csv"))
    for method, errors in method_scores.items():
        print(f"{method:13}", "  ".join(f"{name} {value:.3g}" for name, value in errors.items()))
