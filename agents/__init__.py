"""Agents. Each loads on first use, so the tabular and linear ones never import torch."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
