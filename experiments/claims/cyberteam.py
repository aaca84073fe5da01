"""Claims about CyberTeam's graph of tasks, its CVSS scores and its offline modules."""
