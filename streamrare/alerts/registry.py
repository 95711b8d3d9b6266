"""The built-in rules, by name."""

from collections.abc import Callable
from enum import Flag, auto
from typing import Any, NamedTuple

from streamrare.alerts.entropy import EntropyParameters, EntropyShiftRule
from streamrare.alerts.growth.parameters import GrowthParameters
from streamrare.alerts.growth.rule import AlphabetGrowthRule
from streamrare.alerts.new_error import NewErrorParameters, NewErrorRule
from streamrare.alerts.rule import Rule
from streamrare.alerts.silence import SilenceParameters, SilenceRule
from streamrare.alerts.unusable_lines import UnusableLinesParameters, UnusableLinesRule


class Scope(Flag):
    """What a rule tests, and what a series provides."""

    SYMBOLS = auto()
    LINES = auto()
    """The lines of a whole monitor. Its groups and its discovered fields do not have this scope."""
    TEMPLATES = auto()
    """The symbols of the field `template`."""


class RuleDefinition(NamedTuple):
    create_rule: Callable[[Any, Any], Rule]
    """Takes the parameters, and the stored state or None."""
    create_parameters: Callable[..., Any]
    """Takes the keyword `sensitivity`."""
    scope: Scope


RULES = {
    "alphabet_growth": RuleDefinition(AlphabetGrowthRule, GrowthParameters, Scope.SYMBOLS),
    "entropy_shift": RuleDefinition(EntropyShiftRule, EntropyParameters, Scope.SYMBOLS),
    "new_error": RuleDefinition(NewErrorRule, NewErrorParameters, Scope.TEMPLATES),
    "silence": RuleDefinition(SilenceRule, SilenceParameters, Scope.LINES),
    "unusable_lines": RuleDefinition(UnusableLinesRule, UnusableLinesParameters, Scope.LINES),
}
