# Prometheus's alert rules for `cuota metrics`. List this file under rule_files.
groups:
  - name: cuota
    rules:
      # The root group counts every refusal. A job's own group may come and go between two scrapes.
      - alert: CuotaRefusals
        expr: increase(cuota_group_refusals_total{group="/"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Programs on GPU {{ $labels.gpu }} of {{ $labels.instance }} were refused memory.
          description: "`cuota events` says who was refused, and by which limit."

      - alert: CuotaLongWait
        expr: cuota_queue_longest_wait_seconds > 3600
        labels: {severity: warning}
        annotations:
          summary: A job on {{ $labels.instance }} has waited {{ $value | humanizeDuration }} for room.
          description: "`cuota status` shows the queue, and what is in its way."

      - alert: CuotaIdleReservation
        expr: cuota_group_current_bytes < 0.1 * cuota_group_reserved_bytes
        for: 6h
        labels: {severity: warning}
        annotations:
          summary: >-
            Group {{ $labels.group }} has used under a tenth of its reservation on GPU
            {{ $labels.gpu }} of {{ $labels.instance }} for six hours.
          description: "`cuota group remove` ends a standing reservation."

      - alert: CuotaMemoryOutside
        expr: cuota_device_outside_bytes > 0.1 * cuota_device_size_bytes
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            Programs outside cuota hold {{ $value | humanize1024 }}B on GPU {{ $labels.gpu }} of
            {{ $labels.instance }}.
          description: "No limit covers them. `cuota status` lists them."

      - alert: CuotaDriverDown
        expr: cuota_driver_up == 0 and max_over_time(cuota_driver_up[1d]) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The NVIDIA driver on {{ $labels.instance }} has stopped answering.
          description: "Until it answers, the metrics show only memory under cuota."
