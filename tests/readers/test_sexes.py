"""Sex as the lists of samples beside genotypes give it."""

import numpy as np
import pytest

from gxeflow.genotypes.formats.companions import read_sexes
from gxeflow.genotypes.sex import maleness


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("g.fam", "f a 0 0 1 -9\r\nf b 0 0 2 -9\r\n\r\nf c 0 0 0 -9\r\n", [1, 0, np.nan]),
        ("g.psam", "## made today\n#FID\tIID\tSEX\nf\ta\tF\nf\tb\tm\nf\tc\tNA\n", [0, 1, np.nan]),
        ("g.psam", "#IID\tAGE\na\t1\nb\t2\n", []),
        ("g.sample", "ID_1 ID_2 missing Sex\n0 0 0 D\na a 0 2\nb b 0 male\n", [0, 1]),
    ],
)
def test_each_list_gives_its_males(tmp_path, name, text, expected):
    (tmp_path / name).write_text(text)
    np.testing.assert_array_equal(maleness(read_sexes(tmp_path / name)), expected)
