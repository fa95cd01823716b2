# promtool test rules alerts.test.yml
rule_files: [alerts.yml]
tests:
  - name: each alert fires on its cause, and once for a cluster
    interval: 1m
    input_series:
      - {series: 'up{job="gpuledger",instance="a"}', values: 0x60}
      - {series: 'gpuledger_findings{instance="a",fabric="east",kind="conflict"}', values: 1x60}
      - {series: 'gpuledger_findings{instance="b",fabric="east",kind="conflict"}', values: 1x60}
      - {series: 'gpuledger_findings{instance="a",fabric="east",kind="leak"}', values: 2x60}
      - {series: 'gpuledger_source_stale{instance="a",fabric="east",source="fm"}', values: 1x60}
      - {series: 'gpuledger_gpus{instance="a",fabric="east",state="withheld"}', values: 20x60}
      - {series: 'gpuledger_gpus{instance="a",fabric="east",state="free"}', values: 80x60}
      - {series: 'gpuledger_ready{instance="a"}', values: 0x60}
      - {series: 'gpuledger_commands_total{instance="a",outcome="unavailable"}', values: 0+600x60}
      - {series: 'gpuledger_commit_seconds_bucket{instance="a",le="0.25"}', values: 0x60}
      - {series: 'gpuledger_commit_seconds_bucket{instance="a",le="1"}', values: 0+10x60}
      - {series: 'gpuledger_commit_seconds_bucket{instance="a",le="+Inf"}', values: 0+10x60}
      - {series: 'gpuledger_disk_free_bytes{instance="a"}', values: 100000000000-1000000000x60}
      - {series: 'gpuledger_nats_up{instance="a",part="events"}', values: 0x60}
      - {series: 'gpuledger_nats_lag_events{instance="a"}', values: 20000x60}
      - {series: 'gpuledger_replica_lag_events{instance="b"}', values: 20000x60}
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing"})
        eval_time: 45m
        exp_samples: [{value: 12}]

  - name: a sound ledger with idle holds raises nothing
    interval: 1m
    input_series:
      - {series: 'up{job="gpuledger",instance="a"}', values: 1x60}
      - {series: 'gpuledger_findings{instance="a",fabric="east",kind="idle"}', values: 5x60}
      - {series: 'gpuledger_findings{instance="a",fabric="east",kind="leak"}', values: 0x60}
      - {series: 'gpuledger_gpus{instance="a",fabric="east",state="withheld"}', values: 2x60}
      - {series: 'gpuledger_gpus{instance="a",fabric="east",state="free"}', values: 98x60}
      - {series: 'gpuledger_ready{instance="a"}', values: 1x60}
      - {series: 'gpuledger_disk_free_bytes{instance="a"}', values: 100000000000-1000x60}
      - {series: 'gpuledger_nats_up{instance="a",part="events"}', values: 1x60}
    promql_expr_test:
      - expr: ALERTS
        eval_time: 45m
        exp_samples: []
