"""The result model: events, their fold, verdicts and JUnit XML."""
