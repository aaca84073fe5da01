"""What stands between a run and a site: approvals, the audit log, and the start of each task."""
