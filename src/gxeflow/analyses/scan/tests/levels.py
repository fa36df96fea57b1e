"""The number of events, and the variant's effect in each category of the exposure. `estimates.py` works those out."""

from gxeflow.analyses.scan.column import Column, VariantTest

COLUMNS = (
    Column("n_events", when=lambda layout: layout.has_events, pooling="sum"),
    Column("beta_in_{}", "beta_in", by="level", narrow=1, digits="digits"),
    Column("se_in_{}", "se_in", by="level", narrow=1, digits="digits"),
)

TEST = VariantTest(COLUMNS)
