"""Import `transformers` for its tokenizers and templates, which need no PyTorch."""

import importlib
import logging


def import_transformers() -> None:
    """Import the package, and hide the notice that it logs when PyTorch is not installed."""

    def is_about_something_else(record: logging.LogRecord) -> bool:
        return "PyTorch" not in record.getMessage()

    logger = logging.getLogger("transformers")
    logger.addFilter(is_about_something_else)
    try:
        importlib.import_module("transformers")
    finally:
        logger.removeFilter(is_about_something_else)
