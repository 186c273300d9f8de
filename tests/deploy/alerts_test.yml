# For `promtool test rules`. GPU 0 gives cause for each alert, and GPU 1 just does not.
rule_files: [../../packaging/monitoring/alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'cuota_group_refusals_total{instance="a",group="/",gpu="0"}', values: 5x10 6x60}
      - {series: 'cuota_group_refusals_total{instance="a",group="lab",gpu="0"}', values: 5x10 6x60}
      - {series: 'cuota_group_refusals_total{instance="a",group="/",gpu="1"}', values: 9x70}
      - {series: 'cuota_queue_longest_wait_seconds{instance="a"}', values: 0+60x90}
      - {series: 'cuota_group_reserved_bytes{instance="a",group="@ana/sweep",gpu="0"}', values: 1000x400}
      - {series: 'cuota_group_current_bytes{instance="a",group="@ana/sweep",gpu="0"}', values: 50x400}
      - {series: 'cuota_group_reserved_bytes{instance="a",group="@ana/sweep",gpu="1"}', values: 1000x400}
      - {series: 'cuota_group_current_bytes{instance="a",group="@ana/sweep",gpu="1"}', values: 0x200 900 0x200}
      - {series: 'cuota_device_size_bytes{instance="a",gpu="0"}', values: 8589934592x30}
      - {series: 'cuota_device_outside_bytes{instance="a",gpu="0"}', values: 2147483648x30}
      - {series: 'cuota_device_size_bytes{instance="a",gpu="1"}', values: 8589934592x30}
      - {series: 'cuota_device_outside_bytes{instance="a",gpu="1"}', values: 536870912x30}
      - {series: 'cuota_driver_up{instance="a"}', values: 1x10 0x30}
      - {series: 'cuota_driver_up{instance="without-nvml"}', values: 0x40}
    alert_rule_test:
      - {alertname: CuotaRefusals, eval_time: 9m}
      - alertname: CuotaRefusals
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, group: /, gpu: "0"}
            exp_annotations:
              summary: Programs on GPU 0 of a were refused memory.
              description: "`cuota events` says who was refused, and by which limit."
      - {alertname: CuotaRefusals, eval_time: 30m}

      - {alertname: CuotaLongWait, eval_time: 59m}
      - alertname: CuotaLongWait
        eval_time: 61m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: A job on a has waited 1h 1m 0s for room.
              description: "`cuota status` shows the queue, and what is in its way."

      - {alertname: CuotaIdleReservation, eval_time: 5h}
      - alertname: CuotaIdleReservation
        eval_time: 6h10m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, group: "@ana/sweep", gpu: "0"}
            exp_annotations:
              summary: Group @ana/sweep has used under a tenth of its reservation on GPU 0 of a for six hours.
              description: "`cuota group remove` ends a standing reservation."

      - {alertname: CuotaMemoryOutside, eval_time: 10m}
      - alertname: CuotaMemoryOutside
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, gpu: "0"}
            exp_annotations:
              summary: Programs outside cuota hold 2GiB on GPU 0 of a.
              description: "No limit covers them. `cuota status` lists them."

      - {alertname: CuotaDriverDown, eval_time: 13m}
      - alertname: CuotaDriverDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: The NVIDIA driver on a has stopped answering.
              description: "Until it answers, the metrics show only memory under cuota."
