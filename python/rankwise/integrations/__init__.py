"""The promise inside other people's trainers: any number of ranks end on the weights of one process.

`transformers`, `accelerate` and `lightning` each need the extra of that name. The other modules are what they share.
"""
