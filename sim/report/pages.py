"""The HTML pages. Each function returns one self-contained file as text."""

from sim.report.compare_page import compare_page
from sim.report.run_page import run_page
from sim.report.search_page import search_page
from sim.report.sweep_page import sweep_page
from sim.report.validate_page import validate_page

__all__ = ["compare_page", "run_page", "search_page", "sweep_page", "validate_page"]
