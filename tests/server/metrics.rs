//! `/metrics`, and the alert rules and dashboard that are built on it.

use super::nats::Bus;
use super::*;

fn report_a_leak(api: &Api, source: &str) {
    let tenants = json!([{"name": "bolt", "counters": {"ufmAllocatedPorts": 4}}]);
    api.command(json!({"type": "sync", "source": source, "sees": ["ufmAllocatedPorts"], "tenants": tenants}))
        .ok();
}

#[test]
fn metrics_follow_the_ledger_and_name_no_tenant() {
    let ledger = east("");
    ledger.command(json!([assign("acme", "hgx-01"), assign("bolt", "hgx-01"), release("bolt")])).ok();
    report_a_leak(&ledger, r#"a "quoted\ source"#);
    for (series, value) in [
        (r#"gpuledger_commands_total{outcome="applied"}"#, 6.0),
        (r#"gpuledger_commands_total{outcome="refused"}"#, 1.0),
        (r#"gpuledger_commands_total{outcome="unchanged"}"#, 1.0),
        (r#"gpuledger_gpus{fabric="east",state="held"}"#, 8.0),
        (r#"gpuledger_held{fabric="east",counter="ufmAllocatedPorts"}"#, 8.0),
        (r#"gpuledger_findings{fabric="east",kind="leak"}"#, 1.0),
        (r#"gpuledger_findings{fabric="east",kind="conflict"}"#, 0.0),
        (r#"gpuledger_source_stale{fabric="east",source="a \"quoted\\ source"}"#, 0.0),
    ] {
        assert_eq!(metric(&ledger, series), Some(value), "{series}");
    }
    let text = ledger.get("/metrics").text;
    assert!(!text.contains("acme") && !text.contains("hgx"));
    run_with_input(std::process::Command::new("promtool").args(["check", "metrics"]), text).ok();
}

#[test]
fn the_number_of_series_is_bounded() {
    let ledger = east("");
    let report =
        |n: u32| json!({"type": "sync", "source": n.to_string(), "sees": ["gpusAllocated"], "tenants": []});
    ledger.command((0..60).map(report).collect()).ok();
    assert_eq!(ledger.get("/metrics").text.matches("\ngpuledger_source_age_seconds{").count(), 50);
    assert_eq!(metric(&ledger, "gpuledger_metrics_truncated"), Some(1.0));
}

#[test]
fn the_alerts_and_the_dashboard_name_only_metrics_that_exist() {
    let bus = Bus::start("");
    let ledger = east(&bus.flag());
    report_a_leak(&ledger, "fm");
    let names = |text: &str| -> Vec<String> {
        let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        words.filter(|word| word.starts_with("gpuledger_")).map(str::to_owned).collect()
    };
    let served = names(&ledger.get("/metrics").text);
    for file in
        [include_str!("../../ops/monitoring/alerts.yml"), include_str!("../../ops/monitoring/dashboard.json")]
    {
        assert!(names(file).len() > 5);
        for name in names(file) {
            assert!(served.contains(&name), "{name} is not served");
        }
    }
}

#[test]
fn the_alerts_fire_when_they_should() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../../ops/monitoring");
    for arguments in [["check", "rules", "alerts.yml"], ["test", "rules", "alerts.test.yml"]] {
        run(std::process::Command::new("promtool").args(arguments).current_dir(folder)).ok();
    }
}
