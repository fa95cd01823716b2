//! `/v1/events`, in pages and as a stream.

use super::*;

#[test]
fn a_stream_gives_the_past_and_then_follows_without_a_gap() {
    let ledger = east("");
    let stream = Followed::open(Followed::request(&ledger, ""));
    ledger.command(churn(700)).ok();
    ledger.command(with(assign("bolt", "hgx-01"), "reason", "two\nlines\r\ndata: forged")).ok();
    let listed = ledger.list("/v1/events");
    let followed: Vec<_> = stream.take(listed.len()).collect();
    for (((id, event), listed), seq) in followed.iter().zip(&listed).zip(1..) {
        assert_eq!(*id, format!("{}:{seq}", event["epoch"].as_str().unwrap()));
        assert_eq!(event, listed);
    }
    assert_eq!(followed.len() as u64, last_seq(&ledger));
}

#[test]
fn a_stream_resumes_after_its_last_id_also_across_a_restart() {
    let mut ledger = east("");
    let (id, event) = Followed::open(Followed::request(&ledger, "after=2")).next().unwrap();
    assert_eq!(event["seq"], 3);
    ledger.restart();
    let resume = |id: &str| Followed::request(&ledger, "after=2").header("Last-Event-ID", id);
    assert_eq!(Followed::open(resume(&id)).next().unwrap().1["seq"], 4);
    send(resume("0123456789abcdef:3")).refused("OUTDATED");
    send(resume("3")).refused("INVALID_QUERY");
}

#[test]
fn filters_apply_to_pages_and_streams_alike() {
    let ledger = east("");
    let mut stream = Followed::open(Followed::request(&ledger, "fabric=east&tenant=bolt&server=hgx-02"));
    ledger.command(json!([assign("acme", "hgx-01"), assign("bolt", "hgx-03")])).ok();
    ledger.command(with(assign("bolt", "hgx-02"), "id", "wanted")).ok();
    let (_, event) = stream.next().unwrap();
    assert_has(&event, json!({"type": "assigned", "commandId": "wanted", "actor": "admin"}));
    assert_eq!(ledger.list("/v1/events?tenant=bolt&server=hgx-02"), std::slice::from_ref(&event));

    let at = event["at"].as_str().unwrap();
    assert_eq!(ledger.list(&format!("/v1/events?from={at}")), std::slice::from_ref(&event));
    let earlier = Followed::open(Followed::request(&ledger, &format!("to={at}")));
    assert_eq!(earlier.count() as u64, last_seq(&ledger) - 1, "the stream ends at `to`");
}
