"""The rules, by op family. Importing a module registers its rules."""
