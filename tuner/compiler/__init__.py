"""From timing results to heuristic tables. Nothing here needs an operator's code, except exporting plans."""

from tuner.compiler.updating import check_room, check_table, merge_trials, table_path, update_table
from tuner.compiler.verdicts import Verdict, winner

__all__ = ["Verdict", "check_room", "check_table", "merge_trials", "table_path", "update_table", "winner"]
