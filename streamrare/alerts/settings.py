"""Which rules run, and their sensitivity."""

from dataclasses import dataclass

from streamrare.alerts.registry import RULES
from streamrare.alerts.threshold import parse_threshold
from streamrare.errors import InputError


@dataclass(frozen=True, slots=True)
class AlertSettings:
    """
    Raises:
        InputError: A rule is unknown, `sensitivity` is out of range, or a threshold is malformed.
    """

    rules: tuple[str, ...] = tuple(RULES)
    """`("none",)` becomes the empty tuple. Thresholds run either way."""
    sensitivity: float = 1.0
    """The decision threshold of each built-in rule is divided by it."""
    thresholds: tuple[str, ...] = ()
    """Expressions such as "alphabet > 5000"."""

    def __post_init__(self) -> None:
        spellings = {name.strip().lower().replace("-", "_"): name for name in self.rules}
        for name, spelling in spellings.items():
            if name not in RULES and name != "none":
                raise InputError(f"There is no rule {spelling!r}: choose from {', '.join(RULES)}, or none.")
        if "none" in spellings and len(spellings) > 1:
            raise InputError("--rule none disables every rule, so it cannot be combined with another --rule.")
        if not 0.1 <= self.sensitivity <= 10:
            raise InputError(f"--sensitivity must be from 0.1 to 10, got {self.sensitivity:g}.")
        for expression in self.thresholds:
            parse_threshold(expression)
        object.__setattr__(self, "rules", tuple(name for name in RULES if name in spellings))
