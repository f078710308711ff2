"""The search for layouts. Start at `finding`.

A layout is a *kit* (what decides one layer's cost) on a *chain* (how layers are strung along the pipeline),
at a ZeRO stage; `space` lists them. A model's *items* are its embedding, each layer, and all that follows.

`screen` puts a first floor under every layout, a *rack* of kits at a time, from what `meter` measures.
`queue` gives the most promising *lead* ever closer floors (`path`, `replica`),
and `board` simulates those that are left.
"""
