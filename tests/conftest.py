import torch
from hypothesis import HealthCheck, settings

# Tests run side by side, and torch's threads would spin against each other.
torch.set_num_threads(1)

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=25,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
