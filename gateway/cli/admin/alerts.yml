# Prometheus's alert rules for gridgate. Name this file in `rule_files`, and call the scrape job `gridgate`.
groups:
  - name: gridgate
    rules:
      - alert: GridgateDown
        expr: up{job="gridgate"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The gateway does not answer
          description: Run `systemctl status gridgate` on {{ $labels.instance }}.
      - alert: GridgateStore
        expr: gridgate_problems{kind="store"} > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The store of jobs cannot be written
          description: Run `gridgate admin health` on {{ $labels.instance }}.
      - alert: GridgateDisk
        expr: gridgate_problems{kind="disk"} > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The gateway's disk is nearly full
          description: Run `gridgate admin health` on {{ $labels.instance }}.
      - alert: GridgateCertificate
        expr: gridgate_problems{kind="certificate"} > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The host certificate has expired
          description: Run `gridgate admin health` on {{ $labels.instance }}.
      - alert: GridgateAccess
        expr: gridgate_problems{kind="access"} > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The access rules cannot be read
          description: Run `gridgate admin health` on {{ $labels.instance }}.
      - alert: GridgateScheduler
        expr: gridgate_problems{kind="scheduler"} > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A daemon of the batch system does not answer
          description: Run `gridgate admin health` on {{ $labels.instance }}.
      - alert: GridgateDamaged
        expr: gridgate_problems{kind="damaged"} > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: Damaged records were set aside
          description: Run `gridgate admin health` on {{ $labels.instance }}.
      - alert: GridgateAccount
        expr: gridgate_problems{kind="account"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: An account's agent or home is in trouble
          description: Run `gridgate admin health` on {{ $labels.instance }}.
      - alert: GridgateSubmitting
        expr: gridgate_problems{kind="submitting"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Jobs are not being taken by their job manager
          description: Run `gridgate admin health` on {{ $labels.instance }}.
      - alert: GridgateCancelling
        expr: gridgate_problems{kind="cancelling"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Cancelled jobs do not stop
          description: Run `gridgate admin health` on {{ $labels.instance }}.
      - alert: GridgateDeleting
        expr: gridgate_problems{kind="deleting"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The files of ended jobs cannot be deleted
          description: Run `gridgate admin health` on {{ $labels.instance }}.
      - alert: GridgatePorts
        expr: gridgate_problems{kind="ports"} > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The contacts of some unfinished GRAM jobs are closed
          description: Run `gridgate admin health` on {{ $labels.instance }}.
      - alert: GridgateCertificateExpiresSoon
        expr: gridgate_host_certificate_expiry_seconds - time() < 14 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The host certificate expires within 14 days
          description: Renew the certificate of {{ $labels.instance }}.
      - alert: GridgateRestarting
        expr: changes(process_start_time_seconds{job="gridgate"}[30m]) > 3
        for: 0m
        labels: {severity: warning}
        annotations:
          summary: The gateway's server keeps restarting
          description: Run `journalctl -u gridgate -p warning` on {{ $labels.instance }}.
