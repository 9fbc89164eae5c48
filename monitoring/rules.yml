# Prometheus's rules for ringmill. They take each cluster for a job of its own.
groups:
  - name: ringmill
    rules:
      # A group's coordinator and a partition's leader are mostly different nodes, so no node knows the lag.
      - record: ringmill:group_lag
        expr: >-
          clamp_min(
            max by (job, topic, partition) (ringmill_partition_end_offset)
            - on (job, topic, partition) group_right
            max by (job, group, topic, partition) (ringmill_group_offset), 0)

      - alert: RingmillPartitionsOffline
        expr: max by (job) (ringmill_offline_partitions) > 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} partitions have no leader. `ringmill cluster status` shows which nodes are down."
      - alert: RingmillWritesRefused
        expr: sum by (job) (ringmill_below_min_isr_partitions) > 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} partitions have too few replicas in sync to take acks=all."
      - alert: RingmillDiskTrouble
        expr: ringmill_unwritable_replicas + ringmill_damaged_replicas > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has replicas that are corrupt or cannot be written. Its log names them."
      - alert: RingmillLogDirectoryOffline
        expr: ringmill_offline_log_directories > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has an offline log directory. Its log names it and the cause."
      - alert: RingmillCoreStuck
        expr: ringmill_core_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Core {{ $labels.core }} of {{ $labels.instance }} does not answer."
      - alert: RingmillNodeGone
        expr: up == 0 and on (instance) max_over_time(ringmill_build_info[1d])
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped."
      - alert: RingmillNodeDown
        expr: max by (job) (ringmill_fenced_nodes) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} nodes are down. Start them, or drain and remove them."
      - alert: RingmillNodeNotReady
        expr: ringmill_ready == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} runs and does not serve. Its /readyz says why."
      - alert: RingmillUnderReplicated
        expr: sum by (job) (ringmill_under_replicated_partitions) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} partitions have a replica out of sync."
      - alert: RingmillDiskFilling
        expr: ringmill_disk_free_bytes / ringmill_disk_size_bytes < 0.15
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.folder }} on {{ $labels.instance }} has {{ $value | humanizePercentage }} free."
      - alert: RingmillCleanupFailing
        expr: increase(ringmill_cleanup_failures_total[15m]) + increase(ringmill_background_job_stalls_total[15m]) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Retention or compaction keeps failing or stalling on {{ $labels.instance }}. Its log has the cause."
      - alert: RingmillCoreBusy
        expr: rate(ringmill_core_cpu_seconds_total[5m]) > 0.85
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Core {{ $labels.core }} of {{ $labels.instance }} is nearly full. Add partitions or cores, and rebalance."
      - alert: RingmillProducerTableFull
        expr: ringmill_memory_use_ratio{share="producers"} > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Core {{ $labels.core }} of {{ $labels.instance }} will soon refuse new producers."
      - alert: RingmillStateNearlyFull
        expr: ringmill_memory_use_ratio{share=~"groups|transactions"} > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Core {{ $labels.core }} of {{ $labels.instance }} will soon refuse new {{ $labels.share }}. Raise core.memory.bytes."
      - alert: RingmillCertificateExpiring
        expr: (ringmill_certificate_expiry_timestamp_seconds - time()) / 86400 < 14
        labels: {severity: warning}
        annotations:
          summary: "A certificate of {{ $labels.listener }} on {{ $labels.instance }} has {{ $value | humanize }} days left. Replace the keystore; no restart is needed."
      - alert: RingmillTransactionOld
        expr: ringmill_oldest_transaction_seconds > 1200
        labels: {severity: warning}
        annotations:
          summary: "A transaction has outlived the usual limit, and holds up read_committed consumers."
      - alert: RingmillGroupStalled
        expr: >-
          sum by (job, group, topic) (ringmill:group_lag) > 0
          and sum by (job, group, topic) (changes(ringmill_group_offset[15m])) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The group {{ $labels.group }} is {{ $value }} records behind in {{ $labels.topic }}, and commits nothing."
