# Prometheus alert rules for railcheck. Only full runs on real hardware count.
# If the scheduled playbook is not called `nightly`, change that name below.
groups:
  - name: railcheck
    rules:
      - alert: RailcheckFailed
        expr: max by (fabric, playbook) (railcheck_verdict{verdict="fail", simulated="false", narrowed="false"}) == 1
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.fabric }} failed its latest {{ $labels.playbook }} run."

      - alert: RailcheckIncomplete
        expr: max by (fabric, playbook) (railcheck_verdict{verdict="incomplete", simulated="false", narrowed="false"}) == 1
        labels:
          severity: warning
        annotations:
          summary: "The latest {{ $labels.playbook }} run could not measure all of {{ $labels.fabric }}."

      # A waived regression has the status `warn`.
      - alert: RailcheckRegression
        expr: |
          max by (fabric, playbook) (
            railcheck_findings{cause="regression", status="fail", simulated="false", narrowed="false"}
          ) > 0
        labels:
          severity: warning
        annotations:
          summary: "The latest {{ $labels.playbook }} run found a regression on {{ $labels.fabric }}."

      - alert: RailcheckNotifyFailed
        expr: max by (fabric, playbook) (railcheck_notification_failed{simulated="false", narrowed="false"}) == 1
        labels:
          severity: warning
        annotations:
          summary: "Notifications of {{ $labels.playbook }} runs on {{ $labels.fabric }} do not arrive."

      # A day and two hours to spare. Looking back a week keeps a fabric in view after its series has gone.
      - alert: RailcheckRunMissed
        expr: |
          time() - max by (fabric) (
            max_over_time(railcheck_last_run_timestamp_seconds{playbook="nightly", simulated="false", narrowed="false"}[7d])
          ) > 26 * 3600
        labels:
          severity: warning
        annotations:
          summary: "No nightly run of {{ $labels.fabric }} has finished for over 26 hours."

      # There is no nightly run at all, or none of a fabric that has other real runs.
      - alert: RailcheckRunAbsent
        expr: |
          absent(railcheck_last_run_timestamp_seconds{playbook="nightly", simulated="false", narrowed="false"})
          or (
            group by (fabric) (railcheck_last_run_timestamp_seconds{simulated="false"})
            unless
            group by (fabric) (railcheck_last_run_timestamp_seconds{playbook="nightly", simulated="false", narrowed="false"})
          )
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: 'Prometheus sees no nightly run of {{ or $labels.fabric "any fabric" }}.'

      # Only a fabric's newest run knows its present waivers. Once one has expired, what it covered fails.
      - alert: RailcheckWaiverExpiring
        expr: |
          max by (fabric, part, check) (
            railcheck_waiver_expiry_timestamp_seconds{simulated="false", narrowed="false"}
            and on (fabric, playbook)
            topk by (fabric) (1, railcheck_last_run_timestamp_seconds{simulated="false", narrowed="false"})
          ) - time() > 0 < 7 * 86400
        labels:
          severity: info
        annotations:
          summary: "The waiver of {{ $labels.check }} on {{ $labels.part }} of {{ $labels.fabric }} ends within a week."
