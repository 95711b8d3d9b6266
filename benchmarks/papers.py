"""Plot the two papers' claims on simulated sources, into docs/plots or the directory given.

python benchmarks/papers.py [OUTPUT_DIRECTORY]
"""

import sys
from collections import defaultdict
from itertools import product
from pathlib import Path

import numpy as np
import pyarrow as pa
from matplotlib.figure import Figure

from streamrare import JointCounter, MixingMeasure, Taper, estimate, kolmogorov_smirnov, wasserstein
from streamrare.joint.smoothing import compute_minimax_weights
from streamrare.simulate import Source

EVENTS = 10 ** np.arange(3, 8)
SAMPLES = 24
RAMP = np.linspace(0.5, 1.5, 2001)
COLORS = {"step": "C0", "ramp": "C1", "close pair": "C2"}
STYLES = {"npmle": "o-", "min-distance": "s--", "auto": "^:"}

LABELLED = 4 ** np.arange(1, 5)
UNLABELLED_PER_LABELLED = 50
X_VALUES, LABELS, TRIALS = 10, 2, 2000


def build_densities(events):
    """Return each density g, the distribution of g(W), and the `max_atoms` of its fit."""
    # Two rates n^(-1/4) apart are the hardest case of Theorem 4: n events can only just tell them from one.
    low, high = 1 - events**-0.25, 1 + events**-0.25
    return {
        "step": (lambda w: np.where(w < 0.8, 0.5, 3), MixingMeasure.from_weights([0.5, 3], [0.4, 0.6]), 2),
        "ramp": (lambda w: 0.5 + w, MixingMeasure.from_weights(RAMP, RAMP), 3),
        "close pair": (
            lambda w: np.where(w < 0.5, low, high),
            MixingMeasure.from_weights([low, high], [low, high]),
            2,
        ),
    }


def measure_canonical_errors(rng):
    """Return {(quantity, density, method): the mean error at each number of events}."""
    errors = defaultdict(lambda: np.zeros(len(EVENTS)))
    paper = {"taper": Taper(), "support": "lemma"}
    for (index, events), name in product(enumerate(EVENTS), COLORS):
        density, limit, atoms = build_densities(events)[name]
        source = Source.quantised(density, events)
        entropy, support = source.entropy, source.compute_support(events)
        methods = {"npmle": paper, "min-distance": paper | {"max_atoms": atoms}, "auto": {}}
        for _ in range(SAMPLES):
            fingerprint = source.fingerprint(events, rng)
            for method, options in methods.items():
                result = estimate(fingerprint, method, **options)
                bounds = np.array([result.support_lower, result.support_upper])
                for quantity, error in {
                    "alphabet": result.alphabet / source.alphabet - 1,
                    "entropy": result.entropy - entropy,
                    "support": np.abs(bounds / support - 1).mean(),
                    "good-turing": kolmogorov_smirnov(fingerprint, limit),
                    "measure": wasserstein(result.measure, limit),
                }.items():
                    errors[quantity, name, method][index] += abs(error) / SAMPLES
    return errors


def measure_joint_risks(truth, labelled, rng):
    """Return the mean squared errors of the composition and of the minimax estimator on labelled pairs."""
    pairs = rng.multinomial(labelled, truth.ravel(), TRIALS)
    unlabelled = rng.multinomial(labelled * UNLABELLED_PER_LABELLED, truth.sum(axis=1), TRIALS)
    # All trials share one counter, each with values of x of its own and an equal share of the events.
    counter = JointCounter()
    counter.update(*np.divmod(np.arange(pairs.size).repeat(pairs.ravel()), LABELS))
    counter.update(np.arange(unlabelled.size).repeat(unlabelled.ravel()), pa.nulls(unlabelled.sum()))
    composed = np.zeros((unlabelled.size, LABELS))
    for row in reversed(counter.estimate(labels=range(LABELS), estimator="minimax").table().to_pylist()):
        composed[int(row["x"]), int(row["y"]) if row["y"] else slice(None)] = row["probability"] * TRIALS
    estimates = composed.reshape(pairs.shape), compute_minimax_weights(pairs, labelled, truth.size)
    return [((estimated - truth.ravel()) ** 2).sum(axis=1).mean() for estimated in estimates]


def measure_worst_joint_risks(rng):
    """Return the largest risks over sources from one x to uniform x, with labels from certain to fair."""
    marginals = [np.arange(X_VALUES) < used for used in (1, 2, X_VALUES)]
    truths = [np.outer(x / x.sum(), [y, 1 - y]) for x in marginals for y in (0, 0.2, 0.5)]
    return np.array(
        [np.max([measure_joint_risks(truth, m, rng) for truth in truths], axis=0) for m in LABELLED]
    ).T


def plot_errors(axes, errors, quantity, title, names=("step", "ramp"), methods=STYLES):
    for name, method in product(names, methods):
        curve = errors[quantity, name, method]
        label = f"{name}, {method}" if len(methods) > 1 else name
        axes.loglog(EVENTS, curve, STYLES[method], color=COLORS[name], label=label, markersize=4)
        slope = np.polyfit(np.log(EVENTS), np.log(curve), 1)[0]
        print(f"{quantity:12}{label:20}{curve[0]:9.2g} to {curve[-1]:<9.2g} slope {slope:+.2f}")
    axes.set(title=title, xlabel="events n")


def plot_rate(axes, first, power):
    axes.loglog(EVENTS, first * (EVENTS / EVENTS[0]) ** (-1 / power), "k:", label=f"$n^{{-1/{power}}}$")
    axes.legend()


def plot_joint(axes, risks):
    scale = (np.sqrt(LABELLED) + 1) ** 2
    curves = {"with unlabelled events": (LABELS, "C3"), "labelled events alone": (X_VALUES * LABELS, "C4")}
    for (name, (cells, color)), risk in zip(curves.items(), risks, strict=True):
        axes.semilogx(LABELLED, risk * scale, "o", color=color, label=name)
        axes.axhline(1 - 1 / cells, color=color, linestyle=":", label=f"closed form, 1 − 1/{cells}")
        print(f"{name}: risk × (√m + 1)² is {np.round(risk * scale, 3)}, closed form {1 - 1 / cells}")
    axes.set(title="Joint estimate: worst risk × (√m + 1)²", xlabel="labelled events m", ylim=(0, 1.05))
    axes.legend(loc="lower right")


def main(output_directory):
    rng = np.random.default_rng(0)
    errors = measure_canonical_errors(rng)
    figures = {name: Figure((11, 3.3), layout="constrained") for name in ("errors", "rates")}

    alphabet, entropy, support = figures["errors"].subplots(1, 3)
    plot_errors(alphabet, errors, "alphabet", "Alphabet: relative error")
    plot_errors(entropy, errors, "entropy", "Entropy: error in nats")
    plot_errors(support, errors, "support", "Support: relative error")
    figures["errors"].legend(*alphabet.get_legend_handles_labels(), loc="outside right center")

    good_turing, measure, joint = figures["rates"].subplots(1, 3)
    plot_errors(good_turing, errors, "good-turing", "Theorem 2: sup distance of φ from λ", COLORS, ["npmle"])
    plot_rate(good_turing, 0.05, 2)
    two_atoms = ["step", "close pair"]
    plot_errors(measure, errors, "measure", "Theorem 4: Wasserstein error", two_atoms, ["min-distance"])
    plot_rate(measure, 0.6, 4)
    plot_joint(joint, measure_worst_joint_risks(rng))

    output_directory.mkdir(parents=True, exist_ok=True)
    for name, figure in figures.items():
        figure.savefig(output_directory / f"{name}.png", dpi=90, metadata={"Software": None})


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parents[1] / "docs" / "plots")
