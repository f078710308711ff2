"""The search for layouts, by branch and bound. Start at `layouts`.

A layout is a layer config (what decides one layer's cost), a pipeline config and a ZeRO stage; `space` lists
them. A model's *items* are its embedding, each layer, and all that follows the last layer.

`screen` puts a first lower bound under every layout, in arrays. `branch_and_bound` gives the most promising
node ever closer `bounds`, and `top_k` simulates the layouts that are left.
"""
