"""The transfer-learning network's accuracy and training speed, for `python benchmarks/plate.py network`."""

from functools import partial

import numpy as np
import torch
from fitted import measure_cpu_s, print_score

from eigentwin.learning.training import train
from eigentwin.methods.fusion.domain import parse_real_readings
from eigentwin.methods.fusion.ensemble import ConditionedEnsemble
from eigentwin.methods.fusion.options import TransferNetworkSettings
from eigentwin.methods.fusion.scores import LEAVE_ONE_OUT, build_cross_validation_schemes, compute_accuracy
from eigentwin.methods.fusion.search import FineTuningObjective
from eigentwin.methods.fusion.transfer import (
    BATCH_SIZE,
    TransferNetwork,
    build_pretraining,
    compute_source_fields,
)
from eigentwin.platform.method import Services

SEED_COUNT = 3


def list_networks(fusion):
    return {"the paper's network": TransferNetworkSettings(), "the tuned network": fusion.settings.network}


def show_network_accuracy(fusion, members):
    """Print the leave-one-out accuracy on the real readings by seed, and the CPU time of pre-training."""
    torch.set_num_threads(1)
    domain = fusion.domain
    readings = parse_real_readings(fusion.settings.measured, domain.gauges)
    folds = build_cross_validation_schemes(domain, readings)[LEAVE_ONE_OUT]
    source_fields = compute_source_fields(domain, members.quantities["stress_pa"])
    for title, network in list_networks(fusion).items():
        accuracies = []
        times = []
        for seed in range(SEED_COUNT):
            options = fusion.settings.model_copy(update={"network": network, "seed": seed})
            seconds, fuser = measure_cpu_s(
                partial(TransferNetwork.fit, domain, source_fields, 1500, options, Services())
            )
            accuracies.append(f"{compute_accuracy(fuser, readings, folds):.4f}")
            times.append(seconds)
        print_score(
            f"{title}: accuracy by seed; pre-training",
            f"{' '.join(accuracies)}; {np.median(times):.1f} s",
            "0.95",
        )


def show_blend_errors(fusion, problem):
    """Print the search's loss for weighted means of the default and the tuned network."""
    objective = FineTuningObjective.from_problem(problem, fusion.settings)
    domain = objective.domain
    stresses = problem.train.quantities["stress_pa"]
    loads = problem.train.clean[:, domain.gauges.loads]
    fusers = (
        ConditionedEnsemble.fit(domain, stresses, loads, fusion.settings),
        TransferNetwork.fit(domain, objective.source_fields, 1500, fusion.settings, Services()),
    )
    default, network = (fuser.estimate_stresses(objective.readings, domain.gauge_slice) for fuser in fusers)
    for weight in (0, 0.1, 0.25, 0.5, 1):
        error = objective.compute_error((1 - weight) * default + weight * network)
        print_score(f"error at left-out simulated gauges, with {weight:.0%} of the network", f"{error:.2%}")


def profile_training_step(fusion):
    """Print the CPU time of a pre-training step beside that of its matrix products alone."""
    for title, network in list_networks(fusion).items():
        options = fusion.settings.model_copy(update={"network": network})
        source_fields = np.tile(fusion.domain.nominal_mises, (network.fields, 1))
        training = build_pretraining(fusion.domain, source_fields, 1500, options)
        step_seconds = measure_cpu_s(partial(train, training))[0] / network.steps
        weights = [weight.detach() for weight in training.build().parameters() if weight.ndim == 2]
        operands = [(weight, *(torch.randn(BATCH_SIZE, size) for size in weight.shape)) for weight in weights]
        product_seconds = (
            measure_cpu_s(partial(multiply_operands, operands, network.steps))[0] / network.steps
        )
        timing = f"{1e6 * step_seconds:.0f} µs, {1e6 * product_seconds:.0f} µs"
        print_score(f"{title}: a step, and its matrix products", timing)


def multiply_operands(operands, step_count):
    """Compute each layer's output and its two gradients, `step_count` times."""
    for _ in range(step_count):
        for weight, output_gradient, inputs in operands:
            torch.mm(inputs, weight.T)
            torch.mm(output_gradient, weight)
            torch.mm(output_gradient.T, inputs)
