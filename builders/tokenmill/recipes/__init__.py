"""Recipes: which files make each source, how they are read, and the sources' weights."""

from tokenmill.recipes.containers import NoDataError
from tokenmill.recipes.parse import load_recipe, parse_filters
from tokenmill.recipes.recipe import Recipe, Source, from_inputs
from tokenmill.recipes.resolution import Group, resolve, saved_splits

__all__ = [
    "Group",
    "NoDataError",
    "Recipe",
    "Source",
    "from_inputs",
    "load_recipe",
    "parse_filters",
    "resolve",
    "saved_splits",
]
