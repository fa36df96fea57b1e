"""Columns whose values are read as numbers, but look like another program's codes."""

from collections.abc import Collection, Iterator

import numpy as np

from gxeflow.planning.population import Population

BIOBANK_CODES = {-1, -3, -7, -10, -121, -818}  # do not know, prefer not to answer, and the like


def doubtful_codings(population: Population, traits: Collection[str]) -> Iterator[str]:
    for name, column in population.columns.items():
        # The lowest value rules out most columns, without a sort.
        if column.levels is not None or np.fmin.reduce(column.values, initial=np.nan) not in {0, *BIOBANK_CODES}:
            continue
        values, place = np.unique(column.values[~np.isnan(column.values)]), f"{population.files[name]}: column {name!r}"
        if name in traits and np.array_equal(values, [0, 1, 2]):
            yield (
                f"{place}: has only 0, 1 and 2, and is analysed as a quantitative trait; if this is PLINK's coding "
                "of controls and cases, in which 0 is missing, write those as NA"
            )
        negative = values[values < 0].tolist()
        is_contrast = np.isin(values, [-1, 0, 1]).all()
        if 0 < len(negative) < len(values) and set(negative) <= BIOBANK_CODES and not is_contrast:
            codes = " and ".join(f"{code:g}" for code in negative)
            yield f"{place}: is negative only at {codes}, which is read as a value; in UK Biobank it would be a code"
