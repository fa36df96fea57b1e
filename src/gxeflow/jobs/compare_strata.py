"""Two strata's scans of one trait and exposure to the table of their differences, and its Miami plot."""

from gxeflow.analyses.scan import difference, gwas_ssf
from gxeflow.analyses.scan.column import Withheld
from gxeflow.files.hdf5 import write_arrays
from gxeflow.files.records import write_record
from gxeflow.jobs.scan_table import StoredRuns, numbered_file
from gxeflow.pipeline.scope import Scope
from gxeflow.pipeline.tasks import CompareStrata
from gxeflow.report import gallery
from gxeflow.report.results import Difference


def compare_strata(task: CompareStrata, scope: Scope) -> None:
    stored, columns = [StoredRuns(table, scope) for table in task.tables], difference.columns_of(task.levels)
    paths = [numbered_file(scope.paths, task, number) for number in range(len(task.file_names))]
    plots = [difference.Miami(term) for term in range(len(paths))]
    with gwas_ssf.open_files(paths, [columns] * len(paths)) as files:
        for number in range(len(task.tables[0].blocks.parts)):
            (labels, first), (_, second) = (one.results(number) for one in stored)
            if not len(first):
                continue
            found = difference.compared(*map(task.tables[0].own_part, (first, second)))
            texts, is_tested = stored[0].texts(number), found.withheld == Withheld.NO
            for term, (file, plot) in enumerate(zip(files, plots, strict=True)):
                file.write(gwas_ssf.lines(columns, texts, found, is_tested, term).data)
                plot.add(labels, found, is_tested)
    lead_p, strongest = task.tables[0].options.values["lead_p"], list[tuple[float, str]]()
    for term, (exhibit, plot) in enumerate(zip(exhibits_of(task), plots, strict=True)):
        drawn = gallery.draw(gallery.with_miami(exhibit, points := plot.points(), task.levels, lead_p))
        named = points.named["difference"]
        strongest += [(height, name) for height, name in zip(named["height"][:1], named["id"], strict=False)]
        write_arrays(path := numbered_file(scope.paths, task, len(plots) + term), drawn)
        paths.append(path)
    about = task.tables[0].trait, task.tables[0].exposure, task.column
    write_record(scope.path(task.summary), Difference(*about, *max(strongest, default=(0, ""))))
    scope.sign(task.receipt, paths)


def exhibits_of(task: CompareStrata) -> list[gallery.Exhibit]:
    """Name the job's figures, which it alone can draw."""
    pair = f"{task.tables[0].trait} × {task.tables[0].exposure}"
    return [
        gallery.Exhibit("strata", f"strata.{name.removesuffix('.tsv.gz')}", caption, None, dense=True)
        for name, level in zip(task.file_names, task.contrasts, strict=True)
        for caption in [f"{pair}{level and f', {level}'}: the interaction by {task.column}, and its difference"]
    ]
