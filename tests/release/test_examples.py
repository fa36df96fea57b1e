"""The examples of release 0.1.0's manual, as they were printed."""

import pytest
from manual import RELEASED, follow_page

pytestmark = pytest.mark.product


@pytest.mark.parametrize("page", RELEASED)
def test_a_released_page_can_be_followed(page, tmp_path):
    follow_page(page, RELEASED[page], RELEASED["README"], tmp_path)
