"""Which figures a study has, and each as a file for papers and a picture for the page."""

import base64
import io
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox
from numpy.typing import NDArray
from PIL import Image

from gxeflow import __version__
from gxeflow.analyses.scan.spread import ScanPoints
from gxeflow.arrays import spans
from gxeflow.files.atomic import atomic_path
from gxeflow.files.records import stored_as
from gxeflow.report import plots
from gxeflow.report.blocks import units_of_effects
from gxeflow.report.results import PAIR, ReportedScan, StudyResults
from gxeflow.report.sections import inflation_of, inflations
from gxeflow.wording import EVERYONE, LEVEL, file_name_part, pair_name

TRAITS_IN_A_FIGURE = 25
LEADS_IN_A_FIGURE = 12
CURVES_IN_A_FIGURE = 4
FIGURES_OF_PARTS = 8
PAGE_DPI, PRINT_DPI = 130, 300
TITLES = {
    "variance": "Variance explained",
    "chromosomes": "Variance by chromosome",
    "clusters": "Variance by ancestry cluster",
}
TITLES |= {"partition": "variance by annotation", "exposures": "G×E by exposure"}
TITLE_INCHES, LONGEST_TITLE = 0.3, 120
MAKER = f"gxeflow {__version__}"


@dataclass(frozen=True)
class Exhibit:
    """One figure of the report.

    A figure that is `dense` with points is shown as a bitmap, and any other as SVG. The page draws scans itself.
    One that a job has drawn already needs no way to `draw` it.
    """

    section: str
    name: str
    title: str
    draw: Callable[[], Figure] | None
    dense: bool = False

    @property
    def files(self) -> tuple[str, str]:
        return f"{self.name}.pdf", f"{self.name}.{'png' if self.dense else 'svg'}"


def exhibits(results: StudyResults) -> Iterator[Exhibit]:
    yield from _variance(results)
    yield from _strongest("partition", results.tables["partition"], ["trait", "exposure"], plots.annotations)
    yield from _strongest("exposures", results.tables["exposures"], ["trait"], plots.exposures)
    if len(results.tables["ancestry"]):
        plot = partial(plots.components, results.tables["ancestry"])
        yield Exhibit("ancestry", "ancestry", "The samples on the leading components", plot, dense=True)
    leads = {(lead["trait"], lead["exposure"], lead["id"]): lead for lead in reversed(results.leads)}
    if strongest := [lead for lead in results.leads if leads[lead["trait"], lead["exposure"], lead["id"]] is lead]:
        interacting = [lead for lead in strongest if lead["test"] == "interaction"]
        caption = f"The strongest leads of the {(interacting or strongest)[0]['test']} test, with 95% intervals"
        units = {scan.pair: units_of_effects(scan.trait, scan.model) for scan in results.scans}
        panels = [
            lead | {"units": units[lead["trait"], lead["exposure"]]}
            for lead in (interacting or strongest)[:LEADS_IN_A_FIGURE]
        ]
        yield Exhibit(
            "leads", "lead_variants", caption, partial(plots.lead_effects, panels, is_pooled=results.is_pooled)
        )
    if with_curves := [lead for lead in strongest if lead.get("curves")][:CURVES_IN_A_FIGURE]:
        caption = "The share without the event, by copies of the effect allele, in each stratum of the exposure"
        yield Exhibit("leads", "lead_survival", caption, partial(plots.survival, with_curves))
    yield from _beyond_the_scan(results)
    by_test = inflations(results)
    yield from (scan_exhibit(scan, results.config["scan"]["lead_p"], by_test[scan.pair]) for scan in results.scans)


def _beyond_the_scan(results: StudyResults) -> Iterator[Exhibit]:
    keys, effects = [*PAIR, "score"], results.tables["score_effects"]
    if len(effects):
        strongest = (
            results.tables["scores"]
            .sort_values("neg_log_10_p_value", ascending=False)
            .drop_duplicates(keys)
            .head(LEADS_IN_A_FIGURE)
        )
        panels = [
            row | {"effects": effects[(effects[keys] == [row[key] for key in keys]).all(axis=1)]}
            for row in strongest.to_dict("records")
        ]
        yield Exhibit(
            "scores",
            "scores",
            "The scores' effects by exposure, with 95% intervals",
            partial(plots.score_effects, panels),
        )
    for number, (_, rows) in enumerate(islice(results.sets.groupby(PAIR, sort=False), FIGURES_OF_PARTS), 1):
        names = rows[PAIR].iloc[0].tolist()
        plot = partial(plots.sets, rows, LEVEL / len(results.sets), inflation_of(rows.neg_log_10_p_value))
        yield Exhibit(
            "sets",
            ".".join(["sets", str(number), *map(file_name_part, names)]),
            f"{' × '.join(names)}: the tests of each set",
            plot,
            dense=True,
        )


def scan_exhibit(scan: ReportedScan, lead_p: float, inflation: Mapping[str, float]) -> Exhibit:
    plot = partial(plots.manhattan_and_quantiles, scan, lead_p, inflation)
    return Exhibit(
        "scans", f"scan.{scan.stem}", f"{pair_name(*scan.pair)}: the tests of each variant", plot, dense=True
    )


def with_miami(exhibit: Exhibit, points: ScanPoints, levels: Sequence[str], lead_p: float) -> Exhibit:
    return replace(exhibit, draw=partial(plots.miami, points, levels, lead_p))


def _variance(results: StudyResults) -> Iterator[Exhibit]:
    table, main = results.tables["variance"], results.main_estimates()
    everyone = table[table.group == EVERYONE]
    clusters = table[(table.analysis == results.main_analysis) & table.scale.isin(main.scale)]
    clusters = clusters.assign(group=clusters.group.where(clusters.group == EVERYONE, "cluster " + clusters.group))
    sections: dict[str, tuple[pd.DataFrame, Callable[..., Figure]]] = {
        "variance": (everyone, partial(plots.forest, series=["analysis", "scale"])),
        "chromosomes": (results.main_estimates("variance_by_chromosome"), plots.by_chromosome),
        "clusters": (
            clusters if clusters.group.nunique() > 1 else clusters[:0],
            partial(plots.forest, series=["group"]),
        ),
    }
    for section, (rows, plot) in sections.items():
        for number, exposure in enumerate(results.config["exposures"], 1):
            own = rows[(rows.exposure == exposure) & (rows.component != "E")]
            if own.trait.nunique() > TRAITS_IN_A_FIGURE:
                own = _strongest_first(
                    own, everyone[(everyone.exposure == exposure) & (everyone.analysis == results.main_analysis)]
                )
            traits = list(dict.fromkeys(own.trait))
            for page, run in enumerate(pages := spans(len(traits), TRAITS_IN_A_FIGURE), 1):
                name, caption = (
                    f"{section}.{number}.{file_name_part(exposure)}",
                    f"{TITLES[section]}, with the exposure {exposure}",
                )
                if section != "variance":
                    caption += f"; {results.main_analysis}"
                if len(pages) > 1:
                    name += f".{page}"
                    caption += f"; traits {run.start + 1} to {run.stop} by strength of G×E"
                yield Exhibit(section, name, caption, partial(plot, own[own.trait.isin(traits[run])]))


def _strongest(section: str, table: pd.DataFrame, keys: list[str], plot: Callable[..., Figure]) -> Iterator[Exhibit]:
    """A figure for each of the few traits or pairs whose tests of G×E are strongest."""

    def strength(rows: pd.DataFrame) -> float:
        return (rows[rows.component == "GxE"] if "component" in rows else rows).neg_log_10_p_value.fillna(0).max()

    groups = [rows for _, rows in table.groupby(keys, sort=False)] if len(table) else []
    for number, rows in enumerate(sorted(groups, key=strength, reverse=True)[:FIGURES_OF_PARTS], 1):
        names = rows[keys].iloc[0].tolist()
        yield Exhibit(
            section,
            ".".join([section, str(number), *map(file_name_part, names)]),
            f"{' × '.join(names)}: {TITLES[section]}",
            partial(plot, rows),
        )


def _strongest_first(rows: pd.DataFrame, main: pd.DataFrame) -> pd.DataFrame:
    strength = main[main.component == "GxE"].groupby("trait").neg_log_10_p_value.max()
    return rows.sort_values("trait", key=lambda traits: -traits.map(strength), kind="stable")


@stored_as("Drawn")
@dataclass(frozen=True)
class Drawn:
    """The bytes of an exhibit's two files, and of its picture for the page."""

    pdf: NDArray[np.uint8]
    image: NDArray[np.uint8]
    picture: NDArray[np.uint8]


def draw(exhibit: Exhibit) -> Drawn:
    pdf, image, picture = io.BytesIO(), io.BytesIO(), io.BytesIO()
    with matplotlib.rc_context(plots.STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        assert exhibit.draw
        figure = exhibit.draw()
        if engine := figure.get_layout_engine():
            engine.execute(figure)
            figure.set_layout_engine("none")
        # The title stands above the figure, so that no layout need make room for it.
        # It is not bold, since a second font would take a sixth of the time.
        width, height = figure.get_size_inches()
        figure.text(0.01, 1 + TITLE_INCHES / 3 / height, plots.label(exhibit.title, LONGEST_TITLE), size=10)
        whole = Bbox.from_bounds(0, 0, width, height + TITLE_INCHES)
        figure.savefig(pdf, format="pdf", dpi=PRINT_DPI, bbox_inches=whole, metadata={"Creator": MAKER})
        kind, field = ("png", "Software") if exhibit.dense else ("svg", "Creator")
        figure.savefig(image, format=kind, dpi=PAGE_DPI, bbox_inches=whole, metadata={field: MAKER})
    if exhibit.dense and exhibit.section != "scans":  # a palette takes a third of the room
        few_colours = Image.open(image).convert("RGB").quantize(64, Image.Quantize.MEDIANCUT, dither=Image.Dither.NONE)
        few_colours.save(picture, "png")
    return Drawn(
        *(np.frombuffer(one.getvalue(), np.uint8) for one in (pdf, image, picture if exhibit.dense else image))
    )


def save(exhibit: Exhibit, drawn: Drawn, folder: Path) -> str:
    """Write the exhibit's files, and return its picture as an address that holds it."""
    for name, content in zip(exhibit.files, (drawn.pdf, drawn.image), strict=True):
        with atomic_path(folder / name) as partial_file:
            partial_file.write_bytes(content.data)
    return f"data:image/{'png' if exhibit.dense else 'svg+xml'};base64,{base64.b64encode(drawn.picture.data).decode()}"
