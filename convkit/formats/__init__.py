"""Read, build, write and run one format each. No format knows a route."""
