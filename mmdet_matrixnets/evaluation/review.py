"""The labels that are most likely to be wrong."""

from ..results.label_formats import spreadsheet_text


def review_csv(evaluation: dict) -> str:
    """Return the text of review.csv."""
    return spreadsheet_text([["file_name"]])
