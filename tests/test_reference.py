from docs.reference import PAGE, reference
from dsv41sim import Scenario


def test_the_page_is_current():
    assert PAGE.read_text() == reference(), "Run: python -m docs.reference"


def test_it_has_every_field_and_every_option_of_a_command(cli):
    text = reference()
    assert all(f"| `{name}` |" in text for name in Scenario.model_fields)
    flags = {word for word in cli("simulate", "--help").stdout.split() if word.startswith("--")}
    assert {flag for flag in flags if flag.strip(",.;") not in text} == {"--help"}
