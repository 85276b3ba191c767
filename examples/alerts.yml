# Prometheus alerts for fanwise. They expect a scrape job named fanwise. Fit the thresholds to your traffic.
groups:
  - name: fanwise-server
    rules:
      - alert: ServerIsDown
        expr: up{job="fanwise"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer. See its log."
      - alert: ServerRefusesWork
        expr: increase(fanwise_refusals_total{reason!~"unauthenticated|denied|too_large|too_slow|not_ready|.*_quota"}[5m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} refuses work for lack of room: {{ $labels.reason }}. Run: fanwise status"
      - alert: QuotaIsReached
        expr: increase(fanwise_refusals_total{reason=~".*_quota"}[5m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} refuses requests past a {{ $labels.reason }}. Run: fanwise status"
      - alert: RequestsAreRejected
        expr: rate(fanwise_refusals_total{reason=~"unauthenticated|denied|too_large|too_slow"}[1m]) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} keeps rejecting requests as {{ $labels.reason }}. The audit log says whose."
      - alert: DiskIsNearlyFull
        # The largest backlog is refused from 70% on.
        expr: fanwise_budget_used{budget="storage"} / fanwise_budget_limit > 0.6
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has used {{ $value | humanizePercentage }} of its storage. Run: fanwise ls"
      - alert: DiskIsFillingUp
        expr: predict_linear(fanwise_storage_free_bytes[1h], 6 * 3600) < 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "At the rate of the last hour, the disk of {{ $labels.instance }} is full within six hours."
      - alert: BudgetIsNearlyUsed
        expr: fanwise_budget_used{budget=~"index_memory|job_memory|connections|long_polls"} / fanwise_budget_limit > 0.6
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has used {{ $value | humanizePercentage }} of its {{ $labels.budget }}."
      - alert: CommitsAreSlow
        expr: histogram_quantile(0.99, rate(fanwise_commit_duration_seconds_bucket[5m])) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "One commit in a hundred on {{ $labels.instance }} takes over 100 ms. Check the disk or the database."
      - alert: CertificateExpiresSoon
        expr: fanwise_tls_certificate_expiry_timestamp_seconds - time() < 7 * 86400
        labels: { severity: warning }
        annotations:
          summary: "The certificate of {{ $labels.instance }} has {{ $value | humanizeDuration }} left. Replace it, and reload."
      - alert: ReloadFailed
        expr: fanwise_config_last_reload_successful == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} refused its configuration, and might not restart. Run: fanwise status"
      - alert: AuditLogLosesLines
        expr: increase(fanwise_audit_lines_lost_total[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot write its audit log. Run: fanwise status"

  - name: fanwise-cluster
    rules:
      - alert: NodeIsNotReady
        expr: fanwise_cluster_node_ready == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot reach the database or the other nodes. Run: fanwise cluster status"
      - alert: ShardsHaveNoOwner
        expr: max by (job) (fanwise_cluster_shards_unowned) > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "No node holds {{ $value }} shards, so their messages wait. Run: fanwise cluster status"
      - alert: NodeHasAnOldFile
        expr: fanwise_config_outdated == 1
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "The cluster follows a later configuration file than that of {{ $labels.instance }}. Run: fanwise status"

  - name: fanwise-messages
    rules:
      - alert: QueueIsStuck
        expr: fanwise_queue_oldest_message_age_seconds{queue!~".*(dlq|dead).*"} > 600
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "A message has waited over ten minutes. Run: fanwise why {{ $labels.queue }}"
      - alert: MessagesAreFailing
        expr: increase(fanwise_queue_messages_dead_lettered_total[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.queue }} has moved messages to its dead-letter queue."
      - alert: QueueLosesMessages
        expr: increase(fanwise_queue_messages_discarded_total{reason=~"expired|abandoned"}[10m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.queue }} dropped {{ $labels.reason }} messages."
      - alert: TopicCannotDeliver
        expr: increase(fanwise_topic_messages_discarded_total{reason="undeliverable"}[10m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "A subscription of {{ $labels.topic }} has no queue that can take its messages."
      - alert: TriggerIsFailing
        expr: fanwise_trigger_backing_off == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The calls of {{ $labels.trigger }} keep failing. Run: fanwise status"
      - alert: SubscriberIsFailing
        expr: fanwise_subscription_failing == 1
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "Posts to {{ $labels.endpoint }} keep failing. Run: fanwise status"

  - name: fanwise-jobs
    rules:
      - alert: JobIsNotRunning
        expr: fanwise_job_state{state=~"waiting|paused|failed"} == 1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "The job is {{ $labels.state }}. Run: fanwise job status {{ $labels.job_name }}"
      - alert: JobFallsBehind
        expr: fanwise_job_backlog_events > 10000 and deriv(fanwise_job_backlog_events[10m]) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.job_name }} has {{ $value }} unread events, and the number is growing."
      - alert: JobDropsEvents
        expr: increase(fanwise_job_events_dropped_total[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.job_name }} could not use some events. Its dead letters say why."
      - alert: JobDropsRows
        expr: increase(fanwise_job_rows_dropped_total[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "Rows of {{ $labels.job_name }} do not fit its output {{ $labels.output }}. Its dead letters say why."
      - alert: JobRowsConflict
        expr: increase(fanwise_job_rows_conflicting_total[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "The table of {{ $labels.job_name }} has other rows with its keys. See its dead letters, or set on_conflict."
      - alert: JobReferenceIsStale
        expr: fanwise_job_reference_stale == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.job_name }} cannot refresh {{ $labels.reference }}, and goes on with old data. Run: fanwise status"
