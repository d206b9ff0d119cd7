"""The built-in rules of this route. The modules in `rules/` add to them."""

from convkit.core.rules import RuleSet

RULES = RuleSet()
rule = RULES.rule
