"""Which configuration to measure next. Nothing here touches a device, so a search can be replayed."""

from tuner.search.strategy.spaces import Observation, Space
from tuner.search.strategy.studies import STRATEGIES, Proposal, Search
from tuner.search.strategy.trials import export_study

__all__ = ["STRATEGIES", "Observation", "Proposal", "Search", "Space", "export_study"]
