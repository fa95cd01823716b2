use itertools::Itertools;

use super::*;

#[test]
fn it_tells_the_story_and_all_that_it_suggests_works() {
    let scratch = tempfile::tempdir().unwrap();
    let mut demo =
        Process::spawn(gpuledger("demo").env("TMPDIR", scratch.path()).env("GPULEDGER_FABRIC", "other"));
    demo.wait_for_output("Ctrl-C");
    let printed = demo.stdout();
    let story = printed.split_whitespace().join(" ");
    for told in [
        "gpusAllocated 0",
        "ufmAllocatedPorts 8",
        "verdict leaking",
        "leak acme ufmAllocatedPorts 0 8 fabric-manager",
    ] {
        assert!(story.contains(told), "expected {told:?} in\n{printed}");
    }

    let link = printed.split_whitespace().find_map(|word| word.split_once("/#token=")).unwrap();
    let ledger = Api::new(link.0, link.1);
    assert_has(
        &ledger.get("/v1/fabrics/east").ok(),
        json!({"gpus": 2048, "tenants": 12, "withheldGpus": 24}),
    );
    assert!(
        ledger.list("/v1/fabrics/east/tenants").iter().any(|tenant| tenant["counters"]["gpuShares"] != 0)
    );
    assert!(!ledger.list("/v1/fabrics/east/devices?state=unhealthy").is_empty());

    let suggested =
        printed.split_once("second terminal").unwrap().1.lines().filter(|line| line.starts_with("  "));
    let (exports, commands): (Vec<_>, Vec<_>) = suggested.partition(|line| line.starts_with("  export "));
    let second_terminal = |line: &str| run(&mut shell(&format!("{}\n{line}", exports.join("\n"))));
    assert!(commands.len() > 5);
    for command in commands {
        match second_terminal(command) {
            ran if command.ends_with("leaks") => ran.exits(3),
            ran if command.ends_with("--dry-run") => ran.exits(1).says("WITHHELD"),
            ran => ran.ok(),
        };
    }

    let repairs = printed.lines().filter(|line| line.starts_with("gpuledger resolve")).collect_vec();
    assert_eq!(repairs.len(), 2);
    repairs.into_iter().for_each(|repair| drop(second_terminal(repair).ok()));
    wait_until("the fabric lets go", || ledger.get("/v1/fabrics/east").ok()["withheldGpus"] == 0);
    second_terminal("gpuledger leaks").ok().says("0 alarms open");

    demo.signal("INT");
    demo.finish().ok();
    assert_eq!(scratch.path().read_dir().unwrap().count(), 0);
}
