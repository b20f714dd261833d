"""The frozen description of a robot: links, joints and drives."""

from functools import partial

from torqline._base.pickles import first_class

__getattr__ = partial(first_class, __name__)  # pickles of release 0.1.0 look here for Model and its parts
