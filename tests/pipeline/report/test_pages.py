import pytest

from pipeline.pages.writing import _with_commands


@pytest.mark.parametrize(
    ("line", "html"),
    [
        (
            "Run `pipeline audit a`, then `pipeline run`",
            "Run <code>pipeline audit a</code>, then <code>pipeline run</code>",
        ),
        ("Run `pipeline audit '<b>`x'`.", "Run <code>pipeline audit &#39;&lt;b&gt;`x&#39;</code>."),
        ("The class `<b>` is small.", "The class `&lt;b&gt;` is small."),
    ],
)
def test_commands_are_set_as_code_and_a_users_text_stays_text(line, html):
    assert _with_commands(line) == html
