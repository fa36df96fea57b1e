"""The bit layout that the CPU and CUDA kernels share."""

SAMPLES_PER_WORD = 32
LOW_BITS = 0x5555555555555555
MISSING = 3
NO_DOSAGE = -(1 << 15)
DIGIT_BIAS = 0x80_8080_8080  # with this added, each byte less 128 is a digit from −128 to 127

# The numbers of codes 1, 2 and 3 share one int64, so that one sum or cumsum counts all three.
COUNT_BITS = 21
COUNT_MASK = (1 << COUNT_BITS) - 1
MAX_SAMPLES = COUNT_MASK
CALLED_WITHIN = 0.1  # of a whole number, as PLINK 2 makes hard calls of dosages
