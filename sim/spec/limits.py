"""The largest inputs that are accepted. Each is well above real use."""

DEVICES = 4_194_304
EXPERTS = 16_384
EXPERT_GROUP = 4_096
LAYERS = 4_096
WIDTH = 2**24
SEQUENCE_TOKENS = 2**27
MICRO_BATCHES = 65_536
LAYER_PASSES = 20_000_000  # layers x micro-batches x replicas that differ
SWEEP_POINTS = 100_000
DOCUMENT_BYTES = 16 * 2**20
DOCUMENT_VALUES = 1_000_000
NESTING = 32
