"""Alphabet size, entropy and growth alerts for streams of symbols."""

lazy from streamrare.counting.counter import SymbolCounter
lazy from streamrare.counting.fingerprint import Fingerprint
lazy from streamrare.estimates.comparison import Comparison, compare
lazy from streamrare.estimates.estimate import Estimate, Method, SupportMethod, estimate
lazy from streamrare.estimates.tables import estimate_table
lazy from streamrare.estimates.taper import Taper
lazy from streamrare.fitting.distances import kolmogorov_smirnov, wasserstein
lazy from streamrare.fitting.measure import MixingMeasure
lazy from streamrare.joint.composition import JointEstimate
lazy from streamrare.joint.counter import JointCounter, estimate_joint
lazy from streamrare.joint.smoothing import add_constant
lazy from streamrare.monitor.monitor import Monitor
lazy from streamrare.records import AlertRecord, EstimateRecord

__all__ = [
    "AlertRecord",
    "Comparison",
    "Estimate",
    "EstimateRecord",
    "Fingerprint",
    "JointCounter",
    "JointEstimate",
    "Method",
    "MixingMeasure",
    "Monitor",
    "SupportMethod",
    "SymbolCounter",
    "Taper",
    "add_constant",
    "compare",
    "estimate",
    "estimate_joint",
    "estimate_table",
    "kolmogorov_smirnov",
    "wasserstein",
]
