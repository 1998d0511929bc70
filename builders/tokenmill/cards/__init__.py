"""Dataset cards: the README.md of a built dataset and of a pushed one."""

from tokenmill.cards.render import About, ParquetConfig, render_card

__all__ = ["About", "ParquetConfig", "render_card"]
