"""From a source to a target: rules, the dispatcher, and the conversion that they give."""
