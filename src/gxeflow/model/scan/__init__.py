"""`scan`: marginal, interaction and joint tests of every variant, in the model of GEM."""
