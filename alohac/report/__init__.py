"""`report.html`: one page, with no script and no outside resource, that shows a compile or an exploration."""

from alohac.report.page import render_report
from alohac.report.pareto import Point

__all__ = ["Point", "render_report"]
