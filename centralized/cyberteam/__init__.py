"""CyberTeam: a defender's workflow of 30 tasks on a threat report, and its benchmark."""

from centralized.cyberteam.evaluation import Evaluation, evaluate
from centralized.cyberteam.findings import Answer, Finding, Span
from centralized.cyberteam.hunt import Hunt
from centralized.cyberteam.knowledge import KnowledgeBase
from centralized.cyberteam.modules.kinds import MODULES
from centralized.cyberteam.strategies import STRATEGIES
from centralized.cyberteam.tasks.table import TASKS
from centralized.cyberteam.workflow import Workflow

__all__ = [
    "MODULES",
    "STRATEGIES",
    "TASKS",
    "Answer",
    "Evaluation",
    "Finding",
    "Hunt",
    "KnowledgeBase",
    "Span",
    "Workflow",
    "evaluate",
]
