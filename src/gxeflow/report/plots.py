"""The report's plots, each as a Matplotlib figure."""

import textwrap
from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from gxeflow.analyses.rows import Z_95
from gxeflow.analyses.scan.spread import ScanPoints
from gxeflow.arrays import Floats
from gxeflow.report.findings import panel_title
from gxeflow.report.results import ReportedScan
from gxeflow.wording import TWO_STEP, p_value, significant, test_title

WIDTH = 9.0  # inches
# Okabe and Ito's, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
MARKERS = "osD^v"
COMPONENT_TITLES = {"G": "G", "GxE": "G×E"}
LONGEST_LABEL = 32
DOTS: dict[str, Any] = {"marker": "o", "ls": "", "ms": 2.6, "mew": 0}
MOST_SAMPLES, MOST_LABELLED = 20_000, 6
LETTERS_ACROSS = 70  # of the labels on a Manhattan plot
STYLE = {
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.size": 9,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # journals ask for text that can be edited
    "ps.fonttype": 42,  # Matplotlib 3.11 reads this for a PDF too, and would otherwise embed the font twice
    "svg.fonttype": "none",  # the browser has fonts for every script
    "text.parse_math": False,  # a $ in a name is only that
}


def forest(rows: pd.DataFrame, series: Sequence[str]) -> Figure:
    """Estimates with their intervals: a line for each trait, and on it a mark for each value of `series`."""
    traits, groups = list(dict.fromkeys(rows.trait)), list(rows.groupby(list(series), sort=False))
    figure = Figure((WIDTH, 1.2 + len(traits) * (0.16 + 0.1 * len(groups))), layout="constrained")
    for axes, (component, title) in zip(figure.subplots(1, 2, sharey=True), COMPONENT_TITLES.items(), strict=True):
        for number, (labels, own) in enumerate(groups):
            own = own[own.component == component]
            places = own.trait.map(traits.index) + 0.7 * ((number + 0.5) / len(groups) - 0.5)
            look = {"fmt": MARKERS[number % len(MARKERS)], "color": COLOURS[number % len(COLOURS)], "ms": 4, "lw": 1.2}
            axes.errorbar(own.estimate, places, xerr=Z_95 * own.se, label=", ".join(map(str, labels)), **look)
        for line in range(0, len(traits), 2):
            axes.axhspan(line - 0.5, line + 0.5, color="#f2f2f2", lw=0, zorder=0)
        _as_lines(axes, title, traits)
        axes.tick_params(top=len(traits) > 10, labeltop=len(traits) > 10)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=min(6, len(groups)))
    return figure


def annotations(rows: pd.DataFrame) -> Figure:
    """Draw each annotation's part of one pair's variance, beside what its size alone would give it."""
    figure, names = Figure((WIDTH, 1.3 + 0.11 * len(rows)), layout="constrained"), list(dict.fromkeys(rows.annotation))
    for axes, (component, title) in zip(figure.subplots(1, 2, sharey=True), COMPONENT_TITLES.items(), strict=True):
        own = rows[rows.component == component]
        by_size, lines = own.estimate.iloc[0] * own.n_variants / own.n_variants.iloc[0], np.arange(len(own))
        axes.barh(lines, by_size, 0.7, color="#dddddd", label="If spread evenly over the variants")
        axes.errorbar(
            own.estimate, lines, xerr=Z_95 * own.se, fmt="o", color=COLOURS[0], ms=4, lw=1.2, label="Estimate"
        )
        _as_lines(axes, title, names)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=2)
    return figure


def exposures(rows: pd.DataFrame) -> Figure:
    """Draw, for one trait, each exposure's G×E alone and given the others, and its weight in the score."""
    total, own = rows[rows.part == "total"].iloc[0], rows[rows.part != "total"]
    figure, names = Figure((WIDTH, 1.5 + 0.13 * len(rows)), layout="constrained"), list(dict.fromkeys(own.exposure))
    (parts, weights), lines = figure.subplots(1, 2, sharey=True, width_ratios=[2, 1]), np.arange(len(names))
    parts.axvspan(*(total.estimate + Z_95 * total.se * np.array([-1, 1])), color="#eeeeee", lw=0, label="All together")
    for number, (part, legend) in enumerate({"alone": "Alone", "unique": "Given the others"}.items()):
        one, look = own[own.part == part], {"fmt": MARKERS[number], "color": COLOURS[number], "ms": 4, "lw": 1.2}
        parts.errorbar(one.estimate, lines + 0.3 * number - 0.15, xerr=Z_95 * one.se, label=legend, **look)
    _as_lines(parts, "G×E", names)
    weights.barh(lines, one.weight, 0.6, color=COLOURS[7])
    weights.axvline(0, color="#555555", lw=0.8)
    weights.set(title="The score that interacts most", xlabel="Weight, for each standard deviation")
    figure.legend(*parts.get_legend_handles_labels(), loc="outside upper center", ncols=3)
    return figure


def _as_lines(axes: Axes, title: str, names: Sequence[str]) -> None:
    """A line for each name, along which shares of variance lie."""
    axes.axvline(0, color="#555555", lw=0.8)
    axes.set(title=title, xlabel="Variance explained", ylim=(len(names) - 0.5, -0.5))
    axes.set_yticks(range(len(names)), map(label, names))
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(_percent)


def by_chromosome(rows: pd.DataFrame) -> Figure:
    traits, chromosomes = (list(dict.fromkeys(rows[name])) for name in ("trait", "chromosome"))
    names = [label(name.rpartition("/")[2], 20) for name in chromosomes]
    upright = len(names) * max(map(len, names)) > 90
    figure = Figure((WIDTH, 1.9 + 0.45 * len(traits) + upright * 0.07 * max(map(len, names))), layout="constrained")
    for axes, (component, title) in zip(figure.subplots(2, sharex=True), COMPONENT_TITLES.items(), strict=True):
        own = rows[rows.component == component].groupby(["trait", "chromosome"]).estimate.sum()
        values = own.unstack().loc[traits, chromosomes].to_numpy()
        limit = max(1e-9, np.abs(values).max())
        image = axes.pcolormesh(values, cmap="RdBu", vmin=-limit, vmax=limit, edgecolors="white", lw=0.5)
        figure.colorbar(
            image,
            ax=axes,
            format=FuncFormatter(_percent),
            ticks=MaxNLocator(2 + (len(traits) > 3) * 4, symmetric=True),
            aspect=2 + 0.8 * len(traits),
            pad=0.01,
        )
        for (line, column), value in np.ndenumerate(values) if values.size <= 150 and len(chromosomes) < 25 else ():
            colour = "white" if abs(value) > 0.6 * limit else "black"
            axes.text(column + 0.5, line + 0.5, f"{100 * value:z.1f}", ha="center", va="center", color=colour, size=7)
        axes.set(title=title, ylim=(len(traits), 0))
        axes.set_yticks(np.arange(len(traits)) + 0.5, map(label, traits))
    axes.set_xticks(np.arange(len(names)) + 0.5, names, rotation=90 * upright)
    axes.set_xlabel("Chromosome")
    return figure


def manhattan_and_quantiles(scan: ReportedScan, lead_p: float, inflation: Mapping[str, float]) -> Figure:
    """Draw a scan's plots. The layout is fixed, since working one out would double the time that these take."""
    points, panels = scan.points, scan.points.panels()
    figure, colours = Figure((WIDTH, 2.6 * len(panels))), cycle([COLOURS[0], COLOURS[2], COLOURS[7], COLOURS[3]])
    margins = {
        "left": 0.07,
        "right": 0.99,
        "top": 1 - 0.06 / len(panels),
        "bottom": 0.18 / len(panels),
        "wspace": 0.17,
        "hspace": 0.28,
    }
    rows = figure.subplots(len(panels), 2, squeeze=False, gridspec_kw=margins | {"width_ratios": [3, 1.1]})
    for (genome, quantiles), (test, beside) in zip(rows, panels.items(), strict=True):
        _manhattan(genome, points.manhattan[test], points, None if test == TWO_STEP else -np.log10(lead_p))
        genome.set_ylabel(f"{test_title(test)}, −log10 p")
        _label_peaks(genome, points, [lead for lead in scan.leads if lead["test"] == test])
        for name in beside:
            quantiles.plot(
                *points.quantiles[name],
                color=next(colours),
                label=f"{name}, λ = {significant(inflation.get(name, np.nan))}",
                **DOTS,
            )
        _against_expected(quantiles)
        quantiles.legend(loc="upper left", handletextpad=0, borderaxespad=0, markerscale=2, fontsize=8)
    return figure


def miami(points: ScanPoints, levels: Sequence[str], lead_p: float) -> Figure:
    """Two strata's interaction tests, one above the axis and one below it, and under them their difference."""
    figure = Figure((WIDTH, 6))
    grid = figure.add_gridspec(3, 2, left=0.07, right=0.99, top=0.98, bottom=0.08, wspace=0.17, width_ratios=[3, 1.1])
    panels = [figure.add_subplot(grid[row, : 2 - row // 2]) for row in range(3)]
    for axes, own, name in zip(panels, points.manhattan.values(), [*levels, "Difference"], strict=True):
        _manhattan(axes, own, points, -np.log10(lead_p))
        axes.set_ylabel(f"{label(name, 16)}, −log10 p")
    top = max(axes.get_ylim()[1] for axes in panels[:2])
    panels[0].set(ylim=(0, top), xlabel="")
    panels[1].set(ylim=(top, 0), xlabel="", xticks=[])
    panels[1].spines[["top", "bottom"]].set_visible(False)
    quantiles = figure.add_subplot(grid[2, 1])
    quantiles.plot(*points.quantiles["difference"], color=COLOURS[0], **DOTS)
    _against_expected(quantiles)
    return figure


def survival(leads: Sequence[dict[str, Any]]) -> Figure:
    """A row for each lead, with a panel for each stratum and a curve for each genotype."""
    figure = Figure((WIDTH, 2.3 * len(leads)), layout="constrained")
    for row, lead in zip(figure.subfigures(len(leads), squeeze=False)[:, 0], leads, strict=True):
        strata = list(pd.DataFrame(lead["curves"]).groupby("stratum", sort=False))
        row.suptitle(f"{label(str(lead['id']))}: {label(lead['trait'])} × {label(lead['exposure'])}", size=9)
        panels = row.subplots(1, len(strata), sharex=True, sharey=True, squeeze=False)[0]
        for axes, (name, points) in zip(panels, strata, strict=True):
            for copies, own in points.groupby("genotype"):
                axes.step(own.time, own.survival, where="post", color=COLOURS[int(str(copies))], label=str(copies))
            axes.set(title=label(str(name), 16), xlabel="Time")
        panels[0].legend(title="Copies", fontsize=8)
    return figure


def _against_expected(axes: Axes) -> None:
    axes.axline((0, 0), slope=1, color="#555555", lw=0.8)
    axes.set(xlim=0, ylim=0, xlabel="Expected −log10 p", ylabel="Observed")


def _manhattan(axes: Axes, own: Floats, points: ScanPoints, threshold: float | None) -> None:
    odd = np.searchsorted(points.edges, own[0]) % 2 == 1
    for chosen, colour in ((odd, COLOURS[0]), (~odd, COLOURS[5])):
        axes.plot(*own[:, chosen], color=colour, rasterized=True, clip_on=False, **DOTS)
    if threshold is not None:
        axes.axhline(threshold, color=COLOURS[1], lw=0.8, ls="--")
    middles, labelled = (points.edges[1:] + points.edges[:-1]) / 2, list[int]()
    for index, middle in enumerate(middles):
        if not labelled or middle - middles[labelled[-1]] > 0.028 * points.edges[-1]:
            labelled.append(index)
    axes.set_xticks(middles[labelled], [label(points.chromosomes[index]) for index in labelled], size=8)
    axes.set(xlim=points.edges[[0, -1]], ylim=(0, 1.12 * own[1].max(initial=max(1, threshold or 0))))
    axes.set_xlabel("Chromosome" if any(points.chromosomes) else "Variants, in order")


def _label_peaks(axes: Axes, points: ScanPoints, leads: Sequence[dict[str, Any]]) -> None:
    taken, length = list[float](), points.edges[-1]
    for lead in (lead for lead in leads if lead["contrast"] in (None, "all")):
        name, x = label(str(lead["id"]), 16), points.place_of(lead)
        if all(abs(x - other) > length * max(9, 1 + len(name)) / LETTERS_ACROSS for other in taken):
            taken.append(x)
            side = "left" if x < length / 16 else "right" if x > 15 * length / 16 else "center"
            where: dict[str, Any] = {"xytext": (0, 3), "textcoords": "offset points", "ha": side, "size": 7}
            axes.annotate(name, (x, lead["neg_log_10_p_value"]), **where)


def lead_effects(leads: Sequence[dict[str, Any]], *, is_pooled: bool) -> Figure:
    panels = []
    for lead in leads:
        name = label(str(lead["id"]) + (f", {lead['gene']}" if "gene" in lead else ""), 28)
        pooled = (
            [{"stratum": "Pooled", "beta": lead["beta_interaction"], "standard_error": lead["se_interaction"]}]
            if is_pooled
            else []
        )
        lines = [name, *textwrap.wrap(label(f"In {lead['units']}", 60), 30), *map(label, panel_title(lead))]
        panels.append((lines, "Cohort" if is_pooled else lead["exposure"], pd.DataFrame([*lead["effects"], *pooled])))
    return _by_stratum(panels, "Interaction" if is_pooled else "Effect of each allele")


def score_effects(scores: Sequence[dict[Any, Any]]) -> Figure:
    def lines(row: dict[Any, Any]) -> list[str]:
        return [
            label(row["score"], 28),
            label(row["trait"], 28),
            f"p = {p_value(row['neg_log_10_p_value'])}; {row['verdict']}",
        ]

    return _by_stratum(
        [(lines(row), row["exposure"], row["effects"]) for row in scores], "Effect of a deviation of the score"
    )


def _by_stratum(panels: Sequence[tuple[list[str], str, pd.DataFrame]], effect: str) -> Figure:
    """A panel has its title, its axis and its rows. No line joins them, since it would give noise a shape."""
    n_rows = -(-len(panels) // 4)
    figure = Figure((WIDTH, 2.5 * n_rows), layout="constrained")
    for number, (lines, across, rows) in enumerate(panels, 1):
        axes, places = figure.add_subplot(n_rows, 4, number), range(len(rows))
        axes.errorbar(places, rows.beta, Z_95 * rows.standard_error, fmt="o", color=COLOURS[0], ms=4, lw=1.2)
        axes.axhline(0, color="#555555", lw=0.8)
        slant: dict[str, Any] = {"rotation": 30, "ha": "right"} if rows.stratum.str.len().sum() > 16 else {}
        axes.set_xticks(places, [label(own, 16) for own in rows.stratum], size=8, **slant)
        axes.set_title("\n".join(lines), size=8)
        axes.set(xlabel=label(across, 24), xlim=(-0.5, len(rows) - 0.5))
    figure.supylabel(effect, size=9)
    return figure


def sets(rows: pd.DataFrame, limit: float, inflation: float) -> Figure:
    """Draw one pair's sets, which come strongest first and are indexed in genome order."""
    figure, heights = Figure((WIDTH, 2.8), layout="constrained"), rows.neg_log_10_p_value.to_numpy()
    (genome, quantiles), places = figure.subplots(1, 2, width_ratios=[3, 1.1]), rows.index.to_series().rank().to_numpy()
    chromosomes = pd.Series(places).groupby(rows.chromosome.to_numpy()).median().sort_values()
    is_odd = rows.chromosome.isin(chromosomes.index[::2]).to_numpy()
    for chosen, colour in ((is_odd, COLOURS[0]), (~is_odd, COLOURS[5])):
        genome.plot(places[chosen], heights[chosen], color=colour, rasterized=True, **DOTS)
    genome.axhline(-np.log10(limit), color=COLOURS[1], lw=0.8, ls="--")
    for at in np.flatnonzero(rows.passes & ~rows.set.duplicated())[:MOST_LABELLED]:
        genome.annotate(
            label(rows.set.iloc[at], 16), (places[at], heights[at]), (3, 0), textcoords="offset points", size=7
        )
    genome.set_xticks(
        chromosomes[:: 1 + len(chromosomes) // 25], map(label, chromosomes.index[:: 1 + len(chromosomes) // 25]), size=7
    )
    genome.set(xlabel="Chromosome", ylabel="Interaction, −log10 p", ylim=0)
    expected = -np.log10((np.arange(len(rows)) + 0.5) / len(rows))
    quantiles.plot(expected, heights, color=COLOURS[0], rasterized=True, label=f"λ = {significant(inflation)}", **DOTS)
    _against_expected(quantiles)
    quantiles.legend(loc="upper left", handletextpad=0, fontsize=8)
    return figure


def components(table: pd.DataFrame) -> Figure:
    shown = table.iloc[:: -(-len(table) // MOST_SAMPLES)]
    names = [name for name in table if str(name).startswith("PC")][:4]
    pairs = [(names[0], names[1]), (names[-2], names[-1])][: 1 + (len(names) > 2)] if len(names) > 1 else [(names[0],)]
    figure = Figure((WIDTH, 3.8), layout="constrained")
    for number, pair in enumerate(pairs, 1):
        axes = figure.add_subplot(1, 2, number)
        for cluster, own in shown.groupby(shown.cluster.fillna(0).astype(int)):
            look: dict[str, Any] = {"color": COLOURS[max(0, int(str(cluster)) - 1) % len(COLOURS)]}
            look |= {"label": f"cluster {cluster}", "alpha": 0.7}
            if len(pair) == 1:
                axes.hist(own[pair[0]], 60, range=(table[pair[0]].min(), table[pair[0]].max()), **look)
            else:
                axes.plot(own[pair[0]], own[pair[1]], "o", ms=2.5, mew=0, rasterized=True, **look)
        axes.set(xlabel=pair[0], ylabel=pair[1] if len(pair) > 1 else "Samples")
    if table.cluster.notna().any():
        axes.legend(markerscale=3, loc="upper left", bbox_to_anchor=(1, 1), ncols=1 + table.cluster.nunique() // 17)
    return figure


def _percent(share: float, _place: float) -> str:
    return f"{round(100 * share, 8):zg}%".replace("-", "−")


def label(name: str, longest: int = LONGEST_LABEL) -> str:
    """Shortened in the middle, since names of one family often differ only at the end."""
    text = "".join(character if character.isprintable() else " " for character in name)
    return text if len(text) <= longest else f"{text[: longest // 2]}…{text[1 - longest // 2 :]}"
