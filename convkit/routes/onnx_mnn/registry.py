"""The built-in rules of this route. The modules in `rules/` add to them."""

from convkit.mapping.rules import RuleSet

RULES = RuleSet()
rule = RULES.rule
