from tests.config.option_tables import PAGE, generated


def test_the_option_tables_are_current():
    assert PAGE.read_text() == generated(), "Run: python -m tests.config.option_tables"
