import gc

import scipy.linalg  # noqa: F401, so that its own BLAS is limited too
import threadpoolctl
import torch
from hypothesis import HealthCheck, settings

# Tests run side by side, and the libraries' threads would spin against each other.
threadpoolctl.threadpool_limits(1)
torch.set_num_threads(1)
# Or each full collection would walk through all of torch.
gc.freeze()
gc.set_threshold(50_000)

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=25,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
