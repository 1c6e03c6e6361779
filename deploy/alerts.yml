# Prometheus rules for `docweir serve`. List this file under rule_files, and name the scrape job docweir.
groups:
  - name: docweir
    rules:
      # A server that is down reports no lag, so no other rule would fire.
      - alert: DocweirDown
        expr: absent(up{job="docweir"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No docweir server answers
          description: Tables and buffers fall behind until one runs again.

      # A sync that has not started reports no tables.
      - alert: DocweirSyncNotRunning
        expr: count(docweir_sync_phase) unless count(docweir_sync_phase{phase="running"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No docweir server is syncing
          description: Each is starting or stands by, and the tables fall behind. The log says why.

      - alert: DocweirTableLagging
        expr: docweir_table_lag_seconds > 300
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.table }} is {{ $value | humanizeDuration }} behind MongoDB"
          description: Queries see old data. Look in the log for retries against MongoDB or the warehouse.

      - alert: DocweirOplogHeadroomLow
        expr: docweir_oplog_headroom_seconds < 3600
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The oplog overtakes {{ $labels.table }} in {{ $value | humanizeDuration }}"
          description: After that the whole collection must be read again. Enlarge the oplog, or clear the lag.

      - alert: DocweirTableParked
        expr: docweir_table_parked > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.table }} is parked"
          description: It takes no changes, while other tables go on. The status page gives the reason.

      - alert: DocweirBufferDown
        expr: docweir_buffer_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The cluster of buffer {{ $labels.buffer }} does not answer"
          description: Writes to it are refused, and nothing is drained.

      - alert: DocweirBufferLagging
        expr: docweir_buffer_lag_seconds > 300
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Buffer {{ $labels.buffer }} is {{ $value | humanizeDuration }} behind"
          description: A full buffer refuses writes. Check that it is not paused and that its target is up.

      - alert: DocweirBufferDeadLetters
        expr: docweir_buffer_dead_letters > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Buffer {{ $labels.buffer }} holds dead letters: {{ $value }}"
          description: The target rejected them. See why with `docweir buffer dead list`, then retry or drop them.

      - alert: DocweirBufferHalted
        expr: docweir_buffer_halted_partitions > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Buffer {{ $labels.buffer }} has halted partitions: {{ $value }}"
          description: A cursor points outside the log, as after a restore. It waits for a resume that accepts the gap.
