"""Layers, losses and sparse products that several models share. Nothing here imports RecBole.

They are in plain torch, and ``kernel/`` has the compiled forms of some. Each network itself is in its model's folder.
"""
