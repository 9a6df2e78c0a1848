"""The fork back end, which runs jobs on the head node.

The job manager runs in the agent. Each job has a supervisor, a detached process that outlives the agent. Both run as
the job's account.
"""
