"""What a line of "..." in a walk-through may stand for."""

import pytest

from tests.manual.transcript import with_fresh_output

PAGE = "```console\n$ run\n{}```\n"
SHORTENED = "first\n...\n"


@pytest.mark.parametrize(
    ("output", "stays_short"),
    [
        ("first\nsecond\n\nthird\n", True),
        ("first\n", False),
        ("other\nsecond\n", False),
        ("first\nsecond\n[WARNING]: third\n", False),
        ("first\nHeld back (code): n1\n", False),
        ("first\nsecond\n(exit status 2)\n", False),
    ],
)
def test_a_shortened_output_hides_no_change_and_no_trouble(output, stays_short, tmp_path):
    (tmp_path / "page.md").write_text(PAGE.format(SHORTENED))
    fresh = with_fresh_output(tmp_path / "page.md", lambda command: output)
    assert fresh == PAGE.format(SHORTENED if stays_short else output)
