# Prometheus alert rules. They expect the scrape job to be named `gpuledger`.
# Every node of a cluster reports the whole ledger, so rules on its contents take the maximum.
groups:
  - name: gpuledger-books
    rules:
      - alert: GpuledgerIsolationBreach
        expr: max by (fabric) (gpuledger_findings{kind="conflict"}) > 0
        labels: {severity: critical}
        annotations:
          summary: A source shows one tenant on another's units in {{ $labels.fabric }}.
          action: Run `gpuledger leaks --fabric {{ $labels.fabric }}`.
      - alert: GpuledgerOpenFindings
        expr: max by (fabric, kind) (gpuledger_findings{kind=~"leak|stranded|missing|suspectReport"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} open {{ $labels.kind }} findings in {{ $labels.fabric }}."
          action: Run `gpuledger leaks --fabric {{ $labels.fabric }}`.
      - alert: GpuledgerSourceStale
        expr: max by (fabric, source) (gpuledger_source_stale) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.source }} has stopped reporting on {{ $labels.fabric }}."
          action: Restart its sync. Released units stay withheld until it reports.
      - alert: GpuledgerManyGpusWithheld
        expr: >
          max by (fabric) (gpuledger_gpus{state="withheld"})
          / sum by (fabric) (max by (fabric, state) (gpuledger_gpus)) > 0.1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: More than a tenth of the GPUs in {{ $labels.fabric }} are free on paper but withheld.
          action: Run `gpuledger devices --fabric {{ $labels.fabric }} --state withheld` to see why.

  - name: gpuledger-service
    rules:
      - alert: GpuledgerDown
        expr: up{job="gpuledger"} == 0 or absent(up{job="gpuledger"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The ledger {{ $labels.instance }} cannot be scraped.
          action: Check the process, and that the scraper's token is valid.
      - alert: GpuledgerRefusesCommands
        expr: gpuledger_ready == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} takes no commands."
          action: /readyz says why.
      - alert: GpuledgerOverloaded
        expr: rate(gpuledger_commands_total{outcome="unavailable"}[5m]) > 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps answering commands with 503."
          action: Compare the commit latency with the rate of commands.
      - alert: GpuledgerSlowCommits
        expr: histogram_quantile(0.99, rate(gpuledger_commit_seconds_bucket[5m])) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Commits on {{ $labels.instance }} take more than 250 ms.
          action: Check the disk of the data folder and, in a cluster, those of NATS.
      - alert: GpuledgerDiskFilling
        expr: gpuledger_disk_free_bytes < 2e9 or predict_linear(gpuledger_disk_free_bytes[6h], 24 * 3600) < 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The disk of {{ $labels.instance }} is nearly full, or will be within a day.
          action: Make room. Below the reserve, commands get 503.
      - alert: GpuledgerNatsDown
        expr: min without (part) (gpuledger_nats_up) == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: NATS is out of service on {{ $labels.instance }}.
          action: The ledger's log says why. HTTP goes on, and no event is lost.
      - alert: GpuledgerNatsBehind
        expr: gpuledger_nats_lag_events > 10000 or gpuledger_nats_queued_messages > 10000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is behind with its events or its queue on NATS."
          action: Check JetStream's storage and the limits of its streams.
      - alert: GpuledgerReplicaBehind
        expr: gpuledger_replica_lag_events > 10000
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is {{ $value }} events behind its leader."
          action: Its reads are stale unless they give minSeq. Check its disk and its link to NATS.
