"""One file-to-file function for each rule. Each takes the plan and the rule's wildcards."""

# Modules are imported on demand, so that a light job never pays for torch.
STAGE_MODULES = {
    "convert": "convert",
    "cut_blocks": "blocks",
    "ancestry": "ancestry",
    "design_model": "design",
    "design_traits": "design",
    "ab_matrix": "ab",
    "ab_vectors": "ab",
    "solve": "solve",
    "ab_solve": "tour",
    "scan_null": "scan_null",
    "scan": "scan",
    "scan_table": "scan_table",
    "summarize": "summarize",
    "report": "report",
}
# In a warm start NumPy has one thread, and only `scan_null` needs more.
WARM_RULES = [rule for rule in STAGE_MODULES if rule != "scan_null"]
