"""How a job runs: the job description, the job manager interface, fork and condor."""
