"""From timing results to heuristic tables. Of an operator, only its geometry is asked for."""

from tuner.compiler.fitting import seconds_to_fit
from tuner.compiler.summaries import summaries
from tuner.compiler.updating import check_room, check_table, merge_trials, table_path, update_table
from tuner.compiler.verdicts import Verdict, winner

__all__ = [
    "Verdict",
    "check_room",
    "check_table",
    "merge_trials",
    "seconds_to_fit",
    "summaries",
    "table_path",
    "update_table",
    "winner",
]
