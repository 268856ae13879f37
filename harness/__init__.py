"""matharness: train, score and rank materials models.

The public names are listed in `__init__.pyi`. Each is imported on first use, which keeps NumPy,
torch and pymatgen out of commands that do not need them.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
