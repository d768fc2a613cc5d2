"""The time of a training step of the papers' networks, and our kernels beside the libraries'.

    python benchmarks/training.py steps [--gpu] [--networks NAME...]
    python benchmarks/training.py libraries

`steps` trains on random data of the studies' shapes. On the CPU it reports CPU time on one core, beside the
time of the step's matrix products and convolutions at that core's rate for large matrices.
"""

import argparse
import subprocess
import sys
import time
from functools import partial

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from eigentwin import load_study
from eigentwin.learning.context import LocalContext
from eigentwin.learning.threads import limit_to_one_thread
from eigentwin.learning.training import Training, train
from eigentwin.methods.classification.network_spec import NetworkSpec
from eigentwin.methods.classification.reductions import fit_principal_components
from eigentwin.methods.updating.paper_flow import PaperFlow
from eigentwin.methods.updating.splines import apply_spline

CLASSIFIERS = {
    "fc-rad": ("paper", "RAD"),
    "fc-dam": ("paper", "DAM"),
    "cnn-rad": ("paper-cnn", "RAD"),
    "cnn-dam": ("paper-cnn", "DAM"),
}
EPOCHS = 3


class TimingContext(LocalContext):
    """Records the clock at the end of each epoch."""

    def __init__(self, gpu):
        super().__init__(gpu)
        self.times = []

    def report(self, record, save, is_last):
        self.times.append(time.perf_counter() if self.gpu else time.process_time())


def build_training(name, steps_per_epoch):
    rng = np.random.default_rng(0)
    if name == "cinn":
        schedule = load_study("blade-paper", {"method.preset": "paper"}).settings.method.training
        row_count = steps_per_epoch * schedule.batch
        build = partial(PaperFlow, 49, np.arange(17 * 140).reshape(17, 140))
        arrays = tuple(rng.standard_normal((row_count, width), np.float32) for width in (49, 17 * 140))
    else:
        preset, label = CLASSIFIERS[name]
        network, schedule = load_study("rotor").settings.method.get_preset(preset).get_label_settings(label)
        row_count = steps_per_epoch * schedule.batch
        build = NetworkSpec(network, 5000, (3,), channel_count=1 if preset == "paper-cnn" else None)
        x = rng.standard_normal((row_count, 5000), np.float32)
        arrays = x, rng.integers(3, size=(row_count, 1)), np.ones((row_count, 1), np.float32)
    validation = tuple(array[:2] for array in arrays)
    return Training(build, arrays, validation, schedule.model_copy(update={"epochs": EPOCHS}))


def measure_cpu_seconds(function, repeat_count=3):
    function()
    start = time.process_time()
    for _ in range(repeat_count):
        function()
    return (time.process_time() - start) / repeat_count


def count_step_flops(training):
    batch = [torch.from_numpy(array[: training.schedule.batch]) for array in training.train]
    network = training.build()
    with FlopCounterMode(display=False) as counter:
        network(*batch).sum().backward()
    return counter.get_total_flops()


def measure_steps(options):
    steps_per_epoch = 100 if options.gpu else 4
    matrix = torch.randn(1500, 1500)
    flops_per_second = 2 * 1500**3 / measure_cpu_seconds(lambda: matrix @ matrix)
    for name in options.networks:
        training = build_training(name, steps_per_epoch)
        context = TimingContext(options.gpu)
        train(training, context)
        step_ms = 1e3 * np.diff(context.times).min() / steps_per_epoch
        line = f"{name:8} {step_ms:8.2f} ms a step"
        if not options.gpu:
            line += f"; its products {1e3 * count_step_flops(training) / flops_per_second:.0f} ms"
        print(line, flush=True)


def measure_import_seconds(setup, statement):
    code = (
        f"import time\n{setup}\nstart = time.process_time()\n{statement}\nprint(time.process_time() - start)"
    )
    return float(subprocess.check_output([sys.executable, "-c", code]))


def compare_libraries(options):
    from sklearn.decomposition import PCA
    from zuko.transforms import MonotonicRQSTransform

    seconds = measure_import_seconds("import torch", "torch.optim.AdamW([torch.zeros(1)])")
    print(f"A worker's first torch.optim.AdamW, which the functional interface avoids: {seconds:.1f} s")
    seconds = measure_import_seconds("import numpy", "import torch")
    print(f"Importing torch, which a stored perceptron avoids: {seconds:.1f} s")
    spectra = np.random.default_rng(0).standard_normal((600, 20_000), np.float32)
    gram_s = measure_cpu_seconds(lambda: fit_principal_components(spectra, 1.0, 128), 1)
    library_s = measure_cpu_seconds(lambda: PCA(128, svd_solver="full").fit(spectra), 1)
    print(f"PCA of the rotor's 600 x 20,000 lines: {gram_s:.2f} s; scikit-learn {library_s:.2f} s")
    x = torch.randn(3, 256)
    parameters = torch.randn(3, 29, 256, requires_grad=True)

    def run_zuko():
        transform = MonotonicRQSTransform(*parameters.transpose(1, 2).split([10, 10, 9], dim=2))
        sum(map(torch.sum, transform.call_and_ladj(x))).backward()

    spline_s = measure_cpu_seconds(
        lambda: sum(map(torch.sum, apply_spline(x, parameters, False))).backward(), 200
    )
    library_s = measure_cpu_seconds(run_zuko, 200)
    print(f"A coupling's splines, with gradients: {1e3 * spline_s:.2f} ms; zuko {1e3 * library_s:.2f} ms")


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", default="steps", choices=["steps", "libraries"])
    parser.add_argument("--gpu", action="store_true")
    parser.add_argument(
        "--networks", nargs="+", choices=["cinn", *CLASSIFIERS], default=["cinn", *CLASSIFIERS]
    )
    options = parser.parse_args(arguments)
    with limit_to_one_thread():
        {"steps": measure_steps, "libraries": compare_libraries}[options.part](options)


if __name__ == "__main__":
    main()
