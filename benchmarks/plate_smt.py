"""SMT's co-kriging (`MFK`, with its defaults) as one more fusion method."""

import time
from copy import deepcopy

import numpy as np
from smt.applications import MFK

from eigentwin.methods.fusion.baselines import MisesFuser, select_source_locations


class SmtCoKriging(MisesFuser):
    """Trained in full once. New readings refit the second level alone: the first does not depend on them."""

    def __init__(self, domain, point_count):
        super().__init__(domain, {})
        source = select_source_locations(domain, point_count, 0)
        readings = domain.gauges.disturb(domain.nominal_readings, np.random.default_rng(0))
        self.model = MFK(print_global=False)
        self.model.set_training_values(
            domain.unit_positions[source], domain.nominal_mises[source] / 1e6, name=0
        )
        self.model.set_training_values(
            domain.unit_positions[domain.gauge_slice], readings[domain.gauges.stresses] / 1e6
        )
        start_time = time.process_time()
        self.model.train()
        self.fit_seconds = time.process_time() - start_time

    def correct_fields(self, cases, locations):
        return [self._correct_field(case.stresses, self.domain.unit_positions[locations]) for case in cases]

    def _correct_field(self, stresses, points):
        model = self.model
        initial_values = deepcopy((model._theta0, model._noise0))
        model.y_norma_all[1] = (stresses[:, None] / 1e6 - model.y_mean) / model.y_std
        model._new_train_iteration(1)
        model._theta0, model._noise0 = initial_values
        blocks = np.array_split(points, 1 + len(points) // 200)
        return 1e6 * np.concatenate([model.predict_values(block)[:, 0] for block in blocks])
