"""What acts on a robot from outside, over generic scalars: wrenches, and the motion of its mount."""

from __future__ import annotations
