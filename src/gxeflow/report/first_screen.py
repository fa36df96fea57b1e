"""What holds, and what does not and why: single findings, each with its own verdict, warnings and link."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, zip_longest

from gxeflow.report.blocks import step_of_exposure, units_of_effects
from gxeflow.report.findings import disagrees, shortfall_of, sizes_of
from gxeflow.report.results import StudyResults
from gxeflow.report.table import address, height, interval, p_value, significant
from gxeflow.wording import COHORT_DOUBTS, TWO_STEP, Verdict, height_of

MOST_SHOWN, MOST_WARNINGS = 5, 2
UNJUDGED = "no verdict"


@dataclass(frozen=True)
class Finding:
    verdict: str
    name: str
    link: str
    text: str
    warnings: list[str]


class FirstScreen:
    """Each kind of finding has its turn, so that a hundred of one do not hide the only one of another."""

    def __init__(self, results: StudyResults) -> None:
        kinds = [list(own(results)) for own in (_pairs, _leads, _scores)]

        def chosen(*, holds: bool) -> tuple[list[Finding], int]:
            own = [[one for one in kind if (one.verdict == Verdict.HOLDS) == holds] for kind in kinds]
            in_turn = list(filter(None, chain(*zip_longest(*own))))
            shown = set(map(id, in_turn[:MOST_SHOWN]))
            return [one for one in chain(*own) if id(one) in shown], len(in_turn[MOST_SHOWN:])

        (self.holding, self.more_holding), (self.doubted, self.more_doubted) = chosen(holds=True), chosen(holds=False)
        unjudged = [*_sets(results), *_differences(results)]
        self.unjudged, self.more_unjudged = unjudged[:MOST_SHOWN], len(unjudged[MOST_SHOWN:])
        self.warnings = _first_of([one for one in results.notes_on("NA", "NA") if not one.startswith(COHORT_DOUBTS)])


def _first_of(warnings: list[str]) -> list[str]:
    n_more = len(warnings) - MOST_WARNINGS
    return warnings[:MOST_WARNINGS] + [f"{n_more:,} more, under Warnings"] * (n_more > 0)


def _pairs(results: StudyResults) -> Iterator[Finding]:
    table = results.pair_findings.sort_values("neg_log_10_p_rest", ascending=False, kind="stable")
    for _, row in table[~table.verdict.isin([Verdict.NONE, "NA"])].iterrows():
        doubt = f"the G×E {Verdict(row.verdict).meaning}. {shortfall_of(row.to_dict(), len(table))}".strip()
        said = sizes_of(row) if row.verdict == Verdict.HOLDS else doubt
        warnings = _first_of(results.notes_on(row.trait, row.exposure, analysis="robust"))
        yield Finding(row.verdict, f"{row.trait} × {row.exposure}", address(row.trait, row.exposure), said, warnings)


def _leads(results: StudyResults) -> Iterator[Finding]:
    seen, models = set(), {scan.pair: scan.model for scan in results.scans}
    for lead in (lead for lead in results.leads if "verdict" in lead):
        if (key := (*(pair := (lead["trait"], lead["exposure"])), lead.get("chromosome"), lead["x"])) in seen:
            continue
        seen.add(key)
        near, verdict = f", near {lead['gene']}," if "gene" in lead else "", Verdict(lead["verdict"])
        model, size = models[pair], ""
        if "beta_interaction" in lead:
            units = f"{units_of_effects(pair[0], model)} {step_of_exposure(pair[1], model, lead['contrast'])}"
            size = f"{interval('beta_interaction', 'se_interaction')(lead)} {units}, "
        said = f"interaction {size}p = {height('neg_log_10_p_value')(lead)}"
        said += f" in two steps, where it needs {significant('two_step_limit')(lead)}" * (lead["test"] == TWO_STEP)
        said += f"; joint p = {p_value('p_joint')(lead)}" * (lead.get("p_joint", "NA") != "NA")
        said += "." if verdict == Verdict.HOLDS else f". It {verdict.meaning}."
        split = [f"The cohorts disagree: heterogeneity p = {p_value('p_heterogeneity')(lead)}"] * disagrees(lead)
        warnings = split + _first_of(results.notes_on(*pair, analysis="scan"))
        yield Finding(
            verdict, f"{lead['id']}{near} for {' × '.join(pair)}", lead.get("link", address(*pair)), said, warnings
        )


def _scores(results: StudyResults) -> Iterator[Finding]:
    rows = (row for row in results.rows("scores") if row["verdict"] != Verdict.NONE)
    for row in sorted(rows, key=lambda row: -row["neg_log_10_p_value"]):
        pair, verdict = (row["trait"], row["exposure"]), Verdict(row["verdict"])
        said = f"interaction {interval('beta', 'standard_error')(row)}, p = {height('neg_log_10_p_value')(row)}."
        said += "" if verdict == Verdict.HOLDS else f" It {verdict.meaning}."
        warnings = ["The cohorts disagree"] * disagrees(row) + _first_of(results.notes_on(*pair, analysis="scores"))
        yield Finding(verdict, f"The score {row['score']} for {' × '.join(pair)}", address(*pair), said, warnings)


def _sets(results: StudyResults) -> Iterator[Finding]:
    for row in results.sets[results.sets.passes].drop_duplicates(["trait", "exposure", "set"]).to_dict("records"):
        pair = row["trait"], row["exposure"]
        said = (
            f"its rare variants interact, with p = {height('neg_log_10_p_value')(row)}, but no rival explanation "
            "is tested for a set."
        )
        warnings = ["The cohorts disagree"] * disagrees(row) + _first_of(results.notes_on(*pair, analysis="sets"))
        yield Finding(UNJUDGED, f"{row['set']}, {row['mask']}, for {' × '.join(pair)}", address(*pair), said, warnings)


def _differences(results: StudyResults) -> Iterator[Finding]:
    for one in sorted(results.differences, key=lambda one: -one.height):
        if one.height >= height_of(results.config["scan"]["lead_p"]):
            said = f"its interaction differs by {one.column}, with p = {height('height')(vars(one))}."
            yield Finding(
                UNJUDGED, f"{one.variant} for {one.trait} × {one.exposure}", address(one.trait, one.exposure), said, []
            )
