"""Find the packages, so that a new loader needs no listing. All else is in pyproject.toml."""

from setuptools import find_namespace_packages, find_packages, setup

LOADERS = find_namespace_packages("loaders", exclude=["*__pycache__"])

setup(
    package_dir={
        "": "builders",
        "tokenmill.loaders": "loaders",
        "tokenmill.dataset_cards": "dataset_cards",
    },
    packages=[
        *find_packages("builders"),
        "tokenmill.loaders",
        *(f"tokenmill.loaders.{name}" for name in LOADERS),
        "tokenmill.dataset_cards",
    ],
)
