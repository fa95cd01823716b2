use std::fs;

use gpuledger_replay::{Past, Scribe};
use gpuledger_schema::*;
use itertools::Itertools;

use crate::SEEDS;
use crate::world::{GPUS, SERVERS, TENANTS, World, east, views};

/// Reads it in short pages, oldest first and newest first, which must agree.
fn history(past: &Past, query: &Query, end: Seq) -> Vec<EventView> {
    let [oldest, mut newest] = [Order::Oldest, Order::Newest].map(|order| {
        let (query, mut events, mut position) =
            (Query { order: Some(order), ..query.clone() }, Vec::new(), None);
        loop {
            let mut page = past.history(&Scribe::ACTOR, &query, position).unwrap();
            events.extend(page.read(37).unwrap());
            position = Some(page.position());
            if page.has_passed(end) {
                break events;
            }
        }
    });
    newest.reverse();
    assert!(oldest == newest, "{query:?}");
    oldest
}

fn seqs<'a>(events: impl IntoIterator<Item = &'a EventView>) -> Vec<Seq> {
    events.into_iter().map(|view| view.seq).collect()
}

fn of_server(all: &[EventView], server: &str) -> Vec<EventView> {
    let mut findings = Vec::new();
    let names = |view: &&EventView| {
        let mut is_named = false;
        view.event.each_server(|named| is_named |= **named == *server);
        match &view.event {
            Event::FindingOpened(change) | Event::FindingRevised(change) if is_named => {
                findings.push(change.finding)
            }
            Event::FindingClosed(closure) => is_named = findings.contains(&closure.finding),
            _ => {}
        }
        is_named
    };
    all.iter().filter(names).cloned().collect()
}

#[test]
fn the_index_gives_what_a_scan_gives() {
    let mut namesakes = 0;
    for seed in SEEDS {
        let mut world = World::new(seed);
        let (past, engine) = world.open();
        let end = engine.ledger().seq();
        let all = history(&past, &Query::new(), end);
        assert_eq!(seqs(&all), (1..=end).collect_vec());

        for server in SERVERS {
            let (query, mut own) =
                (Query { server: server.parse().ok(), ..Query::new() }, of_server(&all, server));
            assert!(history(&past, &query, end) == own);
            let (from, to) = (world.time(), world.time());
            own.retain(|view| (from..to).contains(&view.at));
            assert!(history(&past, &Query { from: Some(from), to: Some(to), ..query }, end) == own);
        }
        for name in TENANTS {
            let named =
                all.iter().filter(|view| view.event.tenant().is_some_and(|own| **own == *name)).collect_vec();
            let of = |tenant: &str| {
                seqs(&history(&past, &Query { tenant: tenant.parse().ok(), ..Query::new() }, end))
            };
            let mut lives =
                named.chunk_by(|_, next| !matches!(next.event, Event::TenantCreated(_))).collect_vec();
            for life in &lives {
                if let Event::TenantCreated(profile) = &life[0].event {
                    assert_eq!(of(&profile.tenant_id.to_string()), seqs(life.iter().copied()));
                    namesakes += 1;
                }
            }
            assert_eq!(of(name), seqs(lives.pop().unwrap().iter().copied()));
        }
    }
    assert!(namesakes > SEEDS.count() * TENANTS.len());
}

#[test]
fn a_gpu_and_its_port_are_followed_through_slots_and_servers() {
    let mut moved = 0;
    for seed in SEEDS {
        let world = World::new(seed);
        let (past, engine) = world.open();
        let end = engine.ledger().seq();
        let all = history(&past, &Query::new(), end);
        let steps = world.steps.iter().dedup_by(|left, right| left.state.seq() == right.state.seq());
        let steps = steps.map(|step| (step.state.seq(), views(&step.state).unwrap().devices)).collect_vec();
        for gpu in 0..GPUS {
            let uuid = format!("GPU-{gpu}").parse().ok();
            let of_gpu = history(&past, &Query { uuid: uuid.clone(), ..Query::new() }, end);
            let of_port = history(&past, &Query { guid: Some(Guid(gpu as u64 + 1)), ..Query::new() }, end);
            for ((after, before), (last, devices)) in steps.iter().tuple_windows() {
                let [was, is] =
                    [before, devices].map(|all| all.iter().filter(|it| it.uuid == uuid).collect_vec());
                let within = |events: &[EventView]| {
                    events
                        .iter()
                        .filter(|view| (after + 1..=*last).contains(&view.seq))
                        .cloned()
                        .collect_vec()
                };
                let facts = |own: &[&DeviceView]| {
                    own.iter()
                        .filter(|it| it.state != UnitState::Absent)
                        .map(|it| (it.gpu_id, it.healthy, it.tenant.clone(), it.shares.len()))
                        .collect_vec()
                };
                assert!(
                    facts(&was) == facts(&is) || !within(&of_gpu).is_empty(),
                    "{was:?}\n{is:?}\n{:?}",
                    within(&all)
                );
                moved += usize::from(is.len() > was.len());

                // Where the inventory stands still, the views tell which holds name it.
                let events = within(&all);
                if events.iter().any(|view| view.event.kind().starts_with("server")) {
                    continue;
                }
                let names_it = |hold: &Hold| {
                    let mut here = is.iter().filter(|it| it.server == hold.server);
                    here.any(|it| {
                        it.gpu_id.is_some_and(|slot| hold.gpu_ids.contains(&slot))
                            || (hold.attachment == Some(Attachment::Dedicated) && !it.absent)
                            || hold.absent_gpus.iter().chain(&hold.device).contains(&it.name)
                    })
                };
                let holding = |events: &[EventView], test: &dyn Fn(&Hold) -> bool| {
                    seqs(events.iter().filter(|view| view.event.holds().iter().any(test)))
                };
                assert_eq!(holding(&within(&of_gpu), &|_| true), holding(&events, &names_it));
                let names_port = |hold: &Hold| hold.plane == Some(Plane::Infiniband) && names_it(hold);
                assert_eq!(holding(&within(&of_port), &|_| true), holding(&events, &names_port));
            }
        }
    }
    assert!(moved > 10);
}

#[test]
fn every_allocation_can_be_read_after_it_ends() {
    let world = World::new(0);
    let (past, engine) = world.open();
    let all = history(&past, &Query::new(), engine.ledger().seq());
    let ends = all.iter().filter_map(|view| match &view.event {
        Event::Released(released) if released.ended => Some((view, released.allocation)),
        _ => None,
    });
    assert!(ends.clone().count() > 10);
    for (end, id) in ends {
        let at = |seq| past.ended_allocation(&Scribe::ACTOR, &east(), id, seq).unwrap();
        let times = at(end.seq).map(|view| (view.created_at, view.ended_at));
        assert_eq!(times, Some((all[id.seq() as usize - 1].at, Some(end.at))));
        assert_eq!(at(end.seq - 1), None);
    }
}

#[test]
fn an_index_that_is_missing_damaged_or_of_another_log_is_rebuilt() {
    let (world, other) = (World::new(0), World::new(1));
    let check = |world: &World| {
        let (past, engine) = world.open();
        let end = engine.ledger().seq();
        let own = history(&past, &Query { server: "s1".parse().ok(), ..Query::new() }, end);
        assert!(own == of_server(&history(&past, &Query::new(), end), "s1"));
    };
    let [index, foreign] = [&world, &other].map(|world| world.data().join("derived/history"));
    let tables = || {
        let files = fs::read_dir(&index).unwrap().map(|file| file.unwrap().path());
        let tables = files.filter(|path| path.extension().is_some_and(|it| it == "sst")).collect_vec();
        assert!(!tables.is_empty());
        tables
    };
    check(&world);
    check(&world);
    // From the rows at the start of a file, which are read late, to the footer that is read at once.
    for eighth in [0, 2, 4, 7] {
        for table in tables() {
            let mut bytes = fs::read(&table).unwrap();
            let place = bytes.len() * eighth / 8;
            bytes[place] ^= 1;
            fs::write(table, bytes).unwrap();
        }
        check(&world);
    }
    fs::remove_file(&tables()[0]).unwrap();
    check(&world);

    check(&other);
    fs::remove_dir_all(&index).unwrap();
    fs::rename(&foreign, &index).unwrap();
    check(&world);
    check(&other);
}
