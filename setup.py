"""`widgets/` and `notebooks/` sit at the top of the checkout, and install inside `convkit`."""

from setuptools import find_packages, setup

OUTSIDE = {
    "convkit.widgets": "widgets",
    "convkit.notebooks": "notebooks",
}

setup(
    packages=[
        *find_packages(include=["convkit", "convkit.*"], exclude=["convkit.widgets*"]),
        *OUTSIDE,
    ],
    package_dir={"convkit": "convkit", **OUTSIDE},
)
